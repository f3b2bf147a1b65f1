#pragma once

#include <optional>

#include "ir/expr/scalar.h"

namespace onnx2so::codegen {

/// If `scalar` rounds floats to 8-bit integers, and perhaps widens those again, an expression with
/// the same value and half the instructions.
std::optional<ir::Scalar> cheaperRounding(ir::Scalar scalar);

}  // namespace onnx2so::codegen
