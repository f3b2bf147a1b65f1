#include "frontend/operators/quantized.h"

#include <algorithm>

#include "frontend/fail.h"
#include "frontend/operators/convolution.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

Scalar real(Scalar x) { return cast(x, DType::F32); }

bool isUniform(const ir::Array& array) {
  const std::span<const std::byte> bytes = array.bytes();
  return array.count() > 0 &&
         std::equal(bytes.begin() + byteSize(array.element()), bytes.end(), bytes.begin());
}

/// The shape that a node's scales must have, unless there is only one.
Shape shapeOfScales(Tensor x, int axis, int64_t blockSize) {
  if (blockSize == 0) return {x.dim(axis)};
  return with(x.shape(), axis, ceilDiv(x.dim(axis), blockSize));
}

/// `summed` and `kept` count axes from the end. A parameter of rank 2 or more has the shape of `x`,
/// with 1 for the axis that is summed and for any others that it does not vary along.
Tensor acrossSums(Tensor parameter, Tensor x, int summed, int kept) {
  if (parameter.rank() < 2 || x.rank() < 2) {
    return alongAxis(parameter, x, x.rank() < 2 ? -1 : x.rank() - kept);
  }
  const std::string error =
      fmt::format("scales or zero points of shape {} do not fit matrices of shape {}",
                  toString(parameter.shape()), toString(x.shape()));
  if (parameter.rank() > x.rank()) throw CompileError(error);
  Shape shape = from(x.shape(), x.rank() - parameter.rank());
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    if (parameter.dim(axis) == 1 || axis == parameter.rank() - summed) shape[axis] = 1;
  }
  return requireShape(parameter, shape, error);
}

}  // namespace

Tensor parameterOf(const OnnxNode& node, int which) {
  const Tensor parameter = node.input(which);
  if (const ir::Array* array = parameter.constant(); array != nullptr && isUniform(*array)) {
    return full(node.builder(), {}, Scalar::constant(array->element(), array->at(0)));
  }
  return ir::product(parameter.shape()) == 1 ? reshape(parameter, {}) : parameter;
}

Tensor zeroPointOf(const OnnxNode& node, int which, DType type) {
  if (node.hasInput(which)) return parameterOf(node, which);
  return full(node.builder(), {}, Scalar::integer(type, 0));
}

Scaling uniformScaling(const OnnxNode& node, int scale, DType type) {
  return {node.scalarInput(scale), node.hasInput(scale + 1) ? node.scalarInput(scale + 1)
                                                            : zeroPointOf(node, scale + 1, type)};
}

Tensor alongAxis(Tensor parameter, Tensor x, int axis) {
  if (parameter.rank() == 0) return parameter;
  const std::string error =
      fmt::format("scales or zero points of shape {} do not fit axis {} of a tensor of shape {}",
                  toString(parameter.shape()), axis, toString(x.shape()));
  if (parameter.rank() > 1 || axis < 0) throw CompileError(error);
  const Shape shape = with(Shape(x.rank() - axis, 1), 0, x.dim(axis));
  return reshape(requireShape(parameter, {x.dim(axis)}, error), shape);
}

Tensor alongRows(Tensor parameter, Tensor a) { return acrossSums(parameter, a, 1, 2); }
Tensor alongColumns(Tensor parameter, Tensor b) { return acrossSums(parameter, b, 2, 1); }

/// Below 2^24 the subtraction is as exact in floats as in integers.
Scalar dequantize(Scalar x, Scalar scale, Scalar zeroPoint) {
  return (real(x) - real(zeroPoint)) * real(scale);
}

Tensor dequantize(const Quantized& x) {
  return ir::elementwise({x.values, x.scaling.scale, x.scaling.zeroPoint},
                         [](Elements e) { return dequantize(e[0], e[1], e[2]); });
}

Scalar roundSteps(Scalar steps, Scalar zeroPoint) {
  const Scalar whole = apply(Arithmetic::Round, steps);
  const bool isZero = zeroPoint == Scalar::integer(zeroPoint.type(), 0);
  return castToQuantized(isZero ? whole : whole + cast(zeroPoint, whole.type()), zeroPoint.type());
}

Scalar quantizeElement(Scalar x, Scalar scale, Scalar zeroPoint) {
  return roundSteps(real(x) / real(scale), zeroPoint);
}

Tensor quantize(Tensor x, const Scaling& scaling) {
  return ir::elementwise({x, scaling.scale, scaling.zeroPoint},
                         [](Elements e) { return quantizeElement(e[0], e[1], e[2]); });
}

