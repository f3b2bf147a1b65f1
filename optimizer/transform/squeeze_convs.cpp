#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

constexpr int kFrames = 2;

Value squeeze(Rewriter& rewriter, const Operation& op) {
  Conv conv = op.is<Conv>() ? *op.as<Conv>() : Conv{};
  if (conv.window.size() != 3 || conv.groups != 1 || conv.window[0] != WindowAxis{}) return nullptr;
  const Tensor x = rewriter.tensor(op.operands[0]), filters = rewriter.tensor(op.operands[1]);
  const Array* known = filters.constant();
  if (known == nullptr || filters.dim(kFrames) != 1 || filters.dim(3) != 3 || filters.dim(4) != 3)
    return nullptr;
  const Axes swap{0, kFrames, 1, 3, 4};
  const Tensor images =
      reshape(transpose(x, swap), {x.dim(0) * x.dim(kFrames), x.dim(1), x.dim(3), x.dim(4)});
  Builder& builder = rewriter.builder();
  const Tensor flat = builder.constant(known->reshaped({known->dims()[0], known->dims()[1], 3, 3}));
  conv.window.erase(conv.window.begin());
  const Tensor y = builder.tensor(builder.add(conv, {images.value(), flat.value()}));
  return transpose(reshape(y, {x.dim(0), x.dim(kFrames), y.dim(1), y.dim(2), y.dim(3)}), swap)
      .value();
}

}  // namespace

Pass squeezeConvs() {
  return {"SqueezeConvs", [](const Module& module, const PassContext&) {
            return module.withMain(rewrite(*module.main, squeeze));
          }};
}

}  // namespace onnx2so::transform
