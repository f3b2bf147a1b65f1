#include "optimizer/transform/small_integers.h"

#include <algorithm>

#include "ir/expr/substitution.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

Scalar word(Index value) { return cast(Scalar::of(value), DType::I32); }

/// Whether `body` reads that operand nowhere else, and does nothing with `load` but convert it.
bool isOnlyConverted(Scalar load, Scalar body) {
  bool all =
      load != body && std::ranges::count(loadsOf(body), load.operand(), &Scalar::operand) == 1;
  forEachPart(body, [&](Scalar part) {
    all &= part.is(Arithmetic::Cast) || std::ranges::count(part.arguments(), load) == 0;
  });
  return all;
}

/// The first element of a byte is at its low end.
Array packed(const Evaluator& evaluator, Value constant, int64_t axis) {
  const auto& [type, shape, layout] = constant->tensorType();
  const int bits = bitWidth(type), perByte = 8 / bits;
  Shape bytes = shape;
  bytes[axis] = ceilDiv(shape[axis], perByte);
  Scalar byte = word(0);
  for (int place = 0; place < perByte; ++place) {
    Point point = axesOf(bytes);
    point[axis] = min(point[axis] * perByte + place, shape[axis] - 1);
    const Scalar element = cast(Scalar::load(0, type, point), DType::I32) & word((1 << bits) - 1);
    byte = byte | apply(Arithmetic::Shl, element, word(int64_t{place} * bits));
  }
  return evaluator.evaluate({{constant}, cast(byte, DType::U8)}, bytes,
                            {&constant->as<Constant>()->value, 1});
}

/// What `load` reads, as an I32.
Scalar unpacked(Scalar load, int64_t axis) {
  const int bits = bitWidth(load.type()), perByte = 8 / bits;
  Point point = load.subscripts();
  const Index shift = mod(point[axis], perByte) * bits;
  point[axis] = floorDiv(point[axis], perByte);
  const Scalar byte = cast(Scalar::load(load.operand(), DType::U8, point), DType::I32);
  if (!isSigned(load.type()))
    return apply(Arithmetic::Shr, byte, word(shift)) & word((1 << bits) - 1);
  const Scalar atTop = apply(Arithmetic::Shl, byte, word(32 - bits - shift));
  return apply(Arithmetic::Shr, atTop, word(32 - bits));
}

}  // namespace

void shareBytes(Builder& builder, const Evaluator& evaluator, Definition& decoding, Index along) {
  const Scalar body = decoding.body;
  decoding.body = Substitution().setLoads([&](Scalar load, const Point& subscripts) {
    const Scalar same = Scalar::load(load.operand(), load.type(), subscripts);
    const auto found = std::ranges::find(subscripts, along);
    Value& input = decoding.inputs[load.operand()];
    const bool isSmall = isInteger(load.type()) && bitWidth(load.type()) < 8;
    if (!isSmall || !input->is<Constant>() || found == subscripts.end() ||
        !isOnlyConverted(load, body))
      return same;
    input = builder.constant(packed(evaluator, input, found - subscripts.begin())).value();
    return unpacked(same, found - subscripts.begin());
  })(body);
}

}  // namespace onnx2so::transform
