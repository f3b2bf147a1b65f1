// Threads share nothing. Each takes a batch of vectors, and neighbours take neighbouring ones.
//
//     request constants, and work out the addresses
//     wait for the inputs
//     load all of the batch
//     compute and store it
//
// Where the operands lie along another axis than the result, as in a transpose, a warp takes a
// patch that is a whole sector of memory long on both axes.

#include <algorithm>

#include "codegen/cuda/schedule/batches.h"
#include "ir/expr/substitution.h"
#include "ir/faults.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

constexpr int kMostThreads = 512;
constexpr int kMostItems = 4;
/// A batch is written out, so its cost bounds the size of the code.
constexpr int64_t kMostCostOfBatch = 256;
/// The length of a block's patch along the operands' axis.
constexpr int kPatchLength = 32;
/// Along a shorter axis, the cache holds what a warp does not use until its neighbour does.
constexpr int64_t kShortestTransposed = 16;

class ElementSchedule {
 public:
  ElementSchedule(const KernelForm& form, const Chip& gpu)
      : form_(form),
        gpu_(gpu),
        type_(form.result()),
        across_(transposedAxis()),
        vectors_(type_.shape, movingAxesOf(type_), width()),
        grid_(vectors_.extents) {
    if (!across_) return;
    patchWidth_ = vectors_.width == 1 ? 8 : std::max(16 / vectors_.width, 2);
    grid_[placeOfAcross()] = ceilDiv(grid_[placeOfAcross()], kPatchLength);
    grid_.back() = ceilDiv(grid_.back(), patchWidth_);
    grid_.insert(grid_.end(), {kPatchLength, patchWidth_});
  }

  Schedule run() const {
    const Index count = product(grid_);
    const int64_t few = int64_t{gpu_.multiprocessors} * kBlocksPerMultiprocessor * kMostThreads;
    Choice choice;
    // With a bound on the count, the divisions by dynamic dimensions are of 32 bits.
    choice.offer(few - count, [&] { return build(min(count, few), 1); });
    choice.offer(0, [&] {
      const int64_t needed = ceilDiv(count, few).constant().value_or(kMostItems);
      return build(count, static_cast<int>(std::min(needed, mostItems())));
    });
    return choice.take();
  }

 private:
  Index axisAt(int which) const { return axesOf(type_.shape)[which]; }
  size_t placeOfAcross() const {
    return std::ranges::find(vectors_.axes, *across_) - vectors_.axes.begin();
  }

  /// The axis along which a large operand lies, if that is not the result's.
  std::optional<int> transposedAxis() const {
    const std::vector<int> axes = movingAxesOf(type_);
    const auto isLong = [&](int axis) { return nominal(type_.shape[axis]) >= kShortestTransposed; };
    if (!form_.stages.empty() || axes.size() < 2 || !isLong(axes.back())) return std::nullopt;
    for (const Scalar load : loadsOf(form_.values[0])) {
      const Index offset = form_.offsetOf(load);
      const std::optional<Index> stride = strideOf(offset, axisAt(axes.back()));
      if (!stride || nominal(*stride) <= 2) continue;
      for (const int axis : axes) {
        if (isLong(axis) && strideOf(offset, axisAt(axis)) == Index(1)) return axis;
      }
    }
    return std::nullopt;
  }

  int width() const {
    const std::vector<int> axes = movingAxesOf(type_);
    if (!form_.stages.empty() || axes.empty()) return 1;
    // In a patch, only the stores are whole vectors.
    const std::span<const Scalar> loaded = across_ ? std::span<const Scalar>() : form_.values;
    return lanesAlong(form_, loaded, axisAt(axes.back()), widestLanesOf(form_));
  }

  int64_t mostItems() const {
    if (!form_.stages.empty() || std::ranges::any_of(form_.values, mayFail)) return 1;
    return std::clamp<int64_t>(kMostCostOfBatch / costOf(form_.values), 1, kMostItems);
  }

  Place placeOf(ThreadBlock& block, Item item) const {
    Place place{Point(type_.rank()), item.exists};
    if (!across_) {
      vectors_.locate(item.number, place.point);
      return place;
    }
    Point digits = delinearize(item.number, grid_);
    const auto refine = [&](size_t k, int size) {
      const Index subscript = digits[k] * size + digits.back(), extent = vectors_.extents[k];
      digits.pop_back();
      digits[k] = block.builder().let(min(subscript, extent - 1), extent);
      place.exists = min(place.exists, extent - 1 - subscript);
    };
    refine(vectors_.axes.size() - 1, patchWidth_);
    refine(placeOfAcross(), kPatchLength);
    vectors_.locateAt(digits, place.point);
    return place;
  }

  Variant build(Index count, int items) const {
    const int threads = threadsPerBlock(ceilDiv(count, items), kMostThreads, gpu_);
    ThreadBlock block(form_, ceilDiv(count, threads * items), threads, Start::Early);
    std::vector<Place> places;
    for (int k = 0; k < items; ++k) {
      const Index number = (block.number() * items + k) * threads + block.thread();
      const Index clamped = block.builder().let(min(number, count - 1), count);
      places.push_back(placeOf(block, {clamped, count - 1 - number}));
    }
    prepareAndAwait(block, resultsAt(form_, places));
    storeBatch(block, places);
    return block.finish(1);
  }

  const KernelForm& form_;
  const Chip& gpu_;
  const TensorType& type_;
  std::optional<int> across_;
  Vectors vectors_;
  /// What the threads' items count through: the vectors, or else the patches and their places.
  Shape grid_;
  /// In vectors.
  int patchWidth_ = 1;
};

}  // namespace

Schedule scheduleElements(const KernelForm& form, const Chip& gpu) {
  return ElementSchedule(form, gpu).run();
}

}  // namespace onnx2so::codegen::cuda
