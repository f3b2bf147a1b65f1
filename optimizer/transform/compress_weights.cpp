#include <algorithm>
#include <map>

#include "ir/rewrite/rewriter.h"
#include "optimizer/passes.h"
#include "optimizer/transform/weight_encoding.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// Smaller weights would save little, and are often the sensitive ones.
constexpr int64_t kFewestElements = int64_t{1} << 14;
/// With shorter blocks the scales would take as much room as the codes save.
constexpr int64_t kShortestBlock = 16, kBlockOfNibbles = 32, kBlockOfBytes = 128;

/// Filters, and a depth that has no short blocks, would lose too much in 4 bits.
EncodedWeights::Format formatFor(const Matrices& matrices, int bits) {
  if (bits == 16) return {DType::F16};
  const auto isLong = [](const Shape& block) { return product(block).value() >= kShortestBlock; };
  const Shape ofNibbles = matrices.blockUpTo(kBlockOfNibbles, 2);
  if (bits == 4 && matrices.sum.size() == 1 && isLong(ofNibbles)) return {DType::U4, ofNibbles};
  const Shape ofBytes = matrices.blockUpTo(kBlockOfBytes, 1);
  return {DType::U8, isLong(ofBytes) ? ofBytes : matrices.sum};
}

/// Whether `map` picks whole rows of that operand, as an embedding does.
bool picksRows(const Map& map, int operand) {
  return map.body.kind() == Scalar::Kind::Load && map.body.operand() == operand &&
         map.body.subscripts().size() == 2 && map.body.subscripts()[0].readsData() &&
         !map.body.subscripts()[1].readsData();
}

class Compressor {
 public:
  explicit Compressor(const PassContext& context) : context_(context) {}

  /// The rows of a table have the blocks that they would have as a matmul's columns, so that a tied
  /// embedding stays equal to its transpose.
  Value operator()(Rewriter& rewriter, const Operation& op) {
    const auto* map = op.as<Map>();
    const auto* conv = op.as<Conv>();
    for (int k = 0; k < std::ssize(op.operands); ++k) {
      const bool areWeights =
          map != nullptr ? picksRows(*map, k)
                         : k == 1 && (op.is<Matmul>() || (conv != nullptr && conv->groups == 1));
      const auto* encoded = areWeights ? encode(op.operands[k], !op.is<Matmul>()) : nullptr;
      if (encoded == nullptr) continue;
      std::vector<Value> operands = rewriter.operandsOf(op);
      operands[k] = encoded->addTo(rewriter.builder());
      return rewriter.copy(op, std::move(operands), op.tensorType().layout);
    }
    return nullptr;
  }

 private:
  const EncodedWeights* encode(Value weights, bool areFilters) {
    const TensorType& type = weights->tensorType();
    if (type.element != DType::F32 || type.elementCount().constant().value_or(0) < kFewestElements)
      return nullptr;
    const auto [known, isNew] = encodings_.try_emplace({weights->id, areFilters});
    if (const auto floats = isNew ? floatsOf(weights, *context_.evaluator) : std::nullopt) {
      const Matrices matrices(type.shape, areFilters);
      known->second =
          EncodedWeights::of(matrices, *floats, formatFor(matrices, context_.weightBits));
    }
    return known->second ? &*known->second : nullptr;
  }

  const PassContext& context_;
  std::map<std::pair<int, bool>, std::optional<EncodedWeights>> encodings_;
};

}  // namespace

Pass compressWeights() {
  return {"CompressWeights", [](const Module& module, const PassContext& context) {
            if (context.weightBits == 32) return module;
            return module.withMain(rewrite(*module.main, Compressor(context)));
          }};
}

}  // namespace onnx2so::transform
