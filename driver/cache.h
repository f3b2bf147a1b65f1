// The user's private folder of libraries, so that a model is compiled only the first time.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "driver/compile.h"

namespace onnx2so::driver {

/// What the environment names as the folder of all the caches. It may not exist.
std::optional<std::filesystem::path> cacheRoot();

/// A library that no process evicts while a copy of this object lives. Once loaded, it may go.
struct CachedLibrary {
  std::filesystem::path path;
  std::shared_ptr<void> hold;
};

/// Does `compile`, unless this build of onnx2so has already compiled the same bytes with the same
/// options for the same CPUs. Where the cache cannot be written, the library is a temporary one.
CachedLibrary compileCached(const ModelSource& model, const CompileOptions& options);

}  // namespace onnx2so::driver
