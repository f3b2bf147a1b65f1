#include "optimizer/fusion/winograd.h"

#include <algorithm>
#include <array>

#include "ir/kernel/anchor.h"
#include "ir/kernel/kind.h"
#include "ir/target/cost_model.h"
#include "optimizer/fusion/cheap_maps.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::Dataflow;

/// With fewer rows, there would be too few row blocks for the threads, and little to keep out of
/// memory.
constexpr int64_t kFewestRows = 192;

const Dataflow::Node* onlyReaderOf(const Dataflow& flow, const Dataflow::Node& node) {
  return !node.escapes && node.readers.size() == 1 ? &flow.nodes()[node.readers[0]] : nullptr;
}

bool isWorthFusing(const Operation& matmul, const Target& target) {
  const TensorType& result = matmul.tensorType();
  // Scaled weights are a map of their codes, and of smaller constants.
  const Value given = matmul.operands[1];
  const Value weights = decodesConstants(*given) ? given->operands[0] : given;
  const bool isPacked = weights->is<Constant>() && !weights->tensorType().layout.isRowMajor();
  return isPacked && staysInCache(target, weights->tensorType().storedBytes()) &&
         !provablyLessEqual(result.shape[result.rank() - 2], kFewestRows - 1);
}

}  // namespace

bool servesFallback(const Dataflow& flow, int node) {
  const Value op = flow.nodes()[node].op;
  const Dataflow::Node* reader =
      op->is<Reduce>() ? onlyReaderOf(flow, flow.nodes()[node]) : nullptr;
  const auto fallback = reader != nullptr ? fallbackOf(reader->definition.body) : std::nullopt;
  const auto readsIt = [&](Scalar load) { return reader->definition.inputs[load.operand()] == op; };
  return fallback && std::ranges::none_of(loadsOf(fallback->fast), readsIt) &&
         anchorOf(*reader->op) == Anchor::Block;
}

std::set<int> winogradConvFrom(const Dataflow& flow, int first, const Target& target) {
  const Dataflow::Node& before = flow.nodes()[first];
  if (before.escapes || before.readers.empty()) return {};
  const Dataflow::Node* matmul = &flow.nodes()[before.readers[0]];
  if (!matmul->op->is<Matmul>() || !isWorthFusing(*matmul->op, target)) return {};
  const Dataflow::Node* after = onlyReaderOf(flow, *matmul);
  if (after == nullptr || !before.op->is<Map>() || !after->op->is<Map>()) return {};
  // The fallback may look at the transformed values, of its own row.
  const auto readsRow = [&](int node) {
    const Definition& test = flow.nodes()[node].definition;
    const Shape& tiles = flow.nodes()[node].op->tensorType().shape;
    const auto isOfRow = [&](Scalar load) {
      return test.inputs[load.operand()] != before.op ||
             load.subscripts().end()[-2] == linearize(axesOf(tiles), tiles);
    };
    return servesFallback(flow, node) && flow.nodes()[node].readers == matmul->readers &&
           std::ranges::all_of(loadsOf(test.body), isOfRow);
  };
  if (!std::all_of(before.readers.begin() + 1, before.readers.end(), readsRow)) return {};

  const KernelForm form = formOf(std::array{before.op, matmul->op, after->op});
  if (!std::holds_alternative<kind::Winograd>(classify(form).kind)) return {};
  return {first, before.readers[0], matmul->readers[0]};
}

}  // namespace onnx2so::transform
