#include "codegen/cuda/schedule/pipeline.h"

#include <fmt/core.h>

#include <algorithm>

#include "codegen/loop/small_floats.h"
#include "codegen/schedule/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using loop::Address;

/// How many turns the fetching is ahead.
constexpr int kAhead = 2;
constexpr int kSlots = kAhead + 1;
/// Up to so many chunks of a thread are written out, so that their addresses are worked out once.
constexpr int kMostUnrolledChunks = 8;
/// Ids that no axis of a body has.
constexpr int kTrialAxes = 1 << 10;

bool takesHalves(Scalar factor, Cores cores) {
  const DType type = beforeWidening(factor).type();
  return (cores == Cores::F16 && type == DType::F16) ||
         (cores == Cores::BF16 && type == DType::BF16);
}

/// Four more elements keep the rows apart in the banks, and vectors aligned.
int pitchOfSums(const Tiling& tiling) { return tiling.columns + kLanes; }

DType tileTypeOf(Scalar factor, Cores cores) {
  return takesHalves(factor, cores) ? beforeWidening(factor).type()
                                    : loop::registerTypeOf(factor.type());
}

Address viewAs(const Address& bytes, DType element) {
  return {bytes.pointer, element, floorDiv(bytes.offset, byteSize(element))};
}

}  // namespace

int bytesPerStep(Cores cores, Scalar left, int rows, Scalar right, int columns) {
  return rows * byteSize(tileTypeOf(left, cores)) + columns * byteSize(tileTypeOf(right, cores));
}

Fetcher::Fetcher(ThreadBlock& block, Matrix matrix, const Tiling& tiling, int lines)
    : block_(block),
      matrix_(std::move(matrix)),
      cores_(tiling.cores),
      type_(tileTypeOf(matrix_.element, cores_)),
      lines_(lines),
      steps_(tiling.steps),
      width_(kVectorBytes / byteSize(type_)) {
  if (takesHalves(matrix_.element, cores_)) matrix_.element = beforeWidening(matrix_.element);
  if (suitsChunks()) return;
  isAlongSteps_ = false;
  if (suitsChunks()) return;
  width_ = 1;
  isAlongSteps_ = hasNeighbouringSteps();
}

Tile Fetcher::tileAt(const Address& bytes) const {
  return Tile::padded(viewAs(bytes, loop::memoryTypeOf(type_)), isAlongSteps_,
                      isAlongSteps_ ? steps_ : lines_, cores_);
}

int Fetcher::bytes() const {
  return tileAt({}).pitch * (isAlongSteps_ ? lines_ : steps_) * byteSize(type_);
}

Fetcher::Chunk Fetcher::chunkAt(Index line, Index step) const {
  const int perLine = isAlongSteps_ ? 1 : width_, perStep = isAlongSteps_ ? width_ : 1;
  Shape depth = matrix_.depth;
  depth.back() = floorDiv(depth.back(), perStep);
  Point along = delinearize(step, depth);
  along.back() = along.back() * perStep + laneAxis(perStep);
  line = min(line, floorDiv(matrix_.lines, perLine) - 1) * perLine + laneAxis(perLine);
  const Point point = matrix_.pointAt(line, along);
  return {at(matrix_.element, point),
          nonNegative(product(depth) - 1 - step) & allOf(matrix_.conditions, point)};
}

bool Fetcher::suitsChunks() const {
  if (mod(isAlongSteps_ ? matrix_.depth.back() : matrix_.lines, width_) != 0) return false;
  const Index lane = laneAxis(width_);
  const auto [element, isValid] =
      chunkAt(Index::axis(kTrialAxes, kMaxDimension), Index::axis(kTrialAxes + 1, kMaxDimension));
  if (isValid.dependsOn(lane) || !element.dependsOn(lane)) return false;
  if (element.kind() == Scalar::Kind::Load && element.type() == type_) return canCopy(element);
  return std::ranges::all_of(loadsOf(element), [&](Scalar load) {
    const Index offset = block_.form().offsetOf(load);
    return !offset.dependsOn(lane) || strideOf(offset, lane) == Index(1);
  });
}

bool Fetcher::hasNeighbouringSteps() const {
  const auto offsetsAt = [&](Index step) {
    std::vector<Index> offsets;
    const Point point = matrix_.pointAt(0, delinearize(step, matrix_.depth));
    for (const Scalar load : loadsOf(matrix_.element))
      offsets.push_back(at(block_.form().offsetOf(load), point));
    return offsets;
  };
  const std::vector<Index> first = offsetsAt(0), second = offsetsAt(1);
  return !first.empty() && second[0] - first[0] == 1;
}

bool Fetcher::canCopy(Scalar element) const {
  const int bytes = width_ * byteSize(type_);
  if (element.kind() != Scalar::Kind::Load || element.type() != type_ || bytes < 4) return false;
  const Index offset = block_.form().offsetOf(element), lane = laneAxis(width_);
  return !offset.readsData() && alignmentOf(block_.form().buffers[element.operand()]) >= bytes &&
         (width_ == 1 || (strideOf(offset, lane) == Index(1) && mod(offset - lane, width_) == 0));
}

void Fetcher::move(const Chunk& chunk, const Address& to) {
  ElementEmitter& emitter = block_.emitter();
  if (canCopy(chunk.element) && !chunk.isValid.dependsOn(laneAxis(width_))) {
    block_.builder().intrinsic(fmt::format("copyAsync<{}>", width_ * byteSize(type_)),
                               {to, emitter.addressOf(chunk.element)},
                               {emitter.emit(chunk.isValid)});
    return;
  }
  const Scalar zero = Scalar::integer(chunk.element.type(), 0);
  const loop::Value value = emitter.emit(guard(chunk.isValid, chunk.element, zero));
  block_.builder().store(to, splat(toMemory(value, type_), width_));
}

