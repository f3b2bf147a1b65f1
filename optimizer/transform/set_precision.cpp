#include <algorithm>
#include "ir/rewrite/rewriter.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

Attributes lowered(const Operation& op, const PassContext& context) {
  Precision allowed = context.precision;
  if (op.origin && context.precisionsOfNodes.contains(op.origin->name))
    allowed = context.precisionsOfNodes.at(op.origin->name);
  Attributes attributes = allowing(allowed, op.attributes);
  // A GPU's kernels do not round to bytes.
  if (context.target.gpus.empty() || precisionOf(attributes) != Precision::Int8) return attributes;
  return withPrecision(std::max(context.precision, Precision::Tf32), attributes);
}

}  // namespace

Pass setPrecision() {
  return {"SetPrecision", [](const Module& module, const PassContext& context) {
            if (context.precision == Precision::F32 && context.precisionsOfNodes.empty() &&
                context.target.gpus.empty())
              return module;
            const auto rule = [&](Rewriter& rewriter, const Operation& op) -> Value {
              if (!op.is<Matmul>() && !op.is<Conv>()) return nullptr;
              return rewriter.builder().add(lowered(op, context), rewriter.operandsOf(op),
                                            op.tensorType().layout);
            };
            return module.withMain(rewrite(*module.main, rule));
          }};
}

}  // namespace onnx2so::transform
