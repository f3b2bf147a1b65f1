#include <algorithm>
#include <climits>
#include <optional>
#include <span>
#include <unordered_set>
#include <utility>

#include "ir/error.h"
#include "ir/kernel/concat_parts.h"
#include "ir/kernel/memory_plan.h"
#include "ir/model/interface.h"
#include "ir/sublayout.h"
#include "ir/symbols.h"
#include "optimizer/analysis/first_order.h"
#include "optimizer/analysis/growth.h"
#include "optimizer/memory/arena.h"
#include "optimizer/memory/blocks.h"
#include "optimizer/memory/footprint.h"
#include "optimizer/memory/liveness.h"
#include "optimizer/memory/waves.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using analysis::Lifetime;
using ir::Place;

/// The most that a GPU's kernel assumes of an address.
constexpr int64_t kGpuAlignment = 16;

class Planner {
 public:
  Planner(const ir::Module& module, const PassContext& context, std::vector<int> positions)
      : module_(module),
        inPlace_(context.level >= 1),
        hasGpu_(!context.target.gpus.empty()),
        liveness_(analysis::analyzeLiveness(*module.main, positions)),
        places_(liveness_.tensors.size()) {
    plan_.destinations.resize(module.main->idLimit);
    plan_.positions = std::move(positions);
    ir::forEachOperation(module.main->body, [&](const ir::Operation& op) {
      if (plan_.positions[op.id] != 0) sharedSteps_.insert(liveness_.spanOf[op.id].first);
    });
  }

  ir::MemoryPlan plan() {
    const ir::Region& body = module_.main->body;
    for (int i = 0; const auto& parameter : body.parameters) {
      places_[tensorOf(parameter.get())] = {Place::Kind::Input, i++};
      forEachSymbol(parameter->type, [&](ir::Index symbol) { inputSymbols_.insert(symbol); });
    }
    for (int i = 0; i < std::ssize(body.results); ++i) {
      const ir::TensorType& type = body.results[i]->tensorType();
      plan_.outputs.push_back(needsHeap(type) ? newPlace(type, {0, INT_MAX})
                                              : Place{Place::Kind::Output, i});
    }
    placeGrowingState();
    // In the order of the function, so that the plan is always the same.
    const std::unordered_set<ir::Value> inPlace = concatsInPlace(*module_.main);
    ir::forEachOperation(body, [&](const ir::Operation& op) {
      if (inPlace.contains(&op)) placeWithParts(op);
    });
    placeRegion(body, plan_.outputs);

    for (const std::vector<int>& tensors : liveness_.tensorsOf) {
      plan_.places.push_back(placesOf(tensors));
    }
    stackBuffers();
    plan_.heapBlocks = shareBlocks(Place::Kind::Heap, heapLifetimes_);
    plan_.hostBlocks = shareBlocks(Place::Kind::Host, hostLifetimes_);
    return std::move(plan_);
  }

 private:
  int tensorOf(ir::Value value) const {
    ONNX2SO_CHECK(value->type.isTensor());
    return liveness_.tensorsOf[value->id].front();
  }

  std::vector<Place> placesOf(std::span<const int> tensors) const {
    std::vector<Place> places;
    for (const int tensor : tensors) places.push_back(places_[tensor].value());
    return places;
  }

  bool needsHeap(const ir::TensorType& type) const {
    bool found = false;
    forEachSymbol(type, [&](ir::Index symbol) { found |= !inputSymbols_.contains(symbol); });
    return found;
  }

  Place newPlace(const ir::TensorType& type, Lifetime lifetime) {
    if (needsHeap(type)) {
      heapLifetimes_.push_back(lifetime);
      return {Place::Kind::Heap, static_cast<int>(heapLifetimes_.size()) - 1};
    }
    sizes_.push_back(type.storedBytes());
    lifetimes_.push_back(lifetime);
    return {Place::Kind::Buffer, static_cast<int>(sizes_.size()) - 1};
  }

