#pragma once

#include "codegen/loop/builder.h"

/// The element types that machines lack. A small float is an unsigned integer in memory and F32 in
/// registers. An integer of fewer than 8 bits is a byte in both, and extended only in registers.
///
/// Unless the machine has instructions for them, the conversions use only integer and F32
/// arithmetic, so they need neither special instructions nor a support library. For any other type
/// these functions change nothing.
namespace onnx2so::codegen::loop {

DType memoryTypeOf(DType element);
DType registerTypeOf(DType element);

Value fromMemory(Value stored, DType element);
/// Rounds a float to the nearest even, and wraps an integer.
Value toMemory(Value value, DType element);
/// What `element` holds of `value`, which has its register type.
Value roundedTo(Value value, DType element);
/// ir::Arithmetic::Cast, from a register of any type.
Value convert(Value value, DType element);
/// ir::Arithmetic::Bitcast
Value reinterpret(Value value, DType from, DType to);

}  // namespace onnx2so::codegen::loop
