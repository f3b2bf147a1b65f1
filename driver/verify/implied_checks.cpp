#include "driver/verify/implied_checks.h"

#include "ir/expr/substitution.h"

namespace onnx2so::driver {
namespace {

using namespace ir;

/// How many loads are followed for one index.
constexpr int kMostLoads = 64;

void forEachChecked(Index index, const std::function<void(const Atom&)>& visit) {
  if (!index.readsData()) return;
  for (const Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->kind == Atom::Kind::Checked) {
        visit(*atom);
      } else if (!atom->isVariable()) {
        forEachChecked(atom->a, visit);
        forEachChecked(atom->b, visit);
      }
    }
  }
}

/// `value` at `point`, with what defines each operand in place of its loads. A load of anything
/// else stays, so that the result is no index.
Scalar inlined(Scalar value, std::span<const Value> operands, const Point& point, int& loadsLeft) {
  return Substitution().setAxes(point).setLoads([&](Scalar load, const Point& subscripts) {
    const Operation& operand = *operands[load.operand()];
    if (const auto* constant = operand.as<Constant>()) {
      const auto position = linearize(subscripts, operand.tensorType().shape).constant();
      if (position && *position >= 0 && *position < constant->value.count())
        return Scalar::constant(load.type(), constant->value.at(*position));
    }
    const std::optional<Definition> definition = definitionOf(operand);
    if (!definition || definition->combiner || --loadsLeft < 0) return load;
    return inlined(definition->body, definition->inputs, subscripts, loadsLeft);
  })(value);
}

}  // namespace

void forEachCheckedIndex(Scalar body, const std::function<void(const Atom&)>& visit) {
  for (const Scalar load : loadsOf(body))
    for (const Index subscript : load.subscripts()) forEachChecked(subscript, visit);
}

std::vector<Index> impliedChecks(const Operation& op) {
  const auto* map = op.as<Map>();
  if (map == nullptr) return {};
  Point last;
  for (const Index extent : map->shape) last.push_back(extent - 1);
  std::vector<Index> conditions;
  forEachCheckedIndex(map->body, [&](const Atom& checked) {
    Scalar value = checkedValue(checked);
    // A negative index counts from the end, and is then in range.
    if (value.kind() == Scalar::Kind::Select) value = value.argument(2);
    int loadsLeft = kMostLoads;
    if (const std::optional<Index> index = inlined(value, op.operands, last, loadsLeft).asIndex();
        index && !index->readsData())
      conditions.push_back(checked.extent() - 1 - *index);
  });
  return conditions;
}

}  // namespace onnx2so::driver
