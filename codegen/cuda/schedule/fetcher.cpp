#include "codegen/cuda/schedule/fetcher.h"

#include <fmt/core.h>

#include <algorithm>

#include "codegen/loop/small_floats.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using loop::Address;

/// Up to so many chunks of a thread are written out, so that their addresses are worked out once.
constexpr int kMostUnrolledChunks = 16;
/// Ids that no axis of a body has.
constexpr int kTrialAxes = 1 << 10;
/// The least that cp.async moves.
constexpr int kLeastCopyBytes = 4;

}  // namespace

MatrixReader::MatrixReader(const KernelForm& form, Matrix matrix, const Instruction* mma)
    : form_(&form), matrix_(std::move(matrix)), type_(operandTypeOf(mma, matrix_.element)) {
  const Scalar narrow = beforeWidening(matrix_.element);
  if (narrow.type() == type_) matrix_.element = narrow;
  // ldmatrix cannot transpose bytes.
  const bool mayTranspose = byteSize(mma->left) > 1;
  for (width_ = kVectorBytes / byteSize(type_); width_ > 1; width_ /= 2) {
    for (const bool isKMajor : {true, false}) {
      isKMajor_ = isKMajor;
      if ((isKMajor || mayTranspose) && suitsChunks()) return;
    }
  }
  isKMajor_ = !mayTranspose || hasNeighbouringSteps();
}

MatrixReader::Chunk MatrixReader::chunkAt(Index line, Index step) const {
  const int perLine = isKMajor_ ? 1 : width_, perStep = isKMajor_ ? width_ : 1;
  Shape depth = matrix_.depth;
  const Index steps = floorDiv(product(depth), perStep);
  Point along;
  if (mod(depth.back(), perStep) == 0) {
    depth.back() = floorDiv(depth.back(), perStep);
    along = delinearize(step, depth);
    along.back() = along.back() * perStep + laneAxis(perStep);
  } else {
    along = delinearize(step * perStep + laneAxis(perStep), depth);
  }
  const Point point = matrix_.pointAt(line * perLine + laneAxis(perLine), along);
  const Scalar isInside =
      nonNegative(floorDiv(matrix_.lines, perLine) - 1 - line) & nonNegative(steps - 1 - step);
  return {at(matrix_.element, point), isInside & allOf(matrix_.conditions, point)};
}

MatrixReader::Chunk MatrixReader::anyChunk() const {
  return chunkAt(Index::axis(kTrialAxes, kMaxDimension),
                 Index::axis(kTrialAxes + 1, kMaxDimension));
}

/// Elements that share a byte, or a scale, lie closer than one apart, which suits chunks too.
bool MatrixReader::suitsChunks() const {
  if (mod(isKMajor_ ? product(matrix_.depth) : matrix_.lines, width_) != 0) return false;
  const Index lane = laneAxis(width_);
  const Chunk chunk = anyChunk();
  if (chunk.isValid.dependsOn(lane) || !chunk.element.dependsOn(lane)) return false;
  if (chunk.element.kind() == Scalar::Kind::Load && chunk.element.type() == type_)
    return canCopy(chunk);
  return std::ranges::all_of(loadsOf(chunk.element), [&](Scalar load) {
    const Index offset = form_->offsetOf(load);
    const Index span =
        Substitution().set(lane, width_ - 1)(offset) - Substitution().set(lane, 0)(offset);
    return provablyLessEqual(0, span) && provablyLessEqual(span, width_ - 1);
  });
}

bool MatrixReader::hasNeighbouringSteps() const {
  const auto offsetsAt = [&](Index step) {
    std::vector<Index> offsets;
    const Point point = matrix_.pointAt(0, delinearize(step, matrix_.depth));
    for (const Scalar load : loadsOf(matrix_.element))
      offsets.push_back(at(form_->offsetOf(load), point));
    return offsets;
  };
  const std::vector<Index> first = offsetsAt(0), second = offsetsAt(1);
  return !first.empty() && second[0] - first[0] == 1;
}

bool MatrixReader::canCopy(const Chunk& chunk) const {
  const Scalar element = chunk.element;
  const int bytes = width_ * byteSize(type_);
  const Index lane = laneAxis(width_);
  if (element.kind() != Scalar::Kind::Load || element.type() != type_ || bytes < kLeastCopyBytes ||
      chunk.isValid.dependsOn(lane)) {
    return false;
  }
  const Index offset = form_->offsetOf(element);
  return !offset.readsData() && alignmentOf(form_->buffers[element.operand()]) >= bytes &&
         (width_ == 1 || (strideOf(offset, lane) == Index(1) && mod(offset - lane, width_) == 0));
}

bool MatrixReader::isConstant() const {
  return std::ranges::all_of(loadsOf(matrix_.element), [&](Scalar load) {
    return form_->loadsConstant(load) && !form_->offsetOf(load).readsData();
  });
}

Fetcher::Fetcher(ThreadBlock& block, MatrixReader reader, int lines, int steps)
    : block_(block),
      reader_(std::move(reader)),
      tile_{&block.builder(), reader_.type(), lines, steps, reader_.isKMajor()} {}

