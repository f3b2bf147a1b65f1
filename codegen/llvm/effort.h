#pragma once

#include <cstdint>

namespace onnx2so::codegen {

/// How long LLVM works on machine code. The values that the code computes are the same.
enum class Effort : uint8_t {
  Full,
  /// Without the passes that take the most time for the least gain.
  Quick,
};

}  // namespace onnx2so::codegen
