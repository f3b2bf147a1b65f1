#include "codegen/cpu/gemm/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/target/cost_model.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using Weights = GemmProblem::Weights;

/// A costlier epilogue would spill the accumulators, so it runs as a loop of its own over a buffer.
constexpr int64_t kMaxCostInRegisters = 10;
/// Sharing a panel among more buffers gains little, and must leave work items for the threads.
constexpr int64_t kMaxBuffersInRowBlock = 8, kFewestItems = 32;
constexpr int64_t kShallow = 64, kLongRun = 512;
/// If the number of rows is not known, so many tiles of a row block fetch the next panel.
constexpr int64_t kPrefetchingTiles = 4;
/// With fewer rows a tile takes no less time, because it waits for its weights.
constexpr int kRowsToHideL2 = 4, kRowsToHideMemory = 8;
/// What a core reads of memory while the others do too. It makes a decoder's layer worth sharing.
constexpr int64_t kStreamedBytesPerCycle = 2;

/// Quantised weights go straight into the registers if one tile is all that uses them.
bool mayPack(const GemmProblem& problem, const RegisterTile& tile) {
  if (problem.weights != Weights::Quantized) return problem.weights == Weights::Unpacked;
  return !provablyLessEqual(problem.rows, problem.rows.isConstant() ? tile.rows : kFewRowsInTile);
}

RegisterTile tileFor(const GemmProblem& problem, const Target& target, int mostRows) {
  RegisterTile tile = registerTileFor(
      target, *problem.instruction, problem.accumulator, problem.columnsSharingInput,
      problem.gates == 1 && problem.columnsSharingInput == problem.columns);
  // Memory is read fastest as one stream, and so a panel at a time.
  if (mostRows == kFewRowsInTile && tile.columns() > Target::kPanelWidth)
    tile.vectors = Target::kPanelWidth / tile.width;
  if (mostRows <= tile.rows || target.vectors.registers < 4 * mostRows) return tile;
  return {mostRows, tile.vectors % 2 == 0 ? 2 : 1, tile.width, tile.instruction};
}

/// Half of a cache is for the operand that is to stay there. While all the weights fit in L2, a row
/// block's input stays in L1, and the result is written nearly in order. Otherwise it stays in L2,
/// so that weights are fetched as seldom as can be. Weights that each item packs are worth more
/// rows.
void chooseRowBlocks(const GemmProblem& problem, const Caches& caches, GemmPlan& plan) {
  const RegisterTile& tile = plan.tile;
  int64_t room = plan.weightsFitL2 ? caches.l1 / 2 : caches.l2 / 2;
  if (plan.packsWeights) room = caches.l2 * 4;
  const Index bytesInRow = problem.isStaged
                               ? problem.taps * problem.depth * byteSize(tile.instruction->left)
                               : problem.depth * byteSize(problem.input);
  const int64_t ofInput = nominal(bytesInRow) * tile.rows;
  const int64_t tilesThatFit = room / std::max<int64_t>(ofInput, 1);
  const int64_t ofAccumulators =
      int64_t{tile.rows} * tile.columns() * byteSize(problem.accumulator);
  const int64_t mostBuffered = std::max<int64_t>(caches.l1 / 2 / ofAccumulators, 2);

  const Index tiles = ceilDiv(problem.rows, tile.rows);
  plan.tilesInBuffer = evenShare(tiles, std::clamp<int64_t>(tilesThatFit, 2, mostBuffered));
  plan.mostTilesInRowBlock = plan.tilesInBuffer;
  if (problem.gates == 1 && (!plan.weightsFitL2 || plan.packsWeights)) {
    plan.mostTilesInRowBlock =
        std::clamp(tilesThatFit, plan.tilesInBuffer, kMaxBuffersInRowBlock * plan.tilesInBuffer);
  }
  plan.rowBlocks = ceilDiv(tiles, plan.tilesInBuffer);
  if (problem.gates == 1 && plan.itemColumns > tile.columns()) plan.tilesInBuffer = 1;
  if (plan.mostTilesInRowBlock == plan.tilesInBuffer) return;
  const Index others = problem.batch * ceilDiv(problem.columns, plan.itemColumns);
  const Index forThreads = min(plan.rowBlocks, ceilDiv(kFewestItems, max(others, 1)));
  plan.rowBlocks = max(ceilDiv(tiles, plan.mostTilesInRowBlock), forThreads);
}

