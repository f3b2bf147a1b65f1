#pragma once

#include "runtime/memory.h"

namespace onnx2so::runtime {

/// A block that only grows, and keeps nothing when it does. It grows by at least a quarter, so that
/// a sequence that gets longer on each run seldom allocates.
class Workspace {
 public:
  explicit Workspace(Memory& memory) : memory_(memory) {}

  char* start() const { return start_; }
  int64_t bytes() const { return bytes_; }

  onnx2so_status grow(int64_t needed, Text& error) {
    const int64_t bytes = max(needed, alignUp(bytes_ / 4 * 5, kAlignment));
    release();
    start_ = memory_.allocate(bytes);
    if (start_ != nullptr) {
      bytes_ = bytes;
      return ONNX2SO_OK;
    }
    return error.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: the workspace needs ", needed,
                      memory_.kind() == ONNX2SO_MEMORY_CUDA ? " bytes on the GPU" : " bytes");
  }

  void release() {
    if (start_ != nullptr) memory_.release(start_, bytes_);
    start_ = nullptr;
    bytes_ = 0;
  }

 private:
  Memory& memory_;
  char* start_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace onnx2so::runtime
