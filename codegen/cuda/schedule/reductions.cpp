#include "codegen/cuda/schedule/reductions.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "codegen/loop/small_floats.h"
#include "codegen/lower/lanes.h"
#include "codegen/lower/predication.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

constexpr int kDefaultBatch = 8;

class RoundFinder {
 public:
  explicit RoundFinder(const KernelForm& form) : form_(form) {}

  /// Gives how many rounds must have run before `root` can be computed.
  size_t visit(Scalar root) {
    bool isGuarded = false;
    forEachPart(root, [&](Scalar part) { isGuarded |= part.kind() == Scalar::Kind::Guard; });
    size_t needed = 0;
    for (const Scalar load : loadsOf(root)) {
      const Stage* stage = form_.stageOf(load);
      if (stage == nullptr || hasBodyAxis(load.variables())) continue;
      if (!isGuarded || isInRange(load, *stage)) needed = std::max(needed, place(load, *stage) + 1);
    }
    return needed;
  }

  std::vector<Round> rounds;

 private:
  /// Otherwise it must stay under its guard, where each thread computes it alone.
  static bool isInRange(Scalar load, const Stage& stage) {
    return std::ranges::equal(load.subscripts(), stage.type.shape, [](Index place, Index extent) {
      return !place.readsData() && within(place, extent) == Scalar::boolean(true);
    });
  }

  size_t place(Scalar load, const Stage& stage) {
    if (const auto known = places_.find(load); known != places_.end()) return known->second;
    size_t round = visit(at(stage.body, load.subscripts()));
    while (round < rounds.size() && form_.stageOf(rounds[round][0])->extents != stage.extents)
      ++round;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(load);
    return places_[load] = round;
  }

  const KernelForm& form_;
  std::unordered_map<Scalar, size_t> places_;
};

int lanesOf(Scalar load) { return widthOf(laneAmong(load.variables())); }

}  // namespace

std::vector<Round> roundsOf(const KernelForm& form, std::span<const Scalar> roots) {
  RoundFinder finder(form);
  for (const Scalar root : roots) finder.visit(root);
  return std::move(finder.rounds);
}

bool gathersAtEachStep(const Stage& stage) {
  const auto isStep = [&](const Atom* atom) {
    return atom->kind == Atom::Kind::Axis && atom->id >= stage.type.rank();
  };
  return std::ranges::any_of(loadsOf(stage.body), [&](Scalar load) {
    return std::ranges::any_of(load.subscripts(), [&](Index subscript) {
      return subscript.readsData() && std::ranges::any_of(subscript.variables(), isStep);
    });
  });
}

Vectors stepsOf(const KernelForm& form, const Stage& stage, int widest) {
  const Point along = axesOf(stage.extents, stage.type.rank());
  std::vector<int> order(along.size());
  std::iota(order.begin(), order.end(), 0);
  const auto contiguous = std::ranges::find_if(order, [&](int k) {
    return widest > 1 && !along[k].isConstant() && loadsWhole(form, stage.body, along[k], kLanes);
  });
  if (contiguous == order.end()) return {stage.extents, order, 1};
  std::rotate(contiguous, contiguous + 1, order.end());
  return {stage.extents, order, lanesAlong(form, {&stage.body, 1}, along[order.back()], widest)};
}

Vectors stepsOf(const KernelForm& form, const Round& round) {
  const bool hasLanes = lanesOf(std::ranges::max(round, {}, lanesOf)) > 1;
  return stepsOf(form, *form.stageOf(round[0]), hasLanes ? 1 : widestLanesOf(form));
}

std::vector<Scalar> stepsAt(const KernelForm& form, const Round& round, const Vectors& steps,
                            std::span<const Item> items) {
  std::vector<Scalar> scalars;
  for (const Item& item : items) {
    Point along(steps.axes.size());
    steps.locate(item.number, along);
    for (const Scalar load : round) scalars.push_back(form.stepOf(load, along));
  }
  return scalars;
}

std::vector<loop::Value> totalsOf(ThreadBlock& block, Team team, const Round& round,
                                  const Deal& deal) {
  const KernelForm& form = block.form();
  ElementEmitter& emitter = block.emitter();
  const auto combinerOf = [&](size_t k) { return form.stageOf(round[k])->combiner; };
  const Vectors steps = stepsOf(form, round);
  std::vector<loop::Variable> own;
  for (const Scalar load : round)
    own.emplace_back(emitter.identityOf(*form.stageOf(load), lanesOf(load) * steps.width));
  forEachBatch(block, deal, steps, [&](std::span<const Item> items) {
    const std::vector<Scalar> scalars = stepsAt(form, round, steps, items);
    requestLoads(emitter, scalars);
    for (size_t n = 0; n < scalars.size(); ++n) {
      const size_t k = n % round.size();
      const loop::Value before = own[k].get();
      const loop::Value after = emitter.accumulate(combinerOf(k), before, scalars[n]);
      own[k].set(select(emitter.emit(nonNegative(items[n / round.size()].exists)), after, before));
    }
  });
  std::vector<loop::Value> totals;
  for (size_t k = 0; k < round.size(); ++k) {
    const loop::Value total = foldLanes(combinerOf(k), own[k].get(), lanesOf(round[k]));
    totals.push_back(block.combine(team, combinerOf(k), total));
  }
  return totals;
}

void reduceTogether(ThreadBlock& block, Team team, const Round& round, std::optional<Deal> deal) {
  if (!deal) deal = {block.memberOf(team), team.size, kDefaultBatch};
  const std::vector<loop::Value> totals = totalsOf(block, team, round, *deal);
  for (size_t k = 0; k < round.size(); ++k)
    block.emitter().define(round[k], roundedTo(totals[k], round[k].type()));
}

}  // namespace onnx2so::codegen::cuda
