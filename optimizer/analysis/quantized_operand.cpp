#include "optimizer/analysis/quantized_operand.h"

#include <algorithm>
#include <utility>

#include "ir/definition.h"
#include "ir/expr/substitution.h"

namespace onnx2so::analysis {
namespace {

using namespace ir;

/// How many maps `rangeOf` looks through.
constexpr int kMaxDepth = 4;

/// The value of `type` that `widened` stands for exactly, if there plainly is one.
std::optional<Scalar> narrowed(Scalar widened, DType type) {
  if (widened.is(Arithmetic::Cast) && widened.argument(0).type() == type)
    return widened.argument(0);
  const Scalar back = cast(widened, type);
  if (widened.isConstant() && cast(back, widened.type()) == widened) return back;
  return std::nullopt;
}

Interval rangeOf(Scalar element, Value map, int depth) {
  const Interval whole{Number::lowest(element.type()).bits, Number::highest(element.type()).bits};
  const auto part = [&](int which) { return rangeOf(element.argument(which), map, depth); };
  Interval range = whole;
  if (element.isConstant()) {
    range = {element.number().bits, element.number().bits};
  } else if (element.kind() == Scalar::Kind::Load) {
    const Value source = map->operands[element.operand()];
    if (source->is<Map>() && depth > 0) range = rangeOf(source->as<Map>()->body, source, depth - 1);
  } else if (element.kind() == Scalar::Kind::Guard) {
    const Interval a = part(1), b = part(2);
    range = {std::min(a.low, b.low), std::max(a.high, b.high)};
  } else if (element.is(Arithmetic::Sub)) {
    const Interval a = part(0), b = part(1);
    range = {a.low - b.high, a.high - b.low};
  } else if (element.is(Arithmetic::Cast)) {
    const DType from = element.argument(0).type();
    if (isInteger(from) && byteSize(from) == 1) range = part(0);
  }
  return range.low >= whole.low && range.high <= whole.high ? range : whole;
}

}  // namespace

std::optional<QuantizedOperand> asQuantized(Value tensor) {
  Point point = axesOf(tensor->tensorType().shape);
  std::optional<Definition> definition = definitionOf(*tensor);
  while (definition && definition->isView()) {
    point = at(definition->body.subscripts(), point);
    definition = definitionOf(*definition->inputs[definition->body.operand()]);
  }
  if (!definition || definition->combiner) return std::nullopt;

  Scalar rest = at(definition->body, point);
  const auto take = [&](Arithmetic op, int64_t neutral) {
    if (!rest.is(op)) return Scalar::integer(rest.type(), neutral);
    return std::exchange(rest, rest.argument(0)).argument(1);
  };
  const Scalar scale = take(Arithmetic::Mul, 1), wideZero = take(Arithmetic::Sub, 0);
  if (!rest.is(Arithmetic::Cast)) return std::nullopt;
  const Scalar value = rest.argument(0);
  if (value.kind() != Scalar::Kind::Load || !isInteger(value.type()) || byteSize(value.type()) != 1)
    return std::nullopt;
  const std::optional<Scalar> zero = narrowed(wideZero, value.type());
  if (!zero) return std::nullopt;
  return QuantizedOperand{definition->inputs, value, *zero, scale};
}

Interval rangeOf(Value tensor) {
  const DType type = tensor->tensorType().element;
  if (const auto* map = tensor->as<Map>()) return rangeOf(map->body, tensor, kMaxDepth);
  return {Number::lowest(type).bits, Number::highest(type).bits};
}

}  // namespace onnx2so::analysis
