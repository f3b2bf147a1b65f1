#pragma once

#include <cstdint>

namespace onnx2so::codegen {

/// What the float32 operands of a GPU's matmuls and convolutions may be rounded to, so that tensor
/// cores can multiply them. Sums stay in float32.
enum class Precision : uint8_t { F32, Tf32, F16 };

}  // namespace onnx2so::codegen
