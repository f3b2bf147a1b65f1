// The cost model of a GEMM. A multiprocessor is limited either by the throughput that its blocks
// need, or by the latency of one block after another. Each limit is a smooth maximum of its terms,
// since no two of them overlap perfectly.
//
// Its constants are the only ones of the GPU's cost models that were fitted to measured times.

#include "codegen/cuda/schedule/gemm_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/cuda/schedule/fragments.h"

namespace onnx2so::codegen::cuda {
namespace {

constexpr int kWarpGroupRows = 64;
/// Of a thread's 255, this leaves some for what the estimate misses.
constexpr int kMostRegisters = 232;
constexpr int kRegisters = 64 * 1024, kMostThreadsResident = 1536, kSchedulers = 4;
/// What a warp moves with one instruction of 16 bytes a thread.
constexpr double kWarpBytes = kWarp * kVectorBytes;
constexpr double kSharedRate = 128;

double ceilOf(double a, double b) { return std::ceil(a / b); }

double smoothMax(std::initializer_list<double> terms) {
  double sum = 0;
  for (const double term : terms) sum += term * term * term;
  return std::cbrt(sum);
}

int stageBytesOf(const GemmPlan& plan, const GemmProblem& problem) {
  const int row = plan.depth * problem.operandBytes;
  if (problem.isKMajor)
    return (plan.rows + plan.columns) * (row + (row % kSlabBytes == 0 ? 0 : kVectorBytes));
  return (plan.rows + plan.columns) * (row + kVectorBytes) + 2 * plan.depth * kVectorBytes;
}

/// Within a cluster, other blocks write the accumulators while this one may still be multiplying.
int sharedBytesOf(const GemmPlan& plan, const GemmProblem& problem, const Chip& chip) {
  const int operands = plan.stages * stageBytesOf(plan, problem);
  const int accumulators =
      plan.slices * plan.rows * (plan.columns + kFragmentColumns) * problem.accumulatorBytes;
  return plan.splits > 1 && chip.hasClusters() ? operands + accumulators
                                               : std::max(operands, accumulators);
}

/// For 4 and 8 warps and each number of slices, the squarest part for a warp.
std::vector<GemmPlan> arrangementsOf(int rows, int columns, const GemmProblem& problem,
                                     const Chip& chip) {
  std::vector<GemmPlan> plans;
  for (const int warps : {4, 8}) {
    for (const int slices : {1, 2, 4}) {
      const auto traffic = [&](int down) {
        return rows * (warps / slices / down) + columns * down;
      };
      int best = 0;
      for (int down = 1; down <= warps / slices; down *= 2) {
        if (rows % (kFragmentRows * down) == 0 &&
            columns % (kFragmentRows * warps / slices / down) == 0 &&
            (best == 0 || traffic(down) <= traffic(best))) {
          best = down;
        }
      }
      if (best != 0)
        plans.push_back({problem.mma, rows, columns, 0, best, warps / slices / best, slices, 0});
    }
  }
  if (chip.hasWarpGroups && problem.operandBytes == 2 && problem.isKMajor &&
      rows % kWarpGroupRows == 0) {
    plans.push_back({problem.mma, rows, columns, 0, rows / kFragmentRows, 1, 1, 0, 1, true});
  }
  std::erase_if(plans, [&](const GemmPlan& plan) { return columns > plan.threads(); });
  return plans;
}

void addPipelines(GemmPlan plan, const GemmProblem& problem, const Chip& chip,
                  std::vector<GemmPlan>& plans) {
  const int least = plan.usesWarpGroups ? kSlabBytes : plan.slices * kInstructionBytes;
  for (int bytes = least; bytes <= 4 * kSlabBytes; bytes *= 2) {
    plan.depth = bytes / problem.operandBytes;
    const bool isWasteful = plan.depth >= 2 * problem.depth && bytes > kInstructionBytes;
    if (isWasteful || (bytes < kSlabBytes && problem.depth > 8 * int64_t{plan.depth})) continue;
    const int64_t all = (problem.depth + plan.depth - 1) / plan.depth;
    for (plan.splits = 1; plan.splits <= 8; plan.splits *= 2) {
      const int64_t iterations = (all + plan.splits - 1) / plan.splits;
      if (plan.splits > 1 && (iterations * (plan.splits - 1) >= all || plan.rows < 8 * plan.splits))
        continue;
      for (const int stages : {3, 4, 6, 8}) {
        plan.stages = static_cast<int>(std::clamp<int64_t>(iterations, 1, stages));
        if (sharedBytesOf(plan, problem, chip) > chip.sharedBytesPerBlock() ||
            plan.registers(problem) > kMostRegisters)
          break;
        plans.push_back(plan);
        if (stages >= iterations) break;
      }
    }
  }
}

}  // namespace

int GemmPlan::threads() const { return warpsDown * warpsAcross * slices * kWarp; }

ir::Index GemmPlan::iterationsFor(ir::Index totalDepth) const {
  return max(ceilDiv(ceilDiv(totalDepth, depth), splits), 1);
}

int GemmPlan::ahead(ir::Index iterations) const {
  if (provablyLessEqual(iterations, stages)) return static_cast<int>(iterations.bounds().high);
  return stages - (overlapsIterations() ? 2 : 1);
}

int GemmPlan::registers(const GemmProblem& problem) const {
  const int accumulators = rows * columns * slices / threads() * problem.accumulatorBytes / 4;
  const int held =
      ((problem.copiesLeft ? 0 : rows) + (problem.copiesRight ? 0 : columns)) * depth / threads();
  if (usesWarpGroups) return accumulators + held + 64;
  const int fragments = (rows / warpsDown + columns / warpsAcross) / 4;
  if (mma->isPlain()) return accumulators + held + 4 * fragments + 64;
  return (accumulators + fragments) * (isSplit(mma) ? 2 : 1) + fragments + held + 56;
}

int GemmPlan::residentBlocks(const GemmProblem& problem, const Chip& chip) const {
  return std::max(1, std::min({chip.sharedBytes / (sharedBytesOf(*this, problem, chip) + 1024),
                               kRegisters / (threads() * registers(problem)),
                               kMostThreadsResident / threads()}));
}

std::string describe(const GemmPlan& plan, const GemmProblem& problem) {
  return fmt::format(
      "{} {}: tile {}x{}x{}, warps {}x{}x{}, stages {}, splits {}; for {} of {}x{}x{}, costs "
      "{}+{}+{}",
      plan.mma->name, plan.usesWarpGroups ? "wgmma" : "warps", plan.rows, plan.columns, plan.depth,
      plan.warpsDown, plan.warpsAcross, plan.slices, plan.stages, plan.splits, problem.batch,
      problem.rows, problem.columns, problem.depth, problem.leftCost, problem.rightCost,
      problem.epilogueCost);
}

std::vector<GemmPlan> gemmPlansFor(const GemmProblem& problem, const Chip& chip) {
  std::vector<GemmPlan> plans;
  for (const int rows : {16, 32, 64, 128}) {
    for (const int columns : {16, 32, 48, 64, 96, 128, 192, 256}) {
      for (const GemmPlan& plan : arrangementsOf(rows, columns, problem, chip))
        addPipelines(plan, problem, chip, plans);
    }
  }
  return plans;
}

double cyclesOf(const GemmPlan& plan, const GemmProblem& problem, const Chip& chip,
                const GemmCosts& costs) {
  const GemmCosts& c = costs;
  const double rows = plan.rows, columns = plan.columns, warps = plan.threads() / double{kWarp};
  const double blocks = double(problem.batch) * ceilOf(double(problem.rows), rows) *
                        ceilOf(double(problem.columns), columns) * plan.splits;
  if (plan.splits > 1 && blocks > 2 * chip.multiprocessors) return INFINITY;
  // A cluster lies within one group of 16 or 18 multiprocessors, so large ones leave some idle.
  const int usable =
      chip.multiprocessors - (chip.hasClusters() ? 2 * std::max(plan.splits - 2, 0) : 0);
  const double perMultiprocessor = ceilOf(blocks, usable);
  const double resident = plan.residentBlocks(problem, chip);
  const double iterations = ceilOf(ceilOf(double(problem.depth), plan.depth), plan.splits);

  // Of a block in one iteration. Instructions are those of all its warps.
  const double lineBytes = plan.depth * problem.operandBytes;
  const double fetched = (rows + columns) * lineBytes;
  const double read =
      lineBytes * (plan.usesWarpGroups ? rows / kWarpGroupRows * (kWarpGroupRows + columns)
                                       : rows * plan.warpsAcross + columns * plan.warpsDown);
  const double products = rows * columns * lineBytes / 2 * costOf(plan.mma);
  const double perFragment = problem.operandBytes == 4 ? 2 + 4 * c.split : 2;
  const double instructions =
      (c.fetch * fetched +
       c.gather * (rows * problem.leftCost + columns * problem.rightCost) * lineBytes) /
          kWarpBytes +
      (plan.usesWarpGroups ? 0 : read / kWarpBytes * perFragment + products / 2048);
  const double multiplying = products / chip.mmaRate * (plan.usesWarpGroups ? c.wgmma : c.mma);
  const double busy =
      smoothMax({multiplying, (read + fetched) / kSharedRate * c.shared,
                 fetched / chip.l2Rate * c.l2, instructions / kSchedulers * c.issue});
  const double ahead =
      iterations <= plan.stages ? iterations : plan.stages - (plan.overlapsIterations() ? 2 : 1);
  const double waiting = plan.usesWarpGroups && !plan.overlapsIterations() ? multiplying : 0;
  const double latency =
      smoothMax({c.load / ahead, (plan.usesWarpGroups ? c.warpGroupIteration : c.iteration) +
                                     std::max(instructions / warps * c.dependentIssue, waiting)});
  const double epilogue =
      rows * columns / (kWarp * kLanes) *
      ((c.vector + c.element * problem.epilogueCost) / plan.splits + c.slice * plan.slices);

  // Blocks go wherever the previous kernel has left room, so some multiprocessors get more.
  const double unevenness = resident > perMultiprocessor
                                ? c.unevenness * blocks / perMultiprocessor / chip.multiprocessors
                                : 0;
  const double weights = double(problem.batch) * double(problem.columns) * double(problem.depth);
  const double main =
      smoothMax({(perMultiprocessor + unevenness) *
                     (c.block + iterations * busy + epilogue / kSchedulers * c.epilogueIssue),
                 ceilOf(perMultiprocessor, resident) *
                     (c.firstLoad + iterations * latency + epilogue / warps),
                 weights * problem.operandBytes / chip.memoryRate * c.memory});
  const double join =
      chip.hasClusters() ? c.clusterJoin + c.clusterBlock * plan.splits : c.workspaceJoin;
  // The next kernel can start early only if there is room beside this one.
  return c.launch + main + (plan.splits > 1 ? join : 0) +
         (resident <= perMultiprocessor ? c.alone : 0);
}

}  // namespace onnx2so::codegen::cuda
