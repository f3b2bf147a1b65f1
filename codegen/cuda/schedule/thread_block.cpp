#include "codegen/cuda/schedule/thread_block.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "codegen/lower/lanes.h"
#include "codegen/lower/predication.h"
#include "ir/error.h"
#include "ir/faults.h"
#include "runtime/cuda/code.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

static_assert(ThreadBlock::kCounters * sizeof(uint32_t) == runtime::cuda::kCounterBytes);

}  // namespace

int powerOfTwoFor(Index size, int least, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(nominal(size), least, most)));
}

int alignmentOf(const TensorType& type) {
  int alignment = kVectorBytes;
  while (mod(type.storedBytes(), alignment) != 0) alignment /= 2;
  return alignment;
}

bool suitsVectors(const KernelForm& form, Scalar scalar, Index axis) {
  return !axis.isConstant() && mod(axis.atom()->extent(), kLanes) == 0 &&
         loadsWhole(form, scalar, axis, kLanes);
}

Vectors::Vectors(const Shape& shape, std::vector<int> axes, int width)
    : axes(std::move(axes)), width(width) {
  for (const int axis : this->axes) extents.push_back(shape[axis]);
  if (width > 1) extents.back() = floorDiv(extents.back(), width);
}

void Vectors::locate(Index number, Point& point) const {
  locateAt(delinearize(number, extents), point);
}

void Vectors::locateAt(Point place, Point& point) const {
  if (width > 1) place.back() = place.back() * width + laneAxis(width);
  for (size_t k = 0; k < axes.size(); ++k) point[axes[k]] = place[k];
}

std::vector<int> movingAxesOf(const TensorType& type) {
  std::vector<int> axes = type.storageOrder();
  std::erase_if(axes, [&](int axis) { return type.shape[axis] == 1; });
  return axes;
}

ThreadBlock::ThreadBlock(const KernelForm& form, Index blocks, int threads, Start start)
    : emitter_(form, {.bytes = kVectorBytes}), blocks_(blocks), threads_(threads) {
  builder().isForGpu = true;
  const auto read = [&](const char* name, Index extent) {
    return builder().bind(builder().intrinsic(name, {}, {}, DType::I64, 1), extent);
  };
  number_ = read("blockIndex", min(blocks, INT32_MAX));
  thread_ = read("threadIndex", threads);
  if (start == Start::Late) awaitInputs();
}

void ThreadBlock::awaitInputs() {
  builder().intrinsic("AWAIT_INPUTS");
  hasWaited_ = true;
}

void ThreadBlock::preload(Scalar scalar) {
  const auto isReady = [&](Scalar load) {
    return hasWaited_ ? form().stageOf(load) == nullptr : form().loadsConstant(load);
  };
  forEachEagerLoad(form(), scalar, [&](Scalar load) {
    if (std::ranges::all_of(loadsOf(load), isReady) && !hasBodyAxis(load.variables()) &&
        !mayFail(load)) {
      emitter_.emit(load);
    }
  });
}

loop::Address ThreadBlock::counters() {
  if (!counters_) counters_ = builder().allocateCommon(DType::U32, kCounters);
  return *counters_;
}

loop::Address ThreadBlock::allocateInWorkspace(DType element, int64_t count) {
  counters();
  return builder().allocateCommon(element, count);
}

loop::Value ThreadBlock::arrivesLast(Index counter, Index blocks) {
  return builder().intrinsic("arrivesLast", {counters() + counter}, {builder().valueOf(blocks)},
                             DType::Bool, 1);
}

Point ThreadBlock::placeIn(const Shape& grid) {
  Point place = delinearize(number_, grid);
  for (size_t k = 0; k < place.size(); ++k) place[k] = builder().let(place[k], grid[k]);
  return place;
}

Index ThreadBlock::teamOf(Team team) const {
  return floorDiv(thread_, team.stride * team.size) * team.stride + mod(thread_, team.stride);
}

Index ThreadBlock::memberOf(Team team) const {
  return mod(floorDiv(thread_, team.stride), team.size);
}

void ThreadBlock::when(Index condition, const std::function<void()>& body) {
  emitter_.when(nonNegative(condition), body);
}

void ThreadBlock::share(Team team, Index count, const std::function<void(Index)>& body) {
  const Index member = memberOf(team);
  builder().loop(
      0, ceilDiv(count - member, team.size), ceilDiv(count, team.size),
      [&](Index iteration) { body(builder().let(iteration * team.size + member, count)); });
}

loop::Value ThreadBlock::shuffle(loop::Value value, int distance) {
  const loop::Value far = builder().literal(DType::I32, {distance});
  loop::Value result = value;
  for (int lane = 0; lane < value.lanes; ++lane) {
    const loop::Value other =
        builder().intrinsic("shuffle", {}, {extract(value, lane), far}, value.type, 1);
    result = value.lanes == 1 ? other : insert(result, other, lane);
  }
  return result;
}

loop::Value ThreadBlock::combine(Team team, Arithmetic combiner, loop::Value value) {
  const int span = team.stride * team.size;
  for (int distance = team.stride; distance < std::min(span, kWarp); distance *= 2)
    value = apply(combiner, value, shuffle(value, distance));
  if (span <= kWarp) return value;

  // The first member in each warp leaves that warp's part for all the others.
  const int lanes = value.lanes, perWarp = team.stride * lanes;
  const Index warp = floorDiv(thread_, kWarp), firstWarp = floorDiv(thread_, span) * (span / kWarp);
  const loop::Address parts = builder().allocate(value.type, threads_ / kWarp * perWarp) +
                              mod(thread_, team.stride) * lanes;
  when(team.stride - 1 - mod(thread_, kWarp),
       [&] { builder().store(parts + warp * perWarp, value); });
  barrier();
  // Of many parts, each member of a warp reads a few, and they combine those as before.
  const int warps = span / kWarp, readers = warps > 4 ? std::min(warps, kWarp / team.stride) : 1;
  const Index first = firstWarp + mod(memberOf(team), readers);
  value = builder().load(parts + first * perWarp, lanes);
  for (int k = readers; k < warps; k += readers)
    value = apply(combiner, value, builder().load(parts + (first + k) * perWarp, lanes));
  return combine({readers, team.stride}, combiner, value);
}

Variant ThreadBlock::finish(int residentBlocks) {
  Variant variant{{builder().finish(blocks_), fmt::format("blocks of {} threads", threads_)},
                  threads_,
                  {},
                  residentBlocks};
  ONNX2SO_CHECK(hasWaited_);
  for (const TensorType& buffer : form().buffers) variant.alignments.push_back(alignmentOf(buffer));
  variant.alignments.insert(variant.alignments.end(), 2, kVectorBytes);
  return variant;
}

}  // namespace onnx2so::codegen::cuda
