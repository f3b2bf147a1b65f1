#include "codegen/cpu/scaled_attention.h"

#include "codegen/lower/lanes.h"
#include "ir/kernel/scaled_weights.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using enum DType;
using loop::Value;
using loop::Variable;

/// With fewer, rounding the keys and the values would take longer than it saves.
constexpr int64_t kFewestQueries = 16;
/// Sums of squares begin here, so that they are never subnormal and no norm is 0.
constexpr double kLeastSquares = 0x1p-100;
constexpr double kHugeNorm = 0x1p40;
/// A value's size is scaled to at least 1, so that no term becomes subnormal by it.
constexpr double kTinyValue = 0x1p-30, kHugeValue = 0x1p25;

/// The integer nearest `x * scale`, in the low bits.
Value rounded(Value x, Value scale) { return bitcast(mulAdd(x, scale, x.like(0x1.8p23)), U32); }

}  // namespace

const Instruction* ScaledAttention::instructionFor(const AttentionForm& attention,
                                                   const RegisterTile& tile, const Target& target) {
  const Instruction* words = instructionForInt16(target);
  const int64_t depth = attention.depth.constant().value_or(0);
  if (words == nullptr || words->tile.depth != 2 || attention.score.type() != F32 ||
      depth % 2 != 0 || depth < kLeastDepthToRound || depth > ScaledWeights::kLongestBlock ||
      provablyLessEqual(attention.queries(), kFewestQueries - 1))
    return nullptr;
  return registerTileFor(target, *words, I32, tile.columns()).rows >= tile.rows ? words : nullptr;
}

ScaledAttention::ScaledAttention(loop::Builder& builder, const AttentionForm& attention,
                                 const RegisterTile& tile, int64_t mostRows, int64_t keysPerBlock)
    : builder_(builder),
      attention_(attention),
      tile_(tile),
      mostRows_(mostRows),
      keysPerBlock_(keysPerBlock),
      queries_(allocateRows(attention.depth)),
      terms_(allocateRows(keysPerBlock)),
      keys_{builder.allocate(I16, padded(attention.keys) * attention.depth),
            builder.allocate(F32, padded(attention.keys))},
      values_{builder.allocate(I16, padded(attention.columns()) * padded(attention.keys)),
              builder.allocate(
                  F32, padded(attention.columns()) * ceilDiv(attention.keys, keysPerBlock))},
      balance_(builder.allocate(F32, padded(attention.keys))),
      inverseBalance_(builder.allocate(F32, padded(attention.keys))),
      scales_(builder.allocate(F32, mostRows + tile.width)),
      isHeadRegular_(builder.allocate(Bool, 1)) {}

Index ScaledAttention::padded(Index count) const {
  return ceilDiv(count, tile_.columns()) * tile_.columns();
}

ScaledAttention::Scaled<ScratchRows> ScaledAttention::allocateRows(Index length) const {
  const Index pitch = padded(length) + loop::kLineBytes / byteSize(I16);
  return {{builder_.allocate(I16, pitch * mostRows_), pitch},
          builder_.allocate(F32, mostRows_ + tile_.width)};
}

RegisterTile ScaledAttention::tileLike(RegisterTile tile) const {
  tile.instruction = tile_.instruction;
  return tile;
}

ScaledAttention::Scaled<Panel> ScaledAttention::keysFrom(const RegisterTile& tile,
                                                         Index key) const {
  return {{tileLike(tile), keys_.operand + key * attention_.depth}, keys_.factors + key};
}

ScaledAttention::Scaled<Panel> ScaledAttention::valuesFrom(const RegisterTile& tile, Index key,
                                                           Index column) const {
  const Panel whole(tileLike(tile), values_.operand + column * padded(attention_.keys));
  return {whole.after(floorDiv(key, 2)),
          values_.factors + (floorDiv(key, keysPerBlock_) * padded(attention_.columns()) + column)};
}