Quantized quantizeDynamically(Tensor x) {
  const auto extreme = [&](Arithmetic which) {
    const Tensor found = reduce(which, x, axesBetween(0, x.rank()), KeepDims::No);
    return apply(which, found, scalarLike(x, 0));
  };
  const Tensor least = extreme(Arithmetic::Min), greatest = extreme(Arithmetic::Max);
  // Any scale suits a tensor of zeros, so long as it is not 0.
  const Tensor scale = ir::elementwise({least, greatest}, [](Elements e) {
    return select(equal(e[0], e[1]), like(e[0], 1), (e[1] - e[0]) / 255.0);
  });
  const Tensor zeroPoint = ir::elementwise({least, scale}, [](Elements e) {
    return roundSteps(-e[0] / e[1], Scalar::integer(DType::U8, 0));
  });
  return {quantize(x, {scale, zeroPoint}), {scale, zeroPoint}};
}

Tensor centered(Tensor x, Tensor zeroPoint) {
  return ir::elementwise(
      {x, zeroPoint}, [](Elements e) { return cast(e[0], DType::I32) - cast(e[1], DType::I32); });
}

Quantized multiply(const Quantized& a, const Quantized& b) {
  const Tensor sums = matmul(centered(a.values, alongRows(a.scaling.zeroPoint, a.values)),
                             centered(b.values, alongColumns(b.scaling.zeroPoint, b.values)));
  Tensor rows = alongRows(a.scaling.scale, a.values);
  Tensor columns = alongColumns(b.scaling.scale, b.values);
  // A vector's axis is missing from the product.
  if (b.values.rank() == 1 && rows.rank() > 1) rows = squeeze(rows, rows.rank() - 1);
  if (a.values.rank() == 1 && columns.rank() > 1) columns = squeeze(columns, columns.rank() - 2);
  return {sums, {widen(rows) * widen(columns), scalarLike(sums, 0)}};
}

Tensor requantize(const Quantized& sums, const Scaling& scaling) {
  const Tensor factor = sums.scaling.scale / widen(scaling.scale);
  return ir::elementwise({sums.values, factor, scaling.zeroPoint},
                         [](Elements e) { return roundSteps(real(e[0]) * e[1], e[2]); });
}

Tensor convolveIntegers(OnnxNode& node, Tensor x, int inputZero, int filters, int filterZeros) {
  const Tensor w = node.inputOfRank(filters, x.rank());
  const Tensor zero = node.hasInput(inputZero) ? node.scalarInput(inputZero) : scalarLike(x, 0);
  const Tensor zeros = alongAxis(zeroPointOf(node, filterZeros, w.element()), w, 0);
  return convolve(node, centered(x, zero), centered(w, zeros));
}

Tensor convolveQuantized(OnnxNode& node, Tensor x) {
  Tensor sums = convolveIntegers(node, x, 2, 3, 5);
  if (node.hasInput(8)) sums = sums + alongAxis(node.inputOfShape(8, {sums.dim(1)}), sums, 1);
  const Tensor scale = node.scalarInput(1) * alongAxis(parameterOf(node, 4), sums, 1);
  return requantize({sums, {scale, scalarLike(sums, 0)}},
                    uniformScaling(node, 6, node.input(7).element()));
}

Tensor mapWithScales(const OnnxNode& node, Granularity granularity, DType zeroPointType,
                     const std::function<Scalar(Scalar, Scalar, Scalar)>& formula) {
  const Tensor x = node.input(0);
  const int64_t blockSize = granularity.blockSize;
  if (blockSize < 0) fail("'block_size' must not be negative, but is {}", blockSize);
  const auto reader = [&](int which) -> std::function<Scalar(const Point&)> {
    const Tensor brief = zeroPointOf(node, which, zeroPointType);
    const auto same = [=](const Point&) { return brief({}); };
    if (!node.hasInput(which) || ir::product(node.input(which).shape()) == 1) return same;
    const int axis = normalizeAxis(granularity.axis, x.rank());
    const Tensor all = node.inputOfShape(which, shapeOfScales(x, axis, blockSize));
    if (brief.rank() == 0) return same;
    return [=](const Point& at) {
      return all(blockSize == 0 ? Point{at[axis]} : with(at, axis, floorDiv(at[axis], blockSize)));
    };
  };
  const auto scale = reader(1), zeroPoint = reader(2);
  return node.builder().map(
      x.shape(), [&](const Point& at) { return formula(x(at), scale(at), zeroPoint(at)); });
}

}  // namespace onnx2so::frontend
