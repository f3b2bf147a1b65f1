// Sampling at the places that a grid gives. Its coordinates run from -1 to 1, last axis first.

#include "frontend/operators/interpolation.h"
#include "frontend/operators/table.h"

namespace onnx2so::frontend {
namespace {

/// One axis of an image. Its ends, -1 and 1, are the centres of its outer pixels if `aligned`, and
/// otherwise their outer edges.
struct Ruler {
  Index size;
  bool aligned;

  Scalar length(DType type) const { return valueOf(aligned ? size - 1 : size, type); }

  Scalar pixelAt(Scalar coordinate) const {
    const Scalar doubled = (coordinate + 1.0) * length(coordinate.type());
    return (aligned ? doubled : doubled - 1.0) * 0.5;
  }

  /// A single pixel lies in the middle, as in PyTorch.
  Scalar coordinateOf(Index pixel, DType type) const {
    return valueOf(pixel * 2 + 1 - size, type) / max(length(type), Scalar::real(type, 1));
  }

  /// What shows at `pixel` if both ends are mirrors.
  Scalar reflected(Scalar pixel) const {
    const Scalar period = max(length(pixel.type()) * 2.0, like(pixel, 1));
    const Scalar phase = pixel - floor(pixel / period) * period;
    return min(phase, (aligned ? period : period - 1.0) - phase);
  }
};

enum class Padding : uint8_t { Zeros, Border, Reflection };

/// Padding applies to each pixel that is read and not to the coordinate, as in onnxruntime.
Tap padded(Tap tap, Padding padding, const Ruler& ruler) {
  switch (padding) {
    case Padding::Zeros: return tap.onlyWithin(ruler.size);
    case Padding::Border: return tap;
    case Padding::Reflection: return {ruler.reflected(tap.pixel), tap.weight};
  }
  ONNX2SO_UNREACHABLE();
}

/// A filter for each spatial axis of the input, whose places are those of `grid`.
std::vector<Filter> filtersOf(OnnxNode& node, Tensor grid, Interpolation mode) {
  const Tensor x = node.input(0);
  const auto padding = node.choice<Padding>("padding_mode", {{"zeros", Padding::Zeros},
                                                             {"border", Padding::Border},
                                                             {"reflection", Padding::Reflection}});
  const Falloff falloff{mode};
  const bool isNearest = mode == Interpolation::Nearest;
  const Shape shape =
      join({{isNearest ? 1 : 2 * falloff.reach()}, range(grid.shape(), 0, x.rank() - 1)});
  std::vector<Filter> filters;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Ruler ruler{x.dim(axis), node.flag("align_corners")};
    filters.emplace_back(x, axis, shape, [&](Index which, const Point& place) {
      const Scalar at = ruler.pixelAt(grid(join({place, {x.rank() - 1 - axis}})));
      const Tap tap =
          isNearest ? Tap{roundToEven(at), like(at, 1)} : falloff.tap(Position::at(at), which);
      return padded(tap, padding, ruler);
    });
  }
  return filters;
}

/// An image of integers is interpolated in floats, and the result is truncated.
Results importGridSample(OnnxNode& node) {
  const Tensor x = node.inputOfRankAtLeast(0, 3);
  const Shape sizes = range(node.inputOfRank(1, x.rank()).shape(), 1, x.rank() - 1);
  const Tensor grid = node.inputOfShape(1, join({{x.dim(0)}, sizes, {x.rank() - 2}}));
  const auto mode = node.choice<Interpolation>("mode", {{"nearest", Interpolation::Nearest},
                                                        {"linear", Interpolation::Linear},
                                                        {"bilinear", Interpolation::Linear},
                                                        {"cubic", Interpolation::Cubic},
                                                        {"bicubic", Interpolation::Cubic}});
  const std::vector<Filter> filters = filtersOf(node, grid, mode);
  const auto term = [&](const Point& out, const Point& tap) {
    Sample sample(x, out);
    for (size_t k = 0; k < filters.size(); ++k) {
      sample.follow(filters[k], tap[k], join({{out[0]}, from(out, 2)}));
    }
    if (mode != Interpolation::Nearest) return sample.contribution();
    return select(sample.isWeightless(), like(sample.element(), 0), sample.element());
  };
  const Shape shape = join({range(x.shape(), 0, 2), sizes});
  const Shape taps(filters.size(), filters.front().tapCount());
  return {cast(sumOver(node.builder(), shape, taps, kMaxUnrolledTaps, term), x.element())};
}

/// grid[n, place, :] = theta[n] * (the coordinates of the place, 1)
Results importAffineGrid(OnnxNode& node) {
  const Shape image = node.knownShape(1);
  const int rank = static_cast<int>(image.size()) - 2;
  if (rank != 2 && rank != 3) fail("'size' must have 4 or 5 elements, but has {}", image.size());
  const Tensor theta = node.inputOfShape(0, {node.inputOfRank(0, 3).dim(0), rank, rank + 1});
  node.builder().requireEqual(theta.dim(0), image[0], "'size' and 'theta' differ in their batch");
  const bool aligned = node.flag("align_corners");
  const Shape shape = join({{theta.dim(0)}, from(image, 2), {rank}});
  return {node.builder().map(shape, [&](const Point& out) {
    const auto coefficient = [&](int column) { return theta({out[0], out.back(), column}); };
    Scalar sum = coefficient(rank);
    for (int axis = 1; axis <= rank; ++axis) {
      const Scalar at = Ruler{shape[axis], aligned}.coordinateOf(out[axis], sum.type());
      sum = sum + coefficient(rank - axis) * at;
    }
    return cast(sum, theta.element());
  })};
}

constexpr Operator kOperators[] = {
    {"AffineGrid", Since{20}, importAffineGrid},
    {"GridSample", Since{16}, importGridSample},
};

}  // namespace

std::span<const Operator> samplingOperators() { return kOperators; }

}  // namespace onnx2so::frontend
