// A row is a place along the axes of the result that the reductions depend on. A team of threads
// computes the reductions of a row together, and then shares out its elements.
//
//     request constants, and wait for the inputs
//     for each round of reductions
//       for each batch of a member's steps: load it, and accumulate
//       combine the members' totals
//     for each batch of a member's elements: compute and store it
//
// If each member has one batch, the row is loaded once and stays in registers.
//
// What decides the shape of the teams is that a warp should read neighbouring addresses:
//
//     softmax, LayerNorm           a row is contiguous          | team 0 ... | team 1 ... |
//     matmul of one row, pooling   the rows are side by side    |0|1|2|3|0|1|2|3|0|1|2|3|...
//
// Few long rows are split among blocks, if no reduction needs another. Each block leaves its totals
// in the workspace, and the last to do so combines them in the order of the blocks.

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "codegen/cuda/schedule/reductions.h"
#include "codegen/loop/small_floats.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

constexpr int kFewestThreads = 128, kMostThreads = 512;
/// The values of one operand that a thread holds at a time: when waiting for memory is what takes
/// the time, and at most. Fewer are not worth the combining.
constexpr int kFewValues = 8, kMostValues = 32;
/// A batch is written out, so its cost bounds the size of the code.
constexpr int64_t kMostCostOfBatch = 2048;
/// Up to so many elements for each multiprocessor, the time is latency rather than bandwidth.
constexpr int64_t kFewElements = 8192;
/// The longest row of unknown length that a warp keeps in registers.
constexpr int kShortRow = 512;
/// A split costs two more trips to L2, in which one block would read about this much.
constexpr int64_t kBytesWorthSplitting = int64_t{64} * 1024;
constexpr int kThreadsOfPart = 256, kPartsPerMultiprocessor = 4;

struct Plan {
  Team team;
  /// In steps of a row, for each member.
  int batch;
  bool isOneBatch = false;
  /// Whether all loads are issued at once, which takes registers from other warps.
  bool preloads = false;
  bool isSplit = false;

  int threads() const { return std::max(team.size * team.stride, kFewestThreads); }
  int teams() const { return threads() / team.size; }
};

class RowSchedule {
 public:
  RowSchedule(const KernelForm& form, const Chip& gpu)
      : form_(form), gpu_(gpu), type_(form.result()), widest_(widestLanesOf(form)) {
    std::vector<Scalar> loads, steps;
    for (const Scalar value : form.values) {
      for (const Scalar load : loadsOf(value)) {
        if (form.stageOf(load) == nullptr) continue;
        loads.push_back(load);
        // The reduction's own axes are moved out of the way of the result's.
        steps.push_back(form.stepOf(load, axesOf(form.stageOf(load)->extents, type_.rank())));
      }
    }
    std::vector<int> rowAxes, innerAxes;
    for (const int axis : movingAxesOf(type_)) {
      const auto moves = [&](Scalar load) { return load.dependsOn(axisAt(axis)); };
      (std::ranges::any_of(loads, moves) ? rowAxes : innerAxes).push_back(axis);
    }
    isAcross_ = !rowAxes.empty() && std::ranges::all_of(steps, [&](Scalar step) {
      return loadsWhole(form, step, axisAt(rowAxes.back()), kLanes);
    });
    rows_ = {type_.shape, rowAxes, isAcross_ ? widthAlong(rowAxes, steps) : 1};
    inner_ = {type_.shape, innerAxes, isAcross_ ? 1 : widthAlong(innerAxes, form.values)};
    longest_ = shortest_ = inner_.count() * inner_.width;
    for (const Stage& stage : form.stages) {
      longest_ = max(longest_, product(stage.extents));
      shortest_ = min(shortest_, product(stage.extents));
    }
  }

  Variant forAnySize() const { return build(planFor(nominal(elements()) <= fewElements())); }

  void offerTo(Choice& choice) const {
    if (canSplit()) {
      const Plan plan = splitPlan();
      const Index bytes = longest_ * plan.teams() * rows_.width * (kVectorBytes / widest_);
      choice.offer(min(gpu_.multiprocessors / 2 - groupsOf(plan), bytes - kBytesWorthSplitting),
                   [&] { return build(plan); });
    }
    if (longest_.isConstant() || isAcross_) {
      choice.offer(fewElements() - elements(), [&] { return build(planFor(true), fewRows()); });
      choice.offer(0, [&] { return build(planFor(false)); });
      return;
    }
    if (const int batch = kShortRow / kWarp; batch <= mostSteps()) {
      choice.offer(min(kShortRow - longest_, shortest_ - 1),
                   [&] { return build({{kWarp}, batch, true}); });
    }
    choice.offer(0, [&] { return build(planFor(false)); });
  }

