#include <algorithm>

#include "frontend/operators/interpolation.h"
#include "frontend/operators/scale.h"
#include "frontend/operators/table.h"

namespace onnx2so::frontend {
namespace {

/// The part of an axis that `tf_crop_and_resize` shows, where 0 and 1 are its outer pixels.
struct Crop {
  Scalar start = Scalar::real(DType::F64, 0), end = Scalar::real(DType::F64, 1);

  bool operator==(const Crop&) const = default;
};

struct ResizedAxis {
  int axis;
  Index inputSize, outputSize;
  Fraction scale;
  Crop crop{};
};

enum class Transform : uint8_t {
  Asymmetric,
  AlignCorners,
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  TfHalfPixel,
  TfCropAndResize,
};

/// 1 if `value` is positive, and otherwise 0.
Index isPositive(Index value) { return clamp(value, 0, 1); }

Position exactly(Index top, Index bottom) {
  return {valueOf(floorDiv(top, bottom), DType::F64),
          valueOf(mod(top, bottom), DType::F64) / valueOf(bottom, DType::F64)};
}

/// Weighting the two ends keeps each exact. A single output lies midway between them.
Scalar croppedCoordinateOf(Index out, const ResizedAxis& resized) {
  const auto real = [](Index index) { return valueOf(index, DType::F64); };
  const Index steps = resized.outputSize - 1, single = 1 - isPositive(steps);
  const Scalar sum =
      resized.crop.start * real(steps - out + single) + resized.crop.end * real(out + single);
  return sum * real(resized.inputSize - 1) / real(steps + single * 2);
}

/// Where in the input the output position `out` lies.
Position positionOf(Index out, const ResizedAxis& resized, Transform transform) {
  const Index size = resized.inputSize;
  const auto [p, q] = resized.scale;
  const Index centre = (out * 2 + 1) * q;
  switch (transform) {
    case Transform::Asymmetric: return exactly(out * q, p);
    // The last output meets the last input, whatever the scale, as in onnxruntime.
    case Transform::AlignCorners: return exactly(out * (size - 1), max(resized.outputSize - 1, 1));
    case Transform::HalfPixel: return exactly(centre - p, p * 2);
    case Transform::HalfPixelSymmetric:
      return exactly(centre - p + size * p - resized.outputSize * q, p * 2);
    case Transform::PytorchHalfPixel:
      return exactly((centre - p) * isPositive(resized.outputSize - 1), p * 2);
    case Transform::TfHalfPixel:
      // An axis whose scale turns out to be 1 is not shifted.
      return exactly(centre - p * (1 - isPositive(max(p - q, q - p))), p * 2);
    case Transform::TfCropAndResize: return Position::at(croppedCoordinateOf(out, resized));
  }
  ONNX2SO_UNREACHABLE();
}

/// Before opset 11, an axis that grows rounds down and one that shrinks rounds up.
enum class Rounding : uint8_t { ByDirection, HalfDown, HalfUp, Down, Up };

Scalar roundsUp(Scalar rest, Rounding rounding, Fraction scale) {
  switch (rounding) {
    case Rounding::ByDirection:
      return nonNegative(scale.bottom - scale.top - 1) & less(like(rest, 0), rest);
    case Rounding::HalfDown: return less(like(rest, 0.5), rest);
    case Rounding::HalfUp: return lessEqual(like(rest, 0.5), rest);
    case Rounding::Down: return Scalar::boolean(false);
    case Rounding::Up: return less(like(rest, 0), rest);
  }
  ONNX2SO_UNREACHABLE();
}

Transform transformOf(OnnxNode& node) {
  return node.choice<Transform>("coordinate_transformation_mode",
                                {{"asymmetric", Transform::Asymmetric},
                                 {"align_corners", Transform::AlignCorners},
                                 {"half_pixel", Transform::HalfPixel},
                                 {"half_pixel_symmetric", Transform::HalfPixelSymmetric},
                                 {"pytorch_half_pixel", Transform::PytorchHalfPixel},
                                 {"tf_half_pixel_for_nn", Transform::TfHalfPixel},
                                 {"tf_crop_and_resize", Transform::TfCropAndResize}});
}

/// The attributes that say how to sample.
struct Sampling {
  explicit Sampling(OnnxNode& node)
      : falloff{node.choice<Interpolation>("mode", {{"nearest", Interpolation::Nearest},
                                                    {"linear", Interpolation::Linear},
                                                    {"bilinear", Interpolation::Linear},
                                                    {"cubic", Interpolation::Cubic}})},
        transform(transformOf(node)),
        excludesOutside(node.flag("exclude_outside")),
        antialiases(node.flag("antialias")) {
    if (node.opset() < 11) return;
    falloff.cubicCoefficient = node.real("cubic_coeff_a");
    extrapolation = node.real("extrapolation_value");
    rounding = node.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::HalfDown},
                                                      {"round_prefer_ceil", Rounding::HalfUp},
                                                      {"floor", Rounding::Down},
                                                      {"ceil", Rounding::Up}});
  }

  Scalar nearestPixel(Index out, const ResizedAxis& resized) const {
    const auto [pixel, rest] = positionOf(out, resized, transform);
    return pixel + cast(roundsUp(rest, rounding, resized.scale), pixel.type());
  }

  Falloff falloff;
  Transform transform;
  bool excludesOutside;
  bool antialiases;
  Rounding rounding = Rounding::ByDirection;
  double extrapolation = 0;
};

