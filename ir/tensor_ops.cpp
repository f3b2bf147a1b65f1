#include "ir/tensor_ops.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/text/print.h"

namespace onnx2so::ir {
namespace {

/// If `part` is `min(whole, limit)` with a limit above 1, that limit. Such a size is 1 only when
/// `whole` is, so it never stretches. It is how a model slices a table of positions.
std::optional<Index> limitOf(Index part, Index whole) {
  const Atom* atom = part.atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Min || atom->a != whole) return std::nullopt;
  return provablyLessEqual(2, atom->b) ? std::optional(atom->b) : std::nullopt;
}

/// Whether `whole` was made by broadcasting `part` against something.
bool includes(Index whole, Index part) {
  const Atom* atom = whole.atom();
  return whole == part || (atom != nullptr && atom->kind == Atom::Kind::Broadcast &&
                           (includes(atom->a, part) || includes(atom->b, part)));
}

Index distance(Index a, Index b) { return max(a - b, b - a); }

Index broadcastDims(Builder& builder, Index a, Index b, const std::function<std::string()>& error) {
  if (builder.onMatch && a != b && a != 1 && b != 1) builder.onMatch({a - b, /*broadcasts=*/true});
  if (b == 1 || includes(a, b)) return a;
  if (a == 1 || includes(b, a)) return b;
  for (const auto& [part, whole] : {std::pair(a, b), std::pair(b, a)}) {
    if (const auto limit = limitOf(part, whole)) {
      builder.require(*limit - whole,
                      fmt::format("{} must be at most {}", toString(whole), toString(*limit)));
      return whole;
    }
  }
  builder.require(-min(distance(a, b), min(distance(a, 1), distance(b, 1))), error());
  return proveEqual(b, 1) == Proof::No && !a.isConstant() ? b : broadcast(a, b);
}

Point subscriptsUnderBroadcast(std::span<const Index> own, std::span<const Index> shape,
                               std::span<const Index> point) {
  Point subscripts;
  for (size_t k = 0; k < own.size(); ++k) {
    const size_t axis = shape.size() - own.size() + k;
    const Index dim = own[k];
    const bool keeps =
        dim == shape[axis] || limitOf(dim, shape[axis]) || proveEqual(dim, 1) == Proof::No;
    // A size that may be 1 gets a stride of 0 or 1, which a kernel works out once.
    subscripts.push_back(keeps ? point[axis] : point[axis] * min(dim - 1, 1));
  }
  return subscripts;
}

/// The subscripts in `from` of the element at `point` of `to`. Runs of axes with equal products are
/// converted apart, which keeps divisions away from axes that the reshape does not touch.
Point reshapedPoint(std::span<const Index> from, std::span<const Index> to,
                    std::span<const Index> point) {
  for (size_t total = 2; total < from.size() + to.size(); ++total) {
    for (size_t n = 1; n < total; ++n) {
      const size_t m = total - n;
      if (n > from.size() || m > to.size()) continue;
      if (product(from.last(n)) != product(to.last(m))) continue;
      Point result = reshapedPoint(from.first(from.size() - n), to.first(to.size() - m),
                                   point.first(to.size() - m));
      const Point inner = delinearize(linearize(point.last(m), to.last(m)), from.last(n));
      result.insert(result.end(), inner.begin(), inner.end());
      return result;
    }
  }
  return delinearize(linearize(point, to), from);
}

Shape joined(Shape shape, std::span<const Index> more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

/// A stack of matrices with its batch axes broadcast to `batch`.
Tensor withBatch(Tensor x, const Shape& batch) {
  const Shape shape = joined(batch, std::span(x.shape()).last(2));
  return x.builder().map(shape, [&](const Point& out) { return readBroadcast(x, shape, out); });
}

/// A contraction would decode each small float of its input again for every panel of weights.
Value widened(Tensor x) { return cast(x, accumulatorOf(x.element())).value(); }

}  // namespace

Tensor full(Builder& builder, const Shape& shape, Scalar value) {
  return builder.map(shape, [&](const Point&) { return value; });
}

Tensor scalarLike(Tensor like, double value) {
  return full(like.builder(), {}, Scalar::real(like.element(), value));
}

Shape broadcastShapes(Builder& builder, const Shape& a, const Shape& b) {
  const auto error = [&] {
    return fmt::format("the shapes {} and {} do not broadcast", toString(a), toString(b));
  };
  Shape shape = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    shape[shape.size() - back] =
        broadcastDims(builder, a[a.size() - back], b[b.size() - back], error);
  }
  return shape;
}

Scalar readBroadcast(Tensor x, const Shape& shape, const Point& point) {
  return x(subscriptsUnderBroadcast(x.shape(), shape, point));
}

Tensor expand(Tensor x, const Shape& shape) {
  const Shape both = broadcastShapes(x.builder(), shape, x.shape());
  return x.builder().map(both, [&](const Point& out) { return readBroadcast(x, both, out); });
}

