#pragma once

#include "codegen/cpu/gemm/gemv.h"
#include "ir/kernel/kind.h"

namespace onnx2so::codegen {

/// What every attention schedule does with the rows of one head, by the model's own formulas. So
/// each spelling keeps its behaviour on a row that is wholly masked.
class AttentionRows {
 public:
  /// A rough count of the vector instructions from a score to its weight.
  static constexpr int64_t kSoftmaxCost = 40;

  AttentionRows(ElementEmitter& emitter, const ir::kind::Attention& attention);

  /// The operands of the two matmuls.
  ComputedMatrix keys() const;
  ComputedMatrix values() const;

  void copyQuery(ir::Index row, const loop::Address& to) const;
  /// Turns a row of scores into weights.
  void weigh(ir::Index row, const loop::Address& scores) const;
  /// Runs the epilogue on the vectors that `sums` gives, or on the sum of the first `parts` rows.
  void finish(ir::Index row,
              const std::function<loop::Value(ir::Index column, int lanes)>& sums) const;
  void finish(ir::Index row, const ScratchRows& sums, int64_t parts = 1) const;

  /// `key` and `k` stay as they are.
  ir::Point pointAt(ir::Index row, ir::Index column = 0) const;

  /// The subscripts of the head that is being emitted.
  ir::Point head;

 private:
  ElementEmitter& emitter_;
  const ir::AttentionForm& form_;
  bool isSoftmax_;
  int width_;
};

}  // namespace onnx2so::codegen
