#include <unordered_map>
#include <unordered_set>

#include "ir/model/interface.h"
#include "ir/rewrite/rewriter.h"
#include "optimizer/analysis/boundaries.h"
#include "optimizer/analysis/growth.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// `value` itself if it has `layout`, and otherwise a copy that has.
Value storedAs(Builder& builder, Value value, const Layout& layout) {
  const TensorType& type = value->tensorType();
  if (type.layout == layout) return value;
  return builder.add(Map{type.shape, Scalar::load(0, type.element, axesOf(type.shape))}, {value},
                     layout);
}

class StateGrower {
 public:
  explicit StateGrower(const Module& module) : module_(module), interface_(*module.interface) {
    std::vector<Value> rowMajorResults = body().results;
    for (int which = 0; State& state : interface_.state) {
      const std::optional<CacheForm> form = analysis::growthOfState(module, which);
      const auto [parameter, result] = placeOfState(module, which++);
      const Value input = body().parameters[parameter].get();
      state.growsAlong = form ? form->axis : state.sharing ? state.sharing->axis : std::nullopt;
      state.window = form ? form->window : 0;
      if (!state.growsAlong) continue;
      axes_.emplace(input, *state.growsAlong);
      for (const Value step : form ? form->steps : std::vector<Value>())
        axes_.emplace(step, form->axis);
      if (form || body().results[result] == input)
        kept_.emplace(result, form ? form->steps.front() : input);
      rowMajorResults[result] = nullptr;
    }
    boundary_ = analysis::boundaryValues(*module.main, rowMajorResults);
  }

  Module run() {
    for (const auto& old : body().parameters) {
      const TensorType& type = old->tensorType();
      stored_[old.get()] =
          builder_.parameter(TensorType{type.element, type.shape, layoutFor(old.get())});
    }
    std::vector<Value> arguments;
    for (const auto& old : body().parameters) arguments.push_back(readable(old.get()));
    Rewriter rewriter(builder_, [&](Rewriter& self, const Operation& op) {
      return axes_.contains(&op) ? append(self, op) : nullptr;
    });
    std::vector<Value> results = rewriter.splice(body(), arguments);
    for (int which = 0; const State& state : interface_.state) {
      const int k = placeOfState(module_, which++).result;
      const Shape& shape = results[k]->tensorType().shape;
      results[k] =
          kept_.contains(k)
              ? stored_.at(kept_.at(k))
              : storedAs(builder_, results[k],
                         state.growsAlong ? outermost(shape, *state.growsAlong) : Layout{});
    }
    Module grown = module_.withMain(
        std::make_shared<const Function>(builder_.finish(module_.main->name, results)));
    grown.interface = std::make_shared<const Interface>(interface_);
    return grown;
  }

 private:
  const Region& body() const { return module_.main->body; }

  Layout layoutFor(Value old) const {
    return axes_.contains(old) ? outermost(old->tensorType().shape, axes_.at(old)) : Layout{};
  }

  /// What stands for `old` wherever it does not grow.
  Value readable(Value old) {
    return boundary_.contains(old) ? storedAs(builder_, stored_.at(old), {}) : stored_.at(old);
  }

  Value append(Rewriter& rewriter, const Operation& step) {
    std::vector<Value> parts = rewriter.operandsOf(step);
    parts.front() = stored_.at(step.operands.front());
    for (Value& part : std::span(parts).first(step.is<Update>() ? 2 : parts.size()))
      part = storedAs(builder_, part, outermost(part->tensorType().shape, axes_.at(&step)));
    stored_[&step] = rewriter.copy(step, std::move(parts), layoutFor(&step));
    return readable(&step);
  }

  const Module& module_;
  Interface interface_;
  Builder builder_;
  /// The inputs that grow and the operations that they grow by, each with its axis.
  std::unordered_map<Value, int> axes_;
  /// By result, what takes its place if it lies in its input.
  std::unordered_map<int, Value> kept_;
  std::unordered_set<Value> boundary_;
  /// The new values for the inputs and for those operations, in the layouts that they are kept in.
  std::unordered_map<Value, Value> stored_;
};

}  // namespace

Pass growStateInPlace() {
  return {"GrowStateInPlace", [](const Module& module, const PassContext&) {
            return stateOf(module).empty() ? module : StateGrower(module).run();
          }};
}

}  // namespace onnx2so::transform
