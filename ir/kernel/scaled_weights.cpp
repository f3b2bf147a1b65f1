#include "ir/kernel/scaled_weights.h"

#include <algorithm>

#include "ir/expr/substitution.h"

namespace onnx2so::ir {
namespace {

using enum DType;

/// More than any body has.
constexpr int kSpareAxis = 1024;

Index extentOf(Index axis) { return axis.isConstant() ? 1 : axis.atom()->extent(); }

/// Sets `words` and `bits`, if `code` is an element of a tensor or a field of its bytes.
bool findWords(Scalar code, Index k, ScaledWeights& found) {
  const std::vector<Scalar> loads = loadsOf(code);
  if (loads.size() != 1) return false;
  const Scalar words = found.words = loads[0], wide = cast(words, I32);
  const auto liesAlong = [&](Index subscript) {
    const Point& place = words.subscripts();
    return std::ranges::count(place, subscript) == 1 &&
           std::ranges::count_if(place, [&](Index other) { return other.dependsOn(k); }) == 1;
  };
  found.bits = bitWidth(words.type());
  if (code == cast(words, F32) || code == cast(wide, F32)) return liesAlong(k);
  for (const int bits : {4, 2}) {
    found.bits = bits;
    const Scalar shift = cast(Scalar::of(mod(k, 8 / bits) * bits), I32);
    const Scalar field =
        apply(Arithmetic::Shr, wide, shift) & Scalar::integer(I32, (1 << bits) - 1);
    if (code == cast(field, F32)) return liesAlong(floorDiv(k, 8 / bits));
  }
  return false;
}

/// The longest run along `axis` in which none of `parts` changes.
Index runAlong(Index axis, std::span<const Scalar> parts) {
  const auto moves = [](Scalar part, Index along) { return part.dependsOn(along); };
  if (std::ranges::none_of(parts, [&](Scalar part) { return moves(part, axis); }))
    return extentOf(axis);
  const int64_t extent = extentOf(axis).value();
  for (int64_t run = std::min(extent / 2, ScaledWeights::kLongestBlock); run > 1; --run) {
    if (extent % run != 0) continue;
    const Index place = Index::axis(kSpareAxis, run);
    Substitution split;
    split.set(axis, Index::axis(kSpareAxis + 1, extent / run) * run + place);
    if (std::ranges::none_of(parts, [&](Scalar part) { return moves(split(part), place); }))
      return run;
  }
  return 1;
}

Shape blockOf(const Point& along, std::span<const Scalar> parts) {
  Shape block(along.size(), 1);
  for (size_t axis = along.size(); axis-- > 0;) {
    block[axis] = runAlong(along[axis], parts);
    if (block[axis] != extentOf(along[axis])) break;
  }
  return block;
}

}  // namespace

std::optional<ScaledWeights> scaledWeightsOf(Scalar weight, const Point& along, Index column,
                                             Precision precision, const Target& target) {
  const auto isFixed = [](Index axis) { return extentOf(axis).constant().value_or(0) > 0; };
  const auto readsData = [](Scalar load) {
    return std::ranges::any_of(load.subscripts(), &Index::readsData);
  };
  if ((precision != Precision::Int8 && precision != Precision::Int16) || weight.type() != F32 ||
      !weight.is(Arithmetic::Mul) || !std::ranges::all_of(along, isFixed) ||
      std::ranges::any_of(loadsOf(weight), readsData))
    return std::nullopt;
  ScaledWeights found{.words = weight, .scale = weight};
  if (weight.argument(0).is(Arithmetic::Mul) && !weight.argument(1).dependsOn(column)) {
    found.balance = weight.argument(1);
    weight = weight.argument(0);
  }
  found.scale = weight.argument(1);
  std::vector<Scalar> ofBlock{found.scale};
  Scalar code = weight.argument(0);
  if (code.is(Arithmetic::Sub)) {
    found.zero = ofBlock.emplace_back(code.argument(1));
    code = code.argument(0);
  }
  if (!findWords(code, along.back(), found) ||
      found.words.type() != (precision == Precision::Int16 ? I16 : U8))
    return std::nullopt;

  found.block = blockOf(along, ofBlock);
  found.instruction =
      found.bits == 16 ? instructionForInt16(target) : &instructionForBytes(target, found.bits);
  if (found.instruction == nullptr || found.instruction->isPlain() ||
      mod(found.block.back(), found.instruction->tile.depth * found.codesPerWord()) != 0 ||
      product(found.block).value() > ScaledWeights::kLongestBlock)
    return std::nullopt;
  return found;
}

/// Codes of fewer than 8 bits are of either signedness, and their products cannot saturate.
const Instruction& instructionForBytes(const Target& target, int bits) {
  const Index depth = bits < 8 ? Instruction::kCheckedDepth : Instruction::kCheckedDepth / 2;
  return std::max(target.instructionFor({I8, U8, I32, depth}),
                  target.instructionFor({I8, I8, I32, depth}),
                  [](const Instruction& a, const Instruction& b) { return a.rate < b.rate; });
}

const Instruction* instructionForBfloat16(const Target& target, Index depth, bool mayStage) {
  const Instruction& found =
      target.instructionFor({BF16, BF16, F32, depth, Precision::BF16, false, mayStage});
  return found.isPlain() ? nullptr : &found;
}

std::optional<Scalar> bfloat16Of(Scalar weight, Precision precision) {
  if (precision != Precision::BF16 || weight.type() != F32 || !weight.is(Arithmetic::Cast))
    return std::nullopt;
  const Scalar stored = weight.argument(0);
  const bool suits = stored.kind() == Scalar::Kind::Load && stored.type() == BF16;
  return suits ? std::optional(stored) : std::nullopt;
}

const Instruction* instructionForInt16(const Target& target) {
  const Instruction& integers = target.instructionFor({I16, I16, I32, 2});
  return integers.rate > target.instructionFor({F32, F32, F32, 1}).rate ? &integers : nullptr;
}

}  // namespace onnx2so::ir
