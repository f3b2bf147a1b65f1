#include "optimizer/fusion/attention.h"

#include <algorithm>

#include "ir/kernel/kind.h"
#include "optimizer/fusion/cheap_maps.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::Dataflow;

constexpr size_t kMaxMembers = 32;

/// A matmul by constants has a better schedule of its own.
bool multipliesActivations(const Operation& op) {
  return op.is<Matmul>() && isFloat(op.tensorType().element) && !op.operands[1]->is<Constant>() &&
         !decodesConstants(*op.operands[1]);
}

/// Otherwise the inlined maps of a chain could grow exponentially.
bool readsEachOnce(const Dataflow& flow, const Definition& reader, const std::set<int>& members) {
  std::set<int> read;
  return std::ranges::all_of(loadsOf(reader.body), [&](Scalar load) {
    const int source = flow.nodeOf(reader.inputs[load.operand()]).value_or(-1);
    return !members.contains(source) || read.insert(source).second;
  });
}

/// All that depends on a matmul, up to the next one.
struct Chain {
  std::set<int> members{};
  bool isReadElsewhere = false;
};

/// It has no members unless only maps and reductions of rows lie between the two.
Chain chainFrom(const Dataflow& flow, int first) {
  Chain chain;
  std::set<int> waiting{first};
  while (!waiting.empty() && chain.members.size() < kMaxMembers) {
    const int node = waiting.extract(waiting.begin()).value();
    const auto& [op, definition, readers, escapes] = flow.nodes()[node];
    if (!readsEachOnce(flow, definition, chain.members)) break;
    chain.members.insert(node);
    if (node != first) {
      if (multipliesActivations(*op))
        return {chain.members, chain.isReadElsewhere || !waiting.empty()};
      if (!(op->is<Map>() || op->is<Reduce>()) || isTiled(anchorOf(*op))) break;
    }
    chain.isReadElsewhere |= escapes.has_value();
    waiting.insert(readers.begin(), readers.end());
  }
  return {};
}

}  // namespace

Decision<std::set<int>> attentionFrom(const Dataflow& flow, int first) {
  if (!multipliesActivations(*flow.nodes()[first].op)) return std::set<int>();
  const auto [members, isReadElsewhere] = chainFrom(flow, first);
  std::vector<Value> operations;
  for (const int node : members) operations.push_back(flow.nodes()[node].op);
  if (std::ranges::none_of(operations, &Operation::is<Reduce>)) return std::set<int>();
  const KernelForm form = formOf(operations);
  const auto [kind, declined] = classify(form);
  if (!std::holds_alternative<kind::Attention>(kind)) return Declined{declined};
  if (isReadElsewhere) return Declined{"attention: its scores or weights are read elsewhere too"};
  return members;
}

}  // namespace onnx2so::transform
