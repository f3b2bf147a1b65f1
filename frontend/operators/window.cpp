#include "frontend/operators/window.h"

#include "frontend/fail.h"

namespace onnx2so::frontend {

AutoPad autoPadOf(OnnxNode& node) {
  return node.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::None},
                                           {"VALID", AutoPad::Valid},
                                           {"SAME_UPPER", AutoPad::SameUpper},
                                           {"SAME_LOWER", AutoPad::SameLower},
                                           {"", AutoPad::None}});
}

std::vector<int64_t> sizesOf(OnnxNode& node, std::string_view name, size_t count, int64_t least) {
  std::vector<int64_t> sizes = node.integers(name);
  if (sizes.empty()) sizes.assign(count, least);
  if (sizes.size() != count) {
    fail("'{}' must have {} elements, but has {}", name, count, sizes.size());
  }
  for (const int64_t size : sizes) {
    if (size < least || size > ir::kMaxDimension) fail("'{}' cannot hold {}", name, size);
  }
  return sizes;
}

std::vector<ir::WindowAxis> declaredWindow(OnnxNode& node, size_t count) {
  const std::vector<int64_t> strides = sizesOf(node, "strides", count, 1);
  const std::vector<int64_t> dilations = sizesOf(node, "dilations", count, 1);
  std::vector<int64_t> pads = sizesOf(node, "pads", 2 * count, 0);
  if (autoPadOf(node) != AutoPad::None) pads.assign(2 * count, 0);
  std::vector<ir::WindowAxis> window;
  for (size_t k = 0; k < count; ++k) {
    window.push_back({strides[k], dilations[k], pads[k], pads[count + k]});
  }
  return window;
}

/// The padding for SAME is never negative, as in TensorFlow. So with a stride that is longer than
/// the window, the first window starts at the first element, where onnxruntime's can start later.
std::vector<ir::WindowAxis> slidingWindow(OnnxNode& node, ir::Tensor x, const ir::Shape& taps) {
  std::vector<ir::WindowAxis> window = declaredWindow(node, taps.size());
  const AutoPad mode = autoPadOf(node);
  if (!keepsSize(mode)) return window;
  for (int k = 0; k < std::ssize(window); ++k) {
    const ir::Index size = x.dim(2 + k), span = spanOf(taps[k], window[k]);
    const int64_t stride = window[k].stride;
    const ir::Index total = (ceilDiv(size, stride) - 1) * stride + span - size;
    // Leaving out a max that cannot matter lets the output's size simplify to size / stride.
    padEvenly(window[k], provablyLessEqual(stride, span) ? total : max(total, 0), mode);
  }
  return window;
}

void padEvenly(ir::WindowAxis& axis, ir::Index total, AutoPad mode) {
  const ir::Index half = floorDiv(total, 2);
  axis.padBefore = mode == AutoPad::SameUpper ? half : total - half;
  axis.padAfter = total - axis.padBefore;
}

}  // namespace onnx2so::frontend
