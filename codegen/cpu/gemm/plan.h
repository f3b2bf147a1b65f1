// How a GEMM is cut to fit the registers and the caches. "gemm.cpp" draws the loops.
#pragma once

#include <string>

#include "codegen/cpu/gemm/tiling.h"

namespace onnx2so::codegen {

/// With up to so many rows, as in decoding, a tile waits for its weights and not for its
/// arithmetic.
inline constexpr int kFewRowsInTile = 2;
/// So many, as in decoding a small batch, fit in one tile of two vectors where there are 32.
inline constexpr int kRowsInNarrowTile = 8;

/// What the planner knows of a batch of matmuls, or of a convolution seen as one.
struct GemmProblem {
  enum class Weights : uint8_t {
    /// Constants, in panels.
    Packed,
    /// Computed from constants that are in panels.
    Quantized,
    /// Anything else.
    Unpacked,
  };

  const ir::Instruction* instruction;
  ir::DType input, accumulator;
  ir::Index batch, rows, columns;
  /// The sum has `depth` products for each of `taps`.
  ir::Index taps, depth;
  /// In a grouped convolution, only the columns of one panel are known to read the same input.
  ir::Index columnsSharingInput;
  Weights weights;
  /// Of one matmul's, as they are stored. It is 0 if they are unpacked.
  ir::Index weightBytes;
  /// Whether the input is copied into scratch in the instruction's type, with all its taps.
  bool isStaged = false;
  int64_t gates = 1;
  /// See ir::costOf.
  int64_t epilogueCost = 0;
};

struct GemmPlan {
  RegisterTile tile;
  /// No tile has more rows than this.
  int mostRowsInTile;
  /// A work item is one of the `rowBlocks`, which share the tiles evenly, times so many columns.
  int64_t itemColumns;
  ir::Index rowBlocks;
  int64_t mostTilesInRowBlock;
  /// Unless the epilogue runs on the registers, the accumulators of so many tiles wait for it in
  /// L1.
  bool buffersAccumulators;
  int64_t tilesInBuffer;
  /// Whether a work item first copies its weights into a panel in scratch.
  bool packsWeights;

  /// If all the weights stay in L2, the other tensors may be prefetched too.
  bool weightsFitL2, prefetchesWeights, prefetchesWeightsIfFew, prefetchesActivations;
  /// How many row tiles share the prefetching of the next weight panel, and the same for a tile of
  /// few rows, which is usually the only one.
  int64_t prefetchingTiles, prefetchingTilesIfFew;
  /// Whether a tile of few rows reads its weights as two streams, in place of prefetching.
  bool readsTwoStreams;

  ir::Index cyclesPerItem;
};

/// Whether a run that has up to `mostRows`, which is one of the two numbers above, is worth a plan
/// of its own. That has one tile, which decodes its weights in registers.
bool hasPlanForOneTile(const GemmProblem& problem, const ir::Target& target, int mostRows);
/// With 0 for `mostRows` it is the plan for any number.
GemmPlan planGemm(const GemmProblem& problem, const ir::Target& target, int mostRows = 0);

std::string describe(const GemmPlan& plan);

}  // namespace onnx2so::codegen
