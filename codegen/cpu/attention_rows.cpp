#include "codegen/cpu/attention_rows.h"

#include <cmath>

#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {

using namespace ir;
using loop::Address;
using loop::Value;
using loop::Variable;

namespace {

Value greatestLane(Value vector) {
  if (vector.lanes == 1) return vector;
  const std::vector<Value> halves = rowsOf(asTile(vector, 2));
  return greatestLane(greaterOf(halves[0], halves[1]));
}

}  // namespace

/// A model that rounds each weight to a narrow type needs the weights themselves.
bool isOnline(const kind::Attention& attention) {
  bool rounds = false;
  forEachPart(attention.form.output.input, [&](Scalar part) {
    rounds |= part.is(Arithmetic::Cast) && isSmallFloat(part.type());
  });
  return attention.softmax && !rounds;
}

AttentionRows::AttentionRows(ElementEmitter& emitter, const kind::Attention& attention)
    : emitter_(emitter),
      form_(attention.form),
      softmax_(attention.softmax),
      width_(emitter.vectors().lanesOf(form_.score.type())) {}

Point AttentionRows::pointAt(Index row, Index column) const {
  Point point = head;
  point.insert(point.end(), {row, column});
  return point;
}

Scalar AttentionRows::atKey(Scalar scalar, Index row, Index key) const {
  return Substitution().set(form_.key, key)(at(scalar, pointAt(row)));
}

ComputedMatrix AttentionRows::keys() const {
  return {at(form_.keyElement, pointAt(0)), form_.k, form_.depth, form_.key, form_.keys};
}

ComputedMatrix AttentionRows::values() const {
  const Index column = axesOf(form_.resultShape()).back();
  return {at(*form_.output.weight, pointAt(0, column)), form_.key, form_.keys, column,
          form_.columns()};
}

void AttentionRows::copyQuery(Index row, const loop::Address& to) const {
  const Scalar query = at(form_.query, pointAt(row));
  forEachVector(emitter_.builder(), 0, form_.depth, form_.depth, {width_, 1},
                [&](Index k, int lanes) {
                  const loop::Value part = emitter_.emit(Substitution().set(form_.k, k)(query));
                  emitter_.builder().store(to + (k - laneAxis(lanes)), splat(part, lanes));
                });
}

/// A subnormal term adds nothing to a softmax, and would make each of its products many times
/// slower.
void AttentionRows::weigh(Index row, const loop::Address& scores) const {
  const Scalar weight = at(form_.output.input, pointAt(row));
  emitter_.when(nonNegative(form_.keys - 1), [&] {
    emitter_.remember(at(form_.score, pointAt(row)), form_.key, scores);
    emitter_.flushExp(softmax_.has_value());
    emitter_.keepCostlyParts(weight, form_.key);
    emitter_.storeRow(weight, form_.key, scores);
    emitter_.flushExp(false);
  });
}

Value AttentionRows::storeLogits(Index row, const Address& scores, Index first, Index count) const {
  loop::Builder& builder = emitter_.builder();
  const Value lowest = emitter_.emit(Scalar::real(DType::F32, kLowest));
  const std::vector<int> widths{2 * width_, 1};
  const Variable ofVectors(splat(lowest, widths[0])), ofRest(lowest);
  forEachVector(builder, 0, count, count, widths, [&](Index key, int lanes) {
    const Address place = scores + (key - laneAxis(lanes));
    emitter_.define(atKey(form_.score, row, first + key), builder.load(place, lanes));
    emitter_.prefetch(atKey(softmax_->logit, row, first + count + key));
    const Value logit = splat(emitter_.emit(atKey(softmax_->logit, row, first + key)), lanes);
    if (softmax_->logit != form_.score) builder.store(place, logit);
    const Variable& peak = lanes == 1 ? ofRest : ofVectors;
    peak.set(greaterOf(peak.get(), logit));
  });
  builder.store(scores + count, splat(lowest.like(-INFINITY), width_));
  return greaterOf(greatestLane(ofVectors.get()), ofRest.get());
}

void AttentionRows::finish(Index row, const std::function<loop::Value(Index, int)>& sums) const {
  const Index columns = form_.columns();
  forEachVector(emitter_.builder(), 0, columns, columns, {width_, 1}, [&](Index column, int lanes) {
    emitter_.finish(form_.output, pointAt(row, column), {sums(column - laneAxis(lanes), lanes)});
  });
}

void AttentionRows::finish(Index row, const ScratchRows& sums) const {
  finish(row, [&](Index column, int lanes) {
    return emitter_.builder().load(sums.at(0, column), lanes);
  });
}

}  // namespace onnx2so::codegen
