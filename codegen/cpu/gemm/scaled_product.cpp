// In a product of scaled integers, NaNs and infinities reach the results that they would in
// float32. But an infinity that meets a weight which has rounded to 0 gives NaN.

#include "codegen/cpu/gemm/scaled_product.h"

#include <algorithm>
#include <bit>

#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Address;
using loop::Value;
using loop::Variable;

/// Between these sizes of a block, neither its squares nor its factor leave the range of a float.
constexpr double kTiny = 0x1p-50, kHuge = 0x1p60;
/// Adding this to a float rounds it, and leaves the integer in the low bits.
constexpr double kShifter = 0x1.8p23;

/// So many stay in L1 between being copied and being rounded.
constexpr int64_t kFloatsInGroup = 2048;

Point tapsOf(const Point& place) { return {place.begin(), place.end() - 1}; }

}  // namespace

ScaledProduct::ScaledProduct(ElementEmitter& emitter, Scalar weight, const ScaledWeights& parts,
                             const RegisterTile& tile, const Shape& extents, Index rows,
                             Index columns, Locator locate)
    : emitter_(emitter),
      builder_(emitter.builder()),
      weight_(weight),
      parts_(parts),
      tile_(tile),
      extents_(extents),
      rows_(rows),
      columns_(columns),
      locate_(std::move(locate)),
      flipsSign_(parts.bits == 8 && isSigned(tile.instruction->right)),
      length_(product(parts.block).value()),
      lanes_(std::min<int>(2 * emitter.vectors().lanesOf(DType::F32),
                           std::bit_ceil<uint16_t>(length_))),
      pitch_(ceilDiv(Index(length_), lanes_).value() * lanes_),
      blocks_(product(extents).value() / length_),
      group_(std::clamp<int>(std::bit_floor<uint64_t>(kFloatsInGroup / pitch_), 1,
                             emitter.vectors().lanesOf(DType::F32))),
      lines_{builder_.allocate(DType::F32, group_ * pitch_), pitch_},
      sizes_(builder_.allocate(DType::F32, group_)),
      // One more line in each row keeps the rows of a tile out of each other's cache sets.
      rounded_{{}, blocks_ * pitch_ + loop::kLineBytes / byteSize(tile.instruction->left)},
      factors_{builder_.allocate(DType::F32, rows * blocks_ + group_), blocks_},
      offsets_{builder_.allocate(DType::F32, rows * blocks_), blocks_},
      isIrregular_(builder_.allocate(DType::Bool, rows)),
      anyIrregular_(builder_.allocate(DType::Bool, 1)) {
  rounded_.start = builder_.allocate(tile.instruction->left, rows * rounded_.pitch);
}

Point ScaledProduct::cornerOf(Index block) const {
  Shape counts;
  for (size_t k = 0; k < extents_.size(); ++k)
    counts.push_back(floorDiv(extents_[k], parts_.block[k]));
  Point corner = delinearize(block, counts);
  for (size_t k = 0; k < corner.size(); ++k) corner[k] = corner[k] * parts_.block[k];
  return corner;
}

Scalar ScaledProduct::at(Scalar part, Index column, Point place) const {
  return ir::at(part, locate_(column, tapsOf(place), place.back()));
}

bool ScaledProduct::hasOneZero() const { return parts_.zero->variables().empty(); }

Value ScaledProduct::zeroAt(Index column, const Point& corner) const {
  const Value zero = emitter_.emit(at(*parts_.zero, column, corner));
  return flipsSign_ ? zero - zero.like(128) : zero;
}

/// Gives the sum of the squares.
Value ScaledProduct::copyBlock(Index row, Index block, const InputRows& input,
                               const Address& copy) const {
  const Point corner = cornerOf(block);
  const Index run = parts_.block.back();
  const Variable squares(builder_.literal(DType::F32, {}, lanes_));
  std::vector<int> widths;
  for (int width = lanes_; width > 0; width /= 2) widths.push_back(width);
  builder_.loops(tapsOf(parts_.block), [&](const Point& inner) {
    Point place = corner;
    for (size_t k = 0; k < inner.size(); ++k) place[k] = place[k] + inner[k];
    const InputLine line = input(row, tapsOf(place));
    const Address to = copy + linearize(inner, tapsOf(parts_.block)) * run;
    forEachVector(builder_, 0, run, run, widths, [&](Index k, int lanes) {
      place.back() = corner.back() + k;
      Value x = splat(line(place.back() - laneAxis(lanes), lanes), lanes);
      if (parts_.balance) x = x * emitter_.emit(at(*parts_.balance, 0, place));
      builder_.store(to + (k - laneAxis(lanes)), x);
      std::vector<Value> padded(lanes_ / lanes, x.like(0));
      padded[0] = x;
      const Value whole = lanes == 1 ? insert(squares.get().like(0), x, 0) : concat(padded);
      squares.set(mulAdd(whole, whole, squares.get()));
    });
  });
  return squares.get();
}

