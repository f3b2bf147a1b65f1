#include <algorithm>

#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

constexpr int64_t kMostFilters = 12;
/// With fewer channels, adding up the taps would cost as much as the matmul saves.
constexpr int64_t kFewestChannels = 16, kChannelsPerFilter = 4;
/// The sum of the taps is unrolled.
constexpr int64_t kMostTaps = 49;

/// The taps in the padding are left out, so the filters must be finite.
bool isNarrow(const Operation& op) {
  const auto* conv = op.as<Conv>();
  const auto* filters = conv != nullptr ? op.operands[1]->as<Constant>() : nullptr;
  if (filters == nullptr || conv->groups != 1) return false;
  const std::vector<int64_t>& dims = filters->value.dims();
  const auto isReal = [](Value value) { return value->tensorType().element == DType::F32; };
  const auto isDense = [](const WindowAxis& axis) { return axis.stride == 1; };
  const int64_t count = filters->value.count();
  return count > 0 && dims[0] <= kMostFilters &&
         dims[1] >= std::max(kFewestChannels, dims[0] * kChannelsPerFilter) &&
         count <= dims[0] * dims[1] * kMostTaps && isReal(&op) &&
         std::ranges::all_of(op.operands, isReal) && std::ranges::all_of(conv->window, isDense) &&
         isFinite(filters->value);
}

Value lower(Rewriter& rewriter, const Operation& op) {
  if (!isNarrow(op)) return nullptr;
  const Tensor x = rewriter.tensor(op.operands[0]), filters = rewriter.tensor(op.operands[1]);
  const Shape image(x.shape().begin() + 2, x.shape().end());
  const Shape taps(filters.shape().begin() + 2, filters.shape().end());
  const int64_t tapCount = product(taps).value();
  const Tensor rows =
      reshape(transpose(reshape(filters, {filters.dim(0), x.dim(1), tapCount}), {0, 2, 1}),
              {filters.dim(0) * tapCount, x.dim(1)});
  const Tensor parts = matmul(rows, reshape(x, {x.dim(0), x.dim(1), product(image)}));

  const auto part = [&](const Point& out, int64_t tap) {
    Point source = delinearize(tap, taps);
    Scalar inside = Scalar::boolean(true);
    for (size_t k = 0; const WindowAxis& axis : op.as<Conv>()->window) {
      source[k] = out[2 + k] + source[k] * axis.dilation - axis.padBefore;
      if (axis.padBefore != 0 || axis.padAfter != 0) inside = inside & within(source[k], image[k]);
      ++k;
    }
    const Scalar element = parts({out[0], out[1] * tapCount + tap, linearize(source, image)});
    return guard(inside, element, Scalar::real(DType::F32, 0));
  };
  const auto sum = [&](const Point& out) {
    Scalar total = part(out, 0);
    for (int64_t tap = 1; tap < tapCount; ++tap) total = total + part(out, tap);
    return total;
  };
  return rewriter.builder().map(op.tensorType().shape, sum).value();
}

}  // namespace

Pass lowerNarrowConvs() {
  return {"LowerNarrowConvs", [](const Module& module, const PassContext&) {
            return module.withMain(rewrite(*module.main, lower));
          }};
}

}  // namespace onnx2so::transform
