// A few rows times a matrix that is not packed. The matrix is read once, with the lanes along
// whichever of its axes is contiguous:
//
//     along K:            for column, for vector of k:  dot[row] += left[row, k] * right[k, column]
//     along the columns:  for K block, for vectors of columns:  a microkernel, added to the result

#include "codegen/cpu/gemm/gemv.h"

#include <algorithm>

#include "codegen/cpu/gemm/microkernel.h"
#include "codegen/lower/lanes.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Value;

/// The lines may lie apart, which hardware foresees poorly.
constexpr int64_t kLinesAhead = 32, kMostBytesAhead = 8192;
/// So many lines are summed in registers before the next matrix or the next columns.
constexpr int64_t kLinesInBlock = 8;
constexpr int kStreams = 4;

class Gemv {
 public:
  Gemv(ElementEmitter& emitter, const Target& target, const ScratchRows& left, int rows,
       const InterleavedMatrices& right, const ScratchRows& result)
      : emitter_(emitter),
        builder_(emitter.builder()),
        left_(left),
        result_(result),
        all_(right),
        rows_(rows),
        type_(result.start.element),
        width_(emitter.vectors().lanesOf(type_)),
        instruction_(target.instructionFor({type_, type_, type_, 1})),
        right_(right.matrix(0)) {}

  void emit() {
    const auto forEachMatrix = [&](const std::function<void()>& body) {
      builder_.loop(all_.count, [&](Index which) {
        right_ = all_.matrix(which);
        firstRow_ = which * rows_;
        body();
      });
    };
    const ComputedMatrix any = right_;
    const auto runsAlong = [&](Index axis) {
      return !axis.isConstant() && loadsWhole(emitter_.form(), any.element, axis, width_);
    };
    if (runsAlong(any.k) && !runsAlong(any.column)) {
      // Memory is faster in several streams, unless interleaved matrices make one long one.
      const int together = all_.count == 1 && rows_ == 1 ? kStreams : 1;
      const Index each = floorDiv(any.columns, together);
      builder_.loop(
          each, [&](Index column) { forEachMatrix([&] { emitDots(column, together, each); }); });
      if (together > 1)
        builder_.loop(each * together, any.columns, any.columns,
                      [&](Index column) { forEachMatrix([&] { emitDots(column, 1, 0); }); });
      return;
    }
    builder_.loops({all_.count * rows_, ceilDiv(any.columns, width_)}, [&](const Point& place) {
      builder_.store(result_.at(place[0], place[1] * width_), builder_.literal(type_, {}, width_));
    });
    builder_.loop(ceilDiv(any.depth, kLinesInBlock),
                  [&](Index block) { forEachMatrix([&] { addBlock(block * kLinesInBlock); }); });
  }

 private:
  /// Gives `element`, and prefetches `later`.
  Value read(Scalar element, Scalar later, int lanes) {
    emitter_.prefetch(later);
    return splat(emitter_.emit(element), lanes);
  }

  /// The lanes go along the sum. This is for `count` columns from `first` on, which are `apart`.
  void emitDots(Index first, int count, Index apart) {
    const auto totalsOf = [&](int lanes) {
      std::vector<loop::Variable> totals;
      for (int k = 0; k < count * rows_; ++k)
        totals.emplace_back(builder_.literal(type_, {}, lanes));
      return totals;
    };
    const std::vector<loop::Variable> vectors = totalsOf(width_), rest = totalsOf(1);
    for (int c = 0; c < count && provablyLessEqual(1, right_.depth); ++c)
      emitter_.hoist(right_.at(right_.k, first + c * apart));
    const int64_t lineBytes = std::max<int64_t>(nominal(right_.depth), 1) * byteSize(type_);
    const int64_t ahead = std::clamp<int64_t>(kMostBytesAhead / count / lineBytes, 1, kLinesAhead);
    forEachVector(builder_, 0, right_.depth, right_.depth, {width_, 1}, [&](Index k, int lanes) {
      for (int c = 0; c < count; ++c) {
        const Index column = first + c * apart;
        const Value factor =
            right_.depth.isConstant() || count == 1
                ? read(right_.at(k, column),
                       right_.at(k, column + (right_.depth.isConstant() ? ahead : 1)), lanes)
                : splat(emitter_.emit(right_.at(k, column)), lanes);
        for (int row = 0; row < rows_; ++row) {
          const loop::Variable& total = (lanes == 1 ? rest : vectors)[c * rows_ + row];
          const Value other = builder_.load(left_.at(firstRow_ + row, k - laneAxis(lanes)), lanes);
          total.set(mulAdd(other, factor, total.get()));
        }
      }
    });
    for (int k = 0; k < count * rows_; ++k) {
      builder_.store(result_.at(firstRow_ + k % rows_, first + k / rows_ * apart),
                     foldLanes(Arithmetic::Add, vectors[k].get(), 1) + rest[k].get());
    }
  }

  /// The lanes go along the columns.
  void addBlock(Index done) {
    int vectors = 4;
    while (vectors > 1 && vectors * (rows_ + 1) >= emitter_.vectors().registers) vectors /= 2;
    std::vector<int> widths{width_, 1};
    if (vectors > 1) widths.insert(widths.begin(), vectors * width_);
    forEachVector(builder_, 0, right_.columns, right_.columns, widths,
                  [&](Index column, int count) { addTile(done, column - laneAxis(count), count); });
  }

  void addTile(Index done, Index firstColumn, int columns) {
    const int lanes = std::min(columns, width_);
    const int64_t ahead = right_.columns.isConstant() ? kLinesAhead : kLinesInBlock;
    Microkernel sums(builder_, {rows_, columns / lanes, lanes, &instruction_}, rows_, type_);
    sums.add(
        builder_.let(min(right_.depth - done, kLinesInBlock), kLinesInBlock + 1),
        [&](int row, Index k) { return builder_.load(left_.at(firstRow_ + row, done + k), 1); },
        [&](int v, Index k) {
          const Index column = firstColumn + v * lanes + laneAxis(lanes);
          return read(right_.at(done + k, column), right_.at(done + k + ahead, column), lanes);
        });
    sums.forEach([&](int row, int v, Value sum) {
      const loop::Address total = result_.at(firstRow_ + row, firstColumn + v * lanes);
      builder_.store(total, builder_.load(total, lanes) + sum);
    });
  }

  ElementEmitter& emitter_;
  loop::Builder& builder_;
  const ScratchRows &left_, &result_;
  const InterleavedMatrices& all_;
  int rows_;
  DType type_;
  int width_;
  const Instruction& instruction_;
  /// The matrix that is being emitted, and the first of its rows on the left.
  ComputedMatrix right_;
  Index firstRow_;
};

}  // namespace

void emitGemv(ElementEmitter& emitter, const Target& target, const ScratchRows& left, int rows,
              const InterleavedMatrices& right, const ScratchRows& result) {
  Gemv(emitter, target, left, rows, right, result).emit();
}

}  // namespace onnx2so::codegen
