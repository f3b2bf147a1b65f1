#include "optimizer/transform/weight_encoding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/expr/float_format.h"
#include "ir/kernel/scaled_weights.h"
#include "optimizer/analysis/decoding.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// With these limits no product of the balance, a factor and a scale leaves the range of a float.
constexpr double kLeastBalance = 0x1p-40, kGreatestWeight = 0x1p20;
constexpr double kLeastScale = std::numeric_limits<float>::min();

template <class Element>
Array arrayOf(DType type, const Shape& shape, const std::vector<Element>& elements) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(elements));
  return {type, *staticDims(shape), std::vector(bytes.begin(), bytes.end())};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

float weightAt(const std::byte* weights, int64_t position) {
  float weight = 0;
  std::memcpy(&weight, weights + position * sizeof weight, sizeof weight);
  return weight;
}

int zeroOf(DType codes) { return isSigned(codes) ? 0 : 1 << (bitWidth(codes) - 1); }

/// Weights that are all small would lose digits among float16's subnormals.
std::optional<Array> roundedToHalves(const Array& weights, DType type) {
  const FloatFormat format = formatOf(type);
  const std::byte* bytes = weights.bytes().data();
  std::vector<uint16_t> codes(weights.count());
  const double largest = format.largest();
  double peak = 0;
  for (int64_t i = 0; i < weights.count(); ++i) {
    const double weight = weightAt(bytes, i);
    if (!(std::abs(weight) <= largest)) return std::nullopt;
    peak = std::max(peak, std::abs(weight));
    codes[i] = format.encode(weight);
  }
  if (peak < format.decode(1) * 0x1p16) return std::nullopt;
  return arrayOf(type, weights.type().shape, codes);
}

class Encoder {
 public:
  Encoder(const Matrices& matrices, const Array& weights, const EncodedWeights::Format& format)
      : matrices_(matrices), format_(format), weights_(weights), codes_(weights.count()) {}

  std::optional<std::vector<Array>> run() {
    const int64_t length = product(format_.block).value();
    for (; start_ < weights_.count(); start_ += matrices_.depth * matrices_.columns) {
      if (!addBalance()) return std::nullopt;
      for (int64_t first = 0; first < matrices_.depth; first += length) addBlock(first, length);
    }
    Shape blocks = matrices_.batch;
    for (size_t k = 0; k < format_.block.size(); ++k)
      blocks.push_back(floorDiv(matrices_.sum[k], format_.block[k]));
    return {{format_.codes == DType::I16
                 ? arrayOf(format_.codes, matrices_.shape, codes_)
                 : arrayOf(format_.codes, matrices_.shape,
                           std::vector<uint8_t>(codes_.begin(), codes_.end())),
             scalesOfShape(joined(blocks, {matrices_.columns})),
             arrayOf(DType::F32, joined(matrices_.batch, matrices_.sum), balance_)}};
  }

 private:
  /// Beside codes of 4 bits, which are chosen to suit it, a scale needs no more than a bfloat16.
  bool hasShortScales() const { return format_.codes == DType::U4; }
  static uint16_t upperHalfOf(float scale) {
    return (std::bit_cast<uint32_t>(scale) + 0x8000) >> 16;
  }

  Array scalesOfShape(const Shape& shape) const {
    if (!hasShortScales()) return arrayOf(DType::F32, shape, scales_);
    std::vector<uint16_t> halves(scales_.size());
    std::ranges::transform(scales_, halves.begin(), upperHalfOf);
    return arrayOf(DType::BF16, shape, halves);
  }

  /// Calls `visit(column, weight, position)` along a row of the present matrix.
  void forEachIn(int64_t row, const auto& visit) const {
    const std::byte* bytes = weights_.bytes().data();
    const int64_t channels = matrices_.sum.back().value(), taps = matrices_.depth / channels;
    const int64_t stride = matrices_.areFilters ? matrices_.depth : 1;
    int64_t position = start_ + (matrices_.areFilters ? row % channels * taps + row / channels
                                                      : row * matrices_.columns);
    for (int64_t column = 0; column < matrices_.columns; ++column, position += stride)
      visit(column, double{weightAt(bytes, position)}, position);
  }

  /// Each column counts as if its peak were 1. Gives false if a weight is out of range.
  bool addBalance() {
    std::vector<double> ofColumns(matrices_.columns), ofRows(matrices_.depth);
    for (int64_t row = 0; row < matrices_.depth; ++row) {
      forEachIn(row, [&](int64_t column, double w, int64_t) {
        ofColumns[column] = std::max(ofColumns[column], std::isnan(w) ? INFINITY : w * w);
      });
    }
    for (double& peak : ofColumns) {
      if (peak >= kGreatestWeight * kGreatestWeight) return false;
      peak = peak > 0 ? 1 / peak : 0;
    }
    if (!format_.isBalanced) {
      balance_.resize(balance_.size() + matrices_.depth, 1);
      return true;
    }
    for (int64_t row = 0; row < matrices_.depth; ++row) {
      double sum = 0;
      forEachIn(row, [&](int64_t column, double w, int64_t) { sum += w * w * ofColumns[column]; });
      ofRows[row] = sum;
    }
    const double most = std::max(std::ranges::max(ofRows), std::numeric_limits<double>::min());
    for (const double squares : ofRows)
      balance_.push_back(static_cast<float>(std::max(std::sqrt(squares / most), kLeastBalance)));
    return true;
  }

