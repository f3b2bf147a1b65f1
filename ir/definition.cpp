#include "ir/definition.h"

#include <algorithm>

#include "ir/error.h"

namespace onnx2so::ir {
namespace {

Scalar read(const Operation& op, int operand, Point subscripts) {
  return Scalar::load(operand, op.operands[operand]->tensorType().element, std::move(subscripts));
}

/// out[batch..., m, n] = sum over k of a[batch..., m, k] * b[batch..., k, n]
Definition defineMatmul(const Operation& op, const Matmul& matmul) {
  const Point out = axesOf(op.tensorType().shape);
  const Index depth = op.operands[0]->tensorType().shape.back();
  const Index k = Index::axis(op.tensorType().rank(), depth);
  Point left = out, right(out.end() - op.operands[1]->tensorType().rank(), out.end());
  left.back() = k;
  right[right.size() - 2] = k;
  const Scalar body =
      cast(read(op, 0, left), matmul.accumulator) * cast(read(op, 1, right), matmul.accumulator);
  return {op.operands, body, Arithmetic::Add, {depth}};
}

/// out[n, o, p...] = sum over taps... and c of x[n, group(o) + c, window(p, taps)] * w[o, c, taps]
Definition defineConv(const Operation& op, const Conv& conv) {
  const Shape& input = op.operands[0]->tensorType().shape;
  const Shape& filters = op.operands[1]->tensorType().shape;
  Shape extents(filters.begin() + 2, filters.end());
  extents.push_back(filters[1]);
  const Point out = axesOf(op.tensorType().shape), along = axesOf(extents, op.tensorType().rank());

  const Index group = floorDiv(out[1], floorDiv(filters[0], conv.groups));
  Point source{out[0], group * filters[1] + along.back()}, tap{out[1], along.back()};
  Scalar inside = Scalar::boolean(true);
  for (size_t k = 0; k < conv.window.size(); ++k) {
    const WindowAxis& axis = conv.window[k];
    source.push_back(out[k + 2] * axis.stride + along[k] * axis.dilation - axis.padBefore);
    tap.push_back(along[k]);
    if (axis.padBefore != 0 || axis.padAfter != 0) {
      inside = inside & within(source.back(), input[k + 2]);
    }
  }
  const Scalar x = guard(inside, cast(read(op, 0, source), conv.accumulator),
                         Scalar::integer(conv.accumulator, 0));
  return {op.operands, x * cast(read(op, 1, tap), conv.accumulator), Arithmetic::Add, extents};
}

/// Picks among the operands [first, last), which begin at `start`, by halving.
Scalar pickPart(const Operation& op, int axis, int first, int last, Index start) {
  Point point = axesOf(op.tensorType().shape);
  if (last - first == 1) {
    point[axis] = point[axis] - start;
    return read(op, first, point);
  }
  const int middle = (first + last) / 2;
  Index cut = start;
  for (int k = first; k < middle; ++k) cut = cut + op.operands[k]->tensorType().shape[axis];
  return guard(nonNegative(cut - 1 - point[axis]), pickPart(op, axis, first, middle, start),
               pickPart(op, axis, middle, last, cut));
}

Definition defineUpdate(const Operation& op, const Update& update) {
  const auto& [axis, size, wraps] = update;
  const auto lengthOf = [&](int operand) { return op.operands[operand]->tensorType().shape[axis]; };
  const Point out = axesOf(op.tensorType().shape);
  const Scalar start =
      apply(Arithmetic::Min, apply(Arithmetic::Max, read(op, 2, {out[0]}), Scalar::of(0)),
            Scalar::of(size));
  Point ofFresh = out;
  ofFresh[axis] = out[axis] - Index::checked(start, size + 1);
  if (wraps) ofFresh[axis] = mod(ofFresh[axis] + size, size);
  const Scalar old = guard(within(out[axis], lengthOf(0)), read(op, 0, out),
                           Scalar::integer(op.tensorType().element, 0));
  return {op.operands, guard(within(ofFresh[axis], lengthOf(1)), read(op, 1, ofFresh), old)};
}

}  // namespace

bool Definition::isView() const {
  return !combiner && body.kind() == Scalar::Kind::Load &&
         std::ranges::none_of(body.subscripts(), &Index::readsData);
}

std::optional<Definition> definitionOf(const Operation& op) {
  using Result = std::optional<Definition>;
  return std::visit(Overloaded{
                        [&](const Map& map) -> Result { return {{op.operands, map.body}}; },
                        [&](const Reduce& reduce) -> Result {
                          return {{op.operands, reduce.body, reduce.combiner, reduce.extents}};
                        },
                        [&](const Matmul& matmul) -> Result { return defineMatmul(op, matmul); },
                        [&](const Conv& conv) -> Result { return defineConv(op, conv); },
                        [&](const Concat& concat) -> Result {
                          const int parts = static_cast<int>(op.operands.size());
                          return {{op.operands, pickPart(op, concat.axis, 0, parts, 0)}};
                        },
                        [&](const Update& update) -> Result { return defineUpdate(op, update); },
                        [&](const GetItem& item) -> Result {
                          const auto* split = op.operands[0]->as<Split>();
                          if (split == nullptr) return std::nullopt;
                          const Value whole = op.operands[0]->operands[0];
                          return {{{whole}, splitPart(*split, whole->tensorType(), item.field)}};
                        },
                        [](const auto&) -> Result { return std::nullopt; },
                    },
                    op.attributes);
}

Scalar splitPart(const Split& split, const TensorType& whole, int field) {
  Shape shape = whole.shape;
  shape[split.axis] = split.sizes[field];
  Point point = axesOf(shape);
  for (int k = 0; k < field; ++k) point[split.axis] = point[split.axis] + split.sizes[k];
  return Scalar::load(0, whole.element, point);
}

Scalar identityOf(Arithmetic combiner, DType type) {
  switch (combiner) {
    case Arithmetic::Add: return Scalar::integer(type, 0);
    case Arithmetic::Mul: return Scalar::integer(type, 1);
    case Arithmetic::Min: return Scalar::constant(type, Number::highest(type));
    case Arithmetic::Max: return Scalar::constant(type, Number::lowest(type));
    default: throw CompileError("a reduction combines with add, mul, min or max");
  }
}

Index windowCount(Index size, Index taps, const WindowAxis& axis) {
  const Index reach = (taps - 1) * axis.dilation + 1;
  return floorDiv(size + axis.padBefore + axis.padAfter - reach, axis.stride) + 1;
}

}  // namespace onnx2so::ir
