#include "ir/model/cache.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/definition.h"
#include "ir/model/interface.h"
#include "ir/model/state.h"
#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"

namespace onnx2so::ir {
namespace {

/// A few positions cost little to copy, and are no cache.
constexpr int64_t kShortestWindow = 16;

/// The operand of a map that gives all of it, or its last positions along one axis.
Value wholeOf(Value part) {
  const auto* map = part->as<Map>();
  if (map == nullptr || !definitionOf(*part)->isView()) return nullptr;
  const Shape& whole = part->operands[0]->tensorType().shape;
  const Point axes = axesOf(map->shape);
  if (whole.size() != axes.size()) return nullptr;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Index subscript = map->body.subscripts()[k];
    if (proveEqual(subscript - axes[k] + map->shape[k], whole[k]) != Proof::Yes) return nullptr;
  }
  return part->operands[0];
}

/// The most positions that a tensor of `part` has of one of `whole`, if it has all of a shorter
/// one.
std::optional<int64_t> windowOf(const Shape& part, Shape whole, int axis) {
  const Index length = std::exchange(whole[axis], part[axis]);
  const int64_t most = evaluate(part[axis], [](const Atom& leaf) { return leaf.bounds.high; });
  const auto equals = [&](Index size) { return proveEqual(part[axis], size) == Proof::Yes; };
  const bool fits = equals(min(length, most)) || equals(length - max(length - most, 0));
  return whole == part && fits && most >= kShortestWindow && most < kMaxDimension
             ? std::optional(most)
             : std::nullopt;
}

Value halved(Builder& builder, Value value) {
  return cast(builder.tensor(value), DType::F16).value();
}
Value widened(Builder& builder, Value value) {
  return cast(builder.tensor(value), DType::F32).value();
}

}  // namespace

std::optional<CacheForm> cacheFormOf(const Module& module, int which) {
  const Region& body = module.main->body;
  const auto [parameter, result] = placeOfState(module, which);
  const Value input = body.parameters[parameter].get(), output = body.results[result];
  if (const auto* update = output->as<Update>())
    return output->operands[0] == input ? std::optional(CacheForm{update->axis, {output}})
                                        : std::nullopt;
  Value last = output;
  while (const Value whole = wholeOf(last)) last = whole;
  if (!last->is<Concat>()) return std::nullopt;
  CacheForm form{last->as<Concat>()->axis, {}, stateOf(module)[which].window};
  Value value = last;
  for (; value->attributes == last->attributes; value = value->operands.front())
    form.steps.push_back(value);
  const Shape &kept = output->tensorType().shape, &all = last->tensorType().shape;
  if (kept != all) form.window = windowOf(kept, all, form.axis).value_or(-1);
  const bool isOpen = form.window > 0 || !input->tensorType().shape[form.axis].isConstant();
  return value == input && form.window >= 0 && isOpen ? std::optional(form) : std::nullopt;
}

Module withHalfCaches(const Module& module) {
  const Region& body = module.main->body;
  std::unordered_set<Value> narrow;
  std::vector<int> outputs;
  for (int which = 0; const State& state : stateOf(module)) {
    const std::optional<CacheForm> form = cacheFormOf(module, which);
    const auto [parameter, result] = placeOfState(module, which++);
    const bool isCache =
        state.sharing ? state.sharing->axis && isPastName(state.input) : form.has_value();
    if (!isCache || body.parameters[parameter]->tensorType().element != DType::F32) continue;
    narrow.insert(body.parameters[parameter].get());
    outputs.push_back(result);
    if (!form) continue;
    narrow.insert(form->steps.begin(), form->steps.end());
    for (Value view = body.results[result]; view->is<Map>(); view = view->operands[0])
      narrow.insert(view);
  }

  Builder builder;
  std::unordered_map<Value, Value> stored;
  for (const auto& old : body.parameters) {
    TensorType type = old->tensorType();
    if (narrow.contains(old.get())) type.element = DType::F16;
    stored[old.get()] = builder.parameter(type);
  }
  std::vector<Value> arguments;
  for (const auto& old : body.parameters)
    arguments.push_back(narrow.contains(old.get()) ? widened(builder, stored[old.get()])
                                                   : stored[old.get()]);
  Rewriter rewriter(builder, [&](Rewriter& self, const Operation& op) -> Value {
    if (!narrow.contains(&op)) return nullptr;
    std::vector<Value> operands = self.operandsOf(op);
    operands[0] = stored.at(op.operands[0]);
    for (Value& operand : operands) {
      if (operand->tensorType().element == DType::F32) operand = halved(builder, operand);
    }
    Attributes attributes = op.attributes;
    if (auto* view = std::get_if<Map>(&attributes))
      view->body = Scalar::load(0, DType::F16, view->body.subscripts());
    return widened(builder, stored[&op] = builder.add(attributes, operands));
  });
  std::vector<Value> results = rewriter.splice(body, arguments);
  for (const int k : outputs)
    results[k] =
        narrow.contains(body.results[k]) ? stored.at(body.results[k]) : halved(builder, results[k]);
  return module.withMain(
      std::make_shared<const Function>(builder.finish(module.main->name, results)));
}

}  // namespace onnx2so::ir
