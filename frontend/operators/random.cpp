#include <bit>
#include <cmath>
#include <numbers>

#include "frontend/operators/table.h"
#include "frontend/random_streams.h"
#include "ir/expr/float_format.h"

namespace onnx2so::frontend {
namespace {

/// The random bits for each point of a shape.
using Stream = std::function<RandomBits(const Point&)>;

Stream streamFor(OnnxNode& node, const Shape& shape, std::optional<int64_t> seed) {
  const RandomBits key = node.random().nextKey(seed);
  return [=](const Point& at) { return randomBitsAt(key, Scalar::of(linearize(at, shape))); };
}

/// For the operators whose seed is a float, which all but Dropout are.
Stream streamFor(OnnxNode& node, const Shape& shape) {
  if (!node.has("seed")) return streamFor(node, shape, std::nullopt);
  return streamFor(node, shape, std::bit_cast<int64_t>(node.real("seed")));
}

Scalar topOf(Scalar word, int count, DType type) {
  return cast(cast(apply(Arithmetic::Shr, word, like(word, 32 - count)), DType::I32), type);
}

/// Uniform in [0, 1), in steps so coarse that `type` holds each exactly. The result is widened.
Scalar unitOf(const RandomBits& bits, DType type) {
  if (type == DType::F64)
    return topOf(bits[0], 27, type) * 0x1p-27 + topOf(bits[1], 26, type) * 0x1p-53;
  const int digits = formatOf(type).fractionBits + 1;
  return topOf(bits[0], digits, DType::F32) * std::ldexp(1.0, -digits);
}

/// Exponential with mean 1. Both tails are resolved down to a chance of 2^-31.
Scalar exponentialOf(Scalar word, DType type) {
  const Scalar isLarge = equal(word & like(word, 1), like(word, 0));
  const Scalar tail = (topOf(word, 31, type) + 0.5) * 0x1p-32;
  return -select(isLarge, log(tail), log1p(-tail));
}

/// By Box and Muller's method.
Scalar normalOf(const RandomBits& bits, DType type) {
  const Scalar angle = topOf(bits[1], 31, type) * (std::numbers::pi * 0x1p-30);
  return sqrt(exponentialOf(bits[0], type) * 2.0) * apply(Arithmetic::Cos, angle);
}

/// The attribute `dtype`, or else the type of the first input.
DType resultTypeOf(OnnxNode& node) {
  return node.has("dtype") || !node.hasInput(0) ? node.elementType("dtype")
                                                : node.input(0).element();
}

/// A float tensor of the first input's shape, or else of that in the attribute `shape`.
Results draw(OnnxNode& node, const std::function<Scalar(const RandomBits&, DType)>& sample) {
  const DType type = resultTypeOf(node);
  if (!isFloat(type) || bitWidth(type) < 16) fail("the result cannot be of type {}", nameOf(type));
  if (!node.hasInput(0) && !node.has("shape")) fail("the attribute 'shape' is missing");
  Shape shape = node.hasInput(0) ? node.input(0).shape() : Shape();
  for (const int64_t size : node.hasInput(0) ? std::vector<int64_t>() : node.integers("shape")) {
    if (size < 0) fail("'shape' must not be negative, but holds {}", size);
    shape.emplace_back(size);
  }
  const Stream stream = streamFor(node, shape);
  return {node.builder().map(
      shape, [&](const Point& at) { return cast(sample(stream(at), type), type); })};
}

Results importRandomUniform(OnnxNode& node) {
  const double low = node.real("low"), high = node.real("high");
  return draw(node, [&](const RandomBits& bits, DType type) {
    return unitOf(bits, type) * (high - low) + low;
  });
}

Results importRandomNormal(OnnxNode& node) {
  const double mean = node.real("mean"), scale = node.real("scale");
  return draw(node, [&](const RandomBits& bits, DType type) {
    return normalOf(bits, accumulatorOf(type)) * scale + mean;
  });
}

/// Whether an event of that chance happens.
Scalar happens(const RandomBits& bits, Scalar chance) {
  return less(unitOf(bits, accumulatorOf(chance.type())), widen(chance));
}

Results importBernoulli(OnnxNode& node) {
  const Tensor chances = node.input(0);
  const DType type = resultTypeOf(node);
  const Stream stream = streamFor(node, chances.shape());
  return {node.builder().map(chances.shape(), [&](const Point& at) {
    return cast(happens(stream(at), chances(at)), type);
  })};
}

/// An I32 that is ordered as the F32 `x` is.
Scalar rankOf(Scalar x) {
  const Scalar bits = bitcast(x, DType::I32);
  return select(isNegative(bits), apply(Arithmetic::Xor, bits, like(bits, INT32_MAX)), bits);
}

/// The classes race, each with an exponential time whose rate is its probability. That needs no
/// normalisation, and one maximum finds the winner, from a word that has its number at the low end.
Results importMultinomial(OnnxNode& node) {
  const Tensor logits = node.inputOfRank(0, 2);
  const int64_t samples = node.integer("sample_size");
  if (samples < 0) fail("'sample_size' must not be negative, but is {}", samples);
  const DType type = node.elementType("dtype");
  if (type != DType::I32 && type != DType::I64) fail("'dtype' cannot be {}", nameOf(type));
  node.builder().require(logits.dim(1) - 1, "there must be at least one class");

  const Stream stream = streamFor(node, {logits.dim(0), samples, logits.dim(1)});
  const Tensor best = node.builder().reduce(
      {logits.dim(0), samples}, Arithmetic::Max, {logits.dim(1)},
      [&](const Point& out, const Point& which) {
        const Scalar time = exponentialOf(stream(join({out, which}))[0], DType::F32);
        const Scalar score = cast(logits({out[0], which[0]}), DType::F32) - log(time);
        return apply(Arithmetic::Shl, cast(rankOf(score), DType::I64), Scalar::of(32)) |
               Scalar::of(which[0]);
      });
  return {cast(cast(best, DType::I32), type)};
}

/// Outside training nothing is dropped. Before opset 12 a model cannot ask for training.
Results importDropout(OnnxNode& node) {
  node.ignore("ratio");
  node.ignore("seed");
  if (node.opset() < 7 && !node.flag("is_test")) fail("before opset 7, 'is_test' must be set");
  const Tensor x = node.input(0);
  if (!node.hasInput(2) || node.truthOf(node.scalarInput(2)) == false) {
    const DType maskType = node.opset() < 10 ? x.element() : DType::Bool;
    return {x, full(node.builder(), x.shape(), Scalar::integer(maskType, 1))};
  }
  const Tensor trains = node.scalarInput(2);
  const Tensor given = node.hasInput(1) ? node.scalarInput(1) : scalarLike(x, 0.5);
  const Tensor ratio = ir::elementwise({trains, given}, [&](Elements e) {
    const Scalar wide = cast(e[1], accumulatorOf(x.element()));
    return select(e[0], wide, like(wide, 0));
  });
  const Stream stream = streamFor(
      node, x.shape(), node.has("seed") ? std::optional(node.integer("seed")) : std::nullopt);
  const Tensor kept = node.builder().map(
      x.shape(), [&](const Point& at) { return !happens(stream(at), ratio({})); });
  return {ir::elementwise({x, kept, ratio},
                          [](Elements e) {
                            const Scalar scaled =
                                cast(widen(e[0]) * (1.0 / (1.0 - e[2])), e[0].type());
                            return select(e[1], scaled, like(scaled, 0));
                          }),
          kept};
}

constexpr Operator kOperators[] = {
    {"Bernoulli", Since{15}, importBernoulli},
    {"Dropout", Since{1}, importDropout},
    {"Multinomial", Since{7}, importMultinomial},
    {"RandomNormal", Since{1}, importRandomNormal},
    {"RandomNormalLike", Since{1}, importRandomNormal},
    {"RandomUniform", Since{1}, importRandomUniform},
    {"RandomUniformLike", Since{1}, importRandomUniform},
};

}  // namespace

std::span<const Operator> randomOperators() { return kOperators; }

}  // namespace onnx2so::frontend