void choosePrefetching(const GemmProblem& problem, const Target& target, GemmPlan& plan) {
  const bool isPacking = mayPack(problem, plan.tile);
  // The first row block finds them in no cache, which shows where the arithmetic is fast.
  plan.prefetchesWeights = !plan.weightsFitL2 || (problem.instruction->rate > 1 &&
                                                  nominal(problem.weightBytes) > target.caches.l1);
  plan.prefetchesActivations = plan.weightsFitL2 && problem.batch == 1 && problem.gates == 1;
  // Hardware reads memory a quarter faster in several streams than in one, and faster than
  // prefetches can. A tile of several panels has its streams already.
  plan.readsTwoStreams = !isPacking && !plan.weightsFitL2 &&
                         plan.tile.columns() <= Target::kPanelWidth &&
                         mod(floorDiv(problem.depth, plan.tile.depth()), 2) == 0;
  // A recurrent cell, which has three gates or more, need hardly fetch what its last step left in
  // cache.
  const bool isCached = problem.gates >= 3 && staysInCache(target, problem.weightBytes);
  if (problem.rows.isConstant()) {
    const Index each = floorDiv(ceilDiv(problem.rows, plan.tile.rows), max(plan.rowBlocks, 1));
    plan.prefetchingTiles = plan.prefetchingTilesIfFew = std::max<int64_t>(nominal(each), 1);
  } else {
    plan.prefetchingTiles = std::min(kPrefetchingTiles, plan.tilesInBuffer);
    // A lone tile has time to fetch a whole panel if it dequantises, and otherwise half of one.
    plan.prefetchingTilesIfFew = isPacking ? 1 : 2;
  }
  if (isCached && !isPacking) plan.prefetchingTilesIfFew = 4 * kPrefetchingTiles;
  plan.prefetchesWeightsIfFew = !plan.weightsFitL2;
  // One layer's quantised weights may fit in L2, but a decoder's do not.
  if (problem.weights == Weights::Quantized && !plan.packsWeights && !isCached) {
    plan.prefetchesWeights = plan.prefetchesWeightsIfFew =
        nominal(problem.weightBytes) > target.caches.l1;
    plan.prefetchingTiles = plan.prefetchingTilesIfFew = 1;
    plan.readsTwoStreams = false;
  }
}

}  // namespace

bool hasPlanForOneTile(const GemmProblem& problem, const Target& target, int mostRows) {
  const RegisterTile tile = tileFor(problem, target, mostRows);
  return problem.weights == Weights::Quantized && mostRows <= tile.rows &&
         mayPack(problem, tileFor(problem, target, 0));
}

GemmPlan planGemm(const GemmProblem& problem, const Target& target, int mostRows) {
  GemmPlan plan{};
  const RegisterTile tile = plan.tile = tileFor(problem, target, mostRows);
  plan.mostRowsInTile = mostRows != 0 ? mostRows : tile.rows;
  plan.itemColumns = tile.columns();
  if (problem.gates > 1)
    plan.itemColumns = std::lcm(tile.columns(), problem.gates * Target::kPanelWidth);
  plan.buffersAccumulators = !problem.rows.isConstant() || problem.isStaged ||
                             mod(problem.columns, tile.columns()) != 0 || problem.gates > 1 ||
                             problem.epilogueCost > kMaxCostInRegisters;
  plan.packsWeights = mostRows == 0 && mayPack(problem, tile);
  // A shallow product is limited by its stores, which are fastest in few and long runs.
  const Index depth = problem.taps * problem.depth;
  const bool isShallow =
      problem.weights == Weights::Unpacked
          ? provablyLessEqual(depth, kShallow)
          : provablyLessEqual(depth, kShallow / 2) && provablyLessEqual(kLongRun, problem.columns);
  if (isShallow && isFloat(problem.accumulator) && problem.gates == 1 && !problem.isStaged &&
      problem.columnsSharingInput == problem.columns)
    plan.itemColumns *=
        evenShare(ceilDiv(problem.columns, tile.columns()), kLongRun / tile.columns());
  // Half of it, and room for scales.
  plan.weightsFitL2 = problem.weights != Weights::Unpacked &&
                      nominal(problem.weightBytes * problem.batch) <= target.caches.l2 * 9 / 16;
  chooseRowBlocks(problem, target.caches, plan);
  choosePrefetching(problem, target, plan);

  const Index steps = problem.taps * floorDiv(problem.depth, tile.depth());
  const Index rows = max(ceilDiv(problem.rows, max(plan.rowBlocks, 1)),
                         plan.weightsFitL2 ? kRowsToHideL2 : kRowsToHideMemory);
  plan.cyclesPerItem = rows * (plan.itemColumns / tile.width) *
                       floorDiv(steps + problem.epilogueCost / problem.gates, 2);
  if (mostRows != 0 && plan.prefetchesWeightsIfFew) {
    const int64_t bytes = nominal(problem.weightBytes) /
                          std::max<int64_t>(nominal(problem.columns), 1) * plan.itemColumns;
    plan.cyclesPerItem = max(plan.cyclesPerItem, bytes / kStreamedBytesPerCycle);
  }
  return plan;
}

std::string describe(const GemmPlan& plan) {
  RegisterTile used = plan.tile;
  used.rows = plan.mostRowsInTile;
  const char* weights = plan.weightsFitL2 ? "in L2" : "prefetched";
  return fmt::format("{}, row blocks of {}, weights {}, epilogue {}", describe(used),
                     used.rows < plan.tile.rows ? used.rows : plan.mostTilesInRowBlock * used.rows,
                     plan.packsWeights ? "packed in each run" : weights,
                     plan.buffersAccumulators ? "from L1" : "in registers");
}

}  // namespace onnx2so::codegen
