#pragma once

#include "codegen/loop/builder.h"

namespace onnx2so::codegen::loop {

/// Applies a unary operation to F64. Exp, log and tanh expand into arithmetic that is within 2
/// units in the last place, or 4 for tanh.
Value applyInlineToDoubles(ir::Arithmetic op, Value x);

}  // namespace onnx2so::codegen::loop
