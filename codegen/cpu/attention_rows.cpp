#include "codegen/cpu/attention_rows.h"

#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {

using namespace ir;

AttentionRows::AttentionRows(ElementEmitter& emitter, const kind::Attention& attention)
    : emitter_(emitter),
      form_(attention.form),
      isSoftmax_(attention.softmax.has_value()),
      width_(emitter.vectors().lanesOf(form_.score.type())) {}

Point AttentionRows::pointAt(Index row, Index column) const {
  Point point = head;
  point.insert(point.end(), {row, column});
  return point;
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
    emitter_.flushExp(isSoftmax_);
    emitter_.keepCostlyParts(weight, form_.key);
    emitter_.storeRow(weight, form_.key, scores);
    emitter_.flushExp(false);
  });
}

void AttentionRows::finish(Index row, const std::function<loop::Value(Index, int)>& sums) const {
  const Index columns = form_.columns();
  forEachVector(emitter_.builder(), 0, columns, columns, {width_, 1}, [&](Index column, int lanes) {
    emitter_.finish(form_.output, pointAt(row, column), {sums(column - laneAxis(lanes), lanes)});
  });
}

void AttentionRows::finish(Index row, const ScratchRows& sums, int64_t parts) const {
  loop::Builder& builder = emitter_.builder();
  finish(row, [&](Index column, int lanes) {
    loop::Value sum = builder.load(sums.at(0, column), lanes);
    for (int64_t k = 1; k < parts; ++k) sum = sum + builder.load(sums.at(k, column), lanes);
    return sum;
  });
}

}  // namespace onnx2so::codegen
