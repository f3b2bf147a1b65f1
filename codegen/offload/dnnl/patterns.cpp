// oneDNN takes float32, with fixed or dynamic dimensions:
//
//     dnnl.conv1d, conv2d, conv3d    constant weights, and any groups, strides and dilations
//     dnnl.matmul                    by one constant matrix
//     dnnl.max_pool, pool_mean       over 1 to 3 axes without dilation, or over a whole image
//
// A convolution or a matmul takes any of these with it, in this order, and adds their words to its
// name, as in "dnnl.conv2d_bias_relu":
//
//     bias, affine    constants that are added, or also multiplied, by channel
//     sum             a residual of the same shape
//     relu...         an activation of "formulas.cpp"
//
// Constants are not folded at O0, so weights that the model transposes are declined there.

#include <fmt/core.h>

#include <algorithm>

#include "codegen/offload/dnnl/dnnl.h"
#include "codegen/offload/dnnl/formulas.h"
#include "codegen/offload/dnnl/window.h"
#include "codegen/offload/links.h"
#include "ir/kernel/anchor.h"

namespace onnx2so::codegen::dnnl {
namespace {

using namespace ir;
using Word = std::optional<std::string>;
using Reason = std::optional<std::string>;

constexpr size_t kMaxWindowRank = 3;

Word takeAffine(const Operation& anchor, const Link& link) {
  const std::optional<Affine> affine = affineOf(link, columnAxisOf(anchor));
  if (!affine) return std::nullopt;
  return affine->scales() ? "affine" : "bias";
}

Word takeResidual(const Operation& /*anchor*/, const Link& link) {
  return residualOf(link) != nullptr ? Word("sum") : std::nullopt;
}

Word takeActivation(const Operation& /*anchor*/, const Link& link) {
  const std::optional<Activation> activation = activationOf(link);
  return activation ? Word(activation->name) : std::nullopt;
}

Word takeMean(const Operation& anchor, const Link& link) {
  return meanOf(anchor, link) ? Word("mean") : std::nullopt;
}

Reason declineTypes(const Match& match) {
  std::vector<Value> tensors = match.anchor().operands;
  tensors.insert(tensors.end(), match.operations.begin(), match.operations.end());
  for (const Value tensor : tensors) {
    const TensorType& type = tensor->tensorType();
    if (type.element != DType::F32)
      return fmt::format("it works on {}, not f32", nameOf(type.element));
    if (type.rank() > DNNL_MAX_NDIMS) return "it has too many axes";
    if (!type.layout.isRowMajor()) return "it has been given a layout already";
  }
  return std::nullopt;
}

/// oneDNN leaves a result unwritten if its input is empty.
Reason declineWindow(const Operation& op) {
  const Window window = windowOf(op).value();
  if (window.axes.empty() || window.axes.size() > kMaxWindowRank) {
    return "its window does not have 1 to 3 axes";
  }
  for (size_t k = 0; k < window.axes.size(); ++k) {
    const auto& [stride, dilation, before, after] = window.axes[k];
    const Index size = op.operands[0]->tensorType().shape[k + 2],
                out = op.tensorType().shape[k + 2];
    const Index mostPadding = (window.taps[k] - 1) * dilation;
    if (!provablyLessEqual(1, size) && !provablyLessEqual(out, size) &&
        !provablyLessEqual(before + after, mostPadding)) {
      return "its input may be empty while its result is not; bound its sizes with --dim";
    }
    if (!provablyLessEqual(0, before) || !provablyLessEqual(0, after)) {
      return "its padding may be negative";
    }
    if (!op.is<Conv>() &&
        !(provablyLessEqual(before, mostPadding) && provablyLessEqual(after, mostPadding))) {
      return "a window may lie wholly in the padding";
    }
  }
  return std::nullopt;
}

Reason declineProduct(const Match& match) {
  const Operation &op = match.anchor(), &weights = *op.operands[1];
  if (const Reason reason = declineTypes(match)) return reason;
  if (!weights.is<Constant>()) return "its weights are not constant";
  if (weights.tensorType().elementCount() == 0) return "its weights are empty";
  if (op.is<Conv>()) return declineWindow(op);
  return weights.tensorType().rank() == 2 ? std::nullopt : Reason("its weights are a batch");
}

Reason declinePool(const Match& match) {
  if (const Reason reason = declineTypes(match)) return reason;
  if (match.anchor().as<Reduce>()->combiner == Arithmetic::Add && !match.links[0]) {
    return "it is neither a maximum nor a mean that oneDNN has";
  }
  return declineWindow(match.anchor());
}

auto isConvOfRank(size_t rank) {
  return
      [rank](const Operation& op) { return op.is<Conv>() && op.as<Conv>()->window.size() == rank; };
}

auto isPoolBy(Arithmetic combiner) {
  return [combiner](const Operation& op) {
    return op.is<Reduce>() && op.as<Reduce>()->combiner == combiner && windowOf(op);
  };
}

}  // namespace

std::vector<Pattern> patterns() {
  const std::vector<Pattern::Step> epilogue{takeAffine, takeResidual, takeActivation};
  return {
      {"dnnl.conv1d", isConvOfRank(1), epilogue, declineProduct},
      {"dnnl.conv2d", isConvOfRank(2), epilogue, declineProduct},
      {"dnnl.conv3d", isConvOfRank(3), epilogue, declineProduct},
      {"dnnl.matmul", &Operation::is<Matmul>, epilogue, declineProduct},
      {"dnnl.max_pool", isPoolBy(Arithmetic::Max), {}, declinePool},
      {"dnnl.pool", isPoolBy(Arithmetic::Add), {takeMean}, declinePool},
  };
}

}  // namespace onnx2so::codegen::dnnl
