// A quantised value is round(steps) + zero, saturated. Next to kShifter floats are whole numbers,
// so adding it rounds the steps and leaves them in the low bits, with no conversion either way.

#include "codegen/lower/rounding.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

constexpr double kShifter = 0x1.8p23;

struct Rounded {
  /// kShifter + quantized - zero
  Scalar shifted;
  /// It has the type of the quantised value.
  Scalar zero;

  /// quantized - zero, in F32 or wrapped to an integer of at most 16 bits.
  Scalar steps(DType type) const {
    if (type == DType::F32) return shifted - Scalar::real(type, kShifter);
    return cast(bitcast(shifted, DType::I32), type);
  }
};

std::optional<Rounded> asRounded(Scalar quantized) {
  const DType type = quantized.type();
  if (!quantized.is(Arithmetic::Cast) || (type != DType::I8 && type != DType::U8))
    return std::nullopt;
  Scalar whole = quantized.argument(0), offset = Scalar::real(DType::F32, 0);
  if (whole.kind() == Scalar::Kind::Select) whole = whole.argument(1);
  if (whole.type() != DType::F32 || castToQuantized(whole, type) != quantized) return std::nullopt;
  if (whole.is(Arithmetic::Add)) {
    offset = whole.argument(1);
    whole = whole.argument(0);
  }
  const Scalar zero = offset.is(Arithmetic::Cast) ? offset.argument(0) : cast(offset, type);
  if (!whole.is(Arithmetic::Round) || zero.type() != type || cast(zero, DType::F32) != offset)
    return std::nullopt;

  const auto stepsTo = [&](Number end) {
    return cast(Scalar::constant(type, end), DType::F32) - offset;
  };
  const Scalar low = stepsTo(Number::lowest(type)), high = stepsTo(Number::highest(type));
  const Scalar steps = whole.argument(0), raised = select(less(low, steps), steps, low);
  const Scalar limited = select(less(raised, high), raised, high);
  return Rounded{limited + Scalar::real(DType::F32, kShifter), zero};
}

}  // namespace

std::optional<Scalar> cheaperRounding(Scalar scalar) {
  const DType type = scalar.type();
  if (const std::optional<Rounded> quantized = asRounded(scalar))
    return quantized->steps(type) + quantized->zero;
  if (type != DType::F32 && type != DType::I16) return std::nullopt;
  const bool subtracts = scalar.is(Arithmetic::Sub);
  const Scalar widened = subtracts ? scalar.argument(0) : scalar;
  const auto quantized =
      widened.is(Arithmetic::Cast) ? asRounded(widened.argument(0)) : std::nullopt;
  const Scalar taken = subtracts ? scalar.argument(1) : Scalar::integer(type, 0);
  if (!quantized || taken != cast(quantized->zero, type)) return std::nullopt;
  return quantized->steps(type);
}

}  // namespace onnx2so::codegen
