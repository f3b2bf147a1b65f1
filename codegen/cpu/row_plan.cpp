#include "codegen/cpu/row_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// Elements that a row of gathers may span before they push each other out of L1.
constexpr int64_t kFarApart = 4096;
/// Hardware foresees the reads of up to so many lines that are walked side by side.
constexpr int64_t kMostStreams = 32;
constexpr int64_t kMostUnrolledLanes = 64;

bool mayReach(Index size, int64_t count) { return size.bounds().high >= count; }

/// Makes one long axis of those at `level` and outside it, if every access runs straight through
/// both. If the inner one `isShort` only the store need do so, since it will be unrolled.
bool mergeAxes(const KernelForm& form, RowPlan& plan, size_t level, bool isShort = false) {
  const int outer = plan.order[level - 1], inner = plan.order[level];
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
    if (isShort || !part.arguments().empty() || !part.dependsOn(both)) return;
    isStraight &= part.kind() == Scalar::Kind::Load && strideOf(form.offsetOf(part), both);
  });
  if (!isStraight) return false;
  std::tie(plan.shape, plan.values[0], plan.offset) = std::tie(shape, value, offset);
  plan.order.erase(plan.order.begin() + static_cast<ptrdiff_t>(level) - 1);
  return true;
}

/// The least common multiple of `width` and the small constants by which `index` divides `axis`.
/// In vectors of that many lanes the divisions are done at compile time.
int64_t withPeriodsOf(Index index, Index axis, int64_t width) {
  for (const Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      const bool divides = atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod;
      if (!divides || !atom->b.isConstant() || !atom->a.dependsOn(axis)) continue;
      const int64_t period = atom->b.value();
      if (period < kMostUnrolledLanes && std::lcm(width, period) <= kMostUnrolledLanes)
        width = std::lcm(width, period);
    }
  }
  return width;
}

void unrollPeriods(const KernelForm& form, const VectorUnit& vectors, RowPlan& plan) {
  const Index axis = plan.axis(plan.vectorAxis);
  const int native = vectors.lanesOf(plan.values[0].type());
  if (loadsWhole(form, plan.values[0], axis, native)) return;
  int64_t width = native;
  forEachPart(plan.values[0], [&](Scalar part) {
    if (part.kind() == Scalar::Kind::Load) width = withPeriodsOf(form.offsetOf(part), axis, width);
  });
  if (width > native && mayReach(plan.shape[plan.vectorAxis], width))
    plan.widths = {static_cast<int>(width), 1};
}

bool planInterior(const KernelForm& form, const VectorUnit& vectors, RowPlan& plan) {
  const Index axis = plan.axis(plan.vectorAxis);
  const int native = vectors.lanesOf(plan.values[0].type());
  const std::optional<Interior> interior = interiorOf(plan.values[0], axis);
  if (!interior || !loadsWhole(form, interior->value, axis, native)) return false;
  plan.interior = interior;
  plan.widths = widthsFor(form, vectors, interior->value, axis);
  if (native > 4 && std::ranges::count(plan.widths, 4) == 0)
    plan.widths.insert(plan.widths.end() - 1, 4);
  return true;
}

/// Finds the loads that are worth transposing in registers.
bool planTransposes(const KernelForm& form, const VectorUnit& vectors, RowPlan& plan) {
  const int64_t width = vectors.lanesOf(DType::F32);
  if (hasGuard(plan.values[0]) || !mayReach(plan.shape[plan.vectorAxis], width)) return false;
  for (const int source : plan.order) {
    if (!mayReach(plan.shape[source], width)) continue;
    for (const Scalar load : loadsOf(plan.values[0])) {
      const Index offset = form.offsetOf(load);
      if (load.type() != DType::Bool && !offset.readsData() &&
          strideOf(offset, plan.axis(source)) == Index(1) &&
          !loadsWhole(form, load, plan.axis(plan.vectorAxis), static_cast<int>(width))) {
        plan.transposed.push_back(load);
        plan.sourceAxis = source;
      }
    }
    if (!plan.transposed.empty()) return true;
  }
  return false;
}

/// Otherwise, where the lanes gather from far apart, the loop that runs along those cache lines
/// goes innermost, and a vector is widened to a line, so that each line is fetched only once.
void interchangeForTranspose(const KernelForm& form, RowPlan& plan) {
  const Shape& shape = plan.shape;
  const int vectorAxis = plan.vectorAxis;
  std::vector<int>&order = plan.order, &widths = plan.widths;
  const int64_t line = loop::kLineBytes / byteSize(form.result().element);
  const auto strideAlong = [&](Scalar load, int which) {
    return nominal(strideOf(form.offsetOf(load), plan.axis(which)).value_or(0));
  };
  for (const Scalar load : loadsOf(plan.values[0])) {
    if (strideAlong(load, vectorAxis) * nominal(shape[vectorAxis]) < kFarApart) continue;
    const auto along =
        std::ranges::find_if(order, [&](int a) { return strideAlong(load, a) == 1; });
    if (along == order.end() || *along == vectorAxis || nominal(shape[*along]) < line) continue;
    std::rotate(along, along + 1, order.end());
    if (widths.front() < line && line % widths.front() == 0 && line <= 2 * widths.front())
      widths.insert(widths.begin(), static_cast<int>(line));
    return;
  }
}