  void placeGrowingState() {
    for (int which = 0; which < std::ssize(stateOf(module_)); ++which) {
      const auto [parameter, result] = placeOfState(module_, which);
      const ir::Region& body = module_.main->body;
      const Place place{Place::Kind::Input, parameter};
      if (body.results[result] == body.parameters[parameter].get()) plan_.outputs[result] = place;
      const auto form = analysis::growthOfState(module_, which);
      if (!form || !stateOf(module_)[which].growsAlong) continue;
      for (const ir::Value step : form->steps) {
        places_[tensorOf(step)] = plan_.outputs[result] = place;
        if (inPlace_ && step->is<ir::Concat>()) placeTails(*step, place);
      }
    }
  }

  void placeWithParts(const ir::Operation& concat) {
    Lifetime all = liveness_.tensors[tensorOf(&concat)].lifetime;
    for (const ir::Value part : concat.operands) {
      const auto [first, last] = liveness_.tensors[tensorOf(part)].lifetime;
      all = {std::min(all.first, first), std::max(all.last, last)};
    }
    const Place place = newPlace(concat.tensorType(), all);
    places_[tensorOf(&concat)] = place;
    for (const ir::Value part : concat.operands) places_[tensorOf(part)] = place;
  }

  /// On a GPU a copy is a launch, so its kernels write what they add to state in place.
  void placeTails(const ir::Operation& concat, Place state) {
    ir::Index offset = 0;
    for (const ir::Value part : concat.operands) {
      const auto* call = liveness_.tensors[tensorOf(part)].producer->as<ir::Call>();
      if (call != nullptr && call->callee->isKernel && call->callee->onGpu &&
          !places_[tensorOf(part)] && mod(offset, kGpuAlignment) == 0) {
        places_[tensorOf(part)] = {Place::Kind::Tail, static_cast<int>(plan_.tails.size())};
        plan_.tails.push_back({state, offset});
      }
      offset = offset + part->tensorType().storedBytes();
    }
  }

  void placeRegion(const ir::Region& region, std::span<const Place> destinations) {
    for (size_t i = 0; i < destinations.size(); ++i) {
      const int result = tensorOf(region.results[i]);
      const analysis::Liveness::Tensor& tensor = liveness_.tensors[result];
      const bool computedHere = tensor.region == &region && !tensor.producer->is<ir::Constant>();
      // A loop swaps the storage of what it carries, and a block can be swapped only with another.
      const bool suits = needsHeap(*tensor.type) == (destinations[i].kind == Place::Kind::Heap);
      if (computedHere && suits && !places_[result]) places_[result] = destinations[i];
    }
    for (const auto& op : region.operations) {
      const std::vector<int>& results = liveness_.tensorsOf[op->id];
      for (const int result : results) {
        if (!places_[result]) places_[result] = choosePlace(*op, liveness_.tensors[result]);
      }
      if (op->regions.empty()) continue;
      std::vector<Place>& inner = plan_.destinations[op->id] = placesOf(results);
      if (op->is<ir::Loop>()) prepareLoop(*op, inner);
      for (const ir::Region& nested : op->regions) placeRegion(nested, inner);
    }
  }

