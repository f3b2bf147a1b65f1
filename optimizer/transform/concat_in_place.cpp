#include <algorithm>
#include <unordered_map>

#include <utility>
#include "ir/kernel/anchor.h"
#include "ir/kernel/concat_parts.h"
#include "ir/rewrite/regions.h"
#include "ir/rewrite/rewriter.h"
#include "ir/symbols.h"
#include "optimizer/analysis/dataflow.h"
#include "optimizer/analysis/growth.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::Dataflow;

/// The operands of `concat`, with the source of a split in place of all its parts in order.
std::vector<Value> partsOf(const Operation& concat) {
  std::vector<Value> parts;
  for (auto rest = std::span(concat.operands); !rest.empty();) {
    const Value tuple = rest[0]->is<GetItem>() ? rest[0]->operands[0] : nullptr;
    const auto* split = tuple != nullptr ? tuple->as<Split>() : nullptr;
    const size_t count = split != nullptr ? split->sizes.size() : 1;
    bool isWhole =
        split != nullptr && split->axis == concat.as<Concat>()->axis && count <= rest.size();
    for (size_t k = 0; isWhole && k < count; ++k) {
      isWhole = rest[k]->attributes == Attributes(GetItem{static_cast<int>(k)}) &&
                rest[k]->operands[0] == tuple;
    }
    parts.push_back(isWhole ? tuple->operands[0] : rest[0]);
    rest = rest.subspan(isWhole ? count : 1);
  }
  return parts;
}

class Joiner {
 public:
  explicit Joiner(const Function& function) : function_(function) {
    for (const auto& parameter : function.body.parameters)
      forEachSymbol(parameter->type, [&](Index symbol) { inputSymbols_.insert(symbol); });
    forEachRegion(function, [&](const Region& region) {
      const Dataflow flow(region);
      for (const Dataflow::Node& node : flow.nodes()) {
        if (qualifies(region, flow, node)) add(flow, *node.op);
      }
    });
  }

  bool hasWork() const { return !parts_.empty(); }

  Value operator()(Rewriter& rewriter, const Operation& op) const {
    if (const auto part = layouts_.find(&op); part != layouts_.end())
      return rewriter.copy(op, rewriter.operandsOf(op), part->second);
    const auto found = parts_.find(&op);
    if (found == parts_.end()) return nullptr;
    std::vector<Value> parts;
    for (const auto& [part, layout] : found->second) {
      const TensorType& type = part->tensorType();
      const Map copy{type.shape, Scalar::load(0, type.element, axesOf(type.shape))};
      const bool isThere = rewriter[part]->tensorType().layout == layout && owners_.at(part) == &op;
      parts.push_back(isThere ? rewriter[part]
                              : rewriter.builder().add(copy, {rewriter[part]}, layout));
    }
    return rewriter.copy(op, std::move(parts), op.tensorType().layout);
  }

 private:
  /// A map that reads a concat is fused with it, but a tiled kernel needs it stored. A part is
  /// written before its concat's checks, unless those are made as a run begins.
  bool qualifies(const Region& region, const Dataflow& flow, const Dataflow::Node& node) const {
    const auto* concat = node.op->as<Concat>();
    const TensorType& whole = node.op->tensorType();
    const auto isTiledReader = [&](int reader) {
      return isTiled(anchorOf(*flow.nodes()[reader].op));
    };
    if (concat == nullptr || whole.layout.isRowMajor() || analysis::isLongConcat(*node.op) ||
        node.op->operands.size() < 2 || std::ranges::none_of(node.readers, isTiledReader))
      return false;
    return std::ranges::all_of(node.op->operands, [&](Value part) {
      bool isKnownEarly = &region == &function_.body;
      forEachSymbol(part->type,
                    [&](Index symbol) { isKnownEarly &= inputSymbols_.contains(symbol); });
      Shape shape = part->tensorType().shape;
      const Index size = std::exchange(shape[concat->axis], whole.shape[concat->axis]);
      return size.constant().value_or(0) > 0 && (isKnownEarly || shape == whole.shape);
    });
  }

  /// A part that cannot be given its layout is copied.
  void add(const Dataflow& flow, const Operation& concat) {
    const TensorType& whole = concat.tensorType();
    const std::vector<Value> parts = partsOf(concat);
    if (parts.size() < 2) return;
    const std::vector<Layout> layouts = layoutsOfParts(whole, concat.as<Concat>()->axis, parts);
    for (size_t k = 0; k < parts.size(); ++k) {
      const Value part = parts[k];
      const std::optional<int> node = flow.nodeOf(part);
      const TensorType moved{whole.element, part->tensorType().shape, layouts[k]};
      if (owners_.emplace(part, &concat).second && node && !flow.nodes()[*node].escapes &&
          !part->is<Concat>() && !part->is<Matmul>() &&
          moved.storageOrder() == part->tensorType().storageOrder())
        layouts_.emplace(part, layouts[k]);
      parts_[&concat].emplace_back(part, layouts[k]);
    }
  }

  const Function& function_;
  std::unordered_set<Index> inputSymbols_;
  /// By concat.
  std::unordered_map<Value, std::vector<std::pair<Value, Layout>>> parts_;
  /// By part, the first concat that has it, and its layout if it is computed there.
  std::unordered_map<Value, Value> owners_;
  std::unordered_map<Value, Layout> layouts_;
};

}  // namespace

Pass concatInPlace() {
  return {"ConcatInPlace", [](const Module& module, const PassContext&) {
            const Joiner joiner(*module.main);
            return joiner.hasWork() ? module.withMain(rewrite(*module.main, joiner)) : module;
          }};
}

}  // namespace onnx2so::transform
