#pragma once

#include <functional>
#include <vector>

#include "codegen/cpu/gemm/tiling.h"
#include "codegen/loop/builder.h"

namespace onnx2so::codegen {

/// The accumulators of one register tile, and the innermost loop of every GEMM:
///
///     for step:  accumulator[row][vector] += left(row, step) * right(vector, step)
///
/// It covers the register tile with the tiles of its instruction, whatever their shape.
class Microkernel {
 public:
  using Operand = std::function<loop::Value(int which, ir::Index step)>;
  using BeforeIteration = std::function<void(ir::Index step)>;

  /// The tile may have fewer rows than its registers allow. The accumulators start as zeros of
  /// `type`. The loop is unrolled by a multiple of `period`.
  Microkernel(loop::Builder& builder, const RegisterTile& tile, int rows, ir::DType type,
              int period = 1);

  /// For each step, `left` gives `tile.depth()` elements, and `right` as many for each lane.
  /// `beforeIteration` is told the first step of each iteration of the unrolled loop. `instruction`
  /// may replace the tile's own by another of the same shape.
  void add(ir::Index steps, const Operand& left, const Operand& right,
           const BeforeIteration& beforeIteration = {},
           const ir::Instruction* instruction = nullptr);
  /// The same, going through the two halves of the steps side by side.
  void addInHalves(ir::Index steps, const Operand& left, const Operand& right);

  int rows() const { return tile_.rows; }
  int unrolling() const;

  void forEach(const std::function<void(int row, int vector, loop::Value sum)>& visit) const;

 private:
  /// One for each tile of the instruction, by row and then by column.
  using Set = std::vector<loop::Variable>;

  void addStep(const Set& set, ir::Index step, const Operand& left, const Operand& right,
               const ir::Instruction& instruction) const;

  loop::Builder* builder_;
  RegisterTile tile_;
  ir::DType type_;
  int period_;
  /// The shape of the instruction's tile, and how many of those lie side by side.
  int partRows_, partColumns_, partsAcross_;
  /// A tile of few rows has too few accumulators to hide their latency, so its steps alternate
  /// among several sets.
  std::vector<Set> sets_;
};

}  // namespace onnx2so::codegen