  /// Turns the places of a loop's results into the destinations of one iteration.
  void prepareLoop(const ir::Operation& loop, std::span<Place> places) {
    const auto& parameters = loop.regions.front().parameters;
    const int firstRow = rows_;
    rows_ += static_cast<int>(places.size() - parameters.size());
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (const std::optional<int> stack = stackHolding(loop, i, places)) {
        places_[tensorOf(parameters[i].get())] = {Place::Kind::Row, rows_++};
        places[i] = {Place::Kind::Row, firstRow + *stack};
        continue;
      }
      places_[tensorOf(parameters[i].get())] = places[i];
      const std::vector<ir::Value> growth = analysis::growthOf(loop, static_cast<int>(i));
      for (const ir::Value tensor : growth) places_[tensorOf(tensor)] = places[i];
      for (const int tensor : updatesOf(loop, i)) places_[tensor] = places[i];
      // What grows, is updated in place, or is handed on as it is, stays where it is.
      if (places_[tensorOf(loop.regions.front().results[i])] == places[i]) continue;
      places[i] = newPlace(parameters[i]->tensorType(), liveness_.spanOf[loop.id]);
    }
    for (int row = firstRow; Place& stack : places.subspan(parameters.size()))
      stack = {Place::Kind::Row, row++};
  }

  /// The tensors through which a carried value becomes its next one, if each may be written over
  /// the one before.
  std::vector<int> updatesOf(const ir::Operation& loop, size_t carried) const {
    const ir::Region& body = loop.regions.front();
    const int first = tensorOf(body.parameters[carried].get());
    if (hasGpu_ || needsHeap(*liveness_.tensors[first].type)) return {};
    std::vector<int> chain;
    for (int tensor = tensorOf(body.results[carried]); tensor != first;) {
      const std::vector<int> earlier = overwritableBy(liveness_.tensors[tensor]);
      if (earlier.empty() || places_[tensor] || liveness_.tensors[tensor].region != &body)
        return {};
      chain.push_back(tensor);
      tensor = std::ranges::count(earlier, first) > 0 ? first : earlier.front();
    }
    return chain;
  }

  /// A stack that gets the next value of `carried` too, so that the next iteration can read its
  /// row. Storage that grows may move, and is left out.
  std::optional<int> stackHolding(const ir::Operation& loop, size_t carried,
                                  std::span<const Place> places) const {
    const std::vector<ir::Value>& results = loop.regions.front().results;
    if (loop.as<ir::Loop>()->conditional || places[carried].kind == Place::Kind::Heap)
      return std::nullopt;
    for (size_t k = loop.operands.size(); k < results.size(); ++k) {
      if (tensorOf(results[k]) == tensorOf(results[carried]) && places[k].kind != Place::Kind::Heap)
        return static_cast<int>(k - loop.operands.size());
    }
    return std::nullopt;
  }

  Place choosePlace(const ir::Operation& op, const analysis::Liveness::Tensor& result) {
    if (op.is<ir::Constant>()) return {Place::Kind::Constant, op.id};
    const auto* call = op.as<ir::Call>();
    if (hasGpu_ && call != nullptr && !call->callee->onGpu) {
      hostLifetimes_.push_back(result.lifetime);
      return {Place::Kind::Host, static_cast<int>(hostLifetimes_.size()) - 1};
    }
    for (const int operand : overwritableBy(result)) {
      if (!ownsBuffer(operand)) continue;
      lifetimes_[places_[operand]->index].last = result.lifetime.last;
      return *places_[operand];
    }
    return newPlace(*result.type, result.lifetime);
  }

  /// The buffer of a loop's parameter, and of its updates, belongs to the loop. A concat shares one
  /// with its parts.
  bool ownsBuffer(int tensor) const {
    const Place place = *places_[tensor];
    const analysis::Liveness::Tensor& owner = liveness_.tensors[tensor];
    return place.kind == Place::Kind::Buffer && !owner.producer->is<ir::Parameter>() &&
           !owner.producer->is<ir::Concat>() && *owner.type == withoutGaps(*owner.type) &&
           sizes_[place.index] == owner.type->storedBytes() &&
           lifetimes_[place.index].last == owner.lifetime.last;
  }

  /// The operands that die at the kernel of `result`, and that it may write that over.
  std::vector<int> overwritableBy(const analysis::Liveness::Tensor& result) const {
    const ir::Operation& op = *result.producer;
    const auto* call = op.as<ir::Call>();
    if (!inPlace_ || call == nullptr || liveness_.tensorsOf[op.id].size() != 1 ||
        sharedSteps_.contains(result.lifetime.first))
      return {};
    const std::vector<int>& allowed = call->callee->overwritable;
    std::vector<int> operands;
    for (const int parameter : allowed) operands.push_back(tensorOf(op.operands[parameter]));
    std::erase_if(operands, [&](int operand) {
      const analysis::Liveness::Tensor& old = liveness_.tensors[operand];
      return old.region != result.region || old.lifetime.last != result.lifetime.first ||
             old.type->storedBytes() != result.type->storedBytes();
    });
    // The kernel may also read the same tensor, in another order, through another parameter.
    for (int i = 0; i < std::ssize(op.operands) && !operands.empty(); ++i) {
      if (std::ranges::count(allowed, i) == 0) std::erase(operands, tensorOf(op.operands[i]));
    }
    return operands;
  }

  /// Orders the buffers in the arena, and numbers them from the bottom up.
  void stackBuffers() {
    std::vector<int64_t> typical;
    for (const ir::Index bytes : sizes_) typical.push_back(analysis::typicalSize(bytes));
    const analysis::ArenaOrder order = analysis::orderArena(lifetimes_, typical);
    for (const std::vector<int64_t>& sizes : {typical, std::vector<int64_t>(typical.size(), 1)}) {
      ONNX2SO_CHECK(!analysis::anyOverlap(lifetimes_, analysis::offsetsOf(order, sizes), sizes));
    }

    std::vector<int> numbers(sizes_.size());
    for (const int buffer : order.bottomUp) {
      numbers[buffer] = static_cast<int>(plan_.buffers.size());
      plan_.buffers.push_back({sizes_[buffer], order.below[buffer]});
      for (int& below : plan_.buffers.back().below) below = numbers[below];
    }
    renumber(Place::Kind::Buffer, numbers);
  }

  /// Gives the number of blocks.
  int shareBlocks(Place::Kind kind, const std::vector<Lifetime>& lifetimes) {
    const std::vector<int> blocks = analysis::assignBlocks(lifetimes);
    renumber(kind, blocks);
    return blocks.empty() ? 0 : std::ranges::max(blocks) + 1;
  }

  void renumber(Place::Kind kind, std::span<const int> numbers) {
    const auto renumberAll = [&](std::vector<Place>& places) {
      for (Place& place : places) {
        if (place.kind == kind) place.index = numbers[place.index];
      }
    };
    std::ranges::for_each(plan_.places, renumberAll);
    std::ranges::for_each(plan_.destinations, renumberAll);
    renumberAll(plan_.outputs);
  }

  const ir::Module& module_;
  const bool inPlace_, hasGpu_;
  const analysis::Liveness liveness_;
  /// By tensor.
  std::vector<std::optional<Place>> places_;
  /// By buffer.
  std::vector<ir::Index> sizes_;
  std::vector<Lifetime> lifetimes_;
  /// By place on the heap and on the host, before those share blocks.
  std::vector<Lifetime> heapLifetimes_, hostLifetimes_;
  std::unordered_set<ir::Index> inputSymbols_;
  /// Those of the waves that have several members.
  std::unordered_set<int> sharedSteps_;
  int rows_ = 0;
  ir::MemoryPlan plan_;
};

}  // namespace

Pass planMemory() {
  return {"PlanMemory", [](const ir::Module& module, const PassContext& context) {
            analysis::requireFirstOrder(module);
            ir::Module planned = module;
            analysis::Waves waves{module.main, std::vector<int>(module.main->idLimit)};
            if (context.level >= 1 && !context.target.gpus.empty())
              waves = analysis::arrangeInWaves(*module.main);
            planned.main = waves.function;
            planned.memory = std::make_shared<const ir::MemoryPlan>(
                Planner(planned, context, std::move(waves.positions)).plan());
            return planned;
          }};
}

}  // namespace onnx2so::transform