/// As integers, the magnitudes are ordered with NaN last.
Value ScaledProduct::peakOf(const Address& copy) const {
  const Variable peak(builder_.literal(DType::I32, {}, lanes_));
  builder_.loop(pitch_ / lanes_, [&](Index vector) {
    const Value x = apply(Arithmetic::Abs, builder_.load(copy + vector * lanes_, lanes_));
    peak.set(apply(Arithmetic::Max, peak.get(), bitcast(x, DType::I32)));
  });
  return bitcast(foldLanes(Arithmetic::Max, peak.get(), 1), DType::F32);
}

/// The elements that meet the same field of the weights' bytes go into a plane of their own.
void ScaledProduct::roundBlock(Index row, Index block, const Address& copy, Value inverse) const {
  const DType type = tile_.instruction->left;
  const int planes = parts_.codesPerWord();
  const Variable sum(builder_.literal(DType::F32, {}, lanes_));
  builder_.loop(pitch_ / lanes_, [&](Index vector) {
    const Value x = builder_.load(copy + vector * lanes_, lanes_), shifter = x.like(kShifter);
    const Value shifted = mulAdd(x, inverse, shifter);
    sum.set(sum.get() + (shifted - shifter));
    const Value q = cast(bitcast(shifted, DType::I32), type);
    const Address to = rounded_.at(row, block * pitch_ + vector * (lanes_ / planes));
    if (planes == 1) return builder_.store(to, q);
    const Value words = bitcast(q, planes == 2 ? DType::U16 : DType::U32);
    for (int plane = 0; plane < planes; ++plane)
      builder_.store(to + plane * pitch_ / planes, cast(words >> (8 * plane), type));
  });
  if (!parts_.zero) return;
  const Value offset =
      -builder_.load(factors_.at(row, block), 1) * foldLanes(Arithmetic::Add, sum.get(), 1);
  builder_.store(offsets_.at(row, block),
                 hasOneZero() ? offset * zeroAt(0, cornerOf(block)) : offset);
}

/// From a block's size to its factor is a long chain, so a group of blocks shares it, in a vector.
/// A NaN needs no care, since it becomes the factor.
void ScaledProduct::quantize(Index count, const InputRows& input) const {
  const Value no = emitter_.emit(Scalar::boolean(false));
  builder_.store(anyIrregular_, no);
  builder_.loop(0, count, rows_, [&](Index row) { builder_.store(isIrregular_ + row, no); });
  for (int k = 0; k < group_ && pitch_ != length_; ++k)
    builder_.store(lines_.at(k, pitch_ - lanes_), builder_.literal(DType::F32, {}, lanes_));
  const Index all = count * blocks_;
  builder_.loop(0, ceilDiv(all, group_), rows_ * blocks_, [&](Index number) {
    const Index first = number * group_;
    const auto forEachBlock =
        [&](const std::function<void(Index row, Index block, Index k)>& body) {
          builder_.loop(0, min(all - first, group_), group_, [&](Index k) {
            body(builder_.let(floorDiv(first + k, blocks_), rows_),
                 builder_.let(mod(first + k, blocks_), blocks_), k);
          });
        };
    const bool isWords = parts_.bits == 16;
    const Value ones = builder_.literal(DType::F32, {}, group_).like(1);
    builder_.store(sizes_, ones);
    forEachBlock([&](Index row, Index block, Index k) {
      const Value squares = copyBlock(row, block, input, lines_.at(k));
      builder_.store(sizes_ + k,
                     isWords ? foldLanes(Arithmetic::Add, squares, 1) : peakOf(lines_.at(k)));
    });
    Value size = builder_.load(sizes_, group_);
    if (isWords) size = apply(Arithmetic::Sqrt, size);
    const Value isTiny = size < size.like(kTiny), isExtreme = isTiny | (size.like(kHuge) < size);
    const Value limit = size.like(isWords ? ScaledWeights::kInputNorm : INT8_MAX);
    builder_.store(factors_.start + first, size * (ones / limit));
    builder_.store(sizes_, select(isExtreme, size.like(0), limit / size));
    builder_.branch(!loop::all(!isExtreme), [&] {
      forEachBlock([&](Index row, Index, Index k) {
        const Value inverse = builder_.load(sizes_ + k, 1);
        builder_.branch(apply(Arithmetic::Eq, inverse, inverse.like(0)), [&] {
          builder_.branch(inverse < peakOf(lines_.at(k)), [&] {
            builder_.store(isIrregular_ + row, !no);
            builder_.store(anyIrregular_, !no);
          });
        });
      });
    });
    forEachBlock([&](Index row, Index block, Index k) {
      roundBlock(row, block, lines_.at(k), builder_.load(sizes_ + k, 1));
    });
  });
}