/// Gives whether all their norms are regular. An odd last step is repeated, and must meet zeros.
Value ScaledAttention::roundColumns(const RegisterTile& tile, Index steps, const Element& element,
                                    const Scaled<Panel>& to) const {
  std::vector<Variable> squares;
  for (int v = 0; v < tile.vectors; ++v)
    squares.emplace_back(builder_.literal(F32, {}, tile.width).like(kLeastSquares));
  builder_.loop(steps, [&](Index step) {
    for (int v = 0; v < tile.vectors; ++v) {
      const Value x = element(v, step);
      squares[v].set(mulAdd(x, x, squares[v].get()));
    }
  });
  Value isRegular = builder_.nonNegative(0);
  std::vector<Value> scales;
  for (int v = 0; v < tile.vectors; ++v) {
    const Value norm = apply(Arithmetic::Sqrt, squares[v].get());
    isRegular = isRegular & all(norm < norm.like(kHugeNorm));
    scales.push_back(norm.like(ScaledWeights::kInputNorm) / norm);
    builder_.store(to.factors + Index(v) * tile.width,
                   norm * norm.like(1 / ScaledWeights::kInputNorm));
  }
  builder_.loop(ceilDiv(steps, 2), [&](Index pair) {
    for (int v = 0; v < tile.vectors; ++v) {
      const Value low = rounded(element(v, 2 * pair), scales[v]);
      const Value high = rounded(element(v, min(2 * pair + 1, steps - 1)), scales[v]);
      to.operand.store(v, pair, bitcast((low & low.like(0xffff)) | (high << 16), I16));
    }
  });
  return isRegular;
}

/// The size of a value is the sum of its magnitudes, which cannot underflow as squares could.
void ScaledAttention::balanceValues(const Panels& values, const Variable& isRegular) const {
  const Index vectors = floorDiv(padded(attention_.keys), tile_.width);
  builder_.loop(vectors, [&](Index vector) {
    builder_.store(balance_ + vector * tile_.width, builder_.literal(F32, {}, tile_.width));
  });
  values([&](const RegisterTile& tile, const Panel& panel, Index) {
    builder_.loop(attention_.keys, [&](Index key) {
      Value sum = apply(Arithmetic::Abs, panel.load(builder_, 0, key));
      for (int v = 1; v < tile.vectors; ++v)
        sum = sum + apply(Arithmetic::Abs, panel.load(builder_, v, key));
      builder_.store(balance_ + key,
                     builder_.load(balance_ + key, 1) + foldLanes(Arithmetic::Add, sum, 1));
    });
  });
  builder_.loop(vectors, [&](Index vector) {
    const Value size = builder_.load(balance_ + vector * tile_.width, tile_.width);
    const Value isZero = apply(Arithmetic::Eq, size, size.like(0));
    isRegular.set(isRegular.get() &
                  all(isZero | ((size.like(kTinyValue) < size) & (size < size.like(kHugeValue)))));
    const Value balance = size * size.like(1 / kTinyValue);
    builder_.store(balance_ + vector * tile_.width, balance);
    builder_.store(inverseBalance_ + vector * tile_.width,
                   select(isZero, size, size.like(1) / balance));
  });
}

void ScaledAttention::roundHead(const Panels& keys, const Panels& values) const {
  const Variable isRegular(builder_.nonNegative(attention_.queries() - kFewestQueries));
  builder_.branch(isRegular.get(), [&] {
    keys([&](const RegisterTile& tile, const Panel& panel, Index key) {
      const auto element = [&](int v, Index step) { return panel.load(builder_, v, step); };
      isRegular.set(isRegular.get() &
                    roundColumns(tile, attention_.depth, element, keysFrom(tile, key)));
    });
    balanceValues(values, isRegular);
    values([&](const RegisterTile& tile, const Panel& panel, Index column) {
      builder_.loop(ceilDiv(attention_.keys, keysPerBlock_), [&](Index block) {
        const Index first = block * keysPerBlock_;
        const auto element = [&](int v, Index step) {
          return panel.load(builder_, v, first + step) *
                 builder_.load(inverseBalance_ + (first + step), 1);
        };
        const Index count =
            builder_.let(min(attention_.keys - first, keysPerBlock_), keysPerBlock_ + 1);
        roundColumns(tile, count, element, valuesFrom(tile, first, column));
      });
    });
  });
  builder_.store(isHeadRegular_, isRegular.get());
}

