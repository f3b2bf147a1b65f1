#pragma once

#include <functional>

#include "codegen/cpu/gemm/gemv.h"
#include "ir/kernel/attention.h"

namespace onnx2so::codegen {

/// The operands of an attention's two matmuls as I16, scaled by their norms as in
/// "ir/kernel/scaled_weights.h". Each query and each key is one block. For the second matmul a
/// block is a key block, and each key's value gives its size to the terms that weigh it. So the
/// value of a masked key cannot swamp the others, and a heavy term with a tiny value cannot either.
///
/// Operands that are not finite, or whose size is extreme, are irregular, and must be multiplied as
/// floats.
class ScaledAttention {
 public:
  using PanelVisitor = std::function<void(const RegisterTile&, const Panel&, ir::Index first)>;
  using Panels = std::function<void(const PanelVisitor&)>;

  /// One side of a matmul, and the factors of its rows or columns.
  template <class Operand>
  struct Scaled {
    Operand operand;
    loop::Address factors;
  };

  /// Null unless the target has a faster instruction for `attention` than `tile`'s, with the same
  /// register tile.
  static const ir::Instruction* instructionFor(const ir::AttentionForm& attention,
                                               const RegisterTile& tile, const ir::Target& target);

  /// `tile` has that instruction. A query block has up to `mostRows`.
  ScaledAttention(loop::Builder& builder, const ir::AttentionForm& attention,
                  const RegisterTile& tile, int64_t mostRows, int64_t keysPerBlock);

  /// Rounds a head's panels of floats.
  void roundHead(const Panels& keys, const Panels& values) const;
  /// Gives whether these queries and the head are regular. Each row needs room for one more vector.
  loop::Value roundQueries(const ScratchRows& queries, ir::Index rows) const;
  /// For `count` keys from `first` on. Zeros must fill the last vector of each row.
  void roundTerms(const ScratchRows& terms, ir::Index rows, ir::Index first, ir::Index count) const;

  /// `tile`, which is that of a panel of floats, with the instruction for I16.
  RegisterTile tileLike(RegisterTile tile) const;
  const Scaled<ScratchRows>& queries() const { return queries_; }
  const Scaled<ScratchRows>& terms() const { return terms_; }
  Scaled<Panel> keysFrom(const RegisterTile& tile, ir::Index key) const;
  Scaled<Panel> valuesFrom(const RegisterTile& tile, ir::Index key, ir::Index column) const;

 private:
  using Element = std::function<loop::Value(int vector, ir::Index step)>;
  using RowElement = std::function<loop::Value(ir::Index row, ir::Index k, int lanes)>;

  ir::Index padded(ir::Index count) const;
  Scaled<ScratchRows> allocateRows(ir::Index length) const;
  void balanceValues(const Panels& values, const loop::Variable& isRegular) const;
  loop::Value roundColumns(const RegisterTile& tile, ir::Index steps, const Element& element,
                           const Scaled<Panel>& to) const;
  loop::Value roundRows(ir::Index rows, ir::Index length, const RowElement& element,
                        const Scaled<ScratchRows>& to) const;

  loop::Builder& builder_;
  const ir::AttentionForm& attention_;
  RegisterTile tile_;
  int64_t mostRows_, keysPerBlock_;
  Scaled<ScratchRows> queries_, terms_;
  Scaled<loop::Address> keys_, values_;
  /// By key, the size of its value and the inverse of that.
  loop::Address balance_, inverseBalance_;
  /// By row, while they are being rounded.
  loop::Address scales_;
  loop::Address isHeadRegular_;
};

}  // namespace onnx2so::codegen
