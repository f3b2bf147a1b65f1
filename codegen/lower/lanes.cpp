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

/// Rewrites an index as it is in a vector that crosses no edge, and gathers the conditions for
/// that.
class Straightener {
 public:
  explicit Straightener(Index lane) : lane_(lane), last_(widthOf(lane) - 1) {}

  std::optional<Index> operator()(Index index) {
    for (const Term& term : index.terms()) {
      for (const Atom* atom : term.factors) {
        if (atom->isVariable() || !Index::of(*atom).dependsOn(lane_)) continue;
        if (atom->kind == Atom::Kind::Checked) return std::nullopt;
        const std::optional<Index> a = (*this)(atom->a), b = (*this)(atom->b);
        const std::optional<Index> both = a && b ? combine(atom->kind, *a, *b) : std::nullopt;
        if (!both) return std::nullopt;
        atoms_.emplace_back(Index::of(*atom), *both);
      }
    }
    return substitution()(index);
  }

  Substitution substitution() const {
    Substitution straight;
    for (const auto& [atom, value] : atoms_) straight.set(atom, value);
    return straight;
  }

  Scalar condition = Scalar::boolean(true);

 private:
  void require(Index value) {
    condition = condition & nonNegative(min(atLane(value, 0), atLane(value, last_)));
  }

  /// As a pad by reflection nearly does, and a tiling does not. That saves the division.
  static bool staysInFirstPeriod(Index dividend, Index period) {
    const int64_t most = evaluate(dividend, [](const Atom& leaf) {
      return leaf.kind == Atom::Kind::Symbol ? nominal(Index::of(leaf))
                                             : nominal(leaf.extent()) - 1;
    });
    return most < nominal(period) + nominal(period) / 4;
  }

  std::optional<Index> combine(Atom::Kind kind, Index a, Index b) {
    if (!strideOf(a, lane_) || !strideOf(b, lane_)) return std::nullopt;
    if (kind == Atom::Kind::Min || kind == Atom::Kind::Max) {
      if (strideOf(a, lane_) != Index(1)) std::swap(a, b);
      require(kind == Atom::Kind::Min ? b - a : a - b);
      return a;
    }
    const bool divides = kind == Atom::Kind::FloorDiv || kind == Atom::Kind::Mod;
    // Under a short period most vectors would cross an edge.
    if (!divides || b.dependsOn(lane_) || strideOf(a, lane_) != Index(1) || nominal(b) < 2 * last_)
      return std::nullopt;
    if (staysInFirstPeriod(a, b)) {
      require(min(a, b - 1 - a));
      return kind == Atom::Kind::Mod ? a : 0;
    }
    const Index rest = mod(atLane(a, 0), b);
    condition = condition & nonNegative(b - 1 - rest - last_);
    return kind == Atom::Kind::Mod ? rest + lane_ : floorDiv(atLane(a, 0), b);
  }

  Index lane_;
  int64_t last_;
  std::vector<std::pair<Index, Index>> atoms_;
};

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
  Straightener straighten(lane);
  const std::optional<Index> straight = straighten(offset);
  const std::optional<Index> stride = straight ? strideOf(*straight, lane) : std::nullopt;
  if (!straight || !stride || stride->bounds().low < -1 || stride->bounds().high != 1)
    return std::nullopt;
  return Contiguous{atLane(*straight, 0) + lane, straighten.condition & nonNegative(*stride - 1)};
}

std::optional<Straightened> straightened(Scalar scalar) {
  Straightener straighten(laneAmong(scalar.variables()));
  bool isStraight = true;
  forEachPart(scalar, [&](Scalar part) {
    if (part.kind() == Scalar::Kind::NonNegative)
      isStraight &= straighten(part.index()).has_value();
  });
  const Scalar value = straighten.substitution()(scalar);
  if (!isStraight || value == scalar) return std::nullopt;
  return Straightened{value, straighten.condition};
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

std::vector<int> widthsFor(const KernelForm& form, const VectorUnit& vectors, Scalar scalar,
                           Index axis) {
  const int native = vectors.lanesOf(scalar.type());
  const int wide = native * (costOf(scalar) <= kCheapCost ? 4 : 2);
  bool mayStraddle = false;
  forEachPart(scalar, [&](Scalar part) {
    mayStraddle |= part.kind() == Scalar::Kind::Guard && part.argument(0).dependsOn(axis);
  });
  if (mayStraddle || !loadsWhole(form, scalar, axis, wide)) return {native, 1};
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
