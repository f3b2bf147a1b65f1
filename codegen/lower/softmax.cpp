#include "codegen/lower/softmax.h"

#include <cmath>

#include "ir/expr/substitution.h"

namespace onnx2so::codegen {

using loop::Value;

namespace {

Value isZero(Value value) { return apply(ir::Arithmetic::Eq, value, value.like(0)); }

}  // namespace

/// Only a row that is wholly masked has a total of 0.
Value weightOfPeak(ElementEmitter& emitter, const ir::SoftmaxForm& softmax, const ir::Point& point,
                   Value peak, Value total) {
  const Value maximum = select(isZero(total), peak.like(-INFINITY), peak);
  emitter.define(at(softmax.maximum, point), maximum);
  emitter.define(at(softmax.logit, point), maximum);
  emitter.define(at(softmax.sum, point), total * emitter.emit(at(softmax.term, point)));
  return emitter.emit(at(softmax.attention.output.input, point));
}

Value normalised(ElementEmitter& emitter, const ir::SoftmaxForm& softmax, Value weighted,
                 Value weightOfPeak) {
  const Value isEmpty = emitter.emit(nonNegative(-softmax.attention.keys));
  return select(isZero(weightOfPeak) | isEmpty, weighted.like(0), weighted * weightOfPeak);
}

}  // namespace onnx2so::codegen
