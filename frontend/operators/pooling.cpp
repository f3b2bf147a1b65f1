#include "frontend/operators/pooling.h"

#include <algorithm>

#include "frontend/operators/table.h"
#include "frontend/operators/window.h"
#include "ir/definition.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

/// The windows of a pooling node.
class Pool {
 public:
  explicit Pool(OnnxNode& node) : Pool(node, node.inputOfRankAtLeast(0, 3)) {}
  Pool(OnnxNode& node, Tensor x) : x_(x), shape_(x.shape()) {
    if (!node.has("kernel_shape")) fail("the attribute 'kernel_shape' is missing");
    const std::vector<int64_t> taps = sizesOf(node, "kernel_shape", x_.rank() - 2, 1);
    taps_.assign(taps.begin(), taps.end());
    window_ = slidingWindow(node, x_, taps_);
    const bool roundsUp = node.flag("ceil_mode");
    for (int k = 0; k < std::ssize(taps_); ++k) {
      shape_[2 + k] = roundsUp ? countRoundedUp(k) : countRoundedDown(k);
      requireRoom(shape_[2 + k]);
    }
  }

  using Term = std::function<Scalar(const Point& out, const Point& source)>;

  /// Combines `term` over the points of each window that lie in the input.
  Tensor reduce(Arithmetic combiner, const Term& term) const {
    return reduceAlong(0, static_cast<int>(taps_.size()), shape_, combiner, term);
  }

  /// The same for a term that depends only on its source. Wide windows that overlap much are taken
  /// along the last axis first, so that they share those parts.
  Tensor reduceElements(Arithmetic combiner,
                        const std::function<Scalar(const Point& source)>& element) const {
    const auto term = [&](const Point&, const Point& source) { return element(source); };
    const int last = static_cast<int>(taps_.size()) - 1;
    int64_t lines = 1;
    for (int k = 0; k < last; ++k) lines *= window_[k].stride;
    const int64_t all = ir::product(taps_).value(), along = taps_[last].value();
    if (lines * along + all / along + kTapsForAPass >= all) return reduce(combiner, term);

    const Shape shape = with(x_.shape(), 2 + last, shape_.back());
    const Tensor parts = reduceAlong(last, last + 1, shape, combiner, term);
    return reduceAlong(0, last, shape_, combiner,
                       [&](const Point&, const Point& source) { return parts(source); });
  }

  /// How many taps of the window at `out` lie in the input, or in the padded input.
  Scalar tapCount(const Point& out, bool withPads, DType type) const {
    Scalar count = Scalar::real(type, 1);
    for (int k = 0; k < std::ssize(taps_); ++k) {
      const ir::WindowAxis& axis = window_[k];
      const Index low = withPads ? -axis.padBefore : 0;
      const Index high = x_.dim(2 + k) + (withPads ? axis.padAfter : 0);
      const Index first = max(ceilDiv(low - startOf(out, k), axis.dilation), 0);
      const Index end = min(ceilDiv(high - startOf(out, k), axis.dilation), taps_[k]);
      const bool varies = withPads ? overhangs(k) : mayLeave(k);
      count = count * valueOf(varies ? end - first : taps_[k], type);
    }
    return count;
  }

 private:
  /// Storing a tensor and reading it again costs as much as so many taps.
  static constexpr int64_t kTapsForAPass = 16;

  /// Over the spatial axes [first, end).
  Tensor reduceAlong(int first, int end, const Shape& shape, Arithmetic combiner,
                     const Term& term) const {
    const auto body = [&](const Point& out, const Point& tap) {
      Point source = out;
      Scalar inside = Scalar::boolean(true);
      for (int k = first; k < end; ++k) {
        source[2 + k] = startOf(out, k) + tap[k - first] * window_[k].dilation;
        if (mayLeave(k)) inside = inside & within(source[2 + k], x_.dim(2 + k));
      }
      const Scalar value = term(out, source);
      return guard(inside, value, identityOf(combiner, value.type()));
    };
    return x_.builder().reduce(shape, combiner, range(taps_, first, end), body);
  }

  Index startOf(const Point& out, int k) const {
    return out[2 + k] * window_[k].stride - window_[k].padBefore;
  }

  void requireRoom(Index atLeastZero) const {
    x_.builder().require(atLeastZero,
                         fmt::format("an input of shape {} is smaller than the window {}",
                                     toString(x_.shape()), toString(taps_)));
  }

  /// An input that falls short of a window by less than a stride has none by ONNX's formula, but
  /// one by its shape inference and in onnxruntime. A fixed size gets that one. A dynamic size must
  /// hold a whole window, since allowing for less would slow the kernels at every size.
  Index countRoundedDown(int k) const {
    const ir::WindowAxis& axis = window_[k];
    const Index room = x_.dim(2 + k) + axis.padBefore + axis.padAfter - spanOf(taps_[k], axis);
    if (room.isConstant()) return room.value() / axis.stride + 1;
    if (axis.stride > 1) requireRoom(room);
    return windowCount(x_.dim(2 + k), taps_[k], axis);
  }