/// Whether each element is copied from a place of its own that data decides. A vector would only be
/// put together to be stored.
bool onlyPicksLanes(const KernelForm& form, const RowPlan& plan) {
  const Scalar value = plan.values[0];
  return plan.values.size() == 1 && value.kind() == Scalar::Kind::Load &&
         form.offsetOf(value).readsData() &&
         !loadsWhole(form, value, plan.axis(plan.vectorAxis), plan.widths.front());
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

/// With a vector at a time, each long reduction would read a sliver of many lines.
bool isWorthSweeping(const KernelForm& form, const RowPlan& plan,
                     std::span<const Scalar> reductions) {
  const auto isLong = [](const Stage& stage) {
    return mayReach(product(stage.extents), kMostStreams + 1);
  };
  const auto isPlain = [](const Stage& stage) {
    return stage.anchor == Anchor::Row && !hasGuard(stage.body) &&
           !isSmallFloat(stage.type.element) && stage.type.element != DType::Bool;
  };
  const auto moves = [&](Scalar load) { return load.dependsOn(plan.axis(plan.vectorAxis)); };
  return form.values.size() == 1 && !hasGuard(plan.values[0]) &&
         mayReach(plan.shape[plan.vectorAxis], plan.widths.front() + 1) &&
         std::ranges::all_of(form.stages, isPlain) && std::ranges::any_of(form.stages, isLong) &&
         std::ranges::all_of(reductions, moves);
}

}  // namespace

RowPlan planRows(const KernelForm& form, const VectorUnit& vectors) {
  const TensorType& result = form.result();
  RowPlan plan{result.shape, form.values, result.offsetOf(axesOf(result.shape)),
               result.storageOrder()};
  std::erase_if(plan.order, [&](int axis) { return plan.shape[axis] == 1; });
  const bool isOneMap = form.stages.empty() && form.values.size() == 1;
  if (isOneMap && !plan.order.empty()) {
    for (size_t level = plan.order.size() - 1; level > 0; --level) mergeAxes(form, plan, level);
    const int64_t inner = plan.shape[plan.order.back()].constant().value_or(INT64_MAX);
    const int64_t native = vectors.lanesOf(result.element);
    if (plan.order.size() > 1 && inner > 0 && inner < native &&
        std::lcm(inner, native) <= kMostUnrolledLanes)
      mergeAxes(form, plan, plan.order.size() - 1, /*isShort=*/true);
  }

  std::vector<Scalar> reductions = loadsOf(plan.values[0]);
  std::erase_if(reductions, [&](Scalar load) { return form.stageOf(load) == nullptr; });
  const auto gathers = [&](Scalar load) {
    return wouldGather(form, vectors, load, plan.axis(plan.order.back()));
  };
  if (!plan.order.empty() && std::ranges::none_of(reductions, gathers)) {
    plan.vectorAxis = plan.order.back();
    plan.widths = widthsFor(form, vectors, plan.values[0], plan.axis(plan.vectorAxis));
    if (!form.stages.empty()) {
      plan.sweepsColumns = isWorthSweeping(form, plan, reductions);
    } else if (!isOneMap ||
               !(planInterior(form, vectors, plan) || planTransposes(form, vectors, plan))) {
      unrollPeriods(form, vectors, plan);
      interchangeForTranspose(form, plan);
      if (onlyPicksLanes(form, plan)) plan.widths = {1};
    }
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
  if (plan.sweepsColumns)
    return fmt::format("{}, reducing whole lines along axis {}", loops, plan.vectorAxis);
  if (!plan.transposed.empty())
    return fmt::format("{}, transposing blocks of {} and {}", loops, plan.sourceAxis,
                       plan.vectorAxis);
  if (plan.interior)
    return fmt::format("{}, vectors of {} between the borders of axis {}", loops, plan.widths[0],
                       plan.vectorAxis);
  const bool isWhole = loadsWhole(form, plan.values[0], plan.axis(plan.vectorAxis), plan.widths[0]);
  return fmt::format("{}, vectors of {} along axis {}{}", loops, plan.widths[0], plan.vectorAxis,
                     isWhole ? "" : ", gathered");
}

}  // namespace onnx2so::codegen
