// Pooling and depthwise convolution. A thread computes a vector of channels at a small tile of
// pixels. The taps are written out, so the emitter sees which loads the pixels have in common.
//
//     request the filters and the bias
//     wait for the inputs
//     for the taps that are too many to write out
//       load the tile's window, with predicates for the padding
//       for each tap and pixel: accumulate
//     for each pixel: run the epilogue
//
// A whole window is in registers, so a large one gets a narrow vector.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>

#include "codegen/cuda/schedule/reductions.h"
#include "codegen/loop/small_floats.h"
#include "codegen/lower/lanes.h"
#include "codegen/lower/predication.h"
#include "ir/expr/substitution.h"
#include "ir/faults.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

constexpr int kMostThreads = 256;
constexpr int64_t kMostUnrolledTaps = 64, kMostGathers = 8;
/// For the window and the accumulators. A thread has 255, and addresses need some.
constexpr double kMostRegisters = 170;
constexpr int kMostSide = 4;
/// What a size that is not known counts as, once it is known not to be small.
constexpr double kManyElements = 1 << 23;

struct Plan {
  int width;
  /// The tile's pixels along the two axes before that of the vectors, from the nearer on.
  std::array<int, 2> sides;
};

/// How many different loads of one kind a tile makes.
struct Loads {
  /// Of one pixel, and what a further one adds along each axis, as a share of that.
  double ofOne = 0;
  std::array<double, 2> growth{};

  double of(const Plan& plan) const {
    return ofOne * (1 + growth[0] * (plan.sides[0] - 1)) * (1 + growth[1] * (plan.sides[1] - 1));
  }
};

class WindowSchedule {
 public:
  WindowSchedule(const KernelForm& form, const TiledForm& tiled, const Chip& gpu)
      : form_(form),
        tiled_(tiled),
        gpu_(gpu),
        stage_(*tiled.stage),
        type_(stage_.type),
        axes_(movingAxesOf(type_)),
        rolled_(stage_.extents),
        unrolled_(rolled_.size(), 1) {
    for (size_t k = rolled_.size(); k-- > 0;) {
      const int64_t extent = rolled_[k].constant().value_or(0);
      if (extent > 0 && extent * taps() <= kMostUnrolledTaps) std::swap(rolled_[k], unrolled_[k]);
    }
    for (size_t k = 2; k <= 3 && k <= axes_.size(); ++k) tileAxes_.push_back(*(axes_.end() - k));
    inputs_ = countLoads(false);
    constants_ = countLoads(true);
  }

  Schedule run() const {
    const Index elements = type_.elementCount();
    Choice choice;
    if (elements.isConstant()) {
      const Plan plan = planFor(static_cast<double>(elements.value()), 1);
      choice.offer(0, [&] { return build(plan, std::nullopt); });
      return choice.take();
    }
    const int64_t few = int64_t{gpu_.multiprocessors} * 8192;
    const Plan small = planFor(static_cast<double>(few) / 2, 1);
    const Plan large = planFor(kManyElements, kMostSide);
    Index hasRoom = 0;
    for (size_t k = 0; k < tileAxes_.size(); ++k) {
      if (large.sides[k] > 1) hasRoom = min(hasRoom, type_.shape[tileAxes_[k]] - large.sides[k]);
    }
    choice.offer(few - elements, [&] { return build(small, few); });
    choice.offer(hasRoom, [&] { return build(large, std::nullopt); });
    choice.offer(0, [&] { return build(small, std::nullopt); });
    return choice.take();
  }

 private:
  int64_t taps() const { return product(unrolled_).value(); }

  /// What each of `points` takes in at each tap that is written out, tap by tap.
  std::vector<Scalar> stepsAt(std::span<const Point> points, const Point& rolled) const {
    std::vector<Scalar> steps;
    for (int64_t tap = 0; tap < taps(); ++tap) {
      const Point along = delinearize(tap, unrolled_);
      for (Point point : points) {
        for (size_t k = 0; k < along.size(); ++k) point.push_back(rolled[k] + along[k]);
        steps.push_back(at(stage_.body, point));
      }
    }
    return steps;
  }

