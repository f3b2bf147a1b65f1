#include "codegen/loop/vector_math.h"

#include <limits>
#include <numbers>
#include <span>

#include "codegen/loop/double_math.h"

namespace onnx2so::codegen::loop {
namespace {

using ir::Arithmetic;

// Fitted by tools/fit_math.py. The highest power comes first.
constexpr double kExp[] = {1.375140790e-03, 8.368916341e-03, 4.166953311e-02, 1.666651846e-01,
                           4.999998860e-01};
constexpr double kLog[] = {-7.637512492e-02, 1.291354441e-01,  -1.324101729e-01,
                           1.418020923e-01,  -1.660911835e-01, 2.000206242e-01,
                           -2.500158521e-01, 3.333332427e-01,  -4.999998829e-01};
constexpr double kTanh[] = {-5.704042524e-03, 2.063786149e-02, -5.373915650e-02, 1.333143175e-01,
                            -3.333328128e-01};
constexpr double kErfNear[] = {7.882497112e-05, -8.018854994e-04, 5.189311943e-03, -2.685432880e-02,
                               1.128359746e-01, -3.761262690e-01, 1.283791659e-01};
constexpr double kErfFar[] = {1.865517102e-04,  -1.829635694e-03, 9.895253015e-03, -4.150305348e-02,
                              -8.431177975e-01, -2.638966857e+00, -1.849605516e+00};
constexpr double kExp2[] = {1.537070482e-04, 1.339984829e-03, 9.618373251e-03,
                            5.550329035e-02, 2.402264846e-01, 6.931472056e-01};
constexpr double kErfc[] = {-4.471107994e-05, 4.402441467e-04,  -1.472712343e-03, -8.012262798e-04,
                            2.827611896e-02,  -1.484914114e-01, -9.184144181e-01, -1.627908727e+00};
/// The Taylor series of sin(r) / r in r * r.
constexpr double kSin[] = {
    1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1};

// Each constant is split so that its first part times a small integer is exact.
constexpr double kLn2High = 0x1.62e4p-1, kLn2Low = std::numbers::ln2 - kLn2High;
constexpr double kPiHigh = 0x1.921fb544p+1, kPiLow = 1.2154201013012385e-10;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value polynomial(Value x, std::span<const double> coefficients, double scale = 1) {
  Value sum = x.like(coefficients.front() * scale);
  for (const double next : coefficients.subspan(1)) sum = mulAdd(sum, x, x.like(next * scale));
  return sum;
}

Value atMost(Value x, double limit) { return apply(Arithmetic::Min, x, x.like(limit)); }

/// `magnitude`, which is not negative, with the sign of `x`.
Value withSignOf(Value x, Value magnitude) {
  const Value bits = bitcast(x, DType::U32);
  return bitcast((bits & bits.like(0x80000000)) | bitcast(magnitude, DType::U32), DType::F32);
}

Value clamped(Value x, double low, double high) {
  return atMost(apply(Arithmetic::Max, x, x.like(low)), high);
}

/// Adding this rounds n to an integer, and leaves the biased exponent of 2^(n - 1) in the low bits.
constexpr double kExpShifter = 0x1.8p23 + 126;

/// 2^k exp(x) = 2^(n + k - 1) * 2 exp(r), with x = n ln 2 + r and a `shifter` of kExpShifter + k.
/// n + k must lie in [-126, 128]. At the two ends the first factor is 0, and the product overflows.
Value scaledExp(Value x, Value shifter) {
  const Value shifted = mulAdd(x, x.like(std::numbers::log2e), shifter);
  const Value n = shifted - shifter;
  const Value r = mulAdd(n, x.like(-kLn2Low), mulAdd(n, x.like(-kLn2High), x));
  const Value twice = mulAdd(mulAdd(polynomial(r, kExp, 2), r, x.like(2)), r, x.like(2));
  return twice * bitcast(bitcast(shifted, DType::U32) << 23, DType::F32);
}

Value expInRange(Value x) { return scaledExp(x, x.like(kExpShifter)); }

/// A subnormal result is computed 2^25 times too large, and rounded once as it is scaled back. Far
/// below that, as for a masked score, a factor is exactly 0: an underflow is slow on many CPUs.
Value exp(Value x) {
  const Value isLow = x < x.like(-86);
  const Value shifter = select(isLow, x.like(kExpShifter + 25), x.like(kExpShifter));
  return scaledExp(clamped(x, -104.7, 89), shifter) * select(isLow, x.like(0x1p-25), x.like(1));
}

/// log(x) = e ln 2 + log(1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
Value log(Value x) {
  const Value subnormal = x < x.like(0x1p-126);
  const Value bits = bitcast(select(subnormal, x * x.like(0x1p24), x), DType::I32);
  const Value exponent = (bits - bits.like(0x3f3504f3)) >> 23;
  const Value f = bitcast(bits - (exponent << 23), DType::F32) - x.like(1);
  const Value e = cast(exponent, DType::F32) - select(subnormal, x.like(24), x.like(0));
  const Value small = mulAdd(polynomial(f, kLog) * f, f, e * x.like(kLn2Low)) + f;
  const Value ordinary = mulAdd(e, x.like(kLn2High), small);
  const Value outside = select(x < x.like(0), x.like(std::numeric_limits<double>::quiet_NaN()),
                               select(x < x.like(0x1p-149), x.like(-kInfinity), x));
  return select((x.like(0) < x) & (x < x.like(kInfinity)), ordinary, outside);
}

Value tanh(Value x) {
  const Value size = atMost(apply(Arithmetic::Abs, x), 10), square = size * size;
  const Value near = mulAdd(polynomial(square, kTanh) * square, size, size);
  const Value far = x.like(1) - x.like(2) / (expInRange(size + size) + x.like(1));
  return withSignOf(x, select(size < x.like(0.625), near, far));
}

/// Away from 0, erf(x) = 1 - exp(P(x - 1)).
Value erf(Value x) {
  const Value size = atMost(apply(Arithmetic::Abs, x), 4);
  const Value near = mulAdd(polynomial(size * size, kErfNear), size, size);
  const Value far = x.like(1) - expInRange(polynomial(size - x.like(1), kErfFar));
  return withSignOf(x, select(size < x.like(1), near, far));
}

/// With x = n pi + r, sin(x) is sin(r) or its negative. For cos, n is an integer minus a half.
/// All of it is in double precision, and an angle too large for that goes to libm.
Value sinOrCos(Arithmetic op, Value angle) {
  const Value x = cast(angle, DType::F64);
  const Variable result(*x.builder, DType::F64, x.lanes);
  const auto reduced = [&] {
    const Value phase = x.like(op == Arithmetic::Cos ? 0.5 : 0), shifter = x.like(0x1.8p52);
    const Value shifted = mulAdd(x, x.like(std::numbers::inv_pi), phase) + shifter;
    const Value n = shifted - shifter - phase;
    const Value r = x - n * x.like(kPiHigh) - n * x.like(kPiLow);
    const Value sine = bitcast(r * polynomial(r * r, kSin), DType::U64);
    const Value sign = bitcast(shifted, DType::U64) << 63;
    result.set(bitcast(apply(Arithmetic::Xor, sine, sign), DType::F64));
  };
  x.builder->branch(all(apply(Arithmetic::Abs, x) < x.like(0x1p20)), reduced,
                    [&] { result.set(apply(op, x)); });
  return cast(result.get(), DType::F32);
}

}  // namespace

Value applyInline(Arithmetic op, Value x) {
  if (x.type == DType::F64 && !x.builder->isForGpu) return applyInlineToDoubles(op, x);
  // A GPU's library has the same bounds, and uses its special function unit. Only its sine and
  // cosine are worse: they keep a table on the stack.
  const bool isPeriodic = op == Arithmetic::Sin || op == Arithmetic::Cos;
  if (x.type != DType::F32 || (x.builder->isForGpu && !isPeriodic)) return apply(op, x);
  switch (op) {
    case Arithmetic::Exp: return exp(x);
    case Arithmetic::Log: return log(x);
    case Arithmetic::Tanh: return tanh(x);
    case Arithmetic::Erf: return erf(x);
    case Arithmetic::Sin:
    case Arithmetic::Cos: return sinOrCos(op, x);
    default: return apply(op, x);
  }
}

/// In double precision, the error of the logarithm is too small to show. The other lanes keep their
/// results when some need libm, so that none depends on its neighbours.
Value power(Value base, Value exponent) {
  if (base.type != DType::F32 || base.builder->isForGpu)
    return apply(Arithmetic::Pow, base, exponent);
  const Value logarithm = applyInlineToDoubles(Arithmetic::Log, cast(base, DType::F64));
  const Value usual = cast(
      applyInlineToDoubles(Arithmetic::Exp, logarithm * cast(exponent, DType::F64)), DType::F32);
  const Value bits = bitcast(base, DType::I32), size = apply(Arithmetic::Abs, exponent);
  const Value isUsual =
      (bits.like(-1) < bits) & (size.like(0) < size) & (size < size.like(kInfinity));
  const Variable result(usual);
  base.builder->branch(!all(isUsual), [&] {
    result.set(select(isUsual, usual, apply(Arithmetic::Pow, base, exponent)));
  });
  return result.get();
}

Value flushedExp(Value x) { return expInRange(clamped(x, -87.4, 89)); }

/// erfc(x) = 2^(x P(x)) = 2^n * 2^r.
Value onePlusErf(Value x) {
  const Value size = atMost(apply(Arithmetic::Abs, x), 4), slope = polynomial(size, kErfc);
  const Value shifter = x.like(0x1.8p23 + 127), shifted = mulAdd(size, slope, shifter);
  const Value r = mulAdd(size, slope, shifter - shifted);
  const Value power = bitcast(bitcast(shifted, DType::U32) << 23, DType::F32);
  const Value magnitude = mulAdd(-mulAdd(polynomial(r, kExp2), r, x.like(1)), power, x.like(1));
  return withSignOf(x, magnitude) + x.like(1);
}

}  // namespace onnx2so::codegen::loop
