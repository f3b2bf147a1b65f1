#pragma once

#include <filesystem>

#include "driver/compile.h"
#include "provider/api.h"

namespace onnx2so::provider {

/// What a session's options say to the provider.
struct Settings {
  /// `name` is the provider's. Throws UsageError for an option that it does not take.
  Settings(const ort::SessionOptions* session, const std::string& name);

  driver::CompileOptions compile;
  /// With 0 it works on onnxruntime's threads.
  int threads = 0;
  bool writesContext = false, embedsContext = false;
  /// The model with EPContext nodes, whether it is to be written or has come as bytes.
  std::filesystem::path contextFile;
};

}  // namespace onnx2so::provider
