#include "driver/precision/probe.h"

#include <algorithm>
#include <set>

#include "ir/rewrite/rewriter.h"
#include "optimizer/analysis/decoding.h"
#include "optimizer/passes.h"

namespace onnx2so::driver {
namespace {

using namespace ir;

bool multipliesFloats(const Operation& op) {
  return op.origin && (op.is<Matmul>() || op.is<Conv>()) && op.tensorType().element == DType::F32;
}

bool hasWeights(const Operation& op) { return analysis::decodingOf(op.operands[1]).has_value(); }

/// `op` in the precision that `choice` indexes, counting from `first`.
Value chosen(Rewriter& rewriter, const Operation& op, Tensor choice,
             std::span<const Precision> precisions, size_t first = 0) {
  Builder& builder = rewriter.builder();
  const auto inFirst = [&] {
    return builder.add(allowing(precisions[first], rewriter.translate(op.attributes)),
                       rewriter.operandsOf(op));
  };
  if (first + 1 == precisions.size()) return inFirst();
  const Tensor isFirst = builder.map({}, [&](const Point&) {
    return apply(Arithmetic::Eq, choice({}), Scalar::integer(DType::I32, static_cast<int>(first)));
  });
  std::vector<Region> branches;
  builder.openRegion();
  branches.push_back(builder.closeRegion({inFirst()}));
  builder.openRegion();
  branches.push_back(builder.closeRegion({chosen(rewriter, op, choice, precisions, first + 1)}));
  return builder.unpack(builder.add(If{}, {isFirst.value()}, {}, std::move(branches))).front();
}

/// For an operation with weights, after ScaleWeights.
Precision usedBy(const Operation& op) {
  const Precision allowed = precisionOf(op.attributes);
  if (allowed == Precision::Int16) return Precision::Tf32;
  const auto isStoredSo = [&](Value constant) {
    const DType type = constant->tensorType().element;
    return allowed == Precision::Int8 ? isInteger(type)
                                      : allowed == Precision::BF16 && type == DType::BF16;
  };
  const bool rounds = std::ranges::any_of(analysis::decodingOf(op.operands[1])->inputs, isStoredSo);
  return rounds ? allowed : Precision::F32;
}

}  // namespace

/// Merged layers would have only one name.
void narrowToWhatIsUsed(const Module& imported, CompileOptions& options) {
  std::map<std::string, Precision> used;
  CompileOptions apart = options;
  apart.disabledPasses.insert(apart.disabledPasses.end(),
                              {"InterleaveGates", "MergeSiblingProducts", "PackWeights"});
  apart.afterStage = [&](const std::string& stage, const Module& module, double) {
    if (stage != "ScaleWeights") return;
    forEachOperation(module.main->body, [&](const Operation& op) {
      if (multipliesFloats(op) && hasWeights(op))
        used[op.origin->name] = std::max(used[op.origin->name], usedBy(op));
    });
  };
  optimize(imported, apart);
  for (auto& [node, precision] : options.precisionsOfNodes) {
    if (used.contains(node)) precision = nameOf(std::min(used[node], *precisionNamed(precision)));
  }
}

Probe::Probe(const Module& imported, const transform::PassContext& context)
    : folded_(transform::sequential({transform::inferType(), transform::partialEval(),
                                     transform::composeViews(), transform::useIntegerProducts(),
                                     transform::foldConstant()})(imported, context)) {
  std::set<std::string> withWeights, all;
  forEachOperation(folded_.main->body, [&](const Operation& op) {
    if (!multipliesFloats(op)) return;
    all.insert(op.origin->name);
    if (hasWeights(op)) withWeights.insert(op.origin->name);
  });
  layers_.assign(withWeights.begin(), withWeights.end());
  std::ranges::set_difference(all, withWeights, std::back_inserter(attentions_));
}

Module Probe::module(std::span<const Precision> precisions) const {
  Builder builder;
  const Tensor choices =
      builder.tensor(builder.parameter(TensorType{DType::I32, {std::ssize(layers_)}}));
  Rewriter rewriter(builder, [&](Rewriter& self, const Operation& op) -> Value {
    if (!multipliesFloats(op) || !hasWeights(op)) return nullptr;
    const Index layer = std::ranges::lower_bound(layers_, op.origin->name) - layers_.begin();
    const Tensor choice = builder.map({}, [&](const Point&) { return choices({layer}); });
    return chosen(self, op, choice, precisions);
  });
  const Region& body = folded_.main->body;
  const std::vector<Value> results = rewriter.splice(body, rewriter.copyParameters(body));
  Module probe =
      folded_.withMain(std::make_shared<const Function>(builder.finish("main", results)));
  probe.inputNames.insert(probe.inputNames.begin(), "onnx2so.precisions");
  return probe;
}

}  // namespace onnx2so::driver
