#include <unordered_map>

#include "ir/rewrite/regions.h"
#include "ir/rewrite/rewriter.h"
#include "optimizer/fusion/outline.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

std::vector<Match> matchesIn(const Function& function, std::span<const Pattern> patterns) {
  std::vector<Match> matches;
  forEachRegion(function, [&](const Region& region) {
    for (Match& match : findMatches(region, patterns).taken) matches.push_back(std::move(match));
  });
  return matches;
}

/// Unlike FoldConstant it converts a constant even if that grows, or else each run would.
Value converted(Builder& builder, Value tensor, DType element, const Evaluator& evaluator) {
  const TensorType& type = tensor->tensorType();
  if (type.element == element) return tensor;
  // It is the work of no node of the model.
  builder.setOrigin(nullptr);
  const Scalar body = cast(Scalar::load(0, type.element, axesOf(type.shape)), element);
  const auto* constant = tensor->as<Constant>();
  if (constant == nullptr) return builder.add(Map{type.shape, body}, {tensor});
  return builder.add(
      Constant{evaluator.evaluate({{tensor}, body}, type.shape, {&constant->value, 1})});
}

FunctionPtr convertOperands(const FunctionPtr& function, std::span<const Pattern> patterns,
                            const PassContext& context) {
  std::unordered_map<Value, DType> types;
  for (const Match& match : matchesIn(*function, patterns)) {
    if (const auto& operandType = patterns[match.pattern].operandType)
      types.emplace(&match.anchor(), operandType(match.anchor()));
  }
  if (types.empty()) return function;
  return rewrite(*function, [&](Rewriter& rewriter, const Operation& op) -> Value {
    const auto type = types.find(&op);
    if (type == types.end()) return nullptr;
    std::vector<Value> operands = rewriter.operandsOf(op);
    for (Value& operand : operands)
      operand = converted(rewriter.builder(), operand, type->second, *context.evaluator);
    return rewriter.copy(op, std::move(operands), op.tensorType().layout);
  });
}

}  // namespace

Pass fuseOpsByPattern(std::vector<Pattern> patterns) {
  const auto body = [patterns = std::move(patterns)](const Module& module,
                                                     const PassContext& context) {
    const FunctionPtr main = convertOperands(module.main, patterns, context);
    const std::vector<Match> matches = matchesIn(*main, patterns);
    std::vector<Group> groups;
    for (const Match& match : matches) groups.push_back({match.operations});
    int count = 0;
    const auto label = [&](size_t group, Function& function) {
      function.name = "composite" + std::to_string(count++);
      function.composite = matches[group].name;
      function.onGpu = patterns[matches[group].pattern].onGpu;
    };
    return module.withMain(outline(*main, groups, label));
  };
  return {"FuseOpsByPattern", body};
}

}  // namespace onnx2so::transform
