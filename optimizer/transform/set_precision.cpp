#include "ir/rewrite/rewriter.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {

using namespace ir;

Pass setPrecision() {
  return {"SetPrecision", [](const Module& module, const PassContext& context) {
            if (context.precision == Precision::F32) return module;
            const auto rule = [&](Rewriter& rewriter, const Operation& op) -> Value {
              if (!op.is<Matmul>() && !op.is<Conv>()) return nullptr;
              const Attributes lowered = allowing(context.precision, op.attributes);
              return rewriter.builder().add(lowered, rewriter.operandsOf(op),
                                            op.tensorType().layout);
            };
            return module.withMain(rewrite(*module.main, rule));
          }};
}

}  // namespace onnx2so::transform
