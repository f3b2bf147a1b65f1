#include <algorithm>

#include "codegen/offload/backend.h"
#include "ir/definition.h"
#include "ir/error.h"
#include "ir/rewrite/rewriter.h"
#include "runtime/plan.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// The match of a composite that has been inlined and ends in `result`.
Match rematch(const Matches& matches, const Function& composite, Value result) {
  const auto found = std::ranges::find(matches.taken, result,
                                       [](const Match& match) { return match.operations.back(); });
  ONNX2SO_CHECK(found != matches.taken.end() && found->name == composite.composite);
  return *found;
}

OffloadedRegion regionOf(const Operation& call, const Backend& backend) {
  Builder builder(Builder::Folding::Off);
  OffloadedRegion region;
  for (const Value operand : call.operands) {
    region.operands.push_back(operand->is<Constant>() ? builder.add(operand->attributes)
                                                      : builder.parameter(operand->type));
  }
  std::vector<std::pair<const Function*, Value>> composites;
  Rewriter rewriter(builder, [&](Rewriter& self, const Operation& op) -> Value {
    if (!op.is<Call>()) return nullptr;
    return composites.emplace_back(op.as<Call>()->callee.get(), self.spliceCall(op).front()).second;
  });
  const Function& callee = *call.as<Call>()->callee;
  const std::vector<Value> results = rewriter.splice(callee.body, region.operands);

  // As results, the ends of the composites also end the matches, wherever else those could go now.
  std::vector<Value> ends;
  for (const auto& [composite, end] : composites) ends.push_back(end);
  Function function = builder.finish(callee.name, ends);
  const Matches matches = findMatches(function.body, backend.patterns());
  for (const auto& [composite, end] : composites) {
    region.matches.push_back(rematch(matches, *composite, end));
  }
  function.body.results = results;
  region.function = std::make_shared<const Function>(std::move(function));
  return region;
}

/// A multiply-add counts as two, and an epilogue as nothing.
Index flopsOf(const Operation& anchor) {
  const Index steps = anchor.tensorType().elementCount() * product(definitionOf(anchor)->extents);
  return anchor.is<Conv>() || anchor.is<Matmul>() ? 2 * steps : steps;
}

}  // namespace

Kernel lowerRegion(const Operation& op, Image& image, runtime::KernelCall& call) {
  const Function& callee = *op.as<Call>()->callee;
  const Backend* backend = findBackend(callee.backend);
  ONNX2SO_CHECK(backend != nullptr);
  OffloadedRegion region = regionOf(op, *backend);
  image.setSymbol(call.backend, "onnx2so_backend_" + callee.backend);
  Kernel kernel{.name = callee.name,
                .kind = "offloaded",
                .symbols = backend->generate(region, image, call.region),
                .variants = {{.plan = "a region of " + callee.backend, .tasks = 1}}};
  for (const Match& match : region.matches) kernel.flops = kernel.flops + flopsOf(match.anchor());
  for (const auto* buffers : {&op.operands, &callee.body.results}) {
    for (const Value buffer : *buffers) {
      kernel.bytes = kernel.bytes + buffer->tensorType().storedBytes();
    }
  }
  return kernel;
}

}  // namespace onnx2so::codegen
