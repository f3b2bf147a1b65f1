#pragma once

#include <string>
#include <vector>

#include "codegen/cuda/chip.h"
#include "codegen/cuda/schedule/mma.h"

namespace onnx2so::codegen::cuda {

/// What the cost model knows of a GEMM.
struct GemmProblem {
  const ir::Instruction* mma;
  /// Of an element in shared memory, and of an accumulator.
  int operandBytes, accumulatorBytes;
  int64_t batch, rows, columns, depth;
  /// About how many instructions a thread takes to fetch 16 bytes of each operand.
  int leftCost = 1, rightCost = 1;
  /// And to finish one element of the result.
  int epilogueCost = 1;
  /// Whether both operands' tiles are K-major.
  bool isKMajor = true;
  /// Whether cp.async copies each operand. Otherwise its next tile waits in registers.
  bool copiesLeft = true, copiesRight = true;
};

/// How a GEMM is shared among blocks and warps.
struct GemmPlan {
  const ir::Instruction* mma;
  /// A block's tile of the result, and how much of K it takes in each iteration.
  int rows, columns, depth;
  /// Its warps. Where the tile is too small for all, `slices` of them share out each iteration's K.
  int warpsDown, warpsAcross, slices;
  /// How many iterations' operands shared memory holds.
  int stages;
  /// How many blocks share out K for each tile.
  int splits = 1;
  /// Whether each four warps multiply 64 rows with wgmma, straight from shared memory.
  bool usesWarpGroups = false;

  int threads() const;
  /// How many iterations a block has. There is always one.
  ir::Index iterationsFor(ir::Index totalDepth) const;
  /// How many iterations the fetching is ahead.
  int ahead(ir::Index iterations) const;
  /// Whether wgmma goes on into the next iteration, and so keeps one more stage in use.
  bool overlapsIterations() const { return usesWarpGroups && stages > 3; }
  /// About how many a thread needs.
  int registers(const GemmProblem& problem) const;
  /// How many blocks a multiprocessor has room for.
  int residentBlocks(const GemmProblem& problem, const Chip& chip) const;
};

/// For a comment in the kernel's source, which the tuning reads.
std::string describe(const GemmPlan& plan, const GemmProblem& problem);

/// The plans that `chip` has room for, whatever the number of rows.
std::vector<GemmPlan> gemmPlansFor(const GemmProblem& problem, const Chip& chip);

/// The constants of the cost model, as tools/fit_gemm_costs.cpp finds them for an H100.
struct GemmCosts {
  /// Latencies in cycles: of a launch, of a block's first loads and of later ones, of an iteration
  /// with mma and with wgmma, and of setting a block up.
  double launch = 450, firstLoad = 910, load = 790, iteration = 115, warpGroupIteration = 70,
         block = 430;
  /// Times over those at the chip's nominal rates.
  double mma = 1.05, wgmma = 0.55, shared = 0.9, l2 = 0.55, memory = 1.25;
  /// Cycles for an instruction, of a busy scheduler and of one warp.
  double issue = 4.6, dependentIssue = 4.8;
  /// Instructions to fetch a chunk, for each unit of its cost, and to round a word of a fragment.
  double fetch = 0.56, gather = 0.28, split = 0.3;
  /// Cycles of a warp for a vector of the epilogue, for each unit of its cost, and for each slice.
  /// A busy scheduler takes a multiple of those.
  double vector = 18, element = 0.8, slice = 38, epilogueIssue = 1.3;
  /// Cycles to join splits in a cluster, with more for each of its blocks, or else in the
  /// workspace.
  double clusterJoin = 1900, clusterBlock = 25, workspaceJoin = 4200;
  /// Cycles lost if a multiprocessor has room for no more. Among other kernels that is twice what a
  /// chain of equal ones shows, since neither this one nor the next can start early.
  double alone = 600;
  /// Blocks above the mean that the busiest multiprocessor gets, if it has room.
  double unevenness = 0.23;
};

/// About how many cycles it takes in a chain of dependent launches, or infinity for a plan that
/// cannot be the best.
double cyclesOf(const GemmPlan& plan, const GemmProblem& problem, const Chip& chip,
                const GemmCosts& costs = {});

}  // namespace onnx2so::codegen::cuda