Shape resizedShape(Shape shape, std::span<const ResizedAxis> axes) {
  for (const ResizedAxis& resized : axes) shape[resized.axis] = resized.outputSize;
  return shape;
}

/// Whether each element is simply repeated, so that no table of positions is needed.
bool repeatsElements(const ResizedAxis& resized, const Sampling& sampling) {
  const auto [factor, bottom] = resized.scale;
  const bool alignsEnds = sampling.transform == Transform::AlignCorners ||
                          sampling.transform == Transform::TfCropAndResize;
  if (!factor.isConstant() || factor == 0 || bottom != 1 || alignsEnds) return false;
  // The positions rise by one every `factor` outputs, so the ends of the first run decide.
  const auto readsFirst = [&](Index out) {
    const Scalar pixel = sampling.nearestPixel(out, {resized.axis, 2, factor * 2, resized.scale});
    return pixel.isConstant() && pixel.number().real() == 0;
  };
  return readsFirst(0) && readsFirst(factor - 1);
}

Tensor resampleNearest(Tensor x, std::span<const ResizedAxis> axes, const Sampling& sampling) {
  return view(x, resizedShape(x.shape(), axes), [&](Point point) {
    for (const ResizedAxis& resized : axes) {
      Index& subscript = point[resized.axis];
      if (repeatsElements(resized, sampling)) {
        subscript = floorDiv(subscript, resized.scale.top);
        continue;
      }
      const Filter filter(x, resized.axis, {1, resized.outputSize}, [&](Index, const Point& out) {
        return Tap{sampling.nearestPixel(out[0], resized), Scalar::real(DType::F64, 1)};
      });
      subscript = filter.source(0, {subscript});
    }
    return point;
  });
}

/// Antialiasing stretches the falloff of an axis that shrinks by the inverse of its scale.
Filter filterAlong(Tensor x, const ResizedAxis& resized, const Sampling& sampling) {
  const auto [p, q] = resized.scale;
  const bool stretches = sampling.antialiases && !provablyLessEqual(q, p);
  const Fraction stretch = stretches ? Fraction{max(p, q), max(p, 1)} : Fraction{1, 1};
  const Index reach = ceilDiv(stretch.top * sampling.falloff.reach(), stretch.bottom);
  const Scalar sharpness = valueOf(stretch.bottom, DType::F64) / valueOf(stretch.top, DType::F64);
  Filter filter(x, resized.axis, {reach * 2, resized.outputSize}, [&](Index k, const Point& out) {
    const auto [pixel, rest] = positionOf(out[0], resized, sampling.transform);
    const Scalar step = valueOf(k + 1 - reach, DType::F64);
    const Tap tap{pixel + step, sampling.falloff.weightAt((step - rest) * sharpness)};
    return sampling.excludesOutside ? tap.onlyWithin(resized.inputSize) : tap;
  });
  if (stretches || sampling.excludesOutside) filter.normalize();
  return filter;
}

