#pragma once

#include <limits>

#include "codegen/cpu/gemm/gemv.h"
#include "ir/kernel/kind.h"

namespace onnx2so::codegen {

/// What every attention schedule does with the rows of one head, by the model's own formulas. So
/// each spelling keeps its behaviour on a row that is wholly masked.
class AttentionRows {
 public:
  /// A rough count of the vector instructions from a score to its weight.
  static constexpr int64_t kSoftmaxCost = 40;
  static constexpr double kLowest = std::numeric_limits<float>::lowest();

  AttentionRows(ElementEmitter& emitter, const ir::kind::Attention& attention);

  /// The operands of the two matmuls.
  ComputedMatrix keys() const;
  ComputedMatrix values() const;

  void copyQuery(ir::Index row, const loop::Address& to) const;
  /// Turns a row of scores into weights.
  void weigh(ir::Index row, const loop::Address& scores) const;
  /// For a softmax: turns the scores of `count` keys from `first` on into logits, fills one more
  /// vector with -inf, and gives the greatest, which is at least kLowest.
  loop::Value storeLogits(ir::Index row, const loop::Address& scores, ir::Index first,
                          ir::Index count) const;
  /// Runs the epilogue on the vectors that `sums` gives, or on its first row.
  void finish(ir::Index row,
              const std::function<loop::Value(ir::Index column, int lanes)>& sums) const;
  void finish(ir::Index row, const ScratchRows& sums) const;

  /// `key` and `k` stay as they are.
  ir::Point pointAt(ir::Index row, ir::Index column = 0) const;
  ir::Scalar atKey(ir::Scalar scalar, ir::Index row, ir::Index key) const;

  /// The subscripts of the head that is being emitted.
  ir::Point head;

 private:
  ElementEmitter& emitter_;
  const ir::AttentionForm& form_;
  const std::optional<ir::SoftmaxForm>& softmax_;
  int width_;
};

/// Unlike Arithmetic::Max it is one instruction. It ignores a NaN in `b`, which shows in the total.
inline loop::Value greaterOf(loop::Value a, loop::Value b) { return select(a < b, b, a); }

/// Whether the weights are a softmax that can be taken a part of the keys at a time.
bool isOnline(const ir::kind::Attention& attention);

}  // namespace onnx2so::codegen