void Fetcher::fetch(const Tile& tile, Index firstLine, Index firstStep) {
  const int perRow = (isAlongSteps_ ? steps_ : lines_) / width_, chunks = lines_ * steps_ / width_;
  const auto moveChunk = [&](Index number) {
    const Index row = floorDiv(number, perRow), place = mod(number, perRow);
    move(isAlongSteps_ ? chunkAt(firstLine + row, floorDiv(firstStep, width_) + place)
                       : chunkAt(floorDiv(firstLine, width_) + place, firstStep + row),
         tile.start + (row * tile.pitch + place * width_));
  };
  const int threads = block_.threads();
  if (chunks < threads || chunks > kMostUnrolledChunks * threads)
    return block_.share(block_.everyone(), chunks, moveChunk);
  for (int first = 0; first < chunks; first += threads) moveChunk(first + block_.thread());
}

int64_t Pipeline::bytesFor(int slotBytes, Index turns) {
  return slotBytes * std::clamp<int64_t>(turns.bounds().high, 1, kSlots);
}

/// The one barrier of a turn says both that its tiles have arrived for all threads, and that all
/// are done with the slot that is about to be filled again.
void Pipeline::run(ThreadBlock& block, const Address& area, int slotBytes, Index turns,
                   const Stage& fetch, const Stage& use) {
  loop::Builder& builder = block.builder();
  const auto runStage = [&](const Stage& stage, Index number) {
    const Index turn = builder.let(number, turns);
    stage(area + mod(turn, kSlots) * slotBytes, turn);
  };
  builder.loop(turns + kAhead, [&](Index turn) {
    builder.intrinsic(fmt::format("awaitCopies<{}>", kAhead - 1));
    block.barrier();
    block.when(turns - 1 - turn, [&] { runStage(fetch, turn); });
    builder.intrinsic("commitCopies");
    block.when(turn - kAhead, [&] { runStage(use, turn - kAhead); });
  });
  block.barrier();
}

int64_t SharedSums::bytesFor(const Tiling& tiling, DType type) {
  return int64_t{tiling.slices} * tiling.rows * pitchOfSums(tiling) * byteSize(type);
}

SharedSums::SharedSums(ThreadBlock& block, const Tiling& tiling, Sums& sums, const Address& area,
                       DType type)
    : block_(block), tiling_(tiling), lines_{viewAs(area, type), true, pitchOfSums(tiling)} {
  sums.moveTo(lines_);
  block.barrier();
}

void SharedSums::forEach(const Window& window, int parts, int partWidth,
                         const Visitor& visit) const {
  loop::Builder& builder = block_.builder();
  const int width = mod(window.columns, kLanes) == 0 ? kLanes : 1, perRow = partWidth / width;
  const Index vectors = floorDiv(window.columns, width);
  const auto totalAt = [&](Index row, Index column) {
    loop::Value total = builder.load(lines_.at(row, column), width);
    for (int slice = 1; slice < tiling_.slices; ++slice)
      total = total + builder.load(lines_.at(slice * tiling_.rows + row, column), width);
    return total;
  };
  block_.share(block_.everyone(), tiling_.rows * perRow, [&](Index item) {
    const Index line = floorDiv(item, perRow), place = mod(item, perRow);
    const Index row = window.firstRow + line, vector = floorDiv(window.firstColumn, width) + place;
    const Scalar isInside = nonNegative(window.rows - 1 - row) & nonNegative(vectors - 1 - vector);
    block_.emitter().when(isInside, [&] {
      std::vector<loop::Value> sums;
      for (int part = 0; part < parts; ++part)
        sums.push_back(totalAt(line, part * partWidth + place * width));
      const Index own = builder.let(row, window.rows);
      visit(own, builder.let(vector, vectors) * width + laneAxis(width), sums);
    });
  });
}

void SharedSums::copyTo(const Tile& tile, DType element) const {
  forEach({0, tiling_.rows, 0, tiling_.columns}, 1, tiling_.columns,
          [&](Index row, Index column, const std::vector<loop::Value>& sums) {
            block_.builder().store(tile.at(row, column - laneAxis(kLanes)),
                                   roundedTo(sums[0], element));
          });
}

TileProduct::TileProduct(ThreadBlock& block, const Tiling& tiling, DType type, Matrix left,
                         Matrix right)
    : block_(block),
      tiling_(tiling),
      type_(type),
      turns_(ceilDiv(product(left.depth), tiling.steps)),
      left_(block, std::move(left), tiling, tiling.rows),
      right_(block, std::move(right), tiling, tiling.columns) {}

int64_t TileProduct::bytes() const {
  return std::max(Pipeline::bytesFor(left_.bytes() + right_.bytes(), turns_),
                  SharedSums::bytesFor(tiling_, type_));
}

SharedSums TileProduct::multiply(const Address& area, Index firstRow, Index firstColumn) {
  const auto rightIn = [&](const Address& slot) { return right_.tileAt(slot + left_.bytes()); };
  const auto sums = Sums::make(block_, tiling_, type_, left_.tileAt(area), rightIn(area));
  Pipeline::run(
      block_, area, left_.bytes() + right_.bytes(), turns_,
      [&](const Address& slot, Index turn) {
        left_.fetch(left_.tileAt(slot), firstRow, turn * tiling_.steps);
        right_.fetch(rightIn(slot), firstColumn, turn * tiling_.steps);
      },
      [&](const Address& slot, Index) { sums->add(left_.tileAt(slot), rightIn(slot)); });
  return {block_, tiling_, *sums, area, type_};
}

}  // namespace onnx2so::codegen::cuda