/// Applies all the filters at once if they have few taps together, and otherwise one after another.
Tensor interpolate(Tensor x, std::span<const ResizedAxis> axes, const Sampling& sampling) {
  constexpr size_t kMaxAxesAtOnce = 3;
  std::vector<Filter> filters;
  Shape taps;
  for (const ResizedAxis& resized : axes) {
    filters.push_back(filterAlong(x, resized, sampling));
    taps.push_back(filters.back().tapCount());
  }
  const bool atOnce =
      axes.size() <= kMaxAxesAtOnce && provablyLessEqual(ir::product(taps), kMaxUnrolledTaps);
  const size_t count = atOnce ? axes.size() : 1;
  for (size_t first = 0; first < axes.size(); first += count) {
    const auto term = [&](const Point& out, const Point& tap) {
      Sample sample(x, out);
      for (size_t k = 0; k < count; ++k) {
        sample.follow(filters[first + k], tap[k], {out[axes[first + k].axis]});
      }
      // Among many axes, some may turn out to keep their size. A NaN must not spread along those.
      if (atOnce) return sample.weighted();
      const auto [p, q] = axes[first].scale;
      return select(within(p - q, 1), sample.contribution(), sample.weighted());
    };
    x = sumOver(x.builder(), resizedShape(x.shape(), axes.subspan(first, count)),
                atOnce ? taps : Shape{taps[first]}, kMaxUnrolledTaps, term);
  }
  return x;
}

/// Gives `value` to the places whose crop lies outside the input.
Tensor extrapolated(Tensor y, std::span<const ResizedAxis> axes, double value) {
  std::vector<Tensor> outside;
  for (const ResizedAxis& resized : axes) {
    outside.push_back(y.builder().map({resized.outputSize}, [&](const Point& out) {
      const Scalar at = croppedCoordinateOf(out[0], resized);
      return isNegative(at) | less(valueOf(resized.inputSize - 1, at.type()), at);
    }));
  }
  return y.builder().map(y.shape(), [&](const Point& out) {
    Scalar any = Scalar::boolean(false);
    for (size_t k = 0; k < axes.size(); ++k) any = any | outside[k]({out[axes[k].axis]});
    return select(any, Scalar::real(y.element(), value), y(out));
  });
}

Tensor resize(OnnxNode& node, std::vector<ResizedAxis> axes) {
  const Tensor x = node.input(0);
  const Sampling sampling(node);
  std::erase_if(axes, [](const ResizedAxis& resized) {
    return resized.scale.top == resized.scale.bottom && resized.crop == Crop();
  });
  if (axes.empty()) return x;
  const bool isNearest = sampling.falloff.mode == Interpolation::Nearest;
  Tensor y = isNearest ? resampleNearest(x, axes, sampling) : interpolate(x, axes, sampling);
  if (!isNearest && !isFloat(x.element())) y = apply(Arithmetic::Round, y);
  y = cast(y, x.element());
  const bool crops = sampling.transform == Transform::TfCropAndResize;
  return crops ? extrapolated(y, axes, sampling.extrapolation) : y;
}

Axes axesOf(OnnxNode& node, size_t count) {
  const int rank = node.input(0).rank();
  const Axes axes =
      node.has("axes") ? normalizeAxes(node.integers("axes"), rank) : axesBetween(0, rank);
  if (axes.size() != count) fail("{} scales or sizes are given for {} axes", count, axes.size());
  return axes;
}

std::vector<ResizedAxis> byScales(OnnxNode& node, const std::vector<Scalar>& scales) {
  node.ignore("keep_aspect_ratio_policy");
  std::vector<ResizedAxis> axes;
  for (const int axis : axesOf(node, scales.size())) {
    const Index size = node.input(0).dim(axis);
    const Fraction scale = fractionOf(node.builder(), scales[axes.size()]);
    axes.push_back({axis, size, floorDiv(size * scale.top, scale.bottom), scale});
  }
  return axes;
}

