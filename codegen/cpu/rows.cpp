// The general schedule: a loop nest over the result, in the order in which it is stored.
//
// The axes that the reductions depend on go outside the others. Whatever a loop does not change is
// computed before it, and that alone makes one kernel of a softmax:
//
//     for row:  m = max(x[row, :]);  e[:] = exp(x[row, :] - m);  s = sum(e[:])
//               for column:  y[row, column] = e[column] / s

#include <fmt/format.h>

#include <algorithm>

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
/// Elements that a row of gathers may span before they push each other out of L1.
constexpr int64_t kFarApart = 4096;

struct RowPlan {
  /// Those of the result, perhaps with inner axes merged. The first value decides the loops.
  Shape shape;
  std::vector<Scalar> values;
  Index offset;
  /// The axes that have a loop, outermost first. The first `rowAxes` may be cut into work items.
  std::vector<int> order;
  size_t rowAxes = 0;
  /// The axis of the lanes, unless the reductions have those, and the widths of its vectors.
  int vectorAxis = -1;
  std::vector<int> widths{1};

  Index axis(int which) const { return Index::axis(which, shape[which]); }
};

/// Makes one long axis of the two innermost, if every access runs straight through both.
bool mergeInnerAxes(const KernelForm& form, RowPlan& plan) {
  const int outer = plan.order.rbegin()[1], inner = plan.order.back();
  Shape shape = plan.shape;
  shape[inner] = shape[outer] * shape[inner];
  shape[outer] = 1;
  Point point = axesOf(shape);
  const Index both = point[inner];
  point[outer] = floorDiv(both, plan.shape[inner]);
  point[inner] = mod(both, plan.shape[inner]);

  const Scalar value = at(plan.values[0], point);
  const Index offset = at(plan.offset, point);
  bool isStraight = strideOf(offset, both).has_value();
  forEachPart(value, [&](Scalar part) {
    if (!part.arguments().empty() || !part.dependsOn(both)) return;
    isStraight &= part.kind() == Scalar::Kind::Load && strideOf(form.offsetOf(part), both);
  });
  if (!isStraight) return false;
  std::tie(plan.shape, plan.values[0], plan.offset) = std::tie(shape, value, offset);
  plan.order.erase(plan.order.end() - 2);
  return true;
}

/// Where the lanes gather from far apart, the loop that runs along those cache lines goes
/// innermost, and a vector is widened to a line, so that each line is fetched only once.
void interchangeForTranspose(const KernelForm& form, RowPlan& plan) {
  auto& [shape, values, offset, order, rowAxes, vectorAxis, widths] = plan;
  const int64_t line = loop::kLineBytes / byteSize(form.result().element);
  const auto strideAlong = [&](Scalar load, int which) {
    return nominal(strideOf(form.offsetOf(load), plan.axis(which)).value_or(0));
  };
  for (const Scalar load : loadsOf(values[0])) {
    if (strideAlong(load, vectorAxis) * nominal(shape[vectorAxis]) < kFarApart) continue;
    const auto along =
        std::ranges::find_if(order, [&](int a) { return strideAlong(load, a) == 1; });
    if (along == order.end() || *along == vectorAxis || nominal(shape[*along]) < line) continue;
    std::rotate(along, along + 1, order.end());
    if (widths.front() < line && line <= 2 * widths.front())
      widths.insert(widths.begin(), static_cast<int>(line));
    return;
  }
}

/// Whether the reduction that `load` reads would have to gather if the lanes went along `axis` of
/// the result, and so had better use them itself.
bool wouldGather(const KernelForm& form, const VectorUnit& vectors, Scalar load, Index axis) {
  const Stage& stage = *form.stageOf(load);
  if (!load.dependsOn(axis) || stage.anchor != Anchor::Row) return false;
  // The reduction's own axes are moved out of the way of the result's.
  const Scalar step = form.stepOf(load, axesOf(stage.extents, form.result().rank()));
  return !loadsWhole(form, step, axis, vectors.lanesOf(load.type()));
}

RowPlan planRows(const KernelForm& form, const VectorUnit& vectors) {
  const TensorType& result = form.result();
  RowPlan plan{result.shape, form.values, result.offsetOf(axesOf(result.shape)),
               result.storageOrder()};
  std::erase_if(plan.order, [&](int axis) { return plan.shape[axis] == 1; });
  const bool mayMerge = form.stages.empty() && form.values.size() == 1;
  while (mayMerge && plan.order.size() > 1 && mergeInnerAxes(form, plan)) {
  }

  std::vector<Scalar> reductions = loadsOf(plan.values[0]);
  std::erase_if(reductions, [&](Scalar load) { return form.stageOf(load) == nullptr; });
  const auto gathers = [&](Scalar load) {
    return wouldGather(form, vectors, load, plan.axis(plan.order.back()));
  };
  if (!plan.order.empty() && std::ranges::none_of(reductions, gathers)) {
    plan.vectorAxis = plan.order.back();
    plan.widths = widthsFor(form, vectors, plan.values[0], plan.axis(plan.vectorAxis));
    if (form.stages.empty()) interchangeForTranspose(form, plan);
  }

  const auto isRowAxis = [&](int which) {
    const auto moves = [&](Scalar load) { return load.dependsOn(plan.axis(which)); };
    return reductions.empty() || std::ranges::any_of(reductions, moves);
  };
  plan.rowAxes = std::ranges::stable_partition(plan.order, isRowAxis).begin() - plan.order.begin();
  return plan;
}

std::string describe(const KernelForm& form, const RowPlan& plan) {
  const std::string loops = fmt::format("loops over the axes [{}]", fmt::join(plan.order, ", "));
  if (plan.vectorAxis < 0)
    return loops + (form.stages.empty() ? "" : ", vectors along the reductions");
  const bool isWhole = loadsWhole(form, plan.values[0], plan.axis(plan.vectorAxis), plan.widths[0]);
  return fmt::format("{}, vectors of {} along axis {}{}", loops, plan.widths[0], plan.vectorAxis,
                     isWhole ? "" : ", gathered");
}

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

  void emitLoop(size_t level, Index begin, Index end, Point point) {
    const int which = plan_.order[level];
    const bool hasLanes = which == plan_.vectorAxis;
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

  ElementEmitter emitter_;
  const RowPlan& plan_;
};

}  // namespace

Variant scheduleRows(const KernelForm& form, const Target& target) {
  const RowPlan plan = planRows(form, target.vectors);
  return {RowSchedule(form, plan, target.vectors).run(), describe(form, plan)};
}

}  // namespace onnx2so::codegen
