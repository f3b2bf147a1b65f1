#pragma once

#include "ir/kernel/form.h"
#include "ir/target/instruction.h"

namespace onnx2so::codegen::cuda {

/// An mma takes this many bytes of each row or column: 8 floats, 16 halves or 32 bytes.
inline constexpr int kInstructionBytes = 32;

/// The ordinary arithmetic units, in the accumulator's type.
inline const ir::Instruction* plainInstruction() { return ir::gpuInstructions().front(); }
inline bool isSplit(const ir::Instruction* mma) {
  return mma->method == ir::Instruction::Method::Split;
}
/// How long it takes for kInstructionBytes of depth, over the time of float16's.
inline double costOf(const ir::Instruction* mma) { return 2.0 / (byteSize(mma->left) * mma->rate); }

/// `factor` before it was widened, if it had a type that tensor cores take.
ir::Scalar beforeWidening(ir::Scalar factor);

/// The row of the GPU's table for a sum of `depth` products of `left` and `right`.
const ir::Instruction* mmaFor(const ir::KernelForm& form, ir::Scalar left, ir::Scalar right,
                              ir::Index depth);

/// The type in which `mma` reads `factor` from shared memory.
ir::DType operandTypeOf(const ir::Instruction* mma, ir::Scalar factor);

}  // namespace onnx2so::codegen::cuda
