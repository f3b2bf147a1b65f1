#pragma once

#include "codegen/loop/builder.h"

namespace onnx2so::codegen::loop {

/// Applies a unary operation. For F32, exp, log, tanh, erf, sin and cos expand into arithmetic that
/// is within 2 units in the last place.
Value applyInline(ir::Arithmetic op, Value x);

/// For F32 on a CPU it is inline, and within 1 unit in the last place, unless the base is negative.
Value power(Value base, Value exponent);

/// A faster exp for F32, which gives 0 where the result is below 2^-125.
Value flushedExp(Value x);

/// 1 + erf(x) for F32, as GELU has it, within 3 * 2^-24. The sum hides the low bits of a small erf,
/// which are a third of its cost.
Value onePlusErf(Value x);

}  // namespace onnx2so::codegen::loop
