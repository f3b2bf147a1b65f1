#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/dtype.h"
#include "ir/expr/index.h"
#include "ir/precision.h"

namespace onnx2so::ir {

enum class Architecture : uint8_t { X86_64, AArch64 };

/// A way for a machine to multiply and accumulate a tile:
///
///     sum[row][column] += left[row][k] * right[column][k]      for each k below tile.depth
///
/// The passes and the schedules know instructions only by this description. It decides the types in
/// which operands are stored, how weights are packed, and the shape of the register tile.
struct Instruction {
  struct Tile {
    /// Its columns are 0 if they are the lanes of a vector of any width. Weights are packed with
    /// `depth` steps of each column side by side.
    int rows, columns, depth;
  };

  /// What one step of a microkernel takes.
  enum class Method : uint8_t {
    /// One machine instruction, which accumulates too.
    Fused,
    /// A multiplication, and an addition.
    Separate,
    /// The same, after the operands have been widened.
    Widened,
    /// Pairs of products saturate at 16 bits, so a kernel first checks that none will, and falls
    /// back on Widened. The depth of the sum must be a constant multiple of kCheckedDepth.
    Saturating,
    /// Each float is split into a TF32 and its remainder, and three of the four products are added.
    /// An infinity has a NaN for its remainder, so a result that is not finite is computed again.
    Split,
    /// One instruction takes kTiledSteps steps, on tile registers that are loaded from memory. The
    /// depth of the sum must be constant.
    Tiled,
  };
  static constexpr int kCheckedDepth = 32, kTiledSteps = 16;

  std::string_view name;
  DType left, right, sum;
  Tile tile;
  /// Multiply-adds in a cycle, over those of the same machine's float32 FMA, or on a GPU its
  /// float16 mma.
  double rate;
  Method method;
  /// LLVM's names for the extensions that it needs, as in "+avx512vnni,+avx512vl".
  const char* features = "";
  /// On a CPU, LLVM's intrinsic, which takes (sum, left, right), with {} for the bits of a vector.
  /// On a GPU, what follows "mma" in the name of its function in device.cuh. Null for what is
  /// written in ordinary arithmetic.
  const char* intrinsic = nullptr;
  /// It is used only where an operation's precision allows this.
  Precision accuracy = Precision::F32;

  /// Whether it is the lane-by-lane arithmetic that any type has.
  bool isPlain() const { return tile.depth == 1; }
};

using Instructions = std::span<const Instruction* const>;

/// The rows of the tables. A CPU has those whose features it has. The GPU's first is its plain one.
Instructions instructionsOf(Architecture architecture);
Instructions gpuInstructions();

/// What an instruction is chosen for.
struct Multiplication {
  DType left, right, sum;
  /// The extent of the innermost axis of the sum.
  Index depth;
  Precision precision = Precision::F32;
  /// Whether the depth may be padded with zeros to fill an instruction's tile.
  bool mayPad = false;
  /// Whether the kernel will put the left operand into rows of scratch, as a Tiled method needs.
  bool mayStage = false;
};

/// The first among the fastest of `available` that can do it. If none can, it is the plain
/// multiplication and addition of any type, whose own types mean nothing.
const Instruction& fastestOf(Instructions available, const Multiplication& multiplication);

}  // namespace onnx2so::ir
