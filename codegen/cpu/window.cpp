// Pooling and depthwise convolution, with the lanes along the channels.
//
//     for block of channels, output row:   a work item
//       for tile of columns, for vector of channels:
//         for row of taps, for tap in it:  accumulate
//
// A tile is a few neighbouring columns of one vector of channels. The taps along the row are
// unrolled, so each input is loaded once for all the columns whose windows hold it:
//
//     input     x0  x1  x2  x3  x4  x5
//     tile      [ y0 .... ]
//                   [ y1 .... ]
//                       [ y2 .... ]  ...
//
// A row of taps that lies in the padding is skipped by one test. Along the row, tiles clear of the
// border test nothing, and those on it are specialised where the width is known. Otherwise they
// load the nearest column, and select the identity for it.

#include <fmt/format.h>

#include <algorithm>

#include "codegen/cpu/schedules.h"
#include "codegen/cpu/streams.h"
#include "codegen/cpu/tasks.h"
#include "codegen/lower/element_emitter.h"
#include "codegen/lower/lanes.h"
#include "ir/definition.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// Enough for the 31 taps of a speech encoder's convolutions.
constexpr int64_t kMaxUnrolledTaps = 32;
/// A longer row of taps is a loop over groups of this many, which fit in registers beside the tile.
constexpr int64_t kTapsInGroup = 4;
constexpr int64_t kMaxTile = 8;
/// With so many channels, a row's inputs and weights would leave L1 before the next tile needs
/// them.
constexpr int64_t kManyChannels = 384, kChannelsInBlock = 64;
/// With more tiles than this on the border, they share the code that tests each tap.
constexpr size_t kMaxSpecialisedTiles = 4;

struct WindowPlan {
  /// Axes of the stage.
  int channel, column;
  std::vector<int> outer;
  /// The axis of the reduction that is unrolled.
  int tap;
  /// How many columns are accumulated at once.
  int64_t tile;
  int64_t unrolled = 0;
  /// The channels of a work item.
  Index channels{};
};

/// The widest tile, if need be a little narrower so that it divides the row.
int64_t tileFor(Index columns) {
  if (!columns.isConstant()) return kMaxTile / 2;
  for (int64_t tile = kMaxTile; tile >= kMaxTile / 2; --tile) {
    if (columns.value() % tile == 0) return tile;
  }
  return std::clamp<int64_t>(columns.value(), 1, kMaxTile - 1);
}

class WindowSchedule {
 public:
  WindowSchedule(const KernelForm& form, const TiledForm& tiled, const Target& target,
                 const WindowPlan& plan)
      : emitter_(form, target.vectors),
        tiled_(tiled),
        stage_(*tiled.stage),
        caches_(target.caches),
        plan_(plan),
        columns_(stage_.type.shape[plan_.column]),
        taps_(stage_.extents[plan_.tap].value()),
        tile_(plan.tile) {
    const Index column = Index::axis(plan_.column, columns_);
    const Index tap = Index::axis(stage_.type.rank() + plan_.tap, taps_);
    for (const Index condition : tiled.conditions) {
      const bool alongRow = condition.dependsOn(column) || condition.dependsOn(tap);
      (alongRow ? columnConditions_ : rowConditions_).push_back(condition);
    }
    // An empty image has no nearest column.
    for (const Scalar load : loadsOf(tiled.input)) {
      if (!columnConditions_.empty())
        rowConditions_.push_back(form.buffers[load.operand()].elementCount() - 1);
    }
  }

  loop::Program run() {
    const bool isBlocked = plan_.channels != channels();
    Shape grid{isBlocked ? ceilDiv(channels(), plan_.channels) : 1};
    for (const int axis : plan_.outer) grid.push_back(stage_.type.shape[axis]);
    const Index perElement = product(stage_.extents) + costOf(tiled_.epilogues);
    const Index cycles = floorDiv(columns_ * plan_.channels * perElement, 2 * width());
    return parallelFor(builder(), grid, cycles, [&](const Point& item) {
      point_ = axesOf(stage_.type.shape);
      std::ranges::copy(axesOf(stage_.extents, stage_.type.rank()), std::back_inserter(point_));
      for (size_t k = 1; k < item.size(); ++k) point_[plan_.outer[k - 1]] = item[k];
      firstChannel_ = item[0] * plan_.channels;
      // The next row's window reaches about half its size further.
      const Index ahead = linearize(item, grid) + 1 + taps_ / 2;
      if (!isBlocked)
        streams_ = Streams(emitter_, caches_, loadsOf(tiled_.input), {ahead, product(grid)},
                           stage_.type.elementCount());
      if (!emitKnownRow()) emitAnyRow();
    });
  }

 private:
  enum class Border : uint8_t { Clear, Tested, Masked };

  loop::Builder& builder() { return emitter_.builder(); }
  Index channels() const { return stage_.type.shape[plan_.channel]; }
  int width() const { return emitter_.vectors().lanesOf(stage_.type.element); }

