#include "frontend/operators/formulas.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontend/onnx_node.h"
#include "ir/error.h"

namespace onnx2so::frontend {
namespace {

/// Beyond this, repeated multiplication loses more accuracy than pow does.
constexpr double kMaxMultipliedExponent = 8;

/// Exact, and truncated. The sum itself need not fit the type: that of 64-bit integers is kept as
/// the sums of their quotients and of their remainders.
Tensor meanOfIntegers(Tensor x, const Axes& axes, KeepDims keep, Index count) {
  const DType type = isSigned(x.element()) ? DType::I64 : DType::U64;
  const Scalar n = valueOf(max(count, 1), type);
  const auto sumOf = [&](const std::function<Scalar(Scalar)>& term) {
    return reduce(Arithmetic::Add, mapElements(cast(x, type), term), axes, keep);
  };
  if (byteSize(x.element()) < 8) {
    return mapElements(sumOf(std::identity()), [&](Scalar sum) { return sum / n; });
  }
  const Tensor quotients = sumOf([&](Scalar e) { return e / n; });
  const Tensor rests = sumOf([&](Scalar e) { return apply(Arithmetic::Rem, e, n); });
  return ir::elementwise({quotients, rests}, [&](Elements sum) {
    const Scalar whole = sum[0] + sum[1] / n, rest = apply(Arithmetic::Rem, sum[1], n);
    const auto exceeds = [](Scalar a, Scalar b) {
      return cast(less(like(a, 0), a) & isNegative(b), a.type());
    };
    return whole - exceeds(whole, rest) + exceeds(rest, whole);
  });
}

}  // namespace

/// Scaling by x / (u - 1) undoes the rounding of u.
Scalar log1p(Scalar x) {
  const Scalar u = 1.0 + x;
  const Scalar corrected = select(equal(u, x), log(u), log(u) * (x / (u - 1.0)));
  return select(equal(u, like(x, 1)), x, corrected);
}

Scalar power(Scalar x, double exponent) {
  const double size = std::abs(exponent);
  if (size != 0.5 && (size != std::floor(size) || size > kMaxMultipliedExponent)) {
    return apply(Arithmetic::Pow, x, like(x, exponent));
  }
  // The reciprocal comes first, since the power may overflow where the result is subnormal.
  if (exponent <= -1) return power(1.0 / x, size);
  if (exponent < 0) return 1.0 / power(x, size);
  if (exponent == 0) return like(x, 1);
  // Unlike a square root, pow gives +0 for -0, and +inf for -inf.
  if (exponent == 0.5) return select(equal(x, like(x, -INFINITY)), -x, abs(sqrt(x)));
  if (exponent == 1) return x;
  const Scalar half = power(x, std::floor(exponent / 2));
  return std::fmod(exponent, 2) == 0 ? half * half : half * half * x;
}

Scalar gelu(Scalar x) {
  return x * 0.5 * (1.0 + apply(Arithmetic::Erf, x * (1 / std::numbers::sqrt2)));
}

Scalar geluByTanh(Scalar x) {
  return x * 0.5 * (1.0 + tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)));
}

Tensor mapElements(Tensor x, const std::function<Scalar(Scalar)>& formula) {
  return ir::elementwise({x}, [&](Elements e) { return cast(formula(widen(e[0])), x.element()); });
}

Index wrapAndCheck(Scalar index, Index extent) {
  const Scalar wide = cast(index, DType::I64);
  return Index::checked(select(isNegative(wide), wide + Scalar::of(extent), wide), extent);
}

Index wrap(Index index, Index extent) { return index + extent * clamp(-index, 0, 1); }

Shape range(const Shape& shape, int first, int end) {
  return {shape.begin() + first, shape.begin() + end};
}

Shape from(const Shape& shape, int first) { return {shape.begin() + first, shape.end()}; }

Shape join(std::initializer_list<Shape> parts) {
  Shape whole;
  for (const Shape& part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

Shape with(Shape shape, int axis, Index entry) {
  shape.at(axis) = entry;
  return shape;
}

Tensor unsqueeze(Tensor x, int axis) {
  return reshape(x, join({range(x.shape(), 0, axis), {1}, from(x.shape(), axis)}));
}

Tensor squeeze(Tensor x, int axis) {
  return reshape(x, join({range(x.shape(), 0, axis), from(x.shape(), axis + 1)}));
}

Tensor stack(std::vector<Tensor> parts, int axis) {
  const int rank = parts.at(0).rank();
  for (Tensor& part : parts) {
    if (part.rank() != rank) throw CompileError("tensors of different ranks cannot be stacked");
    part = unsqueeze(part, axis);
  }
  return concat(parts, axis);
}

Tensor transposed(Tensor x) {
  Axes order = axesBetween(0, x.rank());
  std::iter_swap(order.end() - 2, order.end() - 1);
  return transpose(x, order);
}

Tensor sumOver(ir::Builder& builder, const Shape& shape, const Shape& extents, int64_t maxUnrolled,
               const std::function<Scalar(const Point&, const Point&)>& term) {
  const int64_t count = ir::product(extents).constant().value_or(0);
  if (count < 1 || count > maxUnrolled)
    return builder.reduce(shape, Arithmetic::Add, extents, term);
  return builder.map(shape, [&](const Point& out) {
    Scalar sum = term(out, ir::delinearize(0, extents));
    for (int64_t k = 1; k < count; ++k) sum = sum + term(out, ir::delinearize(k, extents));
    return sum;
  });
}

Tensor mean(Tensor x, const Axes& axes, KeepDims keep) {
  Index count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  if (isInteger(x.element())) return cast(meanOfIntegers(x, axes, keep, count), x.element());
  return ir::elementwise({reduce(Arithmetic::Add, widen(x), axes, keep)}, [&](Elements sum) {
    return cast(sum[0] / valueOf(count, sum[0].type()), x.element());
  });
}

/// Subtracting the maximum changes nothing and keeps exp finite.
Tensor softmax(Tensor x, const Axes& axes) {
  const Tensor peak = reduce(Arithmetic::Max, x, axes, KeepDims::Yes);
  const Tensor terms =
      ir::elementwise({x, peak}, [](Elements e) { return exp(widen(e[0]) - widen(e[1])); });
  return cast(terms / reduce(Arithmetic::Add, terms, axes, KeepDims::Yes), x.element());
}

}  // namespace onnx2so::frontend
