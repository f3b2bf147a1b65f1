#pragma once

#include <functional>

#include "codegen/cpu/gemm/panel.h"

namespace onnx2so::codegen {

/// Rows of a matrix, in scratch.
struct ScratchRows {
  loop::Address start;
  ir::Index pitch;

  loop::Address at(ir::Index row, ir::Index column = 0) const {
    return start + (row * pitch + column);
  }
  ScratchRows from(ir::Index row, ir::Index column = 0) const { return {at(row, column), pitch}; }
};

/// Matrices of one shape, whose lines are interleaved in memory, as the heads of a KV cache do.
struct InterleavedMatrices {
  int64_t count;
  std::function<ComputedMatrix(ir::Index which)> matrix;
};

/// Multiplies `rows` of `left` by the first of `right`, as many more by the next, and so on. They
/// are too few to be worth packing `right`, which is read once, in the order in which it lies.
void emitGemv(ElementEmitter& emitter, const ir::Target& target, const ScratchRows& left, int rows,
              const InterleavedMatrices& right, const ScratchRows& result);

}  // namespace onnx2so::codegen
