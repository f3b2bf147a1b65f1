#pragma once

#include "codegen/cpu/gemm/tiling.h"
#include "codegen/lower/element_emitter.h"

namespace onnx2so::codegen {

/// A matrix whose elements are computed. Its only body axes are `k` and `column`, each of which is
/// 0 if its extent is 1.
struct ComputedMatrix {
  ir::Scalar element;
  ir::Index k, depth;
  ir::Index column, columns;

  ir::Scalar at(ir::Index row, ir::Index place) const;
  ComputedMatrix someRows(ir::Index first, ir::Index count) const;
  ComputedMatrix someColumns(ir::Index first, ir::Index count) const;
  /// What a vector of `tile` takes at `step`: `tile.depth()` rows of each column from `first` on.
  ir::Scalar vectorAt(const RegisterTile& tile, ir::Index step, ir::Index first) const;
  /// Emits now what no step changes in the tile from `first` on, such as scales.
  void hoist(ElementEmitter& emitter, const RegisterTile& tile, ir::Index first) const;
};

/// The right operand of a register tile, in scratch: for each step, the tile's vectors.
class Panel {
 public:
  Panel(const RegisterTile& tile, const loop::Address& start) : tile_(tile), start_(start) {}

  /// The part that begins `steps` further on.
  Panel after(ir::Index steps) const { return {tile_, addressOf(0, steps)}; }
  loop::Value load(loop::Builder& builder, int vector, ir::Index step) const;
  void store(int vector, ir::Index step, loop::Value value) const;

  /// Copies the columns of `matrix` from `first` on, of which there must be at least one. What the
  /// panel holds past the last is unspecified.
  void pack(ElementEmitter& emitter, const ComputedMatrix& matrix, ir::Index first) const;

 private:
  loop::Address addressOf(ir::Index column, ir::Index step) const;
  void copy(ElementEmitter& emitter, const ComputedMatrix& matrix, ir::Index step, ir::Index from,
            ir::Index to) const;
  void packTransposed(ElementEmitter& emitter, const ComputedMatrix& matrix, ir::Index first) const;

  RegisterTile tile_;
  loop::Address start_;
};

}  // namespace onnx2so::codegen