  Point pointAt(Index column, Index tap) const {
    Point point = point_;
    point[plan_.column] = column;
    point[stage_.type.rank() + plan_.tap] = tap;
    return point;
  }

  /// Whether `count` columns from `first` on stay inside the result and their taps inside the
  /// input. The conditions are monotonic, so the corners decide.
  Scalar isClear(Index first, int64_t count) const {
    Scalar clear = nonNegative(columns_ - first - count);
    for (const Index column : {first, first + count - 1}) {
      clear = clear & allOf(columnConditions_, pointAt(column, 0)) &
              allOf(columnConditions_, pointAt(column, taps_ - 1));
    }
    return clear;
  }

  bool emitKnownRow() {
    if (!columns_.isConstant()) return false;
    const int64_t tiles = ceilDiv(columns_, tile_).value();
    const auto isKnownClear = [&](int64_t t) {
      return isClear(t * tile_, tile_) == Scalar::boolean(true);
    };
    int64_t begin = 0, end = tiles;
    while (begin < end && !isKnownClear(begin)) ++begin;
    while (begin < end && !isKnownClear(end - 1)) --end;
    if (static_cast<size_t>(tiles - (end - begin)) > kMaxSpecialisedTiles) return false;

    const auto emitOnBorder = [&](int64_t t) {
      emitTile(t * tile_, std::min(tile_, columns_.value() - t * tile_), Border::Tested);
    };
    for (int64_t t = 0; t < begin; ++t) emitOnBorder(t);
    builder().loop(begin, end, end, [&](Index t) { emitTile(t * tile_, tile_, Border::Clear); });
    for (int64_t t = end; t < tiles; ++t) emitOnBorder(t);
    return true;
  }

  /// Each tile is the widest that fits.
  void emitAnyRow() {
    const loop::Variable next(builder().valueOf(0));
    const std::function<void(Index, int64_t, Border)> takeFrom = [&](Index first, int64_t count,
                                                                     Border border) {
      const auto take = [&] {
        emitTile(first, count, border);
        next.set(builder().valueOf(first + count));
      };
      if (count == 1) return take();
      const auto narrower = [&] {
        takeFrom(first, border == Border::Clear ? std::min(count, kMaxTile / 2) : count / 2,
                 Border::Masked);
      };
      const Scalar suits =
          border == Border::Clear ? isClear(first, count) : nonNegative(columns_ - first - count);
      builder().branch(emitter_.emit(suits), take, narrower);
    };
    builder().loopWhile(
        [&] { return next.get() < builder().valueOf(columns_); },
        [&] { takeFrom(builder().bind(next.get(), columns_), tile_, Border::Clear); });
  }

  /// The input, which is read at the nearest column if it lies in the padding.
  Scalar maskedInput() const {
    const Index column = Index::axis(plan_.column, columns_);
    const Scalar nearest = Substitution().setLoads([&](Scalar load, Point subscripts) {
      for (size_t k = 0; k < subscripts.size(); ++k) {
        const Index size = emitter_.form().buffers[load.operand()].shape[k];
        if (subscripts[k].dependsOn(column)) subscripts[k] = max(min(subscripts[k], size - 1), 0);
      }
      return Scalar::load(load.operand(), load.type(), std::move(subscripts));
    })(tiled_.input);
    Scalar inside = Scalar::boolean(true);
    for (const Index condition : columnConditions_) inside = inside & nonNegative(condition);
    return select(inside, nearest, identityOf(stage_.combiner, stage_.type.element));
  }

  void emitTile(Index first, int64_t count, Border border) {
    forEachVector(builder(), firstChannel_, min(firstChannel_ + plan_.channels, channels()),
                  channels(), widthsToCover(channels(), width()), [&](Index channel, int lanes) {
                    point_[plan_.channel] = channel;
                    if (lanes > 1) {
                      const Index done = first * channels() + (channel - laneAxis(lanes)) * count;
                      streams_.prefetch(done, count * lanes);
                    }
                    std::vector<loop::Variable> totals;
                    for (int64_t k = 0; k < count; ++k)
                      totals.emplace_back(emitter_.identityOf(stage_, lanes));
                    Shape looped = stage_.extents;
                    looped[plan_.tap] = 1;
                    builder().loops(looped, [&](const Point& taps) {
                      std::ranges::copy(taps, point_.begin() + stage_.type.rank());
                      emitter_.when(allOf(rowConditions_, point_),
                                    [&] { emitRowOfTaps(first, totals, border); });
                    });
                    for (int64_t k = 0; k < count; ++k) {
                      emitter_.finish(tiled_, pointAt(first + k, 0), {totals[k].get()});
                    }
                  });
  }

