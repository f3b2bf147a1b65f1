#include "ir/known_values.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/expr/substitution.h"

namespace onnx2so::ir {
namespace {

/// Enough for shapes, pads and axes. Larger tensors are left to constant folding.
constexpr int64_t kMaxKnown = 32;
constexpr int64_t kMaxSteps = 256;

bool isKnown(Value tensor) {
  return tensor->is<Constant>() || (tensor->is<Map>() && tensor->operands.empty());
}

}  // namespace

std::optional<Scalar> knownElement(Value tensor, const Point& point) {
  if (!isKnown(tensor) || std::ranges::any_of(point, &Index::readsData)) return std::nullopt;
  const TensorType& type = tensor->tensorType();
  const Index position = linearize(point, type.shape);
  if (const auto* constant = tensor->as<Constant>()) {
    const int64_t place = constant->value.count() == 1 ? 0 : position.constant().value_or(-1);
    if (place < 0 || place >= constant->value.count()) return std::nullopt;
    return Scalar::constant(type.element, constant->value.at(place));
  }
  const Scalar body = tensor->as<Map>()->body;
  const bool isCheap = position.isConstant() || body.arguments().empty();
  return isCheap ? std::optional(at(body, point)) : std::nullopt;
}

std::optional<std::vector<Scalar>> knownElements(const Definition& definition, const Shape& shape) {
  const int64_t count = product(shape).constant().value_or(INT64_MAX);
  const int64_t steps = product(definition.extents).constant().value_or(INT64_MAX);
  if (count > kMaxKnown || steps > kMaxSteps || count * steps > kMaxSteps) return std::nullopt;
  if (!staticDims(shape) || !std::ranges::all_of(definition.inputs, isKnown)) return std::nullopt;

  bool complete = true;
  const auto readKnown = [&](Scalar load, const Point& subscripts) {
    const auto element = knownElement(definition.inputs[load.operand()], subscripts);
    complete &= element.has_value();
    return element.value_or(load);
  };
  std::vector<Scalar> elements;
  for (int64_t position = 0; position < count && complete; ++position) {
    std::optional<Scalar> total;
    for (int64_t step = 0; step < steps; ++step) {
      Point point = delinearize(position, shape);
      std::ranges::copy(delinearize(step, definition.extents), std::back_inserter(point));
      const Scalar part = Substitution().setAxes(point).setLoads(readKnown)(definition.body);
      total = total && definition.combiner ? apply(*definition.combiner, *total, part) : part;
    }
    elements.push_back(total.value_or(
        identityOf(definition.combiner.value_or(Arithmetic::Max), definition.body.type())));
  }
  return complete ? std::optional(elements) : std::nullopt;
}

Scalar pick(Index position, std::span<const Scalar> elements) {
  if (elements.size() == 1) return elements[0];
  const auto half = std::ssize(elements) / 2;
  return select(nonNegative(half - 1 - position), pick(position, elements.first(half)),
                pick(position - half, elements.subspan(half)));
}

Attributes withElements(DType element, const Shape& shape, std::span<const Scalar> elements) {
  const auto dims = staticDims(shape);
  ONNX2SO_CHECK(dims && product(shape) == std::ssize(elements));
  ONNX2SO_CHECK(std::ranges::all_of(elements, [&](Scalar e) { return e.type() == element; }));
  if (!std::ranges::all_of(elements, &Scalar::isConstant)) {
    return Map{shape, pick(linearize(axesOf(shape), shape), elements)};
  }
  std::vector<Number> numbers;
  for (const Scalar scalar : elements) numbers.push_back(scalar.number());
  return Constant{Array::ofNumbers(element, dims.value_or(std::vector<int64_t>{}), numbers)};
}

}  // namespace onnx2so::ir
