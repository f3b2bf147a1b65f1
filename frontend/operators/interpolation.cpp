#include "frontend/operators/interpolation.h"

#include <utility>

namespace onnx2so::frontend {
namespace {

Tensor sourcesOf(Tensor x, int axis, const Shape& shape, const TapFormula& tap) {
  return x.builder().map(shape, [&](const Point& entry) {
    const Scalar pixel = cast(tap(entry[0], from(entry, 1)).pixel, DType::I32);
    return min(relu(pixel), valueOf(x.dim(axis) - 1, DType::I32));
  });
}

Tensor weightsOf(Tensor x, const Shape& shape, const TapFormula& tap) {
  return x.builder().map(shape, [&](const Point& entry) {
    return cast(tap(entry[0], from(entry, 1)).weight, interpolationTypeOf(x.element()));
  });
}

}  // namespace

DType interpolationTypeOf(DType type) {
  if (isFloat(type)) return accumulatorOf(type);
  return byteSize(type) <= 2 ? DType::F32 : DType::F64;
}

Position Position::at(Scalar coordinate) {
  const Scalar finite = clamp(coordinate, -ir::kMaxDimension, ir::kMaxDimension);
  return {floor(finite), finite - floor(finite)};
}

Tap Tap::onlyWithin(Index size) const {
  const Scalar inside = lessEqual(like(pixel, 0), pixel) & less(pixel, valueOf(size, pixel.type()));
  return {pixel, select(inside, weight, like(weight, 0))};
}

Scalar Falloff::weightAt(Scalar offset) const {
  const Scalar d = abs(offset);
  if (mode != Interpolation::Cubic) return relu(1.0 - d);
  // In factors, so that it is exactly 0 at the other pixels.
  const double a = cubicCoefficient;
  const Scalar near = (d - 1.0) * ((d * (a + 2) - 1.0) * d - 1.0);
  const Scalar far = (d - 1.0) * (d - 2.0) * (d - 2.0) * a;
  return select(lessEqual(like(d, 2), d), like(d, 0), select(less(d, like(d, 1)), near, far));
}

Tap Falloff::tap(Position position, Index which) const {
  const Scalar step = valueOf(which + 1 - reach(), position.pixel.type());
  return {position.pixel + step, weightAt(step - position.rest)};
}

Filter::Filter(Tensor x, int axis, const Shape& shape, const TapFormula& tap)
    : axis_(axis),
      size_(x.dim(axis)),
      sources_(sourcesOf(x, axis, shape, tap)),
      weights_(weightsOf(x, shape, tap)) {
  x.builder().require(max(size_ - 1, -ir::product(shape)), "an empty axis cannot be sampled");
  x.builder().require(INT32_MAX - size_, "an axis of 2^31 elements or more cannot be sampled");
}

Index Filter::source(Index which, const Point& place) const {
  return Index::checked(cast(sources_(join({{which}, place})), DType::I64), size_);
}

void Filter::normalize() {
  const Tensor sums = reduce(Arithmetic::Add, weights_, {0}, KeepDims::Yes);
  weights_ = ir::elementwise({weights_, sums}, [](Elements e) {
    return select(equal(e[1], like(e[1], 0)), e[0], e[0] / e[1]);
  });
}

Sample::Sample(Tensor x, Point point)
    : x_(x), point_(std::move(point)), weight_(Scalar::real(interpolationTypeOf(x.element()), 1)) {}

Sample& Sample::follow(const Filter& filter, Index which, const Point& place) {
  point_[filter.axis()] = filter.source(which, place);
  weight_ = weight_ * filter.weight(which, place);
  return *this;
}

}  // namespace onnx2so::frontend
