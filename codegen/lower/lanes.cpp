#include "codegen/lower/lanes.h"

#include <algorithm>

#include "codegen/lower/straightener.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// Above the axes of bodies and below those of loops.
constexpr int kLaneId = 1 << 15;

/// Up to this cost, four registers' worth of a body fits in the register file.
constexpr int64_t kCheapCost = 12;

/// Whether all lanes are clear of the edges.
Scalar isClear(const Straightener& straightener) {
  Scalar all = Scalar::boolean(true);
  for (const Index condition : straightener.conditions) {
    const int last = widthOf(laneAmong(condition.variables())) - 1;
    all = all & nonNegative(min(atLane(condition, 0), atLane(condition, last)));
  }
  return all;
}

}  // namespace

Index laneAxis(int width) { return Index::axis(kLaneId, width); }

Index laneAmong(std::span<const Atom* const> variables) {
  for (const Atom* atom : variables) {
    if (atom->kind == Atom::Kind::Axis && atom->id == kLaneId) return Index::of(*atom);
  }
  return 0;
}

int widthOf(Index lane) { return static_cast<int>(lane.bounds().high) + 1; }

Index atLane(Index index, Index which) {
  return Substitution().set(laneAmong(index.variables()), which)(index);
}

std::optional<Scalar> inAllLanes(Scalar condition) {
  const Index lane = laneAmong(condition.variables());
  if (lane == 0) return condition;
  if (condition.is(Arithmetic::And)) {
    const auto a = inAllLanes(condition.argument(0)), b = inAllLanes(condition.argument(1));
    return a && b ? std::optional(*a & *b) : std::nullopt;
  }
  if (condition.kind() != Scalar::Kind::NonNegative) return std::nullopt;
  const std::optional<Index> stride = strideOf(condition.index(), lane);
  if (!stride || !stride->isConstant()) return std::nullopt;
  return nonNegative(atLane(condition.index(), stride->value() > 0 ? 0 : widthOf(lane) - 1));
}

std::optional<Contiguous> whereContiguous(Index offset) {
  const Index lane = laneAmong(offset.variables());
  Straightener straighten(lane, /*isLane=*/true);
  const std::optional<Index> straight = straighten(offset);
  const std::optional<Index> stride = straight ? strideOf(*straight, lane) : std::nullopt;
  if (!straight || !stride || stride->bounds().low < -1 || stride->bounds().high != 1)
    return std::nullopt;
  return Contiguous{atLane(*straight, 0) + lane, isClear(straighten) & nonNegative(*stride - 1)};
}

std::optional<Straightened> straightened(Scalar scalar) {
  Straightener straighten(laneAmong(scalar.variables()), /*isLane=*/true);
  bool isStraight = true;
  forEachPart(scalar, [&](Scalar part) {
    if (part.kind() == Scalar::Kind::NonNegative)
      isStraight &= straighten(part.index()).has_value();
  });
  const Scalar value = straighten.substitution()(scalar);
  if (!isStraight || value == scalar) return std::nullopt;
  return Straightened{value, isClear(straighten)};
}

bool hasGuard(Scalar scalar) {
  bool found = false;
  forEachPart(scalar, [&](Scalar part) { found |= part.kind() == Scalar::Kind::Guard; });
  return found;
}

bool hasBodyAxis(std::span<const Atom* const> variables) {
  return std::ranges::any_of(variables, [](const Atom* atom) {
    return atom->kind == Atom::Kind::Axis && atom->id < kLaneId;
  });
}

bool loadsWhole(const KernelForm& form, Scalar scalar, Index axis, int width) {
  if (axis.isConstant()) return true;
  const Index lane = laneAxis(width);
  const Index vector = Index::axis(kLaneId - 1, max(floorDiv(axis.atom()->extent(), width), 2));
  Substitution vectorize;
  vectorize.set(axis, vector * width + lane);
  return std::ranges::all_of(loadsOf(scalar), [&](Scalar load) {
    if (form.stageOf(load) != nullptr || !load.dependsOn(axis)) return true;
    const std::optional<Index> stride = strideOf(vectorize(form.offsetOf(load)), lane);
    // A size that may be 1 at run time gives a stride that is at most 1.
    return stride && stride->bounds().low >= -1 && stride->bounds().high <= 1 &&
           stride != Index(-1);
  });
}

void mergeLastAxes(const KernelForm& form, Scalar& scalar, Point& axes) {
  while (axes.size() > 1 && !axes.back().isConstant() && !axes.rbegin()[1].isConstant()) {
    const Index outer = axes.rbegin()[1], inner = axes.back(), length = inner.atom()->extent();
    const Index both = Index::axis(outer.atom()->id, outer.atom()->extent() * length);
    const Scalar merged =
        Substitution().set(outer, floorDiv(both, length)).set(inner, mod(both, length))(scalar);
    bool isStraight = true;
    forEachPart(merged, [&](Scalar part) {
      if (!part.arguments().empty() || !part.dependsOn(both)) return;
      isStraight &= part.kind() == Scalar::Kind::Load && form.stageOf(part) == nullptr &&
                    strideOf(form.offsetOf(part), both) == Index(1);
    });
    if (!isStraight) return;
    scalar = merged;
    axes.pop_back();
    axes.back() = both;
  }
}

std::vector<int> widthsFor(const KernelForm& form, const VectorUnit& vectors, Scalar scalar,
                           Index axis) {
  const int native = vectors.lanesOf(scalar.type());
  const int wide = native * (costOf(scalar) <= kCheapCost ? 4 : 2);
  bool mayStraddle = false;
  forEachPart(scalar, [&](Scalar part) {
    mayStraddle |= part.kind() == Scalar::Kind::Guard && part.argument(0).dependsOn(axis);
  });
  if (mayStraddle || axis.isConstant() || !loadsWhole(form, scalar, axis, wide)) return {native, 1};
  std::vector<int> widths = widthsToCover(axis.atom()->extent(), native);
  widths.insert(widths.begin(), wide);
  return widths;
}

std::vector<int> widthsToCover(Index extent, int native) {
  constexpr int kNarrowest = 4;
  std::vector<int> widths{native};
  for (int width = native / 2; width >= kNarrowest; width /= 2) {
    if (mod(extent, 2 * width).constant().value_or(0) >= width) widths.push_back(width);
  }
  widths.push_back(1);
  return widths;
}

void forEachVector(loop::Builder& builder, Index begin, Index end, Index extent,
                   const std::vector<int>& widths, const std::function<void(Index, int)>& body) {
  for (const int width : widths) {
    if (provablyLessEqual(extent, width - 1)) continue;
    builder.loop(floorDiv(begin, width), floorDiv(end, width), floorDiv(extent, width),
                 [&](Index vector) { body(vector * width + laneAxis(width), width); });
    if (mod(extent, width) == 0) return;
    begin = floorDiv(end, width) * width;
  }
}

}  // namespace onnx2so::codegen
