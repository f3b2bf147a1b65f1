#include "codegen/cpu/online_softmax.h"

#include "codegen/loop/vector_math.h"
#include "codegen/lower/lanes.h"
#include "codegen/lower/softmax.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Address;
using loop::Value;
using loop::Variable;

}  // namespace

OnlineSoftmax::OnlineSoftmax(ElementEmitter& emitter, const SoftmaxForm& softmax,
                             const AttentionRows& rows, const ScratchRows& sums, int64_t mostRows)
    : emitter_(emitter),
      builder_(emitter.builder()),
      softmax_(softmax),
      rows_(rows),
      width_(emitter.vectors().lanesOf(DType::F32)),
      sums_(sums),
      totals_{builder_.allocate(DType::F32, mostRows * width_), width_},
      mostRows_(mostRows),
      peaks_(builder_.allocate(DType::F32, mostRows + width_)),
      factors_(builder_.allocate(DType::F32, mostRows + width_)) {}

/// A power of two that is at least the number of keys.
Scalar OnlineSoftmax::headroom() const {
  const Scalar twice = cast(Scalar::of(softmax_.attention.keys * 2 - 1), DType::F32);
  return bitcast(bitcast(twice, DType::U32) & Scalar::integer(DType::U32, 0x7f800000), DType::F32);
}

ComputedMatrix OnlineSoftmax::values() const {
  ComputedMatrix values = rows_.values();
  values.element = values.element * (Scalar::real(DType::F32, 1) / headroom());
  return values;
}

void OnlineSoftmax::forEachRow(const Block& block, const RowBody& body) {
  builder_.loop(block.firstRow, block.endRow, softmax_.attention.queries(),
                [&](Index row) { body(row, row - block.firstRow); });
}

/// What is computed once for a row is a long chain, so a vector of rows shares it. The last row is
/// repeated.
void OnlineSoftmax::forEachVectorOfRows(const Block& block, const RowBody& body) {
  const Index vectors = ceilDiv(block.endRow - block.firstRow, width_);
  builder_.loop(0, vectors, mostRows_, [&](Index vector) {
    const Index row = block.firstRow + vector * width_ + laneAxis(width_);
    body(min(row, softmax_.attention.queries() - 1), vector * width_);
  });
}

/// Sets each vector that a row has summed.
void OnlineSoftmax::forEachSum(Index place, const std::function<Value(const Address&)>& value) {
  builder_.store(totals_.at(place), value(totals_.at(place)));
  builder_.loop(ceilDiv(softmax_.attention.columns(), width_), [&](Index vector) {
    builder_.store(sums_.at(place, vector * width_), value(sums_.at(place, vector * width_)));
  });
}

