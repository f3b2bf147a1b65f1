#include "ir/kernel/form.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/definition.h"
#include "ir/error.h"
#include "ir/expr/substitution.h"
#include "ir/serial/program.h"
#include "ir/sublayout.h"

namespace onnx2so::ir {
namespace {

/// Appends the indices that `condition` demands to be >= 0, if it demands nothing else.
bool collectConditions(Scalar condition, std::vector<Index>& conditions) {
  if (condition.is(Arithmetic::And)) {
    return collectConditions(condition.argument(0), conditions) &&
           collectConditions(condition.argument(1), conditions);
  }
  if (condition.kind() != Scalar::Kind::NonNegative || condition.index().readsData()) return false;
  conditions.push_back(condition.index());
  return true;
}

/// Takes the stage's body apart into input, weight and conditions.
void factorBody(TiledForm& tiled) {
  const Stage& stage = *tiled.stage;
  if (stage.combiner == Arithmetic::Add && stage.body.is(Arithmetic::Mul)) {
    tiled.input = stage.body.argument(0);
    tiled.weight = stage.body.argument(1);
  }
  const Scalar input = tiled.input;
  std::vector<Index> conditions;
  if (input.kind() == Scalar::Kind::Guard &&
      input.argument(2) == identityOf(stage.combiner, input.type()) &&
      collectConditions(input.argument(0), conditions)) {
    tiled.input = input.argument(1);
    tiled.conditions = std::move(conditions);
  }
}

/// The subscripts of the element at `offset`, in a type whose layout only orders its axes.
Point pointAtOffset(const TensorType& type, Index offset) {
  const std::vector<int> order = type.storageOrder();
  Shape extents;
  for (const int axis : order) extents.push_back(type.shape[axis]);
  const Point stored = delinearize(offset, extents);
  Point point(order.size());
  for (size_t k = 0; k < order.size(); ++k) point[order[k]] = stored[k];
  return point;
}

/// A factor of the extent of `axis` that some offset in `body` divides the axis by.
std::optional<Index> divisorOf(Index axis, Scalar body, std::span<const TensorType> buffers) {
  for (const Scalar load : loadsOf(body)) {
    if (load.operand() >= std::ssize(buffers)) continue;
    for (const Term& term : buffers[load.operand()].offsetOf(load.subscripts()).terms()) {
      for (const Atom* atom : term.factors) {
        const bool divides = atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod;
        if (!divides || !atom->a.dependsOn(axis)) continue;
        const std::optional<Index> rest = exactDiv(axis.atom()->extent(), atom->b);
        if (rest && *rest != 1) return atom->b;
      }
    }
  }
  return std::nullopt;
}

/// A reshape may have merged axes that lie apart in storage, as a group normalisation's channels
/// and pixels do. With a loop for each again, the divisions go and one of them may be contiguous.
void splitMergedAxes(Stage& stage, std::span<const TensorType> buffers) {
  const int rank = stage.type.rank();
  for (size_t k = 0; k < stage.extents.size(); ++k) {
    const Index axis = axesOf(stage.extents, rank)[k];
    const auto divisor = axis.isConstant() ? std::nullopt : divisorOf(axis, stage.body, buffers);
    if (!divisor) continue;
    const Index outer = *exactDiv(stage.extents[k], *divisor);
    stage.extents[k] = outer;
    stage.extents.push_back(*divisor);
    const Point along = axesOf(stage.extents, rank);
    stage.body = Substitution().set(axis, along[k] * *divisor + along.back())(stage.body);
  }
}

/// Whether the results read no stage but the last, and that just at subscripts that `fit`.
bool readsStageOnlyAt(const KernelForm& form, const std::function<bool(const Point&)>& fit) {
  const auto isAllowed = [&](Scalar load) {
    const Stage* stage = form.stageOf(load);
    return stage == nullptr || (stage == &form.stages.back() && fit(load.subscripts()));
  };
  return std::ranges::all_of(
      form.values, [&](Scalar value) { return std::ranges::all_of(loadsOf(value), isAllowed); });
}

Scalar loadOfStage(const KernelForm& form, Point subscripts) {
  return Scalar::load(static_cast<int>(form.buffers.size() + form.stages.size()) - 1,
                      form.stages.back().type.element, std::move(subscripts));
}

/// Fills in the epilogue, if it takes the stage's elements in the order in which they are stored.
bool viewPlainEpilogue(const KernelForm& form, TiledForm& tiled) {
  const TensorType type = withoutGaps(tiled.stage->type), result = withoutGaps(form.result());
  const Index resultOffset = result.offsetOf(axesOf(result.shape));
  const auto isInOrder = [&](const Point& place) { return type.offsetOf(place) == resultOffset; };
  if (result.elementCount() != type.elementCount() || !readsStageOnlyAt(form, isInOrder)) {
    return false;
  }
  const Point axes = axesOf(type.shape);
  tiled.offset = type.offsetOf(axes);
  tiled.accumulators = {loadOfStage(form, axes)};
  const bool isAlike = result.shape == type.shape && resultOffset == tiled.offset;
  const Point ofResult = isAlike ? axes : pointAtOffset(result, tiled.offset);
  if (result != form.result()) tiled.offset = form.result().offsetOf(ofResult);
  Substitution alongStage;
  alongStage.setAxes(ofResult);
  alongStage.setLoads([&](Scalar load, Point moved) {
    if (form.stageOf(load) != nullptr) return tiled.accumulators[0];
    return Scalar::load(load.operand(), load.type(), std::move(moved));
  });
  for (const Scalar value : form.values) tiled.epilogues.push_back(alongStage(value));
  return true;
}

/// The same, if it takes them as interleaved gates.
bool viewGatedEpilogue(const KernelForm& form, TiledForm& tiled) {
  const Stage& stage = *tiled.stage;
  const std::optional<Gates> gates = Gates::between(stage.type.shape, form.result().shape);
  const Point axes = axesOf(form.result().shape);
  const auto isGate = [&](const Point& place) { return gates->gateAt(place, axes).has_value(); };
  if (stage.anchor != Anchor::Contraction || stage.columnAxis != stage.type.rank() - 1 || !gates ||
      !readsStageOnlyAt(form, isGate)) {
    return false;
  }
  tiled.gates = *gates;
  tiled.offset = form.result().offsetOf(axes);
  for (int64_t gate = 0; gate < gates->count; ++gate) {
    tiled.accumulators.push_back(loadOfStage(form, gates->pointOf(gate, axes)));
  }
  tiled.epilogues = form.values;
  return true;
}

KernelForm inlined(std::span<const Value> parameters, std::span<const Value> operations,
                   std::span<const Value> results) {
  std::vector<TensorType> buffers;
  std::vector<Stage> stages;
  // Each value's element, in its own axes.
  std::unordered_map<Value, Scalar> elements;
  const auto readAs = [&](Value value, size_t operand) {
    const TensorType& type = value->tensorType();
    elements.emplace(value,
                     Scalar::load(static_cast<int>(operand), type.element, axesOf(type.shape)));
  };
  for (const Value parameter : parameters) {
    readAs(parameter, buffers.size());
    buffers.push_back(parameter->tensorType());
  }
  const TensorType& first = results[0]->tensorType();
  for (const Value result : results) {
    const TensorType& type = buffers.emplace_back(result->tensorType());
    ONNX2SO_CHECK(type.shape == first.shape && type.layout == first.layout);
  }

  for (const Value op : operations) {
    const std::optional<Definition> definition = definitionOf(*op);
    if (!definition) continue;
    const Scalar body = Substitution().setLoads([&](Scalar load, const Point& subscripts) {
      return at(elements.at(definition->inputs[load.operand()]), subscripts);
    })(definition->body);
    const Anchor anchor = anchorOf(*op);
    if (anchor == Anchor::None) {
      elements.emplace(op, body);
      continue;
    }
    readAs(op, buffers.size() + stages.size());
    const Arithmetic combiner = definition->combiner.value_or(
        body.type() == DType::Bool ? Arithmetic::Max : Arithmetic::Add);
    stages.push_back({anchor, op->tensorType(), combiner, definition->extents, body,
                      anchor == Anchor::Contraction ? columnAxisOf(*op) : 0,
                      precisionOf(op->attributes)});
    if (const auto fallback = anchor == Anchor::Block ? fallbackOf(body) : std::nullopt) {
      std::vector<Scalar> loads = loadsOf(fallback->condition);
      loads.push_back(fallback->slow);
      for (const Scalar load : loads) {
        const int stage = load.operand() - static_cast<int>(buffers.size());
        if (stage >= 0) stages[stage].anchor = Anchor::None;
      }
    }
    // In attention, all loops along a row must be alike.
    if (anchor == Anchor::Row && !isTiled(stages.front().anchor))
      splitMergedAxes(stages.back(), buffers);
  }
  std::vector<Scalar> values;
  for (const Value result : results) values.push_back(elements.at(result));
  return {std::move(buffers), std::move(stages), std::move(values)};
}

KernelForm serialFormOf(std::span<const Value> parameters, const Operation& op) {
  const SerialProgram& program = *op.as<Serial>()->program;
  KernelForm form;
  for (const Value parameter : parameters) form.buffers.push_back(parameter->tensorType());
  form.buffers.insert(form.buffers.end(), program.results.begin(), program.results.end());
  Substitution renumber;
  renumber.setLoads([&](Scalar load, Point subscripts) {
    auto number = load.operand() - std::ssize(op.operands) + std::ssize(parameters);
    if (load.operand() < std::ssize(op.operands)) {
      number = std::ranges::find(parameters, op.operands[load.operand()]) - parameters.begin();
      ONNX2SO_CHECK(number < std::ssize(parameters));
    }
    return Scalar::load(static_cast<int>(number), load.type(), std::move(subscripts));
  });
  form.serial = {std::make_shared<const SerialProgram>(substitute(program, renumber))};
  return form;
}

}  // namespace

std::vector<const Stage*> KernelForm::anchors() const {
  std::vector<const Stage*> found;
  for (const Stage& stage : stages) {
    if (stage.anchor != Anchor::None) found.push_back(&stage);
  }
  return found;
}

const Stage* KernelForm::stageOf(Scalar part) const {
  if (part.kind() != Scalar::Kind::Load || part.operand() < std::ssize(buffers)) return nullptr;
  return &stages[part.operand() - buffers.size()];
}

Scalar KernelForm::stepOf(Scalar load, const Point& along) const {
  Point point = load.subscripts();
  point.insert(point.end(), along.begin(), along.end());
  return at(stageOf(load)->body, point);
}

Precision KernelForm::precision() const {
  std::optional<Precision> all;
  for (const Stage& stage : stages) {
    if (stage.anchor == Anchor::Contraction)
      all = common(all.value_or(stage.precision), stage.precision);
  }
  return all.value_or(Precision::F32);
}

bool KernelForm::loadsConstant(Scalar part) const {
  return part.kind() == Scalar::Kind::Load && std::ranges::binary_search(constants, part.operand());
}

Index KernelForm::offsetOf(Scalar load) const {
  return buffers.at(load.operand()).offsetOf(load.subscripts());
}

KernelForm formOf(const Function& kernel) {
  ONNX2SO_CHECK(kernel.isKernel && !kernel.body.results.empty());
  std::vector<Value> parameters, operations;
  for (const auto& parameter : kernel.body.parameters) parameters.push_back(parameter.get());
  if (kernel.body.results[0]->is<Serial>())
    return serialFormOf(parameters, *kernel.body.results[0]);
  for (const auto& op : kernel.body.operations) operations.push_back(op.get());
  return inlined(parameters, operations, kernel.body.results);
}

KernelForm formOf(std::span<const Value> operations) {
  std::unordered_set<Value> seen(operations.begin(), operations.end());
  std::vector<Value> parameters;
  for (const Value op : operations) {
    std::ranges::copy_if(definitionOf(*op).value().inputs, std::back_inserter(parameters),
                         [&](Value input) { return seen.insert(input).second; });
  }
  return inlined(parameters, operations, operations.last(1));
}

std::optional<TiledForm> lastStageOf(const KernelForm& form) {
  if (form.stages.empty() || !isTiled(form.stages.back().anchor)) return std::nullopt;
  const Stage& stage = form.stages.back();
  TiledForm tiled{&stage, {}, {}, {}, 0, stage.body, std::nullopt, {}};
  if (!viewPlainEpilogue(form, tiled) && !viewGatedEpilogue(form, tiled)) return std::nullopt;
  factorBody(tiled);
  return tiled;
}

Scalar allOf(const std::vector<Index>& conditions, const Point& point) {
  Scalar all = Scalar::boolean(true);
  for (const Index condition : conditions) all = all & nonNegative(at(condition, point));
  return all;
}

}  // namespace onnx2so::ir