  Loads countLoads(bool ofConstants) const {
    const auto count = [&](const std::vector<Point>& points) {
      std::unordered_set<Scalar> loads;
      for (const Scalar step : stepsAt(points, axesOf(rolled_, type_.rank()))) {
        for (const Scalar load : loadsOf(step)) {
          if (form_.loadsConstant(load) == ofConstants) loads.insert(load);
        }
      }
      return static_cast<double>(loads.size());
    };
    const Point origin = axesOf(type_.shape);
    Loads loads{count({origin})};
    for (size_t k = 0; k < tileAxes_.size() && loads.ofOne > 0; ++k) {
      std::vector<Point> pair(2, origin);
      const Index extent = type_.shape[tileAxes_[k]];
      pair[0][tileAxes_[k]] = Index::axis(tileAxes_[k], extent - 1);
      pair[1][tileAxes_[k]] = pair[0][tileAxes_[k]] + 1;
      loads.growth[k] = count(pair) / loads.ofOne - 1;
    }
    return loads;
  }

  /// A rough time, or infinity if the plan does not fit.
  double cyclesOf(const Plan& plan, double elements) const {
    const double pixels = plan.sides[0] * plan.sides[1], width = plan.width;
    const double inputs = inputs_.of(plan), constants = constants_.of(plan);
    const double words = width * std::max(byteSize(stage_.body.type()), 4) / 4;
    if (pixels * width > 1 && (inputs + constants + pixels) * words > kMostRegisters)
      return INFINITY;
    double warps = elements / (pixels * width * kWarp * gpu_.multiprocessors);
    for (size_t k = 0; k < tileAxes_.size(); ++k) {
      const double tiles = static_cast<double>(nominal(type_.shape[tileAxes_[k]])) / plan.sides[k];
      warps *= std::ceil(tiles) / tiles;
    }
    // Constants mostly come while the previous kernel runs.
    const double loads = inputs + constants / 2;
    const double instructions =
        40 + loads * (2 + width) +
        pixels * width * static_cast<double>(taps() + costOf(tiled_.epilogues));
    const double lines = (loads + pixels) * std::max(1.0, width * kLanes / widestLanesOf(form_));
    // Four warps issue at a time, and one alone only every other cycle.
    return std::max(instructions * std::max(warps / 4, 2.0), 2 * lines * warps);
  }

  /// Each side of the tile fits, if an axis of unknown length has `assumed` places.
  Plan planFor(double elements, int assumed) const {
    const int widest = axes_.empty()
                           ? 1
                           : lanesAlong(form_, {&stage_.body, 1}, axesOf(type_.shape)[axes_.back()],
                                        widestLanesOf(form_));
    const auto fits = [&](size_t k, int side) {
      if (side == 1) return true;
      return k < tileAxes_.size() && std::ranges::none_of(tiled_.epilogues, mayFail) &&
             side <= type_.shape[tileAxes_[k]].constant().value_or(assumed);
    };
    Plan best{1, {1, 1}};
    for (int width = widest; width > 0; width /= 2) {
      for (int columns = 1; columns <= kMostSide && fits(0, columns); ++columns) {
        for (int rows = 1; rows <= kMostSide && fits(1, rows); ++rows) {
          const Plan plan{width, {columns, rows}};
          if (cyclesOf(plan, elements) < cyclesOf(best, elements)) best = plan;
        }
      }
    }
    return best;
  }

  /// A tile that would cross the edge moves back, and stores only the pixels that are its own.
  std::vector<Place> pixelsOf(ThreadBlock& block, const Plan& plan, const Place& tile) const {
    std::vector<Place> places{tile};
    for (size_t k = 0; k < tileAxes_.size(); ++k) {
      const int axis = tileAxes_[k], side = plan.sides[k];
      if (side == 1) continue;
      const Index own = tile.point[axis] * side, last = type_.shape[axis] - side;
      const bool isWhole = mod(last, side) == 0;
      const Index first = isWhole ? own : block.builder().let(min(own, last), last + 1);
      std::vector<Place> more;
      for (int step = 0; step < side; ++step) {
        for (Place place : places) {
          place.point[axis] = first + step;
          if (!isWhole && step < side - 1) place.exists = min(place.exists, first + step - own);
          more.push_back(std::move(place));
        }
      }
      places = std::move(more);
    }
    return places;
  }