/// A row whose keys are all masked by a finite number weighs them alike. So if a row's peak turns
/// out to be that low, and keys were left out, the block is done again with all of them.
void OnlineSoftmax::run(const Block& block, int64_t keysPerBlock,
                        const std::function<void(Index, Index)>& visit) {
  const Index keys = softmax_.attention.keys;
  const auto flag = [&](bool value) { return emitter_.emit(Scalar::boolean(value)); };
  const Variable maySkip(flag(true)), isPending(flag(true));
  const auto attempt = [&] {
    forEachVectorOfRows(block, [&](Index, Index place) {
      const Value ones = builder_.literal(DType::F32, {}, width_).like(1);
      builder_.store(peaks_ + place, ones.like(AttentionRows::kLowest));
      builder_.store(factors_ + place, ones);
    });
    forEachRow(block, [&](Index, Index place) {
      forEachSum(place, [&](const Address&) { return builder_.literal(DType::F32, {}, width_); });
    });
    const Variable hasSkipped(flag(false));
    builder_.loop(ceilDiv(keys, keysPerBlock), [&](Index number) {
      const Index first = number * keysPerBlock, whole = min(keys - first, keysPerBlock);
      if (softmax_.isNegligible.isConstant())
        return visit(first, builder_.let(whole, keysPerBlock + 1));
      const Variable count(builder_.valueOf(whole));
      builder_.branch(maySkip.get(), [&] { dropMaskedKeys(block, first, count, keysPerBlock); });
      hasSkipped.set(hasSkipped.get() | (count.get() < builder_.valueOf(whole)));
      const Index left = builder_.bind(count.get(), keysPerBlock + 1);
      builder_.branch(builder_.nonNegative(left - 1), [&] { visit(first, left); });
    });
    isPending.set(flag(false));
    maySkip.set(flag(false));
    forEachRow(block, [&](Index, Index place) {
      const Value peak = builder_.load(peaks_ + place, 1);
      const Value isLow = peak < peak.like(SoftmaxForm::kNegligibleLogit / 10);
      isPending.set(isPending.get() | (isLow & hasSkipped.get()));
    });
  };
  builder_.loopWhile([&] { return isPending.get(); }, attempt);

  forEachRow(block, [&](Index, Index place) {
    builder_.store(factors_ + place,
                   foldLanes(Arithmetic::Add, builder_.load(totals_.at(place), width_), 1));
  });
  forEachVectorOfRows(block, [&](Index rows, Index place) {
    const Value weight =
        weightOfPeak(emitter_, softmax_, rows_.pointAt(rows), builder_.load(peaks_ + place, width_),
                     builder_.load(factors_ + place, width_));
    builder_.store(factors_ + place, splat(weight, width_));
  });
  forEachRow(block, [&](Index row, Index place) {
    const Value weight = builder_.load(factors_ + place, 1);
    rows_.finish(row, [&](Index column, int lanes) {
      return normalised(emitter_, softmax_, builder_.load(sums_.at(place, column), lanes), weight) *
             emitter_.emit(headroom());
    });
  });
}

/// Takes keys off the end, a vector at a time, while no row of the block attends to them.
void OnlineSoftmax::dropMaskedKeys(const Block& block, Index first, const Variable& count,
                                   int64_t most) {
  const auto areMasked = [&] {
    const Variable masked(builder_.valueOf(width_ - 1) < count.get());
    builder_.branch(masked.get(), [&] {
      const Index start = builder_.bind(count.get() - builder_.valueOf(width_), most);
      forEachRow(block, [&](Index row, Index) {
        const Value lanes = emitter_.emit(
            rows_.atKey(softmax_.isNegligible, row, first + start + laneAxis(width_)));
        masked.set(masked.get() & all(lanes));
      });
    });
    return masked.get();
  };
  builder_.loopWhile(areMasked, [&] { count.set(count.get() - builder_.valueOf(width_)); });
}

/// A subnormal term adds nothing to a softmax, and would make each of its products many times
/// slower. The rows have two loops so that no exponential waits for its row's peak.
void OnlineSoftmax::update(const Block& block, const ScratchRows& scores, Index first,
                           Index count) {
  forEachRow(block, [&](Index row, Index place) {
    builder_.store(factors_ + place, rows_.storeLogits(row, scores.at(place), first, count));
  });
  forEachVectorOfRows(block, [&](Index, Index place) {
    const Value old = builder_.load(peaks_ + place, width_);
    const Value peak = greaterOf(old, builder_.load(factors_ + place, width_));
    builder_.store(peaks_ + place, peak);
    builder_.store(factors_ + place, flushedExp(old - peak));
  });
  forEachRow(block, [&](Index, Index place) {
    const Value shrinking = builder_.load(factors_ + place, 1);
    forEachSum(place, [&](const Address& sum) { return builder_.load(sum, width_) * shrinking; });
    const Value peak = builder_.load(peaks_ + place, 1);
    const Variable total(builder_.load(totals_.at(place), width_));
    const Index padded = ceilDiv(count, width_) * width_;
    forEachVector(builder_, 0, padded, padded, {2 * width_, width_}, [&](Index key, int lanes) {
      const Address logits = scores.at(place, key - laneAxis(lanes));
      const Value terms = flushedExp(builder_.load(logits, lanes) - peak);
      builder_.store(logits, terms);
      total.set(total.get() + foldLanes(Arithmetic::Add, terms, width_));
    });
    builder_.store(totals_.at(place), total.get());
  });
}

}  // namespace onnx2so::codegen
