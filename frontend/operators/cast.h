#pragma once

#include "frontend/operators/formulas.h"

namespace onnx2so::frontend {

/// ONNX leaves a float that `type` cannot hold undefined, but onnxruntime, NumPy and PyTorch agree
/// on x86-64: it goes through a signed integer of 32 or 64 bits, whose lowest value stands for all
/// that do not fit, and then wraps.
Scalar castToInteger(Scalar x, DType type);

/// `x`, an F32 or an F64, as a smaller float. With `saturates`, what is too large for one of 8
/// bits, an infinity too, gives its largest number.
Scalar castToFloat(Scalar x, DType type, bool saturates);

}  // namespace onnx2so::frontend