  /// Goes column by column, so that only one window's worth of inputs is live at a time.
  void emitRowOfTaps(Index first, const std::vector<loop::Variable>& totals, Border border) {
    const Scalar input = border == Border::Masked ? maskedInput() : tiled_.input;
    const Scalar step = tiled_.weight ? input * *tiled_.weight : input;
    const auto add = [&](int64_t k, Index tap) {
      const Point point = pointAt(first + k, tap);
      const bool isTested = border == Border::Tested;
      emitter_.when(isTested ? allOf(columnConditions_, point) : Scalar::boolean(true), [&] {
        totals[k].set(emitter_.accumulate(stage_.combiner, totals[k].get(), at(step, point)));
      });
    };
    builder().loop(taps_ / plan_.unrolled, [&](Index group) {
      for (int64_t k = 0; k < std::ssize(totals); ++k) {
        for (int64_t tap = 0; tap < plan_.unrolled; ++tap) add(k, group * plan_.unrolled + tap);
      }
    });
    for (int64_t tap = taps_ - taps_ % plan_.unrolled; tap < taps_; ++tap) {
      for (int64_t k = 0; k < std::ssize(totals); ++k) add(k, tap);
    }
  }

  ElementEmitter emitter_;
  const TiledForm& tiled_;
  const Stage& stage_;
  Caches caches_;
  const WindowPlan& plan_;
  Index columns_;
  int64_t taps_;
  int64_t tile_;
  std::vector<Index> rowConditions_, columnConditions_;
  /// The stage's axes and then the reduction's, as far as loops have bound them.
  Point point_;
  Index firstChannel_;
  Streams streams_;
};

Decision<WindowPlan> planWindow(const TiledForm& tiled, const VectorUnit& vectors) {
  const Stage& stage = *tiled.stage;
  if (accumulatorOf(stage.type.element) != stage.type.element)
    return Declined{"it accumulates in a narrow type"};
  std::vector<int> order = stage.type.storageOrder();
  std::erase_if(order, [&](int axis) { return stage.type.shape[axis] == 1; });
  if (order.size() < 2) return Declined{"its result has only one axis"};
  WindowPlan plan{order.back(),
                  order.rbegin()[1],
                  {order.begin(), order.end() - 2},
                  -1,
                  tileFor(stage.type.shape[order.rbegin()[1]])};

  const Point axes = axesOf(stage.type.shape), along = axesOf(stage.extents, stage.type.rank());
  const Index column = axes[plan.column];
  for (const Scalar load : loadsOf(tiled.input)) {
    for (const Index subscript : load.subscripts()) {
      for (int k = 0; k < std::ssize(along); ++k) {
        if (subscript.dependsOn(column) && subscript.dependsOn(along[k])) plan.tap = k;
      }
    }
  }
  if (plan.tap < 0)
    return Declined{"it does not slide along the axis that lies next to the channels"};
  const int64_t taps = stage.extents[plan.tap].constant().value_or(0);
  if (taps == 0) return Declined{"the width of its window is not fixed"};
  plan.unrolled = taps <= kMaxUnrolledTaps ? taps : kTapsInGroup;
  const Index channels = stage.type.shape[plan.channel];
  plan.channels = provablyLessEqual(kManyChannels, channels) ? kChannelsInBlock : channels;
  // A long sum needs more accumulators to hide their latency, since no other tile overlaps it.
  const bool isLong = nominal(product(stage.extents)) > kMaxUnrolledTaps;
  const bool hasRoom = taps <= kTapsInGroup || kMaxTile + 2 * taps <= vectors.registers;
  if (plan.unrolled < taps || (isLong && hasRoom && !stage.type.shape[plan.column].isConstant()))
    plan.tile = kMaxTile;

  // A condition along the row must be linear, and may involve no loop that lies inside a tile.
  const auto isUsable = [&](Index condition) {
    const Index tap = along[plan.tap];
    if (condition.dependsOn(axes[plan.channel])) return false;
    if (!condition.dependsOn(column) && !condition.dependsOn(tap)) return true;
    const auto isOtherTap = [&](Index axis) { return axis != tap && condition.dependsOn(axis); };
    return strideOf(condition, column) && strideOf(condition, tap) &&
           std::ranges::none_of(along, isOtherTap);
  };
  if (!std::ranges::all_of(tiled.conditions, isUsable))
    return Declined{"its channels are not stored last, or its padding is irregular"};
  return plan;
}

}  // namespace

Schedule scheduleWindow(const KernelForm& form, const TiledForm& tiled, const Target& target) {
  const Decision<WindowPlan> plan = planWindow(tiled, target.vectors);
  if (!plan) return Declined{plan.reason()};
  const std::string text =
      fmt::format("tile of {} pixels x {} channels, {} taps unrolled", plan->tile,
                  target.vectors.lanesOf(tiled.stage->type.element), plan->unrolled);
  return std::vector<Variant>{{WindowSchedule(form, tiled, target, *plan).run(), text}};
}

}  // namespace onnx2so::codegen
