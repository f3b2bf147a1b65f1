// Pooling over regions of interest. A region is cut into bins, one for each output position.
//
// How much a bin covers depends on data. Each reduction therefore has the extent of the largest
// bin, and a guard skips what a smaller one lacks.

#include <cmath>

#include "frontend/operators/interpolation.h"
#include "frontend/operators/table.h"
#include "frontend/operators/window.h"

namespace onnx2so::frontend {
namespace {

/// The greatest of some integers, as a size.
Index greatestOf(Tensor counts) {
  const Tensor greatest =
      reduce(Arithmetic::Max, counts, axesBetween(0, counts.rank()), KeepDims::No);
  return counts.builder().bindDim(mapElements(greatest, relu));
}

Scalar isBelow(Index step, Scalar count) { return less(valueOf(step, count.type()), count); }

/// Where RoiAlign samples along one axis.
struct AlignedAxis {
  /// How many samples each bin of a region has: [regions].
  Tensor samples;
  Index mostSamples;
  /// Its places are [regions, bins, mostSamples].
  Filter filter;
};

AlignedAxis alignAlong(OnnxNode& node, Tensor boxes, int axis, int64_t bins) {
  const Tensor x = node.input(0);
  const bool centred = node.choice<bool>("coordinate_transformation_mode",
                                         {{"output_half_pixel", false}, {"half_pixel", true}});
  const double scale = node.real("spatial_scale");
  const int64_t ratio = node.integer("sampling_ratio");
  if (ratio < 0) fail("'sampling_ratio' must not be negative, but is {}", ratio);
  const auto corner = [&](Index region, int which) {
    return boxes({region, 2 * which + 3 - axis}) * scale - (centred ? 0.5 : 0.0);
  };
  const auto binSize = [&](Index region) {
    const Scalar size = corner(region, 1) - corner(region, 0);
    return (centred ? size : max(size, like(size, 1))) / static_cast<double>(bins);
  };
  const Tensor samples = node.builder().map({boxes.dim(0)}, [&](const Point& out) {
    return ratio > 0 ? Scalar::integer(DType::I32, ratio)
                     : relu(cast(ceil(binSize(out[0])), DType::I32));
  });
  const Index most = ratio > 0 ? ratio : greatestOf(samples);

  // A sample up to a pixel outside the image moves to its edge, and one further out is 0.
  const auto tap = [&](Index which, const Point& place) -> Tap {
    const Scalar bin = binSize(place[0]);
    const DType type = bin.type();
    const Scalar at = corner(place[0], 0) + valueOf(place[1], type) * bin +
                      (valueOf(place[2], type) + 0.5) * bin / cast(samples({place[0]}), type);
    const Scalar size = valueOf(x.dim(axis), type);
    const auto [pixel, weight] = Falloff().tap(Position::at(min(relu(at), size - 1.0)), which);
    return {pixel, select(less(at, like(at, -1)) | less(size, at), like(at, 0), weight)};
  };
  return {samples, most, Filter(x, axis, {2, boxes.dim(0), bins, most}, tap)};
}

int64_t binsOf(OnnxNode& node, std::string_view name) {
  const int64_t bins = node.integer(name);
  if (bins < 1) fail("'{}' must be positive, but is {}", name, bins);
  return bins;
}

/// In ONNX's tests, and so here, the mode `max` takes the greatest weighted pixel of any sample,
/// not the greatest sample.
Results importRoiAlign(OnnxNode& node) {
  ir::Builder& builder = node.builder();
  const Tensor x = node.inputOfRank(0, 4);
  const Tensor boxes = node.inputOfShape(1, {node.inputOfRank(1, 2).dim(0), 4});
  const Tensor images = node.inputOfShape(2, {boxes.dim(0)});
  const auto combiner =
      node.choice<Arithmetic>("mode", {{"avg", Arithmetic::Add}, {"max", Arithmetic::Max}});
  const int64_t height = binsOf(node, "output_height"), width = binsOf(node, "output_width");
  const AlignedAxis rows = alignAlong(node, boxes, 2, height);
  const AlignedAxis columns = alignAlong(node, boxes, 3, width);

  const auto sampleAt = [&](const Point& out, const Point& step) {
    const auto term = [&](int row, int column) {
      return Sample(x, with(out, 0, Index::checked(images({out[0]}), x.dim(0))))
          .follow(rows.filter, row, {out[0], out[2], step[0]})
          .follow(columns.filter, column, {out[0], out[3], step[1]})
          .contribution();
    };
    const Scalar value = apply(combiner, apply(combiner, term(0, 0), term(0, 1)),
                               apply(combiner, term(1, 0), term(1, 1)));
    if (node.integer("sampling_ratio") > 0) return value;
    return guard(
        isBelow(step[0], rows.samples({out[0]})) & isBelow(step[1], columns.samples({out[0]})),
        value, like(value, combiner == Arithmetic::Add ? 0 : -INFINITY));
  };
  const Tensor pooled = builder.reduce({boxes.dim(0), x.dim(1), height, width}, combiner,
                                       {rows.mostSamples, columns.mostSamples}, sampleAt);
  return {builder.map(pooled.shape(), [&](const Point& out) {
    const Scalar count = cast(rows.samples({out[0]}), pooled.element()) *
                         cast(columns.samples({out[0]}), pooled.element());
    const Scalar value = combiner == Arithmetic::Add ? pooled(out) / count : pooled(out);
    return cast(select(equal(count, like(count, 0)), count, value), x.element());
  })};
}

/// The pixels that each bin of MaxRoiPool covers along one axis. Both tensors are [regions, bins].
struct PooledAxis {
  Tensor first, count;
};

PooledAxis cutAlong(OnnxNode& node, Tensor boxes, int axis, int64_t bins) {
  const double scale = node.real("spatial_scale");
  const auto corner = [&](Index region, int which) {
    const Scalar at = boxes({region, 2 * which + 4 - axis}) * scale;
    const Scalar rounded = floor(abs(at) + 0.5);
    return select(isNegative(at), -rounded, rounded);
  };
  const auto border = [&](Index region, Index bin, Scalar (*round)(Scalar)) {
    const Scalar start = corner(region, 0);
    const Scalar size = (relu(corner(region, 1) - start) + 1.0) / static_cast<double>(bins);
    const Scalar pixel = cast(start + round(valueOf(bin, size.type()) * size), DType::I32);
    return min(relu(pixel), valueOf(node.input(0).dim(axis), DType::I32));
  };
  const Tensor first = node.builder().map(
      {boxes.dim(0), bins}, [&](const Point& out) { return border(out[0], out[1], floor); });
  return {first, node.builder().map(first.shape(), [&](const Point& out) {
            return border(out[0], out[1] + 1, ceil) - first(out);
          })};
}

/// A bin that lies outside the image gives 0.
Results importMaxRoiPool(OnnxNode& node) {
  const Tensor x = node.inputOfRank(0, 4);
  const Tensor boxes = node.inputOfShape(1, {node.inputOfRank(1, 2).dim(0), 5});
  if (!node.has("pooled_shape")) fail("the attribute 'pooled_shape' is missing");
  const std::vector<int64_t> bins = sizesOf(node, "pooled_shape", 2, 1);
  const PooledAxis axes[] = {cutAlong(node, boxes, 2, bins[0]), cutAlong(node, boxes, 3, bins[1])};

  const auto covers = [&](const Point& out, const Point& step) {
    return isBelow(step[0], axes[0].count({out[0], out[2]})) &
           isBelow(step[1], axes[1].count({out[0], out[3]}));
  };
  const auto pixel = [&](const Point& out, const Point& step) {
    Point source = with(out, 0, Index::checked(cast(boxes({out[0], 0}), DType::I64), x.dim(0)));
    for (int k = 0; k < 2; ++k) {
      const Scalar first = cast(axes[k].first({out[0], out[2 + k]}), DType::I64);
      source[2 + k] = Index::checked(first + Scalar::of(step[k]), x.dim(2 + k));
    }
    return guard(covers(out, step), x(source), Scalar::real(x.element(), -INFINITY));
  };
  const Shape extents = {greatestOf(axes[0].count), greatestOf(axes[1].count)};
  const Tensor peak = node.builder().reduce({boxes.dim(0), x.dim(1), bins[0], bins[1]},
                                            Arithmetic::Max, extents, pixel);
  return {node.builder().map(peak.shape(), [&](const Point& out) {
    return select(covers(out, {0, 0}), peak(out), like(peak(out), 0));
  })};
}

constexpr Operator kOperators[] = {
    {"MaxRoiPool", Since{1}, importMaxRoiPool},
    {"RoiAlign", Since{10}, importRoiAlign},
};

}  // namespace

std::span<const Operator> regionOperators() { return kOperators; }

}  // namespace onnx2so::frontend
