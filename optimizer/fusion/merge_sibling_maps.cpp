#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/kernel/anchor.h"
#include "ir/rewrite/regions.h"
#include "optimizer/fusion/kernel_builder.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

constexpr size_t kMostResults = 4, kMostOperands = 16;
/// How many operations a call may move up by. Its result lives so much longer.
constexpr int kMostDistance = 8;

bool callsMap(const Operation& op) {
  const Function* kernel = unplacedKernelOf(op);
  const auto isMap = [](const auto& inner) { return anchorOf(*inner) == Anchor::None; };
  return kernel != nullptr && op.type.isTensor() && op.operands.size() <= kMostOperands &&
         std::ranges::all_of(kernel->body.operations, isMap);
}

bool areSiblings(const Operation& a, const Operation& b) {
  const auto isShared = [&](Value operand) {
    return !operand->is<Constant>() && std::ranges::count(b.operands, operand) > 0;
  };
  return a.tensorType().shape == b.tensorType().shape &&
         a.tensorType().layout == b.tensorType().layout &&
         std::ranges::any_of(a.operands, isShared);
}

/// Whether it neither checks nor binds anything that a later call might rely on.
bool canBePassed(const Operation& op) {
  return op.is<Call>() || op.is<Constant>() || op.is<GetItem>() || op.is<Concat>() ||
         op.is<Update>();
}

class MapMerger {
 public:
  explicit MapMerger(const Function& function) {
    forEachRegion(function, [&](const Region& region) { findFamilies(region); });
  }

  bool hasWork() const { return !families_.empty(); }

  Value operator()(Rewriter& rewriter, const Operation& op) {
    if (const auto family = families_.find(&op); family != families_.end())
      merge(rewriter, family->second);
    const auto result = results_.find(&op);
    return result != results_.end() ? result->second : nullptr;
  }

 private:
  void findFamilies(const Region& region) {
    std::unordered_set<Value> taken;
    const auto end = region.operations.end();
    for (auto first = region.operations.begin(); first != end; ++first) {
      if (!callsMap(**first) || taken.contains(first->get())) continue;
      std::vector<Value> family{first->get()};
      std::unordered_set<Value> passed{first->get()};
      const auto comesLater = [&](Value value) {
        return passed.contains(value) && !value->is<Constant>();
      };
      for (auto next = first + 1; next != end && next - first <= kMostDistance; ++next) {
        const Operation& op = **next;
        if (!canBePassed(op) || family.size() == kMostResults) break;
        if (callsMap(op) && areSiblings(**first, op) &&
            std::ranges::none_of(op.operands, comesLater) && taken.insert(&op).second)
          family.push_back(&op);
        passed.insert(&op);
      }
      if (family.size() > 1) families_.emplace(first->get(), std::move(family));
    }
  }

  void merge(Rewriter& rewriter, const std::vector<Value>& family) {
    std::vector<std::vector<Value>> operands;
    std::vector<Value> all;
    for (const Value call : family) {
      for (const Value operand : call->operands) {
        // It has not been replayed yet.
        if (operand->id > family.front()->id)
          results_.try_emplace(operand, rewriter.copy(*operand));
        all.push_back(results_.contains(operand) ? results_.at(operand) : rewriter[operand]);
      }
      operands.emplace_back(all.end() - std::ssize(call->operands), all.end());
    }
    KernelBuilder merged(all);
    std::vector<Value> results;
    for (size_t k = 0; k < family.size(); ++k)
      results.push_back(merged.splice(*family[k]->as<Call>()->callee, operands[k]));
    Builder& builder = rewriter.builder();
    builder.setOrigin(family.front()->origin);
    const std::string& name = family.front()->as<Call>()->callee->name;
    results = builder.unpack(merged.call(builder, name, results));
    for (size_t k = 0; k < family.size(); ++k) results_.emplace(family[k], results[k]);
  }

  /// By the first call.
  std::unordered_map<Value, std::vector<Value>> families_;
  /// What stands for the calls, and for the constants that have moved up with them.
  std::unordered_map<Value, Value> results_;
};

}  // namespace

Pass mergeSiblingMaps() {
  return {"MergeSiblingMaps", [](const Module& module, const PassContext&) {
            const MapMerger merger(*module.main);
            return merger.hasWork() ? module.withMain(rewrite(*module.main, merger)) : module;
          }};
}

}  // namespace onnx2so::transform
