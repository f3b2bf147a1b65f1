#include "optimizer/analysis/dataflow.h"

#include <unordered_set>
#include "ir/sublayout.h"

namespace onnx2so::analysis {

using namespace ir;

Dataflow::Dataflow(const Region& region, const std::unordered_set<Value>& leftOut) {
  std::unordered_set<Value> unpacked;
  for (const auto& op : region.operations) {
    if (op->is<GetItem>()) unpacked.insert(op->operands[0]);
  }
  for (const auto& op : region.operations) {
    if (std::optional<Definition> definition = definitionOf(*op);
        definition && !leftOut.contains(op.get())) {
      const int place = static_cast<int>(nodes_.size());
      for (const Value input : definition->inputs) {
        const std::optional<int> source = nodeOf(input);
        if (!source) continue;
        std::vector<int>& readers = nodes_[*source].readers;
        if (readers.empty() || readers.back() != place) readers.push_back(place);
      }
      places_.emplace(op.get(), place);
      nodes_.push_back({op.get(), std::move(*definition)});
    } else if (!op->is<Split>() || !unpacked.contains(op.get())) {
      markEscaping(op->operands);
    }
    for (const Region& inner : op->regions) {
      markEscaping(inner.results);
      forEachOperation(inner, [&](const Operation& nested) {
        markEscaping(nested.operands);
        if (const auto definition = definitionOf(nested)) markEscaping(definition->inputs);
        for (const Region& deeper : nested.regions) markEscaping(deeper.results);
      });
    }
  }
  markEscaping(region.results);
}

std::optional<int> Dataflow::nodeOf(Value value) const {
  const auto found = places_.find(value);
  return found != places_.end() ? std::optional(found->second) : std::nullopt;
}

void Dataflow::markEscaping(const std::vector<Value>& values) {
  for (const Value value : values) {
    const std::optional<int> place = nodeOf(value);
    if (place && !nodes_[*place].escapes) nodes_[*place].escapes = static_cast<int>(nodes_.size());
  }
}

bool readsInOrder(const TensorType& reader, const TensorType& source, const Point& subscripts) {
  return reader.elementCount() == source.elementCount() &&
         withoutGaps(reader).offsetOf(axesOf(reader.shape)) == source.offsetOf(subscripts);
}

}  // namespace onnx2so::analysis
