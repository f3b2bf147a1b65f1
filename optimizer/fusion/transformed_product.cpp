#include "optimizer/fusion/transformed_product.h"

#include "ir/anchor.h"
#include "ir/transformed_product.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::Dataflow;

/// Larger weights would not stay in the cache from band to band.
constexpr int64_t kMaxWeightBytes = int64_t{5} << 19;
/// With fewer rows, there would be too few bands for the threads, and little to keep out of memory.
constexpr int64_t kFewestRows = 192;

const Dataflow::Node* onlyReaderOf(const Dataflow& flow, const Dataflow::Node& node) {
  return !node.escapes && node.readers.size() == 1 ? &flow.nodes()[node.readers[0]] : nullptr;
}

bool isWorthBands(const Operation& matmul) {
  const TensorType &weights = matmul.operands[1]->tensorType(), &result = matmul.tensorType();
  const bool isPacked = matmul.operands[1]->is<Constant>() && !weights.layout.isRowMajor();
  return isPacked && nominal(weights.storedBytes()) <= kMaxWeightBytes &&
         !provablyLessEqual(result.shape[result.rank() - 2], kFewestRows - 1);
}

}  // namespace

std::set<int> transformedProductFrom(const Dataflow& flow, int first) {
  const Dataflow::Node& before = flow.nodes()[first];
  const Dataflow::Node* product = onlyReaderOf(flow, before);
  if (product == nullptr || !product->op->is<Matmul>() || !isWorthBands(*product->op)) return {};
  const Dataflow::Node* after = onlyReaderOf(flow, *product);
  if (after == nullptr || !before.op->is<Map>() || !after->op->is<Map>()) return {};

  std::vector<Scalar> reads = loadsOf(after->definition.body);
  std::erase_if(
      reads, [&](Scalar load) { return after->definition.inputs[load.operand()] != product->op; });
  if (isSmallFloat(before.op->tensorType().element) ||
      !goesRowByRow({before.op->tensorType(), before.definition.body}, product->op->tensorType(),
                    {after->op->tensorType(), after->definition.body}, reads)) {
    return {};
  }
  return {first, before.readers[0], product->readers[0]};
}

}  // namespace onnx2so::transform
