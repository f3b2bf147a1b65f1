// How much work a kernel has, whatever the machine.
#pragma once

#include "ir/kernel/form.h"

namespace onnx2so::ir {

/// Whether `part` applies exp, erf or the like, which each take many instructions.
bool isMathFunction(Scalar part);
/// A rough count of the vector instructions that one evaluation takes, with a stage as one load.
int64_t costOf(Scalar scalar);
int64_t costOf(std::span<const Scalar> scalars);

/// The arithmetic operations of the whole kernel, with a multiply-add as two. It is 0 for a serial
/// program, whose work depends on its data.
Index flopsOf(const KernelForm& form);

/// The bytes that a kernel must move: its results and its operands, once each. An operand counts
/// for no more than the loads of it can reach, so a gather does not count its whole table. All of
/// each buffer of a serial program counts.
Index trafficOf(const KernelForm& form);

}  // namespace onnx2so::ir
