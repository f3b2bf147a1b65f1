#pragma once

#include <functional>

#include "codegen/cpu/gemm/microkernel.h"
#include "codegen/cpu/gemm/staged_rows.h"
#include "ir/kernel/scaled_weights.h"

namespace onnx2so::codegen {

/// Rows of floats times ir::ScaledWeights. The rows are first rounded into scratch, with the taps
/// of a convolution side by side:
///
///     for block:
///       for step:  sums += q * codes         a microkernel, in integers
///       totals += sums * factor * scale
///
/// A row that cannot be scaled, because it is infinite, huge or tiny, is multiplied again in
/// floats.
class ScaledProduct {
 public:
  /// The point of the stage, followed by that of its sum, at which to evaluate the weights.
  using Locator = std::function<ir::Point(ir::Index column, const ir::Point& taps, ir::Index k)>;

  /// `weight` is the whole of `parts`, and the sum has `extents`. Scratch is allocated for `rows`.
  ScaledProduct(ElementEmitter& emitter, ir::Scalar weight, const ir::ScaledWeights& parts,
                const RegisterTile& tile, const ir::Shape& extents, ir::Index rows,
                ir::Index columns, Locator locate);

  /// Rounds the first `count` rows.
  void quantize(ir::Index count, const InputRows& input) const;

  /// The codes of the tile of columns from `first` on, for each step of the whole sum.
  Microkernel::Operand codesFrom(ir::Index first) const;
  ir::Index steps() const { return blocks_ * stepsInBlock(); }

  /// Stores the sums of `height` rows from `row` on, and of the tile of columns from `first` on.
  /// `prefetch` is told of so many steps before they are taken.
  void multiply(ir::Index row, int height, ir::Index first, const Microkernel::Operand& codes,
                const ScratchRows& totals,
                const std::function<void(ir::Index step, int count)>& prefetch) const;
  /// Must follow that, for the rows [begin, end). Here `totals` begin with the row `begin`.
  void redoIrregularRows(ir::Index begin, ir::Index end, ir::Index first, const InputRows& input,
                         const ScratchRows& totals) const;

 private:
  int64_t stepsInBlock() const { return length_ / tile_.depth(); }
  ir::Point cornerOf(ir::Index block) const;
  ir::Scalar at(ir::Scalar part, ir::Index column, ir::Point place) const;
  /// Unless the zero point is the same for all columns, an offset has yet to be multiplied by it.
  bool hasOneZero() const;
  loop::Value zeroAt(ir::Index column, const ir::Point& corner) const;

  loop::Value copyBlock(ir::Index row, ir::Index block, const InputRows& input,
                        const loop::Address& copy) const;
  loop::Value peakOf(const loop::Address& copy) const;
  void roundBlock(ir::Index row, ir::Index block, const loop::Address& copy,
                  loop::Value inverse) const;

  ElementEmitter& emitter_;
  loop::Builder& builder_;
  ir::Scalar weight_;
  const ir::ScaledWeights& parts_;
  RegisterTile tile_;
  ir::Shape extents_;
  ir::Index rows_, columns_;
  Locator locate_;
  /// Whether codes of 8 bits lose 128, for an instruction that takes them as signed.
  bool flipsSign_;
  /// The elements of a block, how many are rounded at once, and the room that a block has.
  int64_t length_;
  int lanes_;
  int64_t pitch_, blocks_;
  /// So many blocks are rounded together. These hold them in floats, and a number for each.
  int group_;
  ScratchRows lines_;
  loop::Address sizes_;
  /// By row and block: q, what it is to be multiplied by, and that times the sum of q.
  ScratchRows rounded_, factors_, offsets_;
  /// By row, and for all of them.
  loop::Address isIrregular_, anyIrregular_;
};

}  // namespace onnx2so::codegen