/// Gives whether all their norms are regular. A NaN needs no care, since it becomes the factor.
Value ScaledAttention::roundRows(Index rows, Index length, const RowElement& element,
                                 const Scaled<ScratchRows>& to) const {
  const int width = tile_.width;
  const Index whole = ceilDiv(length, width) * width;
  const auto forEachPart = [&](Index row, const std::function<void(Value x, Index k)>& visit) {
    forEachVector(builder_, 0, whole, whole, {2 * width, width}, [&](Index k, int lanes) {
      visit(element(row, k - laneAxis(lanes), lanes), k - laneAxis(lanes));
    });
  };
  const Value least = builder_.literal(F32, {}, width).like(kLeastSquares);
  builder_.store(to.factors + (ceilDiv(rows, width) - 1) * width, least);
  builder_.loop(0, rows, mostRows_, [&](Index row) {
    const Variable wide(builder_.literal(F32, {}, 2 * width).like(kLeastSquares)), narrow(least);
    forEachPart(row, [&](Value x, Index) {
      const Variable& squares = x.lanes == width ? narrow : wide;
      squares.set(mulAdd(x, x, squares.get()));
    });
    const Value both = foldLanes(Arithmetic::Add, wide.get(), width) + narrow.get();
    builder_.store(to.factors + row, foldLanes(Arithmetic::Add, both, 1));
  });
  const Variable isRegular(builder_.nonNegative(0));
  builder_.loop(0, ceilDiv(rows, width), mostRows_, [&](Index vector) {
    const Value norm = apply(Arithmetic::Sqrt, builder_.load(to.factors + vector * width, width));
    isRegular.set(isRegular.get() & all(norm < norm.like(kHugeNorm)));
    builder_.store(scales_ + vector * width, norm.like(ScaledWeights::kInputNorm) / norm);
    builder_.store(to.factors + vector * width, norm * norm.like(1 / ScaledWeights::kInputNorm));
  });
  builder_.loop(0, rows, mostRows_, [&](Index row) {
    const Value scale = builder_.load(scales_ + row, 1);
    forEachPart(row, [&](Value x, Index k) {
      builder_.store(to.operand.at(row, k), cast(rounded(x, scale), I16));
    });
  });
  return isRegular.get();
}

Value ScaledAttention::roundQueries(const ScratchRows& queries, Index rows) const {
  const Variable isRegular(builder_.load(isHeadRegular_, 1));
  builder_.branch(isRegular.get(), [&] {
    if (mod(attention_.depth, tile_.width) != 0) {
      builder_.loop(0, rows, mostRows_, [&](Index row) {
        builder_.store(queries.at(row, attention_.depth), builder_.literal(F32, {}, tile_.width));
      });
    }
    const auto element = [&](Index row, Index k, int lanes) {
      return builder_.load(queries.at(row, k), lanes);
    };
    isRegular.set(roundRows(rows, attention_.depth, element, queries_));
  });
  return isRegular.get();
}

void ScaledAttention::roundTerms(const ScratchRows& terms, Index rows, Index first,
                                 Index count) const {
  const auto element = [&](Index row, Index key, int lanes) {
    return builder_.load(terms.at(row, key), lanes) *
           builder_.load(balance_ + (first + key), lanes);
  };
  roundRows(rows, count, element, terms_);
}

}  // namespace onnx2so::codegen
