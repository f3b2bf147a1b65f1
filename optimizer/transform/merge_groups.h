#pragma once

#include "ir/builder.h"
#include "ir/interpreter/evaluator.h"

namespace onnx2so::transform {

/// How many groups of a convolution have filters that fill whole panels. It is 1 if their own do,
/// or if so many are too wasteful to merge.
int64_t groupsPerPanel(const ir::Operation& conv);

/// `conv` on integers, with each `count` of its groups made one, whose filters are zeros off the
/// diagonal. Floats would not allow that: a NaN would reach the other groups.
ir::Tensor convolveMergingGroups(ir::Conv conv, ir::Tensor x, ir::Tensor filters, int64_t count,
                                 const ir::Evaluator& evaluator);

}  // namespace onnx2so::transform
