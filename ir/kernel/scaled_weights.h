// A sum of products in floats, of which each block is summed in integers:
//
//     sum of x * w  =  sum over blocks of  factor * scale * (sum of q * (code - zero))
//
// The weights are stored as `(code - zero) * scale`, perhaps times a `balance`. A kernel rounds
// each block of a row of its input, times the balance, to `q * factor`.
//
// With Precision::Int8, q and the codes are bytes. With Precision::Int16 they have 16 bits, and it
// is their Euclidean norms that are limited. By Cauchy and Schwarz no sum can then overflow.
#pragma once

#include <optional>

#include "ir/expr/scalar.h"
#include "ir/target/target.h"

namespace onnx2so::ir {

struct ScaledWeights {
  /// Rounding adds up to half the root of a block's length to its norm.
  static constexpr int64_t kLongestBlock = 1024;
  static constexpr double kInputNorm = 0x1p15 - 17, kWeightNorm = 0x1p16 - 17;

  /// The load of the codes. Neighbours along the sum share a byte if they have under 8 `bits`, from
  /// its low end on.
  Scalar words;
  int bits;
  /// These are the same throughout a block.
  std::optional<Scalar> zero;
  Scalar scale;
  /// It is the same for all columns.
  std::optional<Scalar> balance;
  /// The extent of a block along each axis of the sum. Its elements are consecutive.
  Shape block;
  const Instruction* instruction;

  int codesPerWord() const { return std::max(8 / bits, 1); }
};

/// `weight` is in the axes `along` of a sum, and in `column`. Gives nothing unless it has that form
/// and the target can sum it so within `precision`.
std::optional<ScaledWeights> scaledWeightsOf(Scalar weight, const Point& along, Index column,
                                             Precision precision, const Target& target);

/// The instruction for Precision::Int16, if it is faster than that for floats.
const Instruction* instructionForInt16(const Target& target);
/// That for Precision::Int8, with codes of so many bits.
const Instruction& instructionForBytes(const Target& target, int bits);

/// Precision::BF16 needs no scales. This is the load of the weights if they are stored so, and the
/// input may be rounded to meet them.
std::optional<Scalar> bfloat16Of(Scalar weight, Precision precision);
const Instruction* instructionForBfloat16(const Target& target, Index depth, bool mayStage = true);

}  // namespace onnx2so::ir
