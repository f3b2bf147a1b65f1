#pragma once

#include <vector>

#include "ir/kernel/form.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// What a GEMM multiplies, and by which instruction.
struct Operands {
  /// A load from a tensor that is stored in panels, and how many elements that has for a column.
  struct Panels {
    ir::Scalar load;
    ir::Index perColumn;
  };

  /// They are not widened to the accumulator's type if the instruction does that. 16-bit floats are
  /// then loaded as their bits.
  ir::Scalar input, weight;
  /// It is right for any values.
  const ir::Instruction* instruction;
  /// A faster one of the same tile that may saturate, or null.
  const ir::Instruction* saturating;
  /// The weight, or those of the constants that it is dequantised from that vary by column. Empty
  /// unless all of those are in panels that the instruction can read.
  std::vector<Panels> panels;
};

/// `left` and `right` are the factors in the body of `stage`.
Operands operandsOf(const ir::KernelForm& form, const ir::Stage& stage, ir::Scalar left,
                    ir::Scalar right, const ir::Target& target);

}  // namespace onnx2so::codegen
