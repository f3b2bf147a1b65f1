#include "optimizer/fusion/access_costs.h"

#include <algorithm>

#include "ir/expr/substitution.h"
#include "ir/target/target.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// The axis that is stored last, of those that can move, or -1.
int innermostAxisOf(const TensorType& type) {
  std::vector<int> order = type.storageOrder();
  std::erase_if(order, [&](int axis) { return type.shape[axis] == 1; });
  return order.empty() ? -1 : order.back();
}

Index offsetOf(const Definition& definition, Scalar load) {
  return definition.inputs[load.operand()]->tensorType().offsetOf(load.subscripts());
}

/// Or by any size, if the extent of `axis` is dynamic: its multiples are then unknown too.
bool dividesByDynamicSize(Index index, Index axis) {
  return std::ranges::any_of(index.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const Atom* atom) {
      if (atom->isVariable() || !Index::of(*atom).dependsOn(axis)) return false;
      const bool divides = atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod;
      return (divides && !(atom->b.isConstant() && axis.atom()->extent().isConstant())) ||
             dividesByDynamicSize(atom->a, axis) || dividesByDynamicSize(atom->b, axis);
    });
  });
}

bool readsData(Scalar load) { return std::ranges::any_of(load.subscripts(), &Index::readsData); }

}  // namespace

bool gathersLanes(const TensorType& type, const Definition& map) {
  const int innermost = innermostAxisOf(type);
  if (innermost < 0) return false;
  const Index axis = axesOf(type.shape)[innermost];
  return std::ranges::any_of(loadsOf(map.body), [&](Scalar load) {
    const Index offset = offsetOf(map, load);
    const std::optional<Index> stride = strideOf(offset, axis);
    const Value input = map.inputs[load.operand()];
    return (stride ? nominal(*stride) > 1 : dividesByDynamicSize(offset, axis)) &&
           !input->is<Constant>() &&
           2 * nominal(input->tensorType().elementCount()) > nominal(type.elementCount());
  });
}

bool dividesInInnerLoop(const TensorType& type, const Definition& view, bool isForConv) {
  const Point axes = axesOf(type.shape);
  for (int axis = 0; axis < type.rank(); ++axis) {
    const bool isInner = axis == innermostAxisOf(type) || axis >= (isForConv ? 1 : type.rank() - 1);
    if (isInner && dividesByDynamicSize(offsetOf(view, view.body), axes[axis])) return true;
  }
  return false;
}

bool dividesForGuard(const Definition& map, const Point& subscripts) {
  bool divides = false;
  forEachPart(map.body, [&](Scalar part) {
    if (part.kind() != Scalar::Kind::NonNegative) return;
    const Index condition = at(part.index(), subscripts);
    for (const Atom* variable : condition.variables())
      divides |= variable->kind == Atom::Kind::Axis &&
                 dividesByDynamicSize(condition, Index::of(*variable));
  });
  return divides;
}

bool gathersRows(const Definition& map) {
  return !map.combiner && map.body.kind() == Scalar::Kind::Load && readsData(map.body) &&
         !map.body.subscripts().back().readsData();
}

bool isInterpolation(const Definition& map) {
  return std::ranges::count_if(loadsOf(map.body), readsData) > 1;
}

bool transposesRows(const TensorType& type, const Definition& reduction, const TensorType& result,
                    const std::set<int>& row) {
  const int innermost = innermostAxisOf(result);
  if (reduction.extents.empty() || innermost < 0 || row.contains(innermost)) return false;
  const Index along = axesOf(reduction.extents, type.rank()).back();
  return std::ranges::any_of(loadsOf(reduction.body), [&](Scalar load) {
    const Index offset = offsetOf(reduction, load);
    const auto isContiguous = [&](Index axis) {
      return nominal(axis) + 1 >= Target::kPanelWidth && strideOf(offset, axis) == Index(1);
    };
    return offset.dependsOn(along) && std::ranges::any_of(axesOf(type.shape), isContiguous);
  });
}

}  // namespace onnx2so::transform
