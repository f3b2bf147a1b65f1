#pragma once

#include "runtime/memory.h"

namespace onnx2so::runtime {

/// A block that keeps nothing when it grows. It grows by at least a quarter, so that
/// a sequence that gets longer on each run seldom allocates.
class Workspace {
 public:
  explicit Workspace(Memory& memory) : memory_(memory) {}

  char* start() const { return start_; }
  int64_t bytes() const { return bytes_; }

  /// Changes whenever the block does.
  int64_t version() const { return version_; }

  /// It takes `wanted` if there is room for that.
  onnx2so_status grow(int64_t needed, int64_t wanted, Text& error) {
    wanted = max(max(needed, wanted), alignUp(bytes_ / 4 * 5, kAlignment));
    release();
    if (take(wanted) || (wanted > needed && take(needed))) return ONNX2SO_OK;
    return error.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: the workspace needs ", needed,
                      memory_.kind() == ONNX2SO_MEMORY_CUDA ? " bytes on the GPU" : " bytes");
  }

  void release() {
    if (start_ != nullptr) memory_.release(start_, bytes_);
    start_ = nullptr;
    bytes_ = 0;
    ++version_;
  }

 private:
  bool take(int64_t bytes) {
    start_ = memory_.allocate(bytes);
    if (start_ != nullptr) bytes_ = bytes;
    return start_ != nullptr;
  }

  Memory& memory_;
  char* start_ = nullptr;
  int64_t bytes_ = 0, version_ = 0;
};

}  // namespace onnx2so::runtime
