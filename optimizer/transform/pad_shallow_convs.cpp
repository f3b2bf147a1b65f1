#include <algorithm>

#include "ir/kernel/anchor.h"
#include "ir/rewrite/rewriter.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// With fewer channels, testing for the border costs as much as the arithmetic between tests.
constexpr int64_t kMinRun = 8;
/// A depthwise convolution takes the pixels of its border one by one.
constexpr int64_t kWidestBorder = 16;

bool isPadded(const WindowAxis& axis) { return axis.padBefore != 0 || axis.padAfter != 0; }

bool hasRunsOfChannels(const TensorType& input, Index run) {
  const Point axes = axesOf(input.shape);
  return nominal(run) >= kMinRun && strideOf(input.offsetOf(axes), axes[1]) == Index(1);
}

/// `input` with the window's padding around it, stored in the same order.
Value padded(Builder& builder, Value input, const std::vector<WindowAxis>& window) {
  const TensorType& type = input->tensorType();
  Shape shape = type.shape;
  for (size_t k = 0; k < window.size(); ++k) {
    shape[k + 2] = shape[k + 2] + window[k].padBefore + window[k].padAfter;
  }
  Point source = axesOf(shape);
  Scalar inside = Scalar::boolean(true);
  for (size_t k = 0; k < window.size(); ++k) {
    source[k + 2] = source[k + 2] - window[k].padBefore;
    inside = inside & within(source[k + 2], type.shape[k + 2]);
  }
  const Scalar body =
      guard(inside, Scalar::load(0, type.element, source), Scalar::integer(type.element, 0));
  return builder.add(Map{shape, body}, {input}, Layout::permuted(shape, type.storageOrder()));
}

Value padFirst(Rewriter& rewriter, const Operation& op) {
  if (!op.is<Conv>()) return nullptr;
  Conv conv = *op.as<Conv>();
  std::vector<Value> operands = rewriter.operandsOf(op);
  const bool gains =
      anchorOf(op) == Anchor::Contraction
          ? !hasRunsOfChannels(operands[0]->tensorType(), operands[1]->tensorType().shape[1])
          : conv.window.size() == 1 &&
                nominal(conv.window[0].padBefore + conv.window[0].padAfter) > kWidestBorder;
  if (!gains || std::ranges::none_of(conv.window, isPadded)) return nullptr;
  operands[0] = padded(rewriter.builder(), operands[0], conv.window);
  for (WindowAxis& axis : conv.window) axis.padBefore = axis.padAfter = 0;
  return rewriter.builder().add(conv, operands, op.tensorType().layout);
}

}  // namespace

Pass padShallowConvs() {
  return {"PadShallowConvs", [](const Module& module, const PassContext&) {
            return module.withMain(rewrite(*module.main, padFirst));
          }};
}

}  // namespace onnx2so::transform