/// Gives all `axes` the least or the greatest of their scales.
void keepAspectRatio(std::vector<ResizedAxis>& axes, bool greatest) {
  Fraction common = axes.front().scale;
  for (const ResizedAxis& resized : axes) {
    const auto [p, q] = resized.scale;
    const Index excess = p * common.bottom - common.top * q;
    const Index wins = isPositive(greatest ? excess : -excess);
    // Both parts are positive, so a loser that is made 0 drops out of the maximum.
    common = {max(p * wins, common.top * (1 - wins)), max(q * wins, common.bottom * (1 - wins))};
  }
  for (ResizedAxis& resized : axes) {
    resized.scale = common;
    resized.outputSize =
        floorDiv(resized.inputSize * common.top * 2 + common.bottom, common.bottom * 2);
  }
}

std::vector<ResizedAxis> bySizes(OnnxNode& node, const Shape& sizes) {
  enum class Policy : uint8_t { Stretch, NotLarger, NotSmaller };
  std::vector<ResizedAxis> axes;
  for (const int axis : axesOf(node, sizes.size())) {
    const Index size = node.input(0).dim(axis), wanted = sizes[axes.size()];
    axes.push_back({axis, size, wanted, wanted == size ? Fraction{1, 1} : reduced(wanted, size)});
    if (wanted == size) continue;
    node.builder().require(max(size - 1, -wanted), "an empty axis cannot be enlarged");
  }
  const auto policy =
      node.choice<Policy>("keep_aspect_ratio_policy", {{"stretch", Policy::Stretch},
                                                       {"not_larger", Policy::NotLarger},
                                                       {"not_smaller", Policy::NotSmaller}});
  if (policy != Policy::Stretch) keepAspectRatio(axes, policy == Policy::NotSmaller);
  return axes;
}

std::vector<Scalar> scalesOf(const std::vector<double>& values) {
  std::vector<Scalar> scales;
  for (const double value : values) scales.push_back(Scalar::real(DType::F32, value));
  return scales;
}

Results importUpsample1(OnnxNode& node) {
  const double height = node.real("height_scale"), width = node.real("width_scale");
  return {resize(node, byScales(node, scalesOf({1, 1, height, width})))};
}

Results importUpsample7(OnnxNode& node) {
  return {resize(node, byScales(node, scalesOf(node.reals("scales"))))};
}

Results importResize10(OnnxNode& node) { return {resize(node, byScales(node, node.elements(1)))}; }

/// An empty tensor stands for an input that is not given.
Results importResize11(OnnxNode& node) {
  const auto isGiven = [&](int which) {
    return node.hasInput(which) && ir::product(node.input(which).shape()) != 0;
  };
  if (isGiven(2) == isGiven(3)) fail("exactly one of 'scales' and 'sizes' must be given");
  std::vector<ResizedAxis> axes =
      isGiven(2) ? byScales(node, node.elements(2)) : bySizes(node, node.knownShape(3));
  if (transformOf(node) == Transform::TfCropAndResize && isGiven(1)) {
    const std::vector<Scalar> roi = node.elements(1);
    if (roi.size() != 2 * axes.size()) fail("'roi' must have {} elements", 2 * axes.size());
    for (size_t k = 0; k < axes.size(); ++k) {
      axes[k].crop = {cast(roi[k], DType::F64), cast(roi[axes.size() + k], DType::F64)};
    }
  }
  return {resize(node, std::move(axes))};
}

constexpr Operator kOperators[] = {
    {"Resize", Since{10}, importResize10},   {"Resize", Since{11}, importResize11},
    {"Upsample", Since{1}, importUpsample1}, {"Upsample", Since{7}, importUpsample7},
    {"Upsample", Since{9}, importResize10},
};

}  // namespace

std::span<const Operator> resizeOperators() { return kOperators; }

}  // namespace onnx2so::frontend
