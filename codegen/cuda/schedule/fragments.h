// What a warp's threads hold of the operands and the result of one mma, which multiplies 16 rows by
// 8 columns. Thread 4 * g + t has
//
//     of an operand       word t of line g, in each 8 x 16-byte matrix
//     of the accumulator  the columns 2 * t and 2 * t + 1 of the rows g and g + 8
#pragma once

#include <optional>

#include "codegen/cuda/schedule/mma.h"
#include "codegen/cuda/schedule/thread_block.h"
#include "codegen/cuda/schedule/tile.h"

namespace onnx2so::codegen::cuda {

inline constexpr int kFragmentRows = 16, kFragmentColumns = 8;

/// 16 lines by kInstructionBytes. Of the right operand, that serves two mma.
struct Fragment {
  loop::Value words;
  /// If the instruction splits its operands, what rounding left out.
  std::optional<loop::Value> remainders{};
  ir::DType type;
};

class TensorCores {
 public:
  TensorCores(ThreadBlock& block, const ir::Instruction* mma);

  /// The g and the 2 * t of this thread.
  ir::Index row() const { return floorDiv(lane_, 4); }
  ir::Index column() const { return mod(lane_, 4) * 2; }

  Fragment loadLeft(const Tile& tile, ir::Index line, ir::Index step);
  Fragment loadRight(const Tile& tile, ir::Index line, ir::Index step);

  /// The left operand that is made of accumulators, in which columns become steps: one accumulator
  /// for a 32-bit type, and two for 16 bits. It goes with `loadRightFor`.
  Fragment leftFrom(std::span<const loop::Value> accumulators, ir::DType type);
  /// Accumulators hold floats in another order than an operand does, so this reads its steps in
  /// that order too. The tile may be K-major only for 16 bits.
  Fragment loadRightFor(const Tile& tile, ir::Index line, ir::Index step);

  /// Adds the products of each of `left` with each of `right`, to accumulators that go by row and
  /// then by column.
  void multiply(std::span<const Fragment> left, std::span<const Fragment> right,
                std::span<loop::Value> accumulators);

 private:
  enum class Side : uint8_t { Left, Right, RightOfAccumulators };

  Fragment load(const Tile& tile, ir::Index line, ir::Index step, Side side);
  Fragment rounded(loop::Value floats);

  loop::Builder& builder_;
  const ir::Instruction* mma_;
  ir::Index lane_;
};

/// Two neighbouring lanes of a vector.
loop::Value pairOf(loop::Value vector, int first);
/// The lanes of all the parts, in order.
loop::Value joined(std::span<const loop::Value> parts);

}  // namespace onnx2so::codegen::cuda
