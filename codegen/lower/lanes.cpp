#include "codegen/lower/lanes.h"

#include <algorithm>

#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// Above the axes of bodies and below those of loops.
constexpr int kLaneId = 1 << 15;

/// Up to this cost, four registers' worth of a body fits in the register file.
constexpr int64_t kCheapCost = 12;

}  // namespace

Index laneAxis(int width) { return Index::axis(kLaneId, width); }

Index laneAmong(std::span<const Atom* const> variables) {
  for (const Atom* atom : variables) {
    if (atom->kind == Atom::Kind::Axis && atom->id == kLaneId) return Index::of(*atom);
  }
  return 0;
}

int widthOf(Index lane) { return static_cast<int>(lane.bounds().high) + 1; }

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

std::vector<int> widthsFor(const KernelForm& form, const VectorUnit& vectors, Scalar scalar,
                           Index axis) {
  const int native = vectors.lanesOf(scalar.type());
  const int wide = native * (costOf(scalar) <= kCheapCost ? 4 : 2);
  bool hasGuard = false;
  forEachPart(scalar, [&](Scalar part) {
    hasGuard |= part.kind() == Scalar::Kind::Guard && part.argument(0).dependsOn(axis);
  });
  if (hasGuard || !loadsWhole(form, scalar, axis, wide)) return {native, 1};
  return {wide, native, 1};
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
