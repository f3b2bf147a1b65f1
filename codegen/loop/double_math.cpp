#include "codegen/loop/double_math.h"

#include <cmath>
#include <numbers>

namespace onnx2so::codegen::loop {
namespace {

using ir::Arithmetic;

/// The first part times an exponent is exact.
constexpr double kLn2High = 0x1.62e42fee00000p-1, kLn2Low = 0x1.a39ef35793c76p-33;
/// Adding this rounds to an integer, and leaves that in the low bits.
constexpr double kShifter = 0x1.8p52;

/// The sum of coefficient(k) * x^k for k below `terms`, as two chains that run side by side.
Value series(Value x, int terms, double (*coefficient)(int)) {
  const Value square = x * x;
  const auto chain = [&](int last) {
    Value sum = x.like(coefficient(last));
    for (int k = last - 2; k >= 0; k -= 2) sum = mulAdd(sum, square, x.like(coefficient(k)));
    return sum;
  };
  const Value odd = chain(terms - 1 - terms % 2);
  return mulAdd(odd, x, chain(terms - 2 + terms % 2));
}

Value nearestInteger(Value x) { return x + x.like(kShifter) - x.like(kShifter); }

/// For an integer in [-1022, 1023].
Value powerOfTwo(Value n) {
  return bitcast(bitcast(n + n.like(kShifter + 1023), DType::U64) << 52, DType::F64);
}

/// x = n ln 2 + r. Gives n and exp(r) - 1, by its Taylor series.
std::pair<Value, Value> reduced(Value x) {
  const Value n = nearestInteger(x * x.like(std::numbers::log2e));
  const Value r = mulAdd(n, x.like(-kLn2Low), mulAdd(n, x.like(-kLn2High), x));
  const Value rest = series(r, 12, [](int k) { return 1 / std::tgamma(k + 3); });
  return {n, mulAdd(rest, r * r, r)};
}

/// 2^n is applied in halves, so that the result may overflow or be subnormal.
Value exp(Value x) {
  const auto [n, small] =
      reduced(apply(Arithmetic::Min, apply(Arithmetic::Max, x, x.like(-746)), x.like(710)));
  const Value half = nearestInteger(n * x.like(0.5));
  return (small + x.like(1)) * powerOfTwo(half) * powerOfTwo(n - half);
}

/// tanh(x) = t / (t + 2), with t = exp(2 x) - 1.
Value tanh(Value x) {
  const Value size = apply(Arithmetic::Min, apply(Arithmetic::Abs, x), x.like(20));
  const auto [n, small] = reduced(size + size);
  const Value power = powerOfTwo(n), t = mulAdd(power, small, power - x.like(1));
  const Value sign = bitcast(x, DType::U64) >> 63 << 63;
  return bitcast(sign | bitcast(t / (t + x.like(2)), DType::U64), DType::F64);
}

/// x = 2^e (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). Then log(1 + f) = 2 atanh(s), with
/// s = f / (2 + f), whose first term 2 s is f - s f.
Value log(Value x) {
  const Value subnormal = x < x.like(0x1p-1022), one = x.like(1);
  const Value bits = bitcast(select(subnormal, x * x.like(0x1p54), x), DType::U64);
  const Value oneBits = bitcast(one, DType::U64);
  const Value biased = (bits + oneBits - bitcast(x.like(std::sqrt(0.5)), DType::U64)) >> 52;
  const Value f = bitcast(bits + oneBits - (biased << 52), DType::F64) - one;
  const Value e = bitcast(biased | bitcast(x.like(0x1p52), DType::U64), DType::F64) -
                  select(subnormal, x.like(0x1p52 + 1023 + 54), x.like(0x1p52 + 1023));
  const Value s = f / (f + x.like(2)), square = s * s;
  const Value rest = square * series(square, 10, [](int k) { return 2.0 / (2 * k + 3); });
  const Value ordinary = mulAdd(e, x.like(kLn2High), f + mulAdd(s, rest - f, e * x.like(kLn2Low)));
  const Value outside =
      select(x < x.like(0), x.like(NAN), select(x < x.like(0x1p-1074), x.like(-INFINITY), x));
  return select((x.like(0) < x) & (x < x.like(INFINITY)), ordinary, outside);
}

}  // namespace

Value applyInlineToDoubles(Arithmetic op, Value x) {
  switch (op) {
    case Arithmetic::Exp: return exp(x);
    case Arithmetic::Log: return log(x);
    case Arithmetic::Tanh: return tanh(x);
    default: return apply(op, x);
  }
}

}  // namespace onnx2so::codegen::loop