  /// A last window may be cut short, but it must start before the input ends.
  Index countRoundedUp(int k) const {
    const ir::WindowAxis& axis = window_[k];
    const Index end = x_.dim(2 + k) + axis.padBefore;
    const Index count = ceilDiv(end + axis.padAfter - spanOf(taps_[k], axis), axis.stride) + 1;
    return min(count, ceilDiv(end, axis.stride));
  }

  bool overhangs(int k) const {
    return shape_[2 + k] != windowCount(x_.dim(2 + k), taps_[k], window_[k]);
  }
  bool mayLeave(int k) const {
    return window_[k].padBefore != 0 || window_[k].padAfter != 0 || overhangs(k);
  }

  Tensor x_;
  Shape shape_;
  Shape taps_;
  std::vector<ir::WindowAxis> window_;
};

/// The second output gives where each maximum lies in the flattened input. With `storage_order`,
/// the spatial axes are flattened in reverse. A NaN is passed over, as padding is.
Results importMaxPool(OnnxNode& node) {
  const Tensor x = node.input(0);
  const Pool pool(node);
  const bool reversed = node.flag("storage_order");
  const auto candidate = [&](const Point& source) {
    const Scalar element = x(source), lowest = identityOf(Arithmetic::Max, x.element());
    return isFloat(x.element()) ? select(less(lowest, element), element, lowest) : element;
  };
  const Tensor peak = pool.reduceElements(Arithmetic::Max, candidate);
  if (!node.wantsOutput(1)) return {peak};

  const Index count = ir::product(x.shape());
  const Tensor first = pool.reduce(Arithmetic::Min, [&](const Point& out, const Point& source) {
    return select(equal(candidate(source), peak(out)), Scalar::of(linearize(source, x.shape())),
                  Scalar::of(count));
  });
  if (!reversed) return {peak, first};
  return {peak, mapElements(first, [&](Scalar position) {
            Shape shape = x.shape();
            Point point = delinearize(Index::checked(position, count), shape);
            std::reverse(shape.begin() + 2, shape.end());
            std::reverse(point.begin() + 2, point.end());
            return Scalar::of(linearize(point, shape));
          })};
}

Results importAveragePool(OnnxNode& node) {
  return {averagePool(node, node.inputOfRankAtLeast(0, 3))};
}

double exponentOf(OnnxNode& node) {
  const int64_t p = node.integer("p");
  if (p < 1) fail("'p' must be positive, but is {}", p);
  return static_cast<double>(p);
}

Tensor root(Tensor sum, double p) {
  return mapElements(sum, [&](Scalar e) { return power(e, 1 / p); });
}

Results importLpPool(OnnxNode& node) {
  const Tensor x = node.input(0);
  const double p = exponentOf(node);
  const Tensor sum = Pool(node).reduce(
      Arithmetic::Add, [&](const Point&, const Point& source) { return power(abs(x(source)), p); });
  return {root(sum, p)};
}

Axes spatialAxesOf(const OnnxNode& node) {
  return axesBetween(2, node.inputOfRankAtLeast(0, 2).rank());
}

Results importGlobalAveragePool(OnnxNode& node) {
  return {mean(node.input(0), spatialAxesOf(node), KeepDims::Yes)};
}

Results importGlobalMaxPool(OnnxNode& node) {
  return {reduce(Arithmetic::Max, node.input(0), spatialAxesOf(node), KeepDims::Yes)};
}

Results importGlobalLpPool(OnnxNode& node) {
  const Tensor x = node.input(0);
  const double p = exponentOf(node);
  const Tensor terms = mapElements(x, [&](Scalar e) { return power(abs(e), p); });
  return {root(reduce(Arithmetic::Add, terms, spatialAxesOf(node), KeepDims::Yes), p)};
}

constexpr Operator kOperators[] = {
    {"AveragePool", Since{1}, importAveragePool},
    {"GlobalAveragePool", Since{1}, importGlobalAveragePool},
    {"GlobalLpPool", Since{2}, importGlobalLpPool},
    {"GlobalMaxPool", Since{1}, importGlobalMaxPool},
    {"LpPool", Since{2}, importLpPool},
    {"MaxPool", Since{1}, importMaxPool},
};

}  // namespace

Tensor averagePool(OnnxNode& node, Tensor x) {
  const Pool pool(node, x);
  const bool withPads = node.flag("count_include_pad");
  const Tensor sum = pool.reduceElements(Arithmetic::Add, x);
  return node.builder().map(sum.shape(), [&](const Point& out) {
    return sum(out) / pool.tapCount(out, withPads, sum.element());
  });
}

Tensor maxPool(OnnxNode& node, Tensor x,
               const std::function<Scalar(const Point&, const Point&)>& term) {
  return Pool(node, x).reduce(Arithmetic::Max, term);
}

std::span<const Operator> poolingOperators() { return kOperators; }

}  // namespace onnx2so::frontend
