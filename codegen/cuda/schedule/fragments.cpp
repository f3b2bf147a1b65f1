#include "codegen/cuda/schedule/fragments.h"

#include <fmt/core.h>

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using loop::Value;

/// The bits of a float that a TF32 lacks.
constexpr int kDroppedBits = 13;

}  // namespace

Value pairOf(Value vector, int first) {
  return joined(std::array{extract(vector, first), extract(vector, first + 1)});
}

Value joined(std::span<const Value> parts) {
  const int each = parts[0].lanes, lanes = each * static_cast<int>(parts.size());
  if (parts.size() == 1) return parts[0];
  Value whole = parts[0].builder->literal(parts[0].type, {}, lanes);
  for (int k = 0; k < lanes; ++k) whole = insert(whole, extract(parts[k / each], k % each), k);
  return whole;
}

TensorCores::TensorCores(ThreadBlock& block, const Instruction* mma)
    : builder_(block.builder()), mma_(mma), lane_(mod(block.thread(), kWarp)) {}

Fragment TensorCores::loadLeft(const Tile& tile, Index line, Index step) {
  return load(tile, line, step, Side::Left);
}

Fragment TensorCores::loadRight(const Tile& tile, Index line, Index step) {
  return load(tile, line, step, Side::Right);
}

Fragment TensorCores::loadRightFor(const Tile& tile, Index line, Index step) {
  return load(tile, line, step, Side::RightOfAccumulators);
}

/// The four matrices come in the order in which an mma wants them in neighbouring registers: on the
/// left down and then along K, and on the right the other way round.
Fragment TensorCores::load(const Tile& tile, Index line, Index step, Side side) {
  const int size = byteSize(tile.element), perMatrix = kVectorBytes / size;
  const auto down = [&](Index k) { return side == Side::Left ? mod(k, 2) : floorDiv(k, 2); };
  const auto along = [&](Index k) { return side == Side::Left ? floorDiv(k, 2) : mod(k, 2); };
  if (size == 2 || (tile.isKMajor && side != Side::RightOfAccumulators)) {
    // Each eight threads point at the rows in memory of one matrix.
    const Index matrix = floorDiv(lane_, 8), own = mod(lane_, 8);
    const Value words =
        builder_.intrinsic(tile.isKMajor ? "loadMatrices" : "loadMatricesTransposed",
                           {tile.at(line + down(matrix) * 8 + (tile.isKMajor ? own : 0),
                                    step + along(matrix) * perMatrix + (tile.isKMajor ? 0 : own))},
                           {}, DType::U32, 4);
    return size == 4 ? rounded(bitcast(words, DType::F32)) : Fragment{words, {}, tile.element};
  }
  std::vector<Value> floats;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const Index own = side == Side::RightOfAccumulators ? column() + along(matrix)
                                                        : along(matrix) * perMatrix + mod(lane_, 4);
    floats.push_back(builder_.load(tile.at(line + down(matrix) * 8 + row(), step + own), 1));
  }
  return rounded(joined(floats));
}

/// Rounding by integers is cheaper than the conversion, but makes 0 of some NaNs. That does no harm
/// if the remainder is kept, which is then a NaN.
Fragment TensorCores::rounded(Value floats) {
  if (isSplit(mma_)) {
    const Value bits = bitcast(floats, DType::U32);
    const Value high = (bits + bits.like(1 << (kDroppedBits - 1))) & bits.like(~0U << kDroppedBits);
    return {high, bitcast(floats - bitcast(high, DType::F32), DType::U32), DType::F32};
  }
  std::vector<Value> words;
  for (int k = 0; k < floats.lanes; ++k)
    words.push_back(builder_.intrinsic("packTf32", {}, {extract(floats, k)}, DType::U32, 1));
  return {joined(words), {}, DType::F32};
}

Fragment TensorCores::leftFrom(std::span<const Value> accumulators, DType type) {
  std::vector<Value> words;
  if (type == DType::F32) {
    for (const int lane : {0, 2, 1, 3}) words.push_back(extract(accumulators[0], lane));
    return rounded(joined(words));
  }
  for (int k = 0; k < 4; ++k) {
    words.push_back(builder_.intrinsic(fmt::format("pack{}", mma_->intrinsic), {},
                                       {pairOf(accumulators[k / 2], k % 2 * 2)}, DType::U32, 1));
  }
  return {joined(words), {}, type};
}

void TensorCores::multiply(std::span<const Fragment> left, std::span<const Fragment> right,
                           std::span<Value> accumulators) {
  const std::string name = fmt::format("mma{}", mma_->intrinsic);
  const size_t across = 2 * right.size();
  const auto addAll = [&](bool ofLeftRemainders, bool ofRightRemainders) {
    for (size_t k = 0; k < accumulators.size(); ++k) {
      const Fragment &a = left[k / across], &b = right[k % across / 2];
      const Value pair = pairOf(ofRightRemainders ? *b.remainders : b.words, k % 2 == 0 ? 0 : 2);
      accumulators[k] = builder_.intrinsic(
          name, {}, {ofLeftRemainders ? *a.remainders : a.words, pair, accumulators[k]},
          accumulators[k].type, 4);
    }
  };
  if (isSplit(mma_)) {
    addAll(true, false);
    addAll(false, true);
  }
  addAll(false, false);
}

}  // namespace onnx2so::codegen::cuda
