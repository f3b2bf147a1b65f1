#include "codegen/cuda/schedule/reductions.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "codegen/loop/small_floats.h"
#include "codegen/schedule/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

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

/// The steps of a reduction, in the order in which neighbouring members read neighbouring elements.
Vectors stepsOf(const KernelForm& form, Scalar load, bool mayUseLanes) {
  const Stage& stage = *form.stageOf(load);
  const Scalar body = at(stage.body, load.subscripts());
  const Point along = axesOf(stage.extents, stage.type.rank());
  std::vector<int> order(along.size());
  std::iota(order.begin(), order.end(), 0);
  if (!mayUseLanes) return {stage.extents, order, 1};
  const auto contiguous = std::ranges::find_if(order, [&](int k) {
    return !along[k].isConstant() && loadsWhole(form, body, along[k], kLanes);
  });
  if (contiguous == order.end()) return {stage.extents, order, 1};
  std::rotate(contiguous, contiguous + 1, order.end());
  return {stage.extents, order, suitsVectors(form, body, along[order.back()]) ? kLanes : 1};
}

}  // namespace

std::vector<Round> roundsOf(const KernelForm& form, std::span<const Scalar> roots) {
  RoundFinder finder(form);
  for (const Scalar root : roots) finder.visit(root);
  return std::move(finder.rounds);
}

Scalar stepOf(const KernelForm& form, Scalar load, const Point& along) {
  Point point = load.subscripts();
  point.insert(point.end(), along.begin(), along.end());
  return at(form.stageOf(load)->body, point);
}

void reduceTogether(ThreadBlock& block, Team team, const Round& round) {
  const KernelForm& form = block.form();
  ElementEmitter& emitter = block.emitter();
  const auto ownLanes = [](Scalar load) { return widthOf(laneAmong(load.variables())); };
  // The lanes go along the reductions unless they are already in use along the result.
  const Vectors steps =
      stepsOf(form, round[0], ownLanes(std::ranges::max(round, {}, ownLanes)) == 1);

  std::vector<loop::Variable> totals;
  for (const Scalar load : round)
    totals.emplace_back(emitter.identityOf(*form.stageOf(load), ownLanes(load) * steps.width));
  block.share(team, steps.count(), [&](Index step) {
    Point along(steps.axes.size());
    steps.locate(step, along);
    for (size_t k = 0; k < round.size(); ++k) {
      totals[k].set(emitter.accumulate(form.stageOf(round[k])->combiner, totals[k].get(),
                                       stepOf(form, round[k], along)));
    }
  });
  for (size_t k = 0; k < round.size(); ++k) {
    const Stage& stage = *form.stageOf(round[k]);
    const loop::Value own = foldLanes(stage.combiner, totals[k].get(), ownLanes(round[k]));
    emitter.define(round[k],
                   roundedTo(block.combine(team, stage.combiner, own), stage.type.element));
  }
}

}  // namespace onnx2so::codegen::cuda
