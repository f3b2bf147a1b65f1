// The rounding error of a block is a share of its norm, so a large input that meets small weights
// would swamp its neighbours. Each row of the weights therefore gives its size, the balance, to the
// input. The error of a sum is then a share of the size of its terms, as it is in floats.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <unordered_map>

#include "ir/kernel/pixels_last.h"
#include "ir/kernel/scaled_weights.h"
#include "ir/rewrite/rewriter.h"
#include "ir/target/cost_model.h"
#include "optimizer/analysis/decoding.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// The error grows with the root of a block's length, and reaches TF32's at about 800.
constexpr int64_t kUsualBlock = 640;
/// With these limits no product of the balance, a factor and a scale leaves the range of a float.
constexpr double kLeastBalance = 0x1p-40, kGreatestWeight = 0x1p20;

/// The weights of a matmul or a convolution, as matrices with a row for each step of the sum.
struct Matrices {
  bool isConv;
  /// Of the weights, and then of their batch and of the sum.
  Shape shape, batch{}, sum{};
  int64_t columns = 0, depth = 0;

  explicit Matrices(const Operation& op)
      : isConv(op.is<Conv>()), shape(op.operands[1]->tensorType().shape) {
    if (isConv) {
      sum.assign(shape.begin() + 2, shape.end());
    } else {
      batch.assign(shape.begin(), shape.end() - 2);
    }
    sum.push_back(shape[isConv ? 1 : batch.size()]);
    columns = (isConv ? shape.front() : shape.back()).value();
    depth = product(sum).value();
  }

  /// Where a row begins in its matrix, and how far apart its elements lie.
  int64_t startOf(int64_t row) const {
    const int64_t channels = sum.back().value();
    return isConv ? row % channels * (depth / channels) + row / channels : row * columns;
  }
  int64_t stride() const { return isConv ? depth : 1; }
};

/// The extents of the longest block that divides the sum and suits an instruction.
Shape blockFor(const Shape& sum, int64_t step) {
  Shape block(sum.size(), 1);
  for (size_t axis = sum.size(); axis-- > 0;) {
    const int64_t extent = sum[axis].value(), inner = product(block).value();
    for (int64_t run = 1; run <= extent && run * inner <= kUsualBlock; ++run) {
      if (extent % run == 0 && run * inner % step == 0) block[axis] = run;
    }
    if (block[axis] != extent) break;
  }
  return block;
}

/// By the cycles that a row of the input takes.
bool pays(const Operation& op, const Matrices& matrices, int64_t block, const Target& target) {
  constexpr double kPerBlock = 14, kPerVectorOfInput = 2.5, kPerVectorOfSums = 1;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double width = target.vectors.lanesOf(DType::F32), depth = real(matrices.depth);
  const double columns = real(matrices.columns), products = depth * columns;
  const double rows = real(nominal(op.tensorType().elementCount())) / columns /
                      real(product(matrices.batch).value());
  const Instruction& floats = target.instructionFor({DType::F32, DType::F32, DType::F32, 1});
  const double scaled = products / multiplyAddsPerCycle(target, *instructionForInt16(target)) +
                        depth / real(block) * (kPerBlock + kPerVectorOfSums * columns / width) +
                        kPerVectorOfInput * depth / width;
  return rooflineCycles(rows * scaled, 2 * products) <
         0.9 * rooflineCycles(rows * products / multiplyAddsPerCycle(target, floats), 4 * products);
}

/// The weights in F32, if they are stored as floats.
std::optional<Array> valueOf(Value weights, const Evaluator& evaluator) {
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

template <class Element>
Array arrayOf(DType type, const Shape& shape, const std::vector<Element>& elements) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(elements));
  return {type, *staticDims(shape), std::vector(bytes.begin(), bytes.end())};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The scales are [batch..., blocks..., columns], and the balance is [batch..., sum...].
struct Encoding {
  Array codes, scales, balance;
};

class Encoder {
 public:
  Encoder(const Matrices& matrices, const Shape& block, const Array& weights)
      : matrices_(matrices), block_(block), weights_(weights), codes_(weights.count()) {}

  std::optional<Encoding> run() {
    const int64_t length = product(block_).value();
    for (; start_ < weights_.count(); start_ += matrices_.depth * matrices_.columns) {
      if (!addBalance()) return std::nullopt;
      for (int64_t first = 0; first < matrices_.depth; first += length) addBlock(first, length);
    }
    Shape blocks = matrices_.batch;
    for (size_t k = 0; k < block_.size(); ++k)
      blocks.push_back(floorDiv(matrices_.sum[k], block_[k]));
    return Encoding{arrayOf(DType::I16, matrices_.shape, codes_),
                    arrayOf(DType::F32, joined(blocks, {matrices_.columns}), scales_),
                    arrayOf(DType::F32, joined(matrices_.batch, matrices_.sum), balance_)};
  }