void Fetcher::move(const MatrixReader::Chunk& chunk, const Address& to, Pending& pending) {
  ElementEmitter& emitter = block_.emitter();
  if (reader_.canCopy(chunk)) {
    block_.builder().intrinsic(
        fmt::format("copyAsync<{}>", reader_.width() * byteSize(reader_.type())),
        {to, emitter.addressOf(chunk.element)}, {emitter.emit(chunk.isValid)});
    return;
  }
  const Scalar zero = Scalar::integer(chunk.element.type(), 0);
  pending.emplace_back(to, emitter.emit(guard(chunk.isValid, chunk.element, zero)));
}

void Fetcher::land(const Pending& pending) {
  for (const auto& [to, value] : pending)
    block_.builder().store(to, splat(toMemory(value, reader_.type()), reader_.width()));
}

int Fetcher::chunksPerRow() const {
  if (tile_.isSwizzled()) return kSlabBytes / byteSize(tile_.element) / reader_.width();
  return (tile_.isKMajor ? tile_.steps : tile_.lines) / reader_.width();
}

int Fetcher::chunksPerSlab() const {
  return (tile_.isKMajor ? tile_.lines : tile_.steps) * chunksPerRow();
}

std::pair<Index, Index> Fetcher::placeOf(Index slab, Index number) const {
  const Index row = floorDiv(number, chunksPerRow());
  const Index place = (slab * chunksPerRow() + mod(number, chunksPerRow())) * reader_.width();
  return tile_.isKMajor ? std::pair(row, place) : std::pair(place, row);
}

MatrixReader::Chunk Fetcher::chunkAt(Index line, Index step) const {
  return tile_.isKMajor ? reader_.chunkAt(line, floorDiv(step, reader_.width()))
                        : reader_.chunkAt(floorDiv(line, reader_.width()), step);
}

void Fetcher::locate(Index firstLine, Index firstStep) {
  const int threads = block_.threads();
  if (!reader_.canCopy() || chunksPerSlab() > kMostUnrolledChunks * threads) return;
  for (int first = 0; first < chunksPerSlab(); first += threads) {
    const auto [line, step] = placeOf(0, first + block_.thread());
    const auto [element, isValid] = chunkAt(firstLine + line, firstStep + step);
    block_.builder().intrinsic("computeNow", {block_.emitter().addressOf(element)},
                               {block_.emitter().emit(isValid)});
  }
}

Fetcher::Pending Fetcher::request(const Address& bytes, Index firstLine, Index firstStep) {
  const Tile tile = tileAt(bytes);
  const auto moveChunk = [&](Index slab, Index number, Pending& pending) {
    const auto [line, step] = placeOf(slab, number);
    move(chunkAt(firstLine + line, firstStep + step), tile.at(line, step), pending);
  };
  const auto moveAtOnce = [&](Index slab, Index number) {
    Pending own;
    moveChunk(slab, number, own);
    land(own);
  };

  const int threads = block_.threads(), perSlab = chunksPerSlab();
  const int slabs = tile.lines * tile.steps / reader_.width() / perSlab;
  Pending pending;
  if (perSlab * slabs > kMostUnrolledChunks * threads) {
    block_.share(block_.everyone(), perSlab * slabs, [&](Index number) {
      moveAtOnce(floorDiv(number, perSlab), mod(number, perSlab));
    });
    return pending;
  }
  for (int slab = 0; slab < slabs; ++slab) {
    for (int first = 0; first + threads <= perSlab; first += threads)
      moveChunk(slab, first + block_.thread(), pending);
  }
  if (const int rest = perSlab % threads; rest != 0) {
    block_.when(rest - 1 - block_.thread(), [&] {
      for (int slab = 0; slab < slabs; ++slab) moveAtOnce(slab, perSlab - rest + block_.thread());
    });
  }
  return pending;
}

void Fetcher::prefetch(Index firstLine, Index firstStep, int64_t steps, Index number,
                       int64_t blocks) {
  if (!reader_.isKMajor() || !reader_.canCopy()) return;
  const int perSlab = kSlabBytes / byteSize(reader_.type());
  const int64_t slabs = ceilDiv(steps, perSlab).value(), count = slabs * tile_.lines;
  const int64_t share = ceilDiv(count, blocks * block_.threads()).value();
  block_.builder().loop(share, [&](Index k) {
    const Index item = (number * share + k) * block_.threads() + block_.thread();
    block_.when(count - 1 - item, [&] {
      const Index own = block_.builder().let(item, count);
      const auto [element, isValid] =
          reader_.chunkAt(firstLine + floorDiv(own, slabs),
                          floorDiv(firstStep + mod(own, slabs) * perSlab, reader_.width()));
      block_.emitter().when(isValid, [&] {
        block_.builder().intrinsic("prefetchToL2", {block_.emitter().addressOf(element)});
      });
    });
  });
}

}  // namespace onnx2so::codegen::cuda
