#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/dtype.h"

namespace onnx2so::ir {

/// What a matmul or a convolution allows its float32 operands to be rounded to. Its accumulators
/// stay in float32. It is a permission: the interpreter never rounds, and a target may not.
///
/// Int8 means bytes that share a scale with their neighbours along the sum. Int16 is also a
/// promise, which only ScaleWeights makes: see "ir/kernel/scaled_weights.h".
enum class Precision : uint8_t { F32, Tf32, F16, BF16, Int8, Int16 };

/// "f32", "tf32", "f16", "bf16", "int8" or "int16".
std::string_view nameOf(Precision precision);
std::optional<Precision> precisionNamed(std::string_view name);

/// Whether `accuracy` is at least that of `wanted`. TF32 has the digits of F16 and the range of
/// BF16, so it satisfies both, but neither of those satisfies the other.
constexpr bool satisfies(Precision accuracy, Precision wanted) {
  return accuracy == wanted || (accuracy <= Precision::Tf32 && accuracy < wanted);
}

/// The most that rounding changes an operand by, as a share of a typical one.
double unitRoundoffOf(Precision precision);

/// The lowest precision that satisfies both.
constexpr Precision common(Precision a, Precision b) {
  if (satisfies(a, b)) return a;
  return satisfies(b, a) ? b : Precision::Tf32;
}

/// The narrowest type that holds an operand of that precision.
constexpr DType storageTypeOf(Precision precision) {
  if (precision == Precision::F16) return DType::F16;
  return precision == Precision::BF16 ? DType::BF16 : DType::F32;
}

/// Operands are rounded only if at least this many products are summed. Tensor cores gain nothing
/// on fewer, and such a matmul is often arithmetic on coordinates, as the positions times the
/// frequencies of a rotary embedding are.
inline constexpr int64_t kLeastDepthToRound = 16;

/// Whether an operand may be rounded before it is multiplied by `scale`, and not after. Attention's
/// scales pass. A model with a larger one may need it to bring the operand into range.
constexpr bool isModerateScale(double scale) { return scale >= 1.0 / 32 && scale <= 32; }

}  // namespace onnx2so::ir
