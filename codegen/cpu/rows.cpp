// The general schedule: a loop nest over the result, in the order in which it is stored.
//
// The axes that the reductions depend on go outside the others. Whatever a loop does not change is
// computed before it, and that alone makes one kernel of a softmax:
//
//     for row:  m = max(x[row, :]);  e[:] = exp(x[row, :] - m);  s = sum(e[:])
//               for column:  y[row, column] = e[column] / s

#include <algorithm>

#include "codegen/cpu/row_plan.h"
#include "codegen/cpu/schedules.h"
#include "codegen/cpu/tasks.h"
#include "codegen/lower/element_emitter.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// A work item is long enough to hide the divisions that find its place.
constexpr int64_t kCyclesPerItem = 2000;
constexpr int64_t kLongRunBytes = 16384;

class RowSchedule {
 public:
  RowSchedule(const KernelForm& form, const RowPlan& plan, const VectorUnit& vectors)
      : emitter_(form, vectors), plan_(plan) {}

  /// A work item is a point of the loops outside `cut`, and a chunk of that loop.
  loop::Program run() {
    loop::Builder& builder = emitter_.builder();
    const Index nonEmpty = min(product(plan_.shape), 1);
    if (plan_.rowAxes == 0)
      return parallelFor(builder, {nonEmpty}, 1,
                         [&](const Point&) { emitFrom(0, axesOf(plan_.shape)); });

    size_t cut = plan_.rowAxes - 1;
    while (cut > 0 && nominal(cyclesOf(cut, extentAt(cut))) < kCyclesPerItem) --cut;
    const Index extent = extentAt(cut);
    const int64_t step = plan_.order[cut] == plan_.vectorAxis ? plan_.widths.front() : 1;
    const int64_t perStep = std::max<int64_t>(nominal(cyclesOf(cut, step)), 1);
    const int64_t chunk = step * std::max<int64_t>(kCyclesPerItem / perStep, 1);

    Shape grid{nonEmpty};
    for (size_t level = 0; level < cut; ++level) grid.push_back(extentAt(level));
    grid.push_back(ceilDiv(extent, chunk));
    return parallelFor(builder, grid, cyclesOf(cut, min(extent, chunk)), [&](const Point& item) {
      Point point = axesOf(plan_.shape);
      for (size_t level = 0; level < cut; ++level) point[plan_.order[level]] = item[level + 1];
      const Index begin = item.back() * chunk;
      emitLoop(cut, begin, min(begin + chunk, extent), point);
    });
  }

 private:
  Index extentAt(size_t level) const { return plan_.shape[plan_.order[level]]; }

  /// The time for `steps` iterations of the loop at `level`, which is over a row axis.
  Index cyclesOf(size_t level, Index steps) const {
    Index rows = steps, perRow = costOf(plan_.values[0]);
    for (size_t k = level + 1; k < plan_.order.size(); ++k) {
      Index& count = k < plan_.rowAxes ? rows : perRow;
      count = count * extentAt(k);
    }
    for (const Stage& stage : emitter_.form().stages)
      perRow = perRow + product(stage.extents) * costOf(stage.body);
    return ceilDiv(rows * perRow, emitter_.vectors().lanesOf(DType::F32));
  }

  void emitFrom(size_t level, const Point& point) {
    if (level < plan_.order.size()) return emitLoop(level, 0, extentAt(level), point);
    emitter_.storeResults(at(plan_.offset, point), plan_.values, point);
  }

  /// Whether the loop at `level` only copies elements that lie side by side, and perhaps many.
  bool mayCopyLongRun(size_t level) const {
    const KernelForm& form = emitter_.form();
    const Scalar value = plan_.values[0];
    if (level + 1 != plan_.order.size() || plan_.values.size() != 1 || !form.stages.empty() ||
        value.kind() != Scalar::Kind::Load || value.type() == DType::Bool ||
        bitWidth(value.type()) < 8)
      return false;
    const Index axis = plan_.axis(plan_.order[level]), source = form.offsetOf(value);
    return !source.readsData() && strideOf(source, axis) == Index(1) &&
           strideOf(plan_.offset, axis) == Index(1) &&
           !provablyLessEqual(extentAt(level) * byteSize(value.type()), kLongRunBytes - 1);
  }

  /// libc copies a long run without first reading the lines that it writes.
  void emitLoop(size_t level, Index begin, Index end, Point point) {
    const auto inVectors = [&] { emitVectorLoop(level, begin, end, point); };
    if (!mayCopyLongRun(level)) return inVectors();
    loop::Builder& builder = emitter_.builder();
    const Index bytes = (end - begin) * byteSize(plan_.values[0].type());
    const auto byLibc = [&] {
      Point start = point;
      start[plan_.order[level]] = begin;
      builder.intrinsic("memmove",
                        {emitter_.resultAt(0, at(plan_.offset, start)),
                         emitter_.addressOf(at(plan_.values[0], start))},
                        {builder.valueOf(bytes)});
    };
    builder.branch(builder.nonNegative(bytes - kLongRunBytes), byLibc, inVectors);
  }

  void emitVectorLoop(size_t level, Index begin, Index end, Point point) {
    const int which = plan_.order[level];
    const bool hasLanes = which == plan_.vectorAxis;
    if (hasLanes && plan_.interior) return emitSplitRow(*plan_.interior, begin, end, point);
    const bool isWholeRow = level == plan_.rowAxes && level + 1 == plan_.order.size();
    if (isWholeRow && hasLanes)
      emitter_.keepCostlyParts(at(plan_.values[0], point), plan_.axis(which));
    emitter_.hoist(at(plan_.values[0], point));
    forEachVector(emitter_.builder(), begin, end, extentAt(level),
                  hasLanes ? plan_.widths : std::vector{1}, [&](Index subscript, int) {
                    point[which] = subscript;
                    emitter_.recall(subscript, extentAt(level));
                    emitFrom(level + 1, point);
                  });
  }

  /// The chunk [begin, end) counts from the start of the interior. The first has the borders too.
  void emitSplitRow(const Interior& interior, Index begin, Index end, Point point) {
    loop::Builder& builder = emitter_.builder();
    const Index extent = plan_.shape[plan_.vectorAxis], length = interior.end - interior.begin;
    const auto emitAt = [&](Index subscript, Scalar value) {
      point[plan_.vectorAxis] = subscript;
      emitter_.storeResults(at(plan_.offset, point), {&value, 1}, point);
    };
    const auto onBorder = [&](Index subscript) { emitAt(subscript, plan_.values[0]); };
    emitter_.when(nonNegative(-begin), [&] { builder.loop(0, interior.begin, extent, onBorder); });
    emitter_.when(nonNegative(length - 1 - begin), [&] {
      forEachVector(
          builder, begin, min(end, length), length, plan_.widths,
          [&](Index subscript, int) { emitAt(interior.begin + subscript, interior.value); });
    });
    emitter_.when(nonNegative(-begin),
                  [&] { builder.loop(interior.end, extent, extent, onBorder); });
  }

  ElementEmitter emitter_;
  const RowPlan& plan_;
};

}  // namespace

Variant scheduleRows(const KernelForm& form, const Target& target) {
  const RowPlan plan = planRows(form, target.vectors);
  const auto program = [&] {
    if (plan.sweepsColumns) return emitColumnSweep(form, plan, target.vectors);
    if (!plan.transposed.empty()) return emitTransposing(form, plan, target.vectors);
    return RowSchedule(form, plan, target.vectors).run();
  };
  return {program(), describe(form, plan)};
}

}  // namespace onnx2so::codegen
