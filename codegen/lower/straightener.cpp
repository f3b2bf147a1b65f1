#include "codegen/lower/straightener.h"

#include <algorithm>
#include <unordered_map>

#include "ir/expr/rebuild.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// The two borders are computed element by element.
constexpr int64_t kLongestBorders = 32;

/// As a pad by reflection nearly does, and a tiling does not. That saves the division.
bool staysInFirstPeriod(Index dividend, Index period) {
  const int64_t most = evaluate(dividend, [](const Atom& leaf) {
    return leaf.kind == Atom::Kind::Symbol ? nominal(Index::of(leaf)) : nominal(leaf.extent()) - 1;
  });
  return most < nominal(period) + nominal(period) / 4;
}

/// Narrows `interior` to where `condition >= 0`, if that depends on no other axis.
bool narrow(Interior& interior, Index condition, Index axis) {
  const std::optional<int64_t> stride = strideOf(condition, axis).value_or(axis).constant();
  if (!stride || condition.readsData()) return false;
  const Index rest = condition - axis * *stride;
  const auto isAxis = [](const Atom* atom) { return atom->kind == Atom::Kind::Axis; };
  if (*stride == 0 || std::ranges::any_of(rest.variables(), isAxis)) return false;
  if (*stride > 0) interior.begin = max(interior.begin, -floorDiv(rest, *stride));
  if (*stride < 0) interior.end = min(interior.end, floorDiv(rest, -*stride) + 1);
  return true;
}

}  // namespace

std::optional<Index> Straightener::operator()(Index index) {
  for (const Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->isVariable() || !Index::of(*atom).dependsOn(axis_)) continue;
      if (atom->kind == Atom::Kind::Checked) return std::nullopt;
      const std::optional<Index> a = (*this)(atom->a), b = (*this)(atom->b);
      const std::optional<Index> both = a && b ? combine(atom->kind, *a, *b) : std::nullopt;
      if (!both) return std::nullopt;
      atoms_.emplace_back(Index::of(*atom), *both);
    }
  }
  return substitution()(index);
}

Substitution Straightener::substitution() const {
  Substitution straight;
  for (const auto& [atom, value] : atoms_) straight.set(atom, value);
  return straight;
}

std::optional<Index> Straightener::combine(Atom::Kind kind, Index a, Index b) {
  if (!strideOf(a, axis_) || !strideOf(b, axis_)) return std::nullopt;
  if (kind == Atom::Kind::Min || kind == Atom::Kind::Max) {
    if (strideOf(a, axis_) != Index(1)) std::swap(a, b);
    conditions.push_back(kind == Atom::Kind::Min ? b - a : a - b);
    return a;
  }
  const bool divides = kind == Atom::Kind::FloorDiv || kind == Atom::Kind::Mod;
  // Under a short period most vectors would cross an edge.
  if (!divides || b.dependsOn(axis_) || strideOf(a, axis_) != Index(1) ||
      (isLane_ && nominal(b) < 2 * axis_.bounds().high))
    return std::nullopt;
  if (staysInFirstPeriod(a, b)) {
    conditions.insert(conditions.end(), {a, b - 1 - a});
    return kind == Atom::Kind::Mod ? a : 0;
  }
  if (!isLane_) return std::nullopt;
  const Index first = a - axis_, rest = mod(first, b);
  conditions.push_back(b - 1 - rest - axis_);
  return kind == Atom::Kind::Mod ? rest + axis_ : floorDiv(first, b);
}

std::optional<Interior> interiorOf(Scalar value, Index axis) {
  const Index extent = axis.atom()->extent();
  Straightener straighten(axis, /*isLane=*/false);
  bool isStraight = true;
  for (const Scalar load : loadsOf(value)) {
    for (const Index subscript : load.subscripts()) isStraight &= straighten(subscript).has_value();
  }
  Interior interior{0, extent, value};
  const auto narrows = [&](Index condition) { return narrow(interior, condition, axis); };
  if (!isStraight || !std::ranges::all_of(straighten.conditions, narrows)) return std::nullopt;

  const std::function<Scalar(Scalar)> assumed = [&](Scalar test) {
    if (test.is(Arithmetic::And)) return withArguments(test, assumed);
    const bool holds = test.kind() == Scalar::Kind::NonNegative && narrows(test.index());
    return holds ? Scalar::boolean(true) : test;
  };
  std::unordered_map<Scalar, Scalar> done;
  const std::function<Scalar(Scalar)> unguarded = [&](Scalar part) {
    if (const auto known = done.find(part); known != done.end()) return known->second;
    Scalar result = withArguments(part, unguarded);
    if (result.kind() == Scalar::Kind::Guard)
      result = guard(assumed(result.argument(0)), result.argument(1), result.argument(2));
    return done.emplace(part, result).first->second;
  };
  interior.value = unguarded(straighten.substitution()(value));
  const Index border = extent - (interior.end - interior.begin);
  if (interior.value == value || nominal(border) > std::min(kLongestBorders, nominal(extent) / 2) ||
      !provablyLessEqual(border, kLongestBorders))
    return std::nullopt;
  interior.begin = min(interior.begin, extent);
  interior.end = max(interior.end, interior.begin);
  return interior;
}

}  // namespace onnx2so::codegen
