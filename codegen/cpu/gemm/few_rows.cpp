// A few vectors times a matrix that is read where it lies, as in a search by similarity. The
// vectors are the rows of the input, or else the columns of the weights, and the matrix is the
// other operand.
//
//     for strip of the matrix:      a work item
//       copy the vectors, and repeat the last if there are fewer
//       a GEMV
//       the epilogue

#include "codegen/cpu/gemm/few_rows.h"

#include <fmt/format.h>

#include "codegen/cpu/gemm/gemv.h"
#include "codegen/cpu/gemm/operands.h"
#include "codegen/cpu/tasks.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

constexpr int kMostVectors = 4;
constexpr int64_t kStrip = 1024;
/// A smaller matrix is packed, and a shorter sum done, in less time than a GEMV takes to begin.
constexpr int64_t kFewestElements = 1024, kFewestSteps = 32;

struct GemvPlan {
  int vectors;
  /// Whether those are the columns of the weights.
  bool isTransposed;
};

loop::Program emit(const KernelForm& form, const TiledForm& tiled, const GemmProblem& problem,
                   const GemvPlan& plan, const Target& target) {
  ElementEmitter emitter(form, target.vectors);
  loop::Builder& builder = emitter.builder();
  const Stage& stage = *tiled.stage;
  const GemmAxes axes(stage, *tiled.weight);
  const Index few = plan.isTransposed ? problem.columns : problem.rows;
  const Index many = plan.isTransposed ? problem.rows : problem.columns;
  const Index k = axesOf(stage.extents, stage.type.rank()).back(), depth = problem.depth;
  const std::vector<int> widths{target.vectors.lanesOf(problem.accumulator), 1};
  const ScratchRows vectors{builder.allocate(problem.accumulator, depth * plan.vectors), depth};
  const ScratchRows sums{builder.allocate(problem.accumulator, kStrip * plan.vectors), kStrip};

  Shape grid = axes.batch();
  grid.insert(grid.end(), {min(few, 1), ceilDiv(many, kStrip)});
  return parallelFor(builder, grid, floorDiv(depth * min(many, kStrip), 2), [&](const Point& item) {
    const auto pointAt = [&](Index vector, Index line, Index step = 0) {
      return plan.isTransposed ? axes.pointAt(item, line, vector, {}, step)
                               : axes.pointAt(item, vector, line, {}, step);
    };
    builder.loop(plan.vectors, [&](Index vector) {
      const Index source = builder.let(min(vector, few - 1), few);
      forEachVector(builder, 0, depth, depth, widths, [&](Index step, int lanes) {
        const Scalar element =
            at(plan.isTransposed ? *tiled.weight : tiled.input, pointAt(source, 0, step));
        builder.store(vectors.at(vector, step - laneAxis(lanes)),
                      splat(emitter.emit(element), lanes));
      });
    });
    const Index line = Index::axis(0, many), first = item.back() * kStrip,
                end = min(first + kStrip, many);
    const ComputedMatrix all{
        at(plan.isTransposed ? tiled.input : *tiled.weight, pointAt(0, line, k)), k, depth, line,
        many};
    const ComputedMatrix strip = all.someColumns(first, builder.let(end - first, kStrip + 1));
    emitGemv(emitter, target, vectors, plan.vectors, {1, [&](Index) { return strip; }}, sums);
    builder.loop(0, min(few, plan.vectors), plan.vectors, [&](Index vector) {
      forEachVector(builder, first, end, many, widths, [&](Index place, int lanes) {
        emitter.finish(tiled, pointAt(vector, place),
                       {builder.load(sums.at(vector, place - laneAxis(lanes) - first), lanes)});
      });
    });
  });
}

}  // namespace

void offerGemvs(VariantChoice<Variant>& choice, const KernelForm& form, const TiledForm& tiled,
                const GemmProblem& problem, const Target& target) {
  if (problem.taps != 1 || problem.gates != 1 || !isFloat(problem.accumulator) ||
      !tiled.conditions.empty() || problem.columnsSharingInput != problem.columns)
    return;
  const auto offer = [&](int64_t vectors, bool isTransposed) {
    choice.offer(vectors - (isTransposed ? problem.columns : problem.rows), [&]() -> Variant {
      return {emit(form, tiled, problem, {static_cast<int>(vectors), isTransposed}, target),
              fmt::format("GEMV of {} {}", vectors, isTransposed ? "columns" : "rows")};
    });
  };
  const int64_t columns = problem.columns.constant().value_or(0);
  if (columns > 0 && columns <= kMostVectors && nominal(problem.depth) >= kFewestSteps)
    offer(columns, true);
  // A fixed matrix on the left is usually weights, which a decoder gives one column or a few.
  if (!problem.columns.isConstant() && (problem.rows * problem.depth).isConstant() &&
      nominal(problem.rows) >= kFewestSteps && nominal(problem.depth) >= kFewestSteps) {
    offer(1, true);
    offer(kMostVectors, true);
  }
  if (problem.weights != GemmProblem::Weights::Unpacked ||
      nominal(problem.depth * problem.columns) < kFewestElements)
    return;
  for (int64_t rows = 1; rows <= kMostVectors; ++rows) {
    if (problem.rows.isConstant() ? problem.rows == rows : rows == 1 || rows == kMostVectors)
      offer(rows, false);
  }
}

}  // namespace onnx2so::codegen
