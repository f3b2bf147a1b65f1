#pragma once

#include "ir/builder.h"
#include "ir/definition.h"
#include "ir/interpreter/evaluator.h"

namespace onnx2so::transform {

/// A tensor gives each element a byte. This makes `decoding` read its constant integers of 2 and 4
/// bits from bytes that neighbours along its axis `along` share.
void shareBytes(ir::Builder& builder, const ir::Evaluator& evaluator, ir::Definition& decoding,
                ir::Index along);

}  // namespace onnx2so::transform
