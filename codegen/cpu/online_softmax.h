#pragma once

#include "codegen/cpu/attention_rows.h"
#include "codegen/cpu/gemm/tiling.h"

namespace onnx2so::codegen {

/// The softmax of a query block, taken in key blocks. Each row has its greatest logit so far, and
/// the sums of its terms and of its weighted values, which are relative to that peak.
class OnlineSoftmax {
 public:
  using Block = RowTiling::Block;

  /// A block has up to `mostRows`, whose weighted values are summed in `sums`.
  OnlineSoftmax(ElementEmitter& emitter, const ir::SoftmaxForm& softmax, const AttentionRows& rows,
                const ScratchRows& sums, int64_t mostRows);

  /// The values to multiply the terms by. They are scaled down so that no sum overflows before it
  /// is divided by its total.
  ComputedMatrix values() const;

  /// Runs `visit` on each run of up to `keysPerBlock` keys that may matter to `block`, and then the
  /// epilogue. `visit` must compute the scores, call `update`, and add to the sums.
  void run(const Block& block, int64_t keysPerBlock,
           const std::function<void(ir::Index first, ir::Index count)>& visit);

  /// Turns the scores of `count` keys from `first` on into terms, and rescales the sums to the new
  /// peaks. The rows of `scores` need room for one more vector.
  void update(const Block& block, const ScratchRows& scores, ir::Index first, ir::Index count);

 private:
  using RowBody = std::function<void(ir::Index row, ir::Index place)>;

  ir::Scalar headroom() const;
  void forEachRow(const Block& block, const RowBody& body);
  void forEachVectorOfRows(const Block& block, const RowBody& body);
  void forEachSum(ir::Index place, const std::function<loop::Value(const loop::Address&)>& value);
  void dropMaskedKeys(const Block& block, ir::Index first, const loop::Variable& count,
                      int64_t most);

  ElementEmitter& emitter_;
  loop::Builder& builder_;
  const ir::SoftmaxForm& softmax_;
  const AttentionRows& rows_;
  int width_;
  /// A row's total is a vector, whose lanes are added at the end.
  ScratchRows sums_, totals_;
  int64_t mostRows_;
  /// By row. The second passes a value between the loops over rows and those over vectors of them.
  loop::Address peaks_, factors_;
};

}  // namespace onnx2so::codegen
