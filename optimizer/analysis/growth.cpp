#include "optimizer/analysis/growth.h"

#include <algorithm>

#include "ir/model/interface.h"
#include "ir/symbols.h"

namespace onnx2so::analysis {
namespace {

using namespace ir;

constexpr size_t kMaxKernelParts = 64;
constexpr size_t kMaxKernelTerms = 8;
/// A window starts at any position, and a GPU's kernels assume this much of an address.
constexpr int64_t kWindowAlignment = 16;

/// Whether `op` stores its operands whole, one after another.
bool isAppend(const Operation& op) {
  const auto* concat = op.as<Concat>();
  if (concat == nullptr) return false;
  const auto isRowMajor = [](Value tensor) { return tensor->tensorType().layout.isRowMajor(); };
  return product(std::span(op.tensorType().shape).first(concat->axis)) == 1 && isRowMajor(&op) &&
         std::ranges::all_of(op.operands, isRowMajor);
}

bool isMadeIn(Value value, const Region& region) {
  const auto idOf = [](const std::unique_ptr<Operation>& op) { return op->id; };
  const auto found = std::ranges::lower_bound(region.operations, value->id, {}, idOf);
  return found != region.operations.end() && found->get() == value;
}

bool dependsOnData(const Type& type, const Region& main) {
  std::unordered_set<Index> given;
  for (const auto& input : main.parameters)
    forEachSymbol(input->type, [&](Index symbol) { given.insert(symbol); });
  bool found = false;
  forEachSymbol(type, [&](Index symbol) { found |= !given.contains(symbol); });
  return found;
}

int64_t usesOf(Value value, const Region& main) {
  int64_t count = std::ranges::count(main.results, value);
  forEachOperation(main, [&](const Operation& op) {
    count += std::ranges::count(op.operands, value);
    for (const Region& region : op.regions) count += std::ranges::count(region.results, value);
  });
  return count;
}

/// Follows a tensor back to the one that it has grown from. Each function gives null if it has not.
class Tracer {
 public:
  /// The result is a parameter of `region`, or comes from outside it.
  Value sourceOf(const Region& region, int result) {
    Value value = region.results[result];
    while (value != nullptr && isMadeIn(value, region)) {
      passed.push_back(value);
      value = predecessorOf(*value);
    }
    return value;
  }

  bool grows(const Operation& loop, int carried) {
    const Region& body = loop.regions.front();
    if (carried >= std::ssize(body.parameters)) return false;
    passed.push_back(body.parameters[carried].get());
    return sourceOf(body, carried) == body.parameters[carried].get();
  }

  std::vector<Value> passed;

 private:
  Value predecessorOf(const Operation& op) {
    if (isAppend(op)) return op.operands.front();
    if (!op.is<GetItem>()) return nullptr;
    const int field = op.as<GetItem>()->field;
    const Operation& whole = *op.operands.front();
    if (whole.is<Loop>()) return grows(whole, field) ? whole.operands[field] : nullptr;
    if (!whole.is<If>()) return nullptr;
    const Value source = sourceOf(whole.regions[0], field);
    return source == sourceOf(whole.regions[1], field) ? source : nullptr;
  }
};

}  // namespace

/// In a kernel, each element looks for its part among the sums of the lengths before it. That is
/// much code if the parts are many, or if their lengths are unrelated, as a detector's classes'
/// are.
bool isLongConcat(const Operation& op) {
  const auto* concat = op.as<Concat>();
  if (concat == nullptr || op.operands.size() <= kMaxKernelTerms) return false;
  return op.operands.size() > kMaxKernelParts ||
         op.tensorType().shape[concat->axis].terms().size() > kMaxKernelTerms;
}

std::vector<Value> growthOf(const Operation& loop, int carried) {
  Tracer tracer;
  const bool grows = std::ranges::count(loop.as<Loop>()->open, carried, &DynamicSize::result) > 0 &&
                     tracer.grows(loop, carried) &&
                     std::ranges::any_of(tracer.passed, &Operation::is<Concat>);
  return grows ? tracer.passed : std::vector<Value>();
}

std::optional<CacheForm> growthOfState(const Module& module, int which) {
  const Region& body = module.main->body;
  std::optional<CacheForm> form = cacheFormOf(module, which);
  const std::optional<State::Sharing>& sharing = stateOf(module)[which].sharing;
  if (!form || (sharing && (sharing->isOverwritten || sharing->axis != form->axis)))
    return std::nullopt;
  const Value last = form->steps.front(), input = form->steps.back()->operands.front();
  if (dependsOnData(last->type, body)) return std::nullopt;
  // Whatever else read the old value might find the new.
  if (last->is<Update>() && usesOf(input, body) > 1) return std::nullopt;
  Shape position = last->tensorType().shape;
  position[form->axis] = byteSize(last->tensorType().element);
  if (form->window > 0 && mod(product(position), kWindowAlignment) != 0) return std::nullopt;
  return form;
}

std::unordered_set<Value> appendsOf(const Module& module) {
  std::unordered_set<Value> appends;
  for (int which = 0; which < std::ssize(stateOf(module)); ++which) {
    if (!stateOf(module)[which].growsAlong) continue;
    if (const auto form = growthOfState(module, which))
      appends.insert(form->steps.begin(), form->steps.end());
  }
  forEachOperation(module.main->body, [&](const Operation& op) {
    if (isLongConcat(op) && isAppend(op)) appends.insert(&op);
    for (int carried = 0; op.is<Loop>() && carried < std::ssize(op.operands); ++carried) {
      for (const Value tensor : growthOf(op, carried)) {
        if (tensor->is<Concat>()) appends.insert(tensor);
      }
    }
  });
  return appends;
}

}  // namespace onnx2so::analysis
