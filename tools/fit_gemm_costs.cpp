// Fits the constants of the GPU's GEMM cost model to measured times, and says how good its choices
// are on shapes that it was not fitted on.
//
//     fit_gemm_costs sm_90 < times.txt
//
// A line has a problem, a plan and its microseconds; `python -m models.gpu.sweep` writes them:
//
//     cores batch rows columns depth leftCost rightCost epilogueCost
//     wgmma tileRows tileColumns tileDepth warpsDown warpsAcross slices stages splits  time

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <span>
#include <tuple>

#include "codegen/cuda/schedule/gemm_plan.h"

namespace {

using namespace onnx2so::codegen::cuda;

/// The H100's clock under load.
constexpr double kCyclesPerMicrosecond = 1755;
constexpr int kFolds = 2;

#define TERM(name) std::pair(#name, &GemmCosts::name)
constexpr std::array kTerms{TERM(launch),
                            TERM(firstLoad),
                            TERM(load),
                            TERM(iteration),
                            TERM(warpGroupIteration),
                            TERM(block),
                            TERM(mma),
                            TERM(wgmma),
                            TERM(shared),
                            TERM(l2),
                            TERM(memory),
                            TERM(issue),
                            TERM(dependentIssue),
                            TERM(fetch),
                            TERM(gather),
                            TERM(split),
                            TERM(vector),
                            TERM(element),
                            TERM(slice),
                            TERM(epilogueIssue),
                            TERM(clusterJoin),
                            TERM(clusterBlock),
                            TERM(alone),
                            TERM(unevenness)};

using Timed = std::pair<GemmPlan, double>;

struct Shape {
  GemmProblem problem;
  std::vector<Timed> times{};
};

std::vector<Shape> readShapes() {
  std::map<std::tuple<std::string, int64_t, int64_t, int64_t, int64_t, int, int>, Shape> shapes;
  GemmProblem p{.accumulatorBytes = 4};
  GemmPlan plan{};
  std::string cores;
  for (double time = 0; std::cin >> cores >> p.batch >> p.rows >> p.columns >> p.depth >>
                        p.leftCost >> p.rightCost >> p.epilogueCost >> plan.usesWarpGroups >>
                        plan.rows >> plan.columns >> plan.depth >> plan.warpsDown >>
                        plan.warpsAcross >> plan.slices >> plan.stages >> plan.splits >> time;) {
    p.mma = plan.mma =
        *std::ranges::find(onnx2so::ir::gpuInstructions(), cores, &onnx2so::ir::Instruction::name);
    p.operandBytes = byteSize(p.mma->left);
    shapes.try_emplace({cores, p.batch, p.rows, p.columns, p.depth, p.leftCost, p.epilogueCost}, p)
        .first->second.times.emplace_back(plan, time * kCyclesPerMicrosecond);
  }
  std::vector<Shape> list;
  for (const auto& [key, shape] : shapes) list.push_back(shape);
  return list;
}

double bestOf(const Shape& shape) {
  return std::ranges::min(shape.times, {}, &Timed::second).second;
}

/// The time of the plan that the model chooses, over the best.
double regretOf(const Shape& shape, const Chip& chip, const GemmCosts& costs) {
  const auto expected = [&](const auto& timed) {
    return cyclesOf(timed.first, shape.problem, chip, costs);
  };
  return std::ranges::min(shape.times, {}, expected).second / bestOf(shape);
}

/// What counts most is the time of the plans that the model favours. The error of its estimates
/// keeps the constants meaningful, and so does their distance from those in use.
double lossOf(std::span<const Shape> shapes, const Chip& chip, const GemmCosts& costs) {
  double loss = 0;
  for (const Shape& shape : shapes) {
    const double best = bestOf(shape);
    double favour = 0, regret = 0, weights = 0, error = 0;
    for (const auto& [plan, time] : shape.times) {
      const double expected = cyclesOf(plan, shape.problem, chip, costs);
      if (std::isinf(expected)) continue;
      const double chance = std::pow(best / expected, 16), weight = std::pow(best / time, 3);
      favour += chance;
      regret += chance * std::log(time / best);
      weights += weight;
      error += weight * std::pow(std::log(expected / time), 2);
    }
    if (weights > 0) loss += (regret / favour + 2 * error / weights) / double(shapes.size());
  }
  for (const auto& [name, term] : kTerms)
    loss += 3e-4 * std::pow(std::log(costs.*term / GemmCosts().*term), 2);
  return loss;
}

GemmCosts fitted(std::span<const Shape> shapes, const Chip& chip) {
  GemmCosts costs;
  double least = lossOf(shapes, chip, costs);
  for (int round = 0; round < 24; ++round) {
    const double step = 1 + 0.5 * std::pow(0.88, round);
    for (const auto& [name, term] : kTerms) {
      for (const double factor : {step, 1 / step}) {
        GemmCosts trial = costs;
        trial.*term *= factor;
        if (const double loss = lossOf(shapes, chip, trial); loss < least)
          std::tie(costs, least) = std::pair(trial, loss);
      }
    }
  }
  return costs;
}

/// Shows where the model lacks a term.
void reportMiss(const Shape& shape, const Chip& chip, const GemmCosts& costs) {
  if (regretOf(shape, chip, costs) < 1.15) return;
  const auto expected = [&](const auto& timed) {
    return cyclesOf(timed.first, shape.problem, chip, costs);
  };
  for (const auto& timed : {std::ranges::min(shape.times, {}, expected),
                            std::ranges::min(shape.times, {}, &Timed::second)}) {
    fmt::print("{}: {:.0f} cycles, expected {:.0f}\n", describe(timed.first, shape.problem),
               timed.second, expected(timed));
  }
}

void report(const char* title, const std::vector<double>& regrets) {
  double sum = 0;
  for (const double regret : regrets) sum += regret;
  fmt::print("{}: {:.3f} times the best on the mean of {} shapes, and {:.2f} at worst\n", title,
             sum / double(regrets.size()), regrets.size(), std::ranges::max(regrets));
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<Shape> shapes = readShapes();
  if (count != 2 || shapes.size() < kFolds) {
    fmt::print(stderr, "usage: fit_gemm_costs sm_90 < TIMES\n");
    return 2;
  }
  const Chip chip = chipsFor(std::array<std::string, 1>{arguments[1]}).front();
  std::vector<double> present, heldOut;
  for (size_t fold = 0; fold < kFolds; ++fold) {
    std::vector<Shape> others;
    for (size_t k = 0; k < shapes.size(); ++k) {
      if (k % kFolds != fold) others.push_back(shapes[k]);
    }
    const GemmCosts costs = fitted(others, chip);
    for (size_t k = fold; k < shapes.size(); k += kFolds) {
      present.push_back(regretOf(shapes[k], chip, {}));
      heldOut.push_back(regretOf(shapes[k], chip, costs));
    }
  }
  report("The constants in use", present);
  report("Fitted on the other half", heldOut);
  const GemmCosts costs = fitted(shapes, chip);
  for (const Shape& shape : shapes) reportMiss(shape, chip, costs);
  for (const auto& [name, term] : kTerms) fmt::print("{} = {:.3g}\n", name, costs.*term);
}