  /// `peak` has its sign. In bytes it gets the lowest code, which lies furthest from the zero.
  double scaleFor(double squares, double peak) const {
    if (format_.codes == DType::I16)
      return std::max({std::sqrt(squares) / ScaledWeights::kWeightNorm, std::abs(peak) / INT16_MAX,
                       kLeastScale});
    const auto scale = static_cast<float>(
        std::copysign(std::max(std::abs(peak) / zeroOf(format_.codes), kLeastScale), -peak));
    return hasShortScales() ? std::bit_cast<float>(uint32_t{upperHalfOf(scale)} << 16) : scale;
  }

  void addBlock(int64_t first, int64_t length) {
    const auto forEachBalanced = [&](const auto& visit) {
      for (int64_t row = first; row < first + length; ++row) {
        const double inverse = 1.0 / balance_[balance_.size() - matrices_.depth + row];
        forEachIn(row, [&](int64_t column, double w, int64_t position) {
          visit(column, w * inverse, position);
        });
      }
    };
    std::vector<double> squares(matrices_.columns), peaks(matrices_.columns), inverses;
    forEachBalanced([&](int64_t column, double w, int64_t) {
      squares[column] += w * w;
      if (std::abs(w) > std::abs(peaks[column])) peaks[column] = w;
    });
    for (int64_t column = 0; column < matrices_.columns; ++column)
      inverses.push_back(1.0 / scales_.emplace_back(scaleFor(squares[column], peaks[column])));
    const int zero = zeroOf(format_.codes), highest = (1 << (bitWidth(format_.codes) - 1)) - 1;
    forEachBalanced([&](int64_t column, double w, int64_t position) {
      const double exact = w * inverses[column];
      const auto nearest = static_cast<int>(exact + std::copysign(0.5, exact));
      codes_[position] = static_cast<int16_t>(zero + std::min(nearest, highest));
    });
  }

  const Matrices& matrices_;
  const EncodedWeights::Format& format_;
  const Array& weights_;
  /// Where the present matrix begins.
  int64_t start_ = 0;
  std::vector<int16_t> codes_;
  std::vector<float> scales_, balance_;
};

}  // namespace

Matrices::Matrices(Shape shape, bool areFilters) : areFilters(areFilters), shape(std::move(shape)) {
  const Shape& all = this->shape;
  if (areFilters) {
    sum.assign(all.begin() + 2, all.end());
  } else {
    batch.assign(all.begin(), all.end() - 2);
  }
  sum.push_back(all[areFilters ? 1 : batch.size()]);
  columns = (areFilters ? all.front() : all.back()).value();
  depth = product(sum).value();
}

Shape Matrices::blockUpTo(int64_t longest, int64_t step) const {
  Shape block(sum.size(), 1);
  for (size_t axis = sum.size(); axis-- > 0;) {
    const int64_t extent = sum[axis].value(), inner = product(block).value();
    for (int64_t run = 1; run <= extent && run * inner <= longest; ++run) {
      if (extent % run == 0 && run * inner % step == 0) block[axis] = run;
    }
    if (block[axis] != extent) break;
  }
  return block;
}

std::optional<Array> floatsOf(Value weights, const Evaluator& evaluator) {
  const auto* constant = weights->as<Constant>();
  if (constant != nullptr && constant->value.element() == DType::F32) return constant->value;
  const std::optional<Definition> decoding = analysis::decodingOf(weights);
  const auto isSymbol = [](const Atom* atom) { return atom->kind == Atom::Kind::Symbol; };
  if (!decoding || decoding->inputs.size() != 1 ||
      std::ranges::any_of(decoding->body.variables(), isSymbol))
    return std::nullopt;
  const Array& stored = decoding->inputs[0]->as<Constant>()->value;
  if (!isFloat(stored.element()) || byteSize(stored.element()) < 2 ||
      stored.count() != weights->tensorType().elementCount())
    return std::nullopt;
  return evaluator.evaluate({decoding->inputs, cast(decoding->body, DType::F32)},
                            weights->tensorType().shape, {&stored, 1});
}

std::optional<EncodedWeights> EncodedWeights::of(const Matrices& matrices, const Array& weights,
                                                 const Format& format) {
  if (isFloat(format.codes)) {
    const std::optional<Array> halves = roundedToHalves(weights, format.codes);
    return halves ? std::optional(EncodedWeights(matrices, format, {*halves})) : std::nullopt;
  }
  const std::optional<std::vector<Array>> parts = Encoder(matrices, weights, format).run();
  return parts ? std::optional(EncodedWeights(matrices, format, *parts)) : std::nullopt;
}

Value EncodedWeights::addTo(Builder& builder) const {
  std::vector<Tensor> parts;
  for (const Array& part : parts_) parts.push_back(builder.constant(part));
  const auto element = [&](const Point& point) {
    Scalar weight = cast(parts[0](point), DType::F32);
    if (isFloat(format_.codes)) return weight;
    Point step(point.begin(), point.end() - 1);
    if (matrices_.areFilters) step = joined({point.begin() + 2, point.end()}, {point[1]});
    Point ofBlock = step;
    for (size_t k = 0; k < format_.block.size(); ++k) {
      Index& subscript = ofBlock[matrices_.batch.size() + k];
      subscript = floorDiv(subscript, format_.block[k]);
    }
    ofBlock.push_back(matrices_.areFilters ? point.front() : point.back());
    if (const int zero = zeroOf(format_.codes)) weight = weight - Scalar::real(DType::F32, zero);
    weight = weight * cast(parts[1](ofBlock), DType::F32);
    return format_.isBalanced ? weight * parts[2](step) : weight;
  };
  return builder.map(matrices_.shape, element).value();
}

}  // namespace onnx2so::transform
