#include "codegen/loop/small_floats.h"

#include <cmath>

#include "ir/expr/float_format.h"

namespace onnx2so::codegen::loop {
namespace {

using ir::Arithmetic;
using ir::FloatFormat;
using Kind = FloatFormat::Kind;

// Of F32.
constexpr int kFractionBits = 23;
constexpr int kBias = 127;
constexpr uint32_t kNanBits = 0x7fc00000;
constexpr uint32_t kInfinityBits = 0x7f800000;

Value asFloat(Value bits) { return bitcast(bits, DType::F32); }
Value asBits(Value real) { return bitcast(real, DType::U32); }

/// Drops the low `count` bits, rounding to the nearest even.
Value shiftRounding(Value bits, int count) {
  return (bits + bits.like((1 << (count - 1)) - 1) + ((bits >> count) & bits.like(1))) >> count;
}

int droppedBits(const FloatFormat& format) { return kFractionBits - format.fractionBits; }
/// What the exponent's field of F32 has over that of `format`, in its place.
uint32_t biasGap(const FloatFormat& format) { return (kBias - format.bias) << kFractionBits; }
double leastSubnormal(const FloatFormat& format) { return format.decode(1); }

/// `code` is a U32, and so is the result: the bits of an F32.
Value decodeSigned(Value code, const FloatFormat& format) {
  if (format.bias == kBias) return code << droppedBits(format);
  const Value magnitude = code & code.like(format.signBit() - 1);
  const Value moved = magnitude << droppedBits(format);
  const Value steps = cast(cast(magnitude, DType::I32), DType::F32);
  Value size =
      select(code.like(format.fractionMask()) < magnitude, moved + code.like(biasGap(format)),
             asBits(steps * steps.like(leastSubnormal(format))));
  const Value largest = code.like(format.largestCode());
  if (format.kind == Kind::Ieee || format.kind == Kind::HighestIsNan) {
    const Value special =
        format.kind == Kind::Ieee ? moved | code.like(kInfinityBits) : code.like(kNanBits);
    size = select(largest < magnitude, special, size);
  }
  const Value bits = size | ((code & code.like(format.signBit())) << (32 - format.bits));
  if (format.kind != Kind::NegativeZeroIsNan) return bits;
  return select(apply(Arithmetic::Eq, code, code.like(format.nanCode())), code.like(kNanBits),
                bits);
}

/// The least power of two is subnormal in F32.
Value decodePowerOfTwo(Value code, const FloatFormat& format) {
  const Value bits = apply(Arithmetic::Max, code << kFractionBits, code.like(1 << 22));
  return select(code.like(format.largestCode()) < code, code.like(kNanBits), bits);
}

/// `magnitude` is the bits of a float that is neither negative nor NaN.
Value encodeSize(Value magnitude, const FloatFormat& format) {
  const auto constant = [&](uint32_t value) { return magnitude.like(value); };
  if (format.kind == Kind::PowersOfTwo) {
    const Value nearest = (magnitude + constant(1 << 22)) >> kFractionBits;
    return select(magnitude < constant(3 << 21), constant(0), nearest);
  }
  if (format.bias == kBias) return shiftRounding(magnitude, droppedBits(format));
  // Next to this, floats are as far apart as the subnormal codes, so the addition rounds rightly.
  const Value grid = asFloat(magnitude).like(std::ldexp(leastSubnormal(format), kFractionBits));
  const Value subnormal = asBits(asFloat(magnitude) + grid) - asBits(grid);
  const Value normal = shiftRounding(magnitude - constant(biasGap(format)), droppedBits(format));
  return select(magnitude < constant(biasGap(format) + (1 << kFractionBits)), subnormal,
                apply(Arithmetic::Min, normal, constant(format.overflowCode())));
}

Value encode(Value bits, const FloatFormat& format) {
  const Value magnitude = bits & bits.like(0x7fffffff);
  Value nan = bits.like(format.nanCode());
  if (format.kind == Kind::Ieee) {
    const Value top = (magnitude >> droppedBits(format)) & bits.like(format.signBit() - 1);
    nan = apply(Arithmetic::Max, top, nan);
  }
  const Value size =
      select(bits.like(kInfinityBits) < magnitude, nan, encodeSize(magnitude, format));
  const Value code = size | ((bits >> (32 - format.bits)) & bits.like(format.signBit()));
  return format.kind == Kind::NegativeZeroIsNan ? select(bits.like(0) < size, code, size) : code;
}

/// Encodes and decodes in a third of the steps, for an IEEE format with fewer exponents than F32.
/// Next to `grid`, floats are as far apart as the format's are around the value.
Value roundInPlace(Value value, const FloatFormat& format) {
  const Value bits = asBits(value), size = apply(Arithmetic::Abs, value);
  const auto power = [&](int exponent) { return bits.like((kBias + exponent) << kFractionBits); };
  const Value leading =
      apply(Arithmetic::Max, bits & bits.like(kInfinityBits), power(1 - format.bias));
  const Value grid = asFloat(apply(Arithmetic::Min, leading, power(format.bias)) +
                             bits.like(droppedBits(format) << kFractionBits));
  const Value rounded = size + grid - grid;
  const Value limited = select(size.like(format.largest()) < rounded, size.like(INFINITY), rounded);
  return asFloat(asBits(limited) | (bits & bits.like(1U << 31)));
}

bool isNativeHalf(Value value, DType element) {
  if (element == DType::F16 && value.builder->convertsHalves) return true;
  return (element == DType::F16 || element == DType::BF16) && value.builder->isForGpu;
}

bool isSmallInteger(DType element) { return isInteger(element) && bitWidth(element) < 8; }

/// Narrows towards zero and sets the last bit if anything was lost, so that rounding the result
/// once more gives what rounding `wide` would.
Value narrowToOdd(Value wide) {
  const Value narrow = cast(wide, DType::F32), bits = asBits(narrow);
  const Value size = apply(Arithmetic::Abs, wide);
  const Value kept = cast(apply(Arithmetic::Abs, narrow), DType::F64);
  const Value one = bits.like(1);
  return asFloat(select(size < kept, (bits - one) | one, select(kept < size, bits | one, bits)));
}

}  // namespace

DType memoryTypeOf(DType element) {
  if (!isSmallFloat(element)) return registerTypeOf(element);
  return byteSize(element) == 1 ? DType::U8 : DType::U16;
}

DType registerTypeOf(DType element) {
  if (isSmallInteger(element)) return isSigned(element) ? DType::I8 : DType::U8;
  return isSmallFloat(element) ? DType::F32 : element;
}

Value fromMemory(Value stored, DType element) {
  if (isSmallInteger(element)) {
    const int unused = 8 - bitWidth(element);
    return stored << unused >> unused;
  }
  if (!isSmallFloat(element)) return stored;
  if (isNativeHalf(stored, element)) return cast(bitcast(stored, element), DType::F32);
  const FloatFormat format = formatOf(element);
  const Value code = cast(stored, DType::U32);
  return asFloat(format.kind == Kind::PowersOfTwo ? decodePowerOfTwo(code, format)
                                                  : decodeSigned(code, format));
}

Value toMemory(Value value, DType element) {
  if (isSmallInteger(element)) return value & value.like((1 << bitWidth(element)) - 1);
  if (!isSmallFloat(element)) return value;
  if (isNativeHalf(value, element)) return bitcast(cast(value, element), DType::U16);
  return cast(encode(asBits(value), formatOf(element)), memoryTypeOf(element));
}

Value roundedTo(Value value, DType element) {
  if (element == DType::F16 && !isNativeHalf(value, element))
    return roundInPlace(value, formatOf(element));
  return fromMemory(toMemory(value, element), element);
}

Value convert(Value value, DType element) {
  const DType type = registerTypeOf(element);
  if (isSmallInteger(element) && isFloat(value.type)) {
    const auto limit = [&](ir::Number number) { return value.builder->literal(type, number); };
    const Value raised =
        apply(Arithmetic::Max, cast(value, type), limit(ir::Number::lowest(element)));
    return apply(Arithmetic::Min, raised, limit(ir::Number::highest(element)));
  }
  const bool roundsTwice = isSmallFloat(element) && value.type == DType::F64;
  return roundedTo(roundsTwice ? narrowToOdd(value) : cast(value, type), element);
}

Value reinterpret(Value value, DType from, DType to) {
  return fromMemory(bitcast(toMemory(value, from), memoryTypeOf(to)), to);
}

}  // namespace onnx2so::codegen::loop
