#include "codegen/cuda/schedule/online_softmax.h"

#include <cmath>
#include <numbers>

#include "codegen/lower/lanes.h"
#include "codegen/lower/softmax.h"
#include "ir/definition.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {

using namespace ir;
using loop::Value;

Point pointOfHead(Point head, std::initializer_list<Index> rest) {
  head.insert(head.end(), rest);
  return head;
}

Value greaterOf(Value a, Value b) {
  return a.builder->intrinsic("fmaxf", {}, {a, b}, DType::F32, 1);
}

Value termOf(const SoftmaxForm& softmax, Value reduced, Value peak, int bias) {
  const Value difference = reduced - peak;
  const Value power = mulAdd(difference, difference.like(softmax.slope * std::numbers::log2e),
                             difference.like(bias));
  Value term = power;
  for (int lane = 0; lane < power.lanes; ++lane) {
    const Value one =
        power.builder->intrinsic("flushedExp2", {}, {extract(power, lane)}, DType::F32, 1);
    term = power.lanes == 1 ? one : insert(term, one, lane);
  }
  return term;
}

PartialRow merged(const SoftmaxForm& softmax, std::span<const PartialRow> parts) {
  if (parts.size() == 1) return parts[0];
  PartialRow all{parts[0].peak, parts[0].total.like(0), parts[0].weighted.like(0)};
  for (const PartialRow& part : parts.subspan(1)) all.peak = greaterOf(all.peak, part.peak);
  for (const PartialRow& part : parts) {
    const Value factor = termOf(softmax, part.peak, all.peak);
    all.total = mulAdd(part.total, factor, all.total);
    all.weighted = mulAdd(part.weighted, factor, all.weighted);
  }
  return all;
}

Value normalised(ThreadBlock& block, const SoftmaxForm& softmax, const Point& point,
                 const PartialRow& row) {
  const Value peak = row.peak * row.peak.like(softmax.slope);
  return codegen::normalised(block.emitter(), softmax, row.weighted,
                             weightOfPeak(block.emitter(), softmax, point, peak, row.total));
}

Value recomputed(ThreadBlock& block, const SoftmaxForm& softmax, const Point& point) {
  const AttentionForm& attention = softmax.attention;
  ElementEmitter& emitter = block.emitter();
  const auto reduce = [&](Arithmetic combiner, int lanes, Index extent,
                          const std::function<Scalar(Index)>& stepAt) {
    const loop::Variable total(splat(emitter.emit(identityOf(combiner, DType::F32)), lanes));
    block.builder().loop(extent, [&](Index k) {
      block.keepRolled();
      const Scalar step = stepAt(k);
      total.set(emitter.accumulate(combiner, total.get(), step));
    });
    return total.get();
  };
  const auto overKeys = [&](Arithmetic combiner, int lanes, Scalar step) {
    return reduce(combiner, lanes, attention.keys, [&](Index key) {
      const Point own = pointOfHead(point, {key});
      emitter.define(at(attention.score, own),
                     reduce(Arithmetic::Add, 1, attention.depth, [&](Index k) {
                       return at(attention.query * attention.keyElement, pointOfHead(own, {k}));
                     }));
      return at(step, own);
    });
  };
  emitter.define(at(softmax.maximum, point), overKeys(Arithmetic::Max, 1, softmax.logit));
  emitter.define(at(softmax.sum, point), overKeys(Arithmetic::Add, 1, softmax.term));
  return overKeys(Arithmetic::Add, widthOf(laneAmong(point.back().variables())),
                  attention.output.input * *attention.output.weight);
}

}  // namespace onnx2so::codegen::cuda
