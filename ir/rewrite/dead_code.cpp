#include "ir/rewrite/dead_code.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/rewrite/closures.h"
#include "ir/symbols.h"

namespace onnx2so::ir {
namespace {

/// Whether each field of its result comes from results of its regions, and can go with them.
bool hasOwnFields(const Operation& op) { return op.is<If>() || op.is<Loop>(); }

auto& openSizesOf(auto& attributes) {
  auto* branch = std::get_if<If>(&attributes);
  return branch != nullptr ? branch->open : std::get<Loop>(attributes).open;
}

/// Keeps the items that `wanted` marks. It may be longer than the list.
template <class T>
void keep(std::vector<T>& items, const std::vector<bool>& wanted) {
  std::vector<T> kept;
  for (size_t k = 0; k < items.size(); ++k) {
    if (wanted[k]) kept.push_back(std::move(items[k]));
  }
  items = std::move(kept);
}

int newPlace(int field, const std::vector<bool>& wanted) {
  return static_cast<int>(std::count(wanted.begin(), wanted.begin() + field, true));
}

/// Marks what is needed by going backwards through a function. A loop's next iteration and a
/// closure's later call lead forwards, so it may have to go several times.
class Sweep {
 public:
  explicit Sweep(const Function& function) : live_(function.idLimit) {
    do {
      again_ = false;
      unread_.clear();
      symbols_.clear();
      for (const Value result : function.body.results) use(result);
      mark(function.body);
    } while (again_ || std::ranges::any_of(unread_, [&](Value ref) { return isLive(ref); }));
  }

  void prune(Region& region) {
    std::erase_if(region.operations, [&](const auto& op) { return !isLive(op.get()); });
    for (const auto& op : region.operations) {
      if (hasOwnFields(*op)) dropFields(*op);
      for (Region& inner : op->regions) prune(inner);
      auto* item = std::get_if<GetItem>(&op->attributes);
      if (item != nullptr && hasOwnFields(*op->operands[0]))
        item->field = newPlace(item->field, fieldsOf(*op->operands[0]));
    }
  }

 private:
  bool isLive(Value value) const { return live_[value->id]; }
  bool isNeeded(Index symbol) const { return symbols_.contains(symbol); }

  std::vector<bool>& fieldsOf(const Operation& op) {
    return fields_.try_emplace(op.id, op.type.fields().size()).first->second;
  }

  void use(Value value) {
    live_[value->id] = true;
    if (hasOwnFields(*value)) fieldsOf(*value).assign(value->type.fields().size(), true);
  }

  /// Whether it changes a reference that, as far as is known yet, something may read.
  bool hasEffect(const Operation& op) {
    if (op.is<WriteRef>()) {
      const Value ref = op.operands[0];
      if (!ref->is<NewRef>() || isLive(ref)) return true;
      unread_.push_back(ref);
      return false;
    }
    if (!hasOwnFields(op)) return mayWrite(op);
    return std::ranges::any_of(op.regions, [&](const Region& region) {
      return std::ranges::any_of(region.operations, [&](const auto& in) { return hasEffect(*in); });
    });
  }

  void mark(const Region& region) {
    for (size_t k = region.operations.size(); k-- > 0;) {
      const Operation& op = *region.operations[k];
      const std::vector<Index> bound = symbolsBoundAfter(op);
      if (!isLive(&op) && !op.is<Check>() && !hasEffect(op) &&
          std::ranges::none_of(bound, [&](Index symbol) { return isNeeded(symbol); })) {
        continue;
      }
      live_[op.id] = true;
      markUses(op);
      forEachSymbol(op, [&](Index symbol) { symbols_.insert(symbol); });
      for (const Index symbol : bound) symbols_.erase(symbol);
      for (const Index symbol : symbolsBoundWithin(op)) symbols_.erase(symbol);
    }
  }

  void markUses(const Operation& op) {
    if (const auto* loop = op.as<Loop>()) return markLoop(op, *loop);
    if (const auto* item = op.as<GetItem>(); item != nullptr && hasOwnFields(*op.operands[0])) {
      live_[op.operands[0]->id] = true;
      fieldsOf(*op.operands[0])[item->field] = true;
      return;
    }
    for (const Value operand : op.operands) use(operand);
    if (op.is<If>()) keepSourcesOfSizes(op);
    for (const Region& region : op.regions) markRegion(op, region);
  }

  void markRegion(const Operation& op, const Region& region) {
    for (size_t k = 0; k < region.results.size(); ++k) {
      if (!hasOwnFields(op) || fieldsOf(op)[k]) use(region.results[k]);
    }
    mark(region);
  }

  void markLoop(const Operation& op, const Loop& loop) {
    const Region& body = op.regions[0];
    std::vector<bool>& fields = fieldsOf(op);
    if (loop.conditional) {
      fields[0] = true;
      // Only with a stack does the counter outlast the loop.
      const auto stacks = fields.begin() + std::ssize(op.operands);
      if (stacks != fields.end() && isNeeded(loop.counter) &&
          std::count(stacks, fields.end(), true) == 0)
        *stacks = true;
    }
    keepSourcesOfSizes(op);
    const std::vector<bool> before = fields;
    markRegion(op, body);
    for (size_t k = 0; k < op.operands.size(); ++k) {
      if (isLive(body.parameters[k].get())) fields[k] = true;
      if (fields[k]) use(op.operands[k]);
    }
    keepSourcesOfSizes(op);
    again_ |= fields != before;
  }

  /// An dynamic size that is needed keeps one of the results that have it.
  void keepSourcesOfSizes(const Operation& op) {
    const std::vector<DynamicSize>& open = openSizesOf(op.attributes);
    std::vector<bool>& fields = fieldsOf(op);
    for (const DynamicSize& size : open) {
      const auto givesIt = [&](const DynamicSize& other) {
        return other.symbol == size.symbol && fields[other.result];
      };
      if (isNeeded(size.symbol) && std::ranges::none_of(open, givesIt)) fields[size.result] = true;
    }
  }

  void dropFields(Operation& op) {
    const std::vector<bool>& wanted = fieldsOf(op);
    for (Region& region : op.regions) {
      keep(region.parameters, wanted);
      keep(region.results, wanted);
    }
    if (op.is<Loop>()) keep(op.operands, wanted);
    std::vector<DynamicSize>& open = openSizesOf(op.attributes);
    std::erase_if(open, [&](const DynamicSize& size) { return !wanted[size.result]; });
    for (DynamicSize& size : open) size.result = newPlace(size.result, wanted);
    std::vector<Type> types = op.type.fields();
    keep(types, wanted);
    op.type = Type::tuple(std::move(types));
  }

  std::vector<bool> live_;
  /// By the id of a branch or a loop, the fields that are needed.
  std::unordered_map<int, std::vector<bool>> fields_;
  /// The symbols that are used from here on.
  std::unordered_set<Index> symbols_;
  /// The references whose writes were passed over.
  std::vector<Value> unread_;
  bool again_ = false;
};

}  // namespace

void dropUnused(Function& function) { Sweep(function).prune(function.body); }

}  // namespace onnx2so::ir
