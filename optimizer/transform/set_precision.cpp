#include "ir/rewrite/rewriter.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {

using namespace ir;

Pass setPrecision() {
  return {
      "SetPrecision", [](const Module& module, const PassContext& context) {
        const bool isForGpu = !context.target.gpus.empty();
        if (context.precision == Precision::F32 && !isForGpu) return module;
        const auto rule = [&](Rewriter& rewriter, const Operation& op) -> Value {
          if (!op.is<Matmul>() && !op.is<Conv>()) return nullptr;
          // A GPU's kernels do not round to bytes.
          const bool isOverruled = isForGpu && precisionOf(op.attributes) == Precision::Int8;
          const Attributes lowered = isOverruled ? withPrecision(context.precision, op.attributes)
                                                 : allowing(context.precision, op.attributes);
          return rewriter.builder().add(lowered, rewriter.operandsOf(op), op.tensorType().layout);
        };
        return module.withMain(rewrite(*module.main, rule));
      }};
}

}  // namespace onnx2so::transform