 private:
  /// Calls `visit(column, weight, position)` along a row of the present matrix.
  void forEachIn(int64_t row, const auto& visit) const {
    const std::byte* bytes = weights_.bytes().data();
    const int64_t stride = matrices_.stride(), first = start_ + matrices_.startOf(row);
    for (int64_t column = 0; column < matrices_.columns; ++column) {
      float weight = 0;
      std::memcpy(&weight, bytes + (first + column * stride) * sizeof weight, sizeof weight);
      visit(column, double{weight}, first + column * stride);
    }
  }

  /// Each column counts alike, whatever its own size. Gives false if a weight is out of range.
  bool addBalance() {
    std::vector<double> ofColumns(matrices_.columns), ofRows(matrices_.depth);
    for (int64_t row = 0; row < matrices_.depth; ++row)
      forEachIn(row, [&](int64_t column, double w, int64_t) { ofColumns[column] += w * w; });
    for (double& squares : ofColumns) {
      if (!(squares < kGreatestWeight * kGreatestWeight)) return false;
      squares = squares > 0 ? 1 / squares : 0;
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
      peaks[column] = std::max(peaks[column], std::abs(w));
    });
    for (int64_t column = 0; column < matrices_.columns; ++column) {
      const double scale =
          std::max({std::sqrt(squares[column]) / ScaledWeights::kWeightNorm,
                    peaks[column] / INT16_MAX, double{std::numeric_limits<float>::min()}});
      inverses.push_back(1.0 / scales_.emplace_back(scale));
    }
    forEachBalanced([&](int64_t column, double w, int64_t position) {
      const double exact = w * inverses[column];
      codes_[position] = static_cast<int16_t>(exact + std::copysign(0.5, exact));
    });
  }

  const Matrices& matrices_;
  const Shape& block_;
  const Array& weights_;
  /// Where the present matrix begins.
  int64_t start_ = 0;
  std::vector<int16_t> codes_;
  std::vector<float> scales_, balance_;
};

Value decoded(Builder& builder, const Matrices& matrices, const Shape& block,
              const Encoding& encoding) {
  const Tensor codes = builder.constant(encoding.codes), scales = builder.constant(encoding.scales);
  const Tensor balance = builder.constant(encoding.balance);
  const auto element = [&](const Point& point) {
    Point step(point.begin(), point.end() - 1);
    if (matrices.isConv) step = joined({point.begin() + 2, point.end()}, {point[1]});
    Point ofBlock = step;
    for (size_t k = 0; k < block.size(); ++k) {
      Index& subscript = ofBlock[matrices.batch.size() + k];
      subscript = floorDiv(subscript, block[k]);
    }
    ofBlock.push_back(matrices.isConv ? point.front() : point.back());
    return cast(codes(point), DType::F32) * scales(ofBlock) * balance(step);
  };
  return builder.map(matrices.shape, element).value();
}

bool qualifies(const Operation& op) {
  const auto isReal = [](Value value) { return value->tensorType().element == DType::F32; };
  const Precision precision = precisionOf(op.attributes);
  return precision != Precision::F32 && precision != Precision::Int16 && isReal(&op) &&
         isReal(op.operands[0]) && staticDims(op.operands[1]->tensorType().shape) &&
         (op.is<Matmul>() || (op.as<Conv>()->groups == 1 && !hasPixelsLast(op.tensorType())));
}

class Scaler {
 public:
  explicit Scaler(const PassContext& context) : context_(context) {}

  Value operator()(Rewriter& rewriter, const Operation& op) {
    if (!qualifies(op)) return nullptr;
    const Matrices matrices(op);
    if (matrices.columns < Target::kPanelWidth || matrices.depth < kLeastDepthToRound ||
        product(matrices.batch) == 0)
      return nullptr;
    const int64_t step = instructionForInt16(context_.target)->tile.depth;
    const Shape block = blockFor(matrices.sum, step);
    if (mod(block.back(), step) != 0 ||
        !pays(op, matrices, product(block).value(), context_.target))
      return nullptr;
    // The iterations of an unrolled loop share their weights.
    const auto [known, isNew] = encodings_[matrices.isConv ? 1 : 0].try_emplace(op.operands[1]);
    std::optional<Encoding>& encoding = known->second;
    if (const auto weights = isNew ? valueOf(op.operands[1], *context_.evaluator) : std::nullopt)
      encoding = Encoder(matrices, block, *weights).run();
    if (!encoding) return nullptr;
    Builder& builder = rewriter.builder();
    return builder.add(withPrecision(Precision::Int16, op.attributes),
                       {rewriter[op.operands[0]], decoded(builder, matrices, block, *encoding)},
                       op.tensorType().layout);
  }

 private:
  const PassContext& context_;
  /// For matmuls and for convolutions.
  std::unordered_map<Value, std::optional<Encoding>> encodings_[2];
};

}  // namespace

Pass scaleWeights() {
  return {"ScaleWeights", [](const Module& module, const PassContext& context) {
            bool hasWork = false;
            forEachOperation(module.main->body,
                             [&](const Operation& op) { hasWork |= qualifies(op); });
            if (!hasWork || instructionForInt16(context.target) == nullptr) return module;
            return module.withMain(rewrite(*module.main, Scaler(context)));
          }};
}

}  // namespace onnx2so::transform
