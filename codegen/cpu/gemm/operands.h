#pragma once

#include <vector>

#include "ir/kernel/form.h"
#include "ir/kernel/scaled_weights.h"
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
  /// Set if the operands are floats, and the instruction sums blocks of them as integers.
  std::optional<ir::ScaledWeights> scaled{};
  /// Whether the input is first converted to the instruction's type; see "staged_rows.h".
  bool isStaged = false;
};

/// `left` and `right` are the factors in the body of `stage`.
Operands operandsOf(const ir::KernelForm& form, const ir::Stage& stage, ir::Scalar left,
                    ir::Scalar right, const ir::Target& target);
/// The same for a Tiled instruction, if the target has one that reads those weights.
std::optional<Operands> onTileUnit(Operands operands, const ir::Stage& stage,
                                   const ir::Target& target);

/// A stage's axes as a GEMM sees them. The batch is those that the weight depends on, but for the
/// columns, and the rows are the others, taken as one.
class GemmAxes {
 public:
  GemmAxes(const ir::Stage& stage, ir::Scalar weight);

  ir::Shape batch() const { return extentsOf(batch_); }
  ir::Shape rows() const { return extentsOf(rows_); }
  /// The stage's axes, followed by `taps` and `k`.
  ir::Point pointAt(const ir::Point& batch, ir::Index row, ir::Index column,
                    const ir::Point& taps = {}, ir::Index k = 0) const;

 private:
  ir::Shape extentsOf(const std::vector<int>& axes) const;

  const ir::Stage* stage_;
  /// In storage order.
  std::vector<int> batch_, rows_;
};

}  // namespace onnx2so::codegen