Tensor elementwise(const std::vector<Tensor>& inputs,
                   const std::function<Scalar(std::span<const Scalar>)>& body) {
  Builder& builder = inputs.at(0).builder();
  Shape shape;
  for (const Tensor& input : inputs) shape = broadcastShapes(builder, shape, input.shape());
  return builder.map(shape, [&](const Point& out) {
    std::vector<Scalar> elements;
    for (const Tensor& input : inputs) elements.push_back(readBroadcast(input, shape, out));
    return body(elements);
  });
}

Tensor cast(Tensor x, DType element) {
  if (x.element() == element) return x;
  return elementwise({x}, [&](std::span<const Scalar> e) { return cast(e[0], element); });
}

Tensor apply(Arithmetic op, Tensor x) {
  return elementwise({x}, [&](std::span<const Scalar> e) { return apply(op, e[0]); });
}

Tensor apply(Arithmetic op, Tensor a, Tensor b) {
  return elementwise({a, b}, [&](std::span<const Scalar> e) { return apply(op, e[0], e[1]); });
}

Tensor view(Tensor x, const Shape& shape, const std::function<Point(const Point&)>& source) {
  return x.builder().map(shape, [&](const Point& out) { return x(source(out)); });
}

Tensor reshape(Tensor x, const Shape& shape) {
  const std::string error =
      fmt::format("cannot reshape {} to {}", toString(x.shape()), toString(shape));
  for (const Index dim : shape) x.builder().require(dim, error);
  x.builder().requireEqual(product(x.shape()), product(shape), error);
  return view(x, shape, [&](const Point& out) { return reshapedPoint(x.shape(), shape, out); });
}

Tensor transpose(Tensor x, const Axes& order) {
  Shape shape;
  for (const int axis : order) shape.push_back(x.dim(axis));
  return view(x, shape, [&](const Point& out) {
    Point source(x.rank());
    for (size_t k = 0; k < order.size(); ++k) source[order[k]] = out[k];
    return source;
  });
}

Tensor concat(const std::vector<Tensor>& parts, int axis) {
  std::vector<Value> operands;
  for (const Tensor& part : parts) operands.push_back(part.value());
  Builder& builder = parts.at(0).builder();
  return parts.size() == 1 ? parts[0] : builder.tensor(builder.add(Concat{axis}, operands));
}

std::vector<Tensor> split(Tensor x, int axis, std::vector<Index> sizes) {
  Builder& builder = x.builder();
  std::vector<Tensor> parts;
  for (const Value part : builder.unpack(builder.add(Split{axis, std::move(sizes)}, {x.value()}))) {
    parts.push_back(builder.tensor(part));
  }
  return parts;
}

Tensor reduce(Arithmetic combiner, Tensor x, const Axes& axes, KeepDims keep) {
  const auto isReduced = [&](int axis) { return std::ranges::find(axes, axis) != axes.end(); };
  Shape shape, extents;
  for (int axis = 0; axis < x.rank(); ++axis) {
    (isReduced(axis) ? extents : shape).push_back(x.dim(axis));
    if (isReduced(axis) && keep == KeepDims::Yes) shape.emplace_back(1);
  }
  const auto body = [&](const Point& out, const Point& along) {
    Point source;
    auto kept = out.begin(), reduced = along.begin();
    for (int axis = 0; axis < x.rank(); ++axis) {
      source.push_back(isReduced(axis) ? *reduced++ : *kept++);
      if (isReduced(axis) && keep == KeepDims::Yes) ++kept;
    }
    return cast(x(source), accumulatorOf(x.element()));
  };
  return cast(x.builder().reduce(shape, combiner, extents, body), x.element());
}

Tensor matmul(Tensor a, Tensor b) {
  if (a.rank() == 0 || b.rank() == 0) throw CompileError("a matrix product cannot take a scalar");
  if (a.rank() == 1 || b.rank() == 1) {
    const bool left = a.rank() == 1;
    const Tensor result =
        left ? matmul(reshape(a, {1, a.dim(0)}), b) : matmul(a, reshape(b, {b.dim(0), 1}));
    Shape shape = result.shape();
    shape.erase(shape.end() - (left && b.rank() > 1 ? 2 : 1));
    return reshape(result, shape);
  }
  Builder& builder = a.builder();
  if (b.rank() > 2) {
    const auto batchOf = [](Tensor x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
    const Shape batch = broadcastShapes(builder, batchOf(a), batchOf(b));
    a = withBatch(a, batch);
    b = product(batchOf(b)) == 1 ? reshape(b, {b.shape().end() - 2, b.shape().end()})
                                 : withBatch(b, batch);
  }
  const Value result =
      builder.add(Matmul{accumulatorOf(a.element()), builder.precision()}, {widened(a), b.value()});
  return cast(builder.tensor(result), a.element());
}

Tensor conv(Tensor x, Tensor filters, std::vector<WindowAxis> window, int64_t groups) {
  Builder& builder = x.builder();
  const Conv conv{accumulatorOf(x.element()), std::move(window), groups, builder.precision()};
  return cast(builder.tensor(builder.add(conv, {widened(x), filters.value()})), x.element());
}

}  // namespace onnx2so::ir