  Variant build(const Plan& plan, std::optional<int64_t> mostElements) const {
    Shape tiles = type_.shape;
    for (size_t k = 0; k < tileAxes_.size(); ++k)
      tiles[tileAxes_[k]] = ceilDiv(tiles[tileAxes_[k]], plan.sides[k]);
    const Vectors vectors(tiles, axes_, plan.width);
    const Index count = mostElements ? min(vectors.count(), *mostElements) : vectors.count();
    const int threads = threadsPerBlock(count, kMostThreads, gpu_);
    ThreadBlock block(form_, ceilDiv(count, threads), threads, Start::Early);
    const Index number = block.number() * threads + block.thread();
    Place tile{Point(type_.rank()), count - 1 - number};
    vectors.locate(block.builder().let(min(number, count - 1), count), tile.point);
    computeTile(block, pixelsOf(block, plan, tile), plan.width);
    Variant variant = block.finish(1);
    variant.plan =
        fmt::format("{} x {} pixels of {} lanes", plan.sides[1], plan.sides[0], plan.width);
    return variant;
  }

  void computeTile(ThreadBlock& block, const std::vector<Place>& pixels, int width) const {
    ElementEmitter& emitter = block.emitter();
    std::vector<Point> points;
    std::vector<Scalar> epilogues;
    for (const Place& pixel : pixels) {
      points.push_back(pixel.point);
      for (const Scalar epilogue : tiled_.epilogues) epilogues.push_back(at(epilogue, pixel.point));
    }
    std::vector<Scalar> early;
    if (product(rolled_) == 1) early = stepsAt(points, Point(rolled_.size()));
    early.insert(early.end(), epilogues.begin(), epilogues.end());
    prepareAndAwait(block, early);
    for (const Scalar scalar : early) block.preload(scalar);

    std::vector<loop::Variable> totals;
    while (totals.size() < points.size()) totals.emplace_back(emitter.identityOf(stage_, width));
    block.builder().loops(rolled_, [&](const Point& rolled) {
      const std::vector<Scalar> steps = stepsAt(points, rolled);
      requestLoads(emitter, steps);
      for (size_t k = 0; k < steps.size(); ++k) {
        const loop::Variable& total = totals[k % totals.size()];
        total.set(emitter.accumulate(stage_.combiner, total.get(), steps[k]));
      }
    });
    for (size_t k = 0; k < points.size(); ++k)
      emitter.define(at(tiled_.accumulators[0], points[k]),
                     roundedTo(totals[k].get(), type_.element));
    // With no branch between them, the pixels' arithmetic overlaps.
    for (const Scalar epilogue : epilogues) {
      if (!mayFail(epilogue)) emitter.emit(epilogue);
    }
    for (const Place& pixel : pixels) {
      block.when(pixel.exists, [&] {
        emitter.storeResults(at(tiled_.offset, pixel.point), tiled_.epilogues, pixel.point);
      });
    }
  }

  const KernelForm& form_;
  const TiledForm& tiled_;
  const Chip& gpu_;
  const Stage& stage_;
  const TensorType& type_;
  std::vector<int> axes_, tileAxes_;
  /// Each extent of the window is in one of these, and 1 in the other.
  Shape rolled_, unrolled_;
  Loads inputs_, constants_;
};

}  // namespace

Schedule scheduleWindow(const KernelForm& form, const TiledForm& tiled, const Chip& gpu) {
  const Stage& stage = *tiled.stage;
  const Index taps = product(stage.extents);
  const bool isIdle = nominal(stage.type.elementCount()) < gpu.multiprocessors * kMostThreads;
  if (gathersAtEachStep(stage) ? !provablyLessEqual(taps, kMostGathers)
                               : isIdle && !provablyLessEqual(taps, kMostUnrolledTaps)) {
    // A team of threads had better share each window.
    return scheduleReduction(form, gpu);
  }
  return WindowSchedule(form, tiled, gpu).run();
}

}  // namespace onnx2so::codegen::cuda