 private:
  Index axisAt(int which) const { return Index::axis(which, type_.shape[which]); }
  Index elements() const { return rows_.count() * rows_.width * longest_; }
  int64_t fewElements() const { return kFewElements * gpu_.multiprocessors; }
  /// With such a bound, the divisions by dynamic dimensions are of 32 bits.
  std::optional<int64_t> fewRows() const {
    return provablyLessEqual(1, longest_) ? std::optional(fewElements()) : std::nullopt;
  }
  Index groupsOf(const Plan& plan) const { return ceilDiv(rows_.count(), plan.teams()); }

  int widthAlong(const std::vector<int>& axes, const std::vector<Scalar>& parts) const {
    return axes.empty() ? 1 : lanesAlong(form_, parts, axisAt(axes.back()), widest_);
  }

  bool canSplit() const {
    const auto isAlone = [&](const Stage& stage) {
      return std::ranges::none_of(loadsOf(stage.body),
                                  [&](Scalar load) { return form_.stageOf(load); });
    };
    return std::ranges::all_of(form_.stages, isAlone) &&
           provablyLessEqual(inner_.count(), kThreadsOfPart);
  }

  /// The most steps in a batch.
  int mostSteps() const {
    int64_t cost = costOf(form_.values), words = 1;
    for (const Stage& stage : form_.stages) {
      if (gathersAtEachStep(stage)) return 1;
      cost += costOf(stage.body);
      words = std::max<int64_t>(words, byteSize(stage.body.type()) / 4);
    }
    const int64_t values = std::min(kMostValues / words, kMostCostOfBatch / cost);
    return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(values / rows_.width, 1)));
  }

  /// How many teams lie side by side, so that they read `bytes` in one piece.
  int strideFor(int bytes) const {
    const int stride = isAcross_ ? bytes * widest_ / (kVectorBytes * rows_.width) : 1;
    return powerOfTwoFor(rows_.count(), 1, std::clamp(stride, 1, kWarp));
  }

  Plan splitPlan() const {
    const int stride = strideFor(64);
    return {.team = {kThreadsOfPart / stride, stride}, .batch = mostSteps(), .isSplit = true};
  }

  Plan planFor(bool isFew) const {
    const int stride = strideFor(isFew ? 32 : 128), most = mostSteps();
    const int mostMembers = kMostThreads / stride;
    // A length that is not known may be far above its nominal value.
    if (!longest_.isConstant())
      return {{mostMembers / (isFew ? 1 : 2), stride}, most / 2 + most % 2};

    const int64_t length = longest_.value();
    const int width = isAcross_ ? 1 : stepsOf(form_, form_.stages[0], widest_).width;
    const int steps = std::min(isFew ? std::max(kFewValues / rows_.width, 2) : kMostValues, most);
    // A team reads at least 64 bytes in one piece.
    const int64_t least =
        isAcross_ ? 1 : std::clamp<int64_t>(length / width, 1, 4 * widest_ / width);
    const int size = powerOfTwoFor(ceilDiv(longest_, steps),
                                   static_cast<int>(std::bit_floor<uint64_t>(least)), mostMembers);
    const int batch = static_cast<int>(std::clamp<int64_t>((length + size - 1) / size, 1, most));
    return {.team = {size, stride},
            .batch = batch,
            .preloads = isFew && batch * rows_.width <= kMostValues / 2};
  }

  std::vector<Place> placesOf(std::span<const Item> items, const Place& row) const {
    std::vector<Place> places;
    for (const Item& item : items) {
      Place& place = places.emplace_back(row.point, min(row.exists, item.exists));
      inner_.locate(item.number, place.point);
    }
    return places;
  }

  Variant build(const Plan& plan, std::optional<int64_t> mostRows = std::nullopt) const {
    const Index count = mostRows ? min(rows_.count(), *mostRows) : rows_.count();
    const int mostParts = kPartsPerMultiprocessor * gpu_.multiprocessors;
    const Index groups =
        plan.isSplit ? min(groupsOf(plan), mostParts) : ceilDiv(count, plan.teams());
    const Index parts = plan.isSplit ? min(ceilDiv(longest_, plan.team.size * plan.batch),
                                           floorDiv(mostParts, max(groups, 1)))
                                     : 1;
    ThreadBlock block(form_, groups * parts, plan.threads(), Start::Early);
    const Point own = block.placeIn({parts, groups});
    // A team without a row repeats the last one, since all threads must come to each barrier.
    const Index number = own[1] * plan.teams() + block.teamOf(plan.team);
    Place row{axesOf(type_.shape), count - 1 - number};
    rows_.locate(block.builder().let(min(number, count - 1), count), row.point);
    const std::vector<Round> rounds = roundsOf(form_, resultsAt(form_, {&row, 1}));
    const Deal deal{block.memberOf(plan.team), plan.team.size, plan.batch, plan.isOneBatch};
    const auto store = [&] {
      forEachBatch(block, deal, inner_,
                   [&](std::span<const Item> items) { storeBatch(block, placesOf(items, row)); });
    };

    const std::vector<Scalar> early =
        plan.preloads ? allOfOneBatch(rounds, deal, row) : std::vector<Scalar>();
    prepareAndAwait(block, early);
    for (const Scalar scalar : early) block.preload(scalar);
    if (plan.isSplit) {
      reduceAcrossBlocks(block, plan, rounds, {own[0], parts, own[1], groups, mostParts}, store);
    } else {
      for (const Round& round : rounds) reduceTogether(block, plan.team, round, deal);
      store();
    }
    Variant variant = block.finish(1);
    variant.plan = fmt::format("teams of {}, {} apart, in batches of {}{}", plan.team.size,
                               plan.team.stride, plan.batch, plan.isSplit ? ", split" : "");
    return variant;
  }

  /// What a member computes outside any loop.
  std::vector<Scalar> allOfOneBatch(std::span<const Round> rounds, const Deal& deal,
                                    const Place& row) const {
    std::vector<Scalar> scalars;
    for (const Round& round : rounds) {
      const Vectors steps = stepsOf(form_, round);
      if (const auto items = onlyBatchOf(deal, steps))
        std::ranges::copy(stepsAt(form_, round, steps, *items), std::back_inserter(scalars));
    }
    if (const auto items = onlyBatchOf(deal, inner_))
      std::ranges::copy(resultsAt(form_, placesOf(*items, row)), std::back_inserter(scalars));
    return scalars;
  }

  /// Block `part * groups + group` has a part of the rows of a group.
  struct Split {
    Index part, parts, group, groups;
    int mostBlocks;
  };

  /// `finish` runs in the block that has the totals.
  void reduceAcrossBlocks(ThreadBlock& block, const Plan& plan, std::span<const Round> rounds,
                          const Split& split, const std::function<void()>& finish) const {
    struct Partial {
      Scalar load;
      loop::Address slots;
      int lanes;
    };
    loop::Builder& builder = block.builder();
    const Team team = plan.team;
    const Index member = block.memberOf(team);
    const auto slotOf = [&](const Partial& partial, Index part) {
      const Index slot = (part * split.groups + split.group) * plan.teams() + block.teamOf(team);
      return partial.slots + slot * partial.lanes;
    };
    const Deal deal{split.part * team.size + member, split.parts * team.size, plan.batch};
    std::vector<Partial> partials;
    for (const Round& round : rounds) {
      const std::vector<loop::Value> totals = totalsOf(block, team, round, deal);
      for (size_t k = 0; k < round.size(); ++k) {
        const loop::Value total = totals[k];
        const int64_t count = int64_t{split.mostBlocks} * plan.teams() * total.lanes;
        partials.push_back({round[k], block.allocateInWorkspace(total.type, count), total.lanes});
        block.when(-member, [&] { builder.store(slotOf(partials.back(), split.part), total); });
      }
    }
    builder.branch(block.arrivesLast(split.group, split.parts), [&] {
      for (const Partial& partial : partials) {
        const Stage& stage = *form_.stageOf(partial.load);
        const loop::Variable total(block.emitter().identityOf(stage, partial.lanes));
        forEachBatch(block, {member, team.size, 4}, {{split.parts}, {0}, 1}, [&](auto items) {
          std::vector<loop::Value> parts;
          for (const Item& item : items)
            parts.push_back(builder.load(slotOf(partial, item.number), partial.lanes));
          for (size_t k = 0; k < items.size(); ++k) {
            total.set(select(builder.nonNegative(items[k].exists),
                             apply(stage.combiner, total.get(), parts[k]), total.get()));
          }
        });
        const loop::Value all = block.combine(team, stage.combiner, total.get());
        block.emitter().define(partial.load, roundedTo(all, stage.type.element));
      }
      finish();
    });
  }

  const KernelForm& form_;
  const Chip& gpu_;
  const TensorType& type_;
  int widest_;
  /// Whether the rows lie side by side.
  bool isAcross_;
  Vectors rows_{{}, {}, 1}, inner_{{}, {}, 1};
  /// Of the reductions and of the result's part in a row, in elements.
  Index longest_, shortest_;
};

}  // namespace

Variant scheduleRows(const KernelForm& form, const Chip& gpu) {
  return RowSchedule(form, gpu).forAnySize();
}

Schedule scheduleReduction(const KernelForm& form, const Chip& gpu) {
  Choice choice;
  RowSchedule(form, gpu).offerTo(choice);
  return choice.take();
}

}  // namespace onnx2so::codegen::cuda
