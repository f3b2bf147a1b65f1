#pragma once

#include <string>
#include <vector>

#include "driver/compile.h"
#include "ir/target/target.h"

namespace onnx2so::driver {

/// What the options say of GPUs.
struct GpuChoice {
  /// Throws UsageError for options that make no sense.
  explicit GpuChoice(const CompileOptions& options);

  /// Oldest first. There are none unless the target is "cuda".
  std::vector<std::string> gpus;
  ir::Precision precision;
};

/// Names the libnvrtc of a Python wheel as a place to look, before anything is compiled.
void offerNvrtcWheel(const std::string& library);

}  // namespace onnx2so::driver