Microkernel::Operand ScaledProduct::codesFrom(Index first) const {
  return [=, this](int vector, Index step) {
    const int planes = parts_.codesPerWord(), depth = tile_.depth();
    const Address start = emitter_.addressOf(
        at(parts_.words, tile_.columnOf(first, vector, columns_), Point(extents_.size())));
    Value words = builder_.load(start + floorDiv(step, planes) * (Target::kPanelWidth * depth),
                                tile_.width * depth);
    if (flipsSign_) words = apply(Arithmetic::Xor, words, words.like(128));
    if (planes == 1) return words;
    const Value shift = cast(builder_.valueOf(mod(step, planes) * parts_.bits), words.type);
    return apply(Arithmetic::Shr, words, shift) & words.like((1 << parts_.bits) - 1);
  };
}

void ScaledProduct::multiply(Index row, int height, Index first, const Microkernel::Operand& codes,
                             const ScratchRows& totals,
                             const std::function<void(Index, int)>& prefetch) const {
  const int planes = parts_.codesPerWord(), width = tile_.width;
  for (int r = 0; r < height && blocks_ > 1; ++r)
    builder_.store(totals.at(r), builder_.literal(DType::F32, {}, tile_.columns()));
  builder_.loop(blocks_, [&](Index block) {
    const Index before = block * stepsInBlock();
    Microkernel sums(builder_, tile_, height, DType::I32, planes);
    sums.add(
        stepsInBlock(),
        [&](int r, Index step) {
          const Index place =
              mod(step, planes) * (pitch_ / planes) + floorDiv(step, planes) * tile_.depth();
          return builder_.load(rounded_.at(row + r, block * pitch_ + place), tile_.depth());
        },
        [&](int v, Index step) { return codes(v, before + step); },
        [&](Index step) { prefetch(before + step, sums.unrolling()); });
    const Point corner = cornerOf(block);
    sums.forEach([&](int r, int v, Value sum) {
      const Index column = tile_.columnOf(first, v, columns_) + laneAxis(width);
      const Value whole = cast(sum, DType::F32);
      const Value factor = builder_.load(factors_.at(row + r, block), 1);
      Value part = whole * factor;
      if (parts_.zero) {
        const Value offset = builder_.load(offsets_.at(row + r, block), 1);
        part = mulAdd(whole, factor, hasOneZero() ? offset : offset * zeroAt(column, corner));
      }
      const Value scale = emitter_.emit(at(parts_.scale, column, corner));
      const Address total = totals.at(r, v * width);
      builder_.store(total,
                     blocks_ > 1 ? mulAdd(part, scale, builder_.load(total, width)) : part * scale);
    });
  });
}

void ScaledProduct::redoIrregularRows(Index begin, Index end, Index first, const InputRows& input,
                                      const ScratchRows& totals) const {
  const auto redo = [&](Index row, Index column) {
    const Variable sum(builder_.literal(DType::F32, {}, 1));
    builder_.loops(extents_, [&](const Point& place) {
      const Value x = input(row, tapsOf(place))(place.back(), 1);
      sum.set(mulAdd(x, emitter_.emit(at(weight_, first + column, place)), sum.get()));
    });
    builder_.store(totals.at(row - begin, column), sum.get());
  };
  builder_.branch(builder_.load(anyIrregular_, 1), [&] {
    builder_.loop(begin, end, rows_, [&](Index row) {
      builder_.branch(builder_.load(isIrregular_ + row, 1), [&] {
        builder_.loop(0, min(columns_ - first, tile_.columns()), tile_.columns(),
                      [&](Index column) { redo(row, column); });
      });
    });
  });
}

}  // namespace onnx2so::codegen
