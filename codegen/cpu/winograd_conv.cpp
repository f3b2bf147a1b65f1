// A Winograd convolution (ir::WinogradForm). Each tile of the image is one row of each of the
// matmul's matrices, so a block of rows can go through all three steps in the cache:
//
//     for row block:   a work item
//       for row:       inputs[:, row] = the input transform
//       for matrix:    products[matrix] = inputs[matrix] * weights[matrix]
//       for row:       result = the output transform of products[:, row], and then the epilogue
//
// The transformed tensors, which are over twice the size of the image, never reach memory. In
// return each row block reads all the weights.

#include <fmt/format.h>

#include <algorithm>

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/gemm/microkernel.h"
#include "codegen/cpu/gemm/operands.h"
#include "codegen/cpu/gemm/panel.h"
#include "codegen/cpu/gemm/scaled_product.h"
#include "codegen/cpu/schedules.h"
#include "codegen/cpu/streams.h"
#include "codegen/cpu/tasks.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"
#include "ir/kernel/winograd.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Address;

/// A block of the rows of each matrix, in scratch.
struct RowBlock {
  Address start;
  Index rowPitch, matrixPitch;

  Address at(Index matrix, Index row, Index column) const {
    const Index lane = laneAmong(column.variables());
    return start + (matrix * matrixPitch + row * rowPitch + column - lane);
  }
};

struct WinogradPlan {
  RegisterTile tile;
  /// With those that fill the last panel.
  Index columns;
  int64_t blockRows;
};

WinogradPlan planWinograd(const Stage& matmul, const Operands& operands, const Target& target) {
  const Shape& shape = matmul.type.shape;
  const RegisterTile tile =
      registerTileFor(target, *operands.instruction, matmul.type.element, shape.back());
  const Index columns = ceilDiv(shape.back(), tile.columns()) * tile.columns();
  const Index bytes = product(std::span(shape).first(shape.size() - 2)) * matmul.extents[0] *
                      columns * byteSize(operands.panels.front().load.type());
  // Weights that come from beyond L2 are worth more rows.
  const int64_t tiles = nominal(bytes) <= target.caches.l2 * 3 / 4 ? 2 : 4;
  return {tile, columns, tile.rows * evenShare(ceilDiv(shape.rbegin()[1], tile.rows), tiles)};
}

class WinogradSchedule {
 public:
  WinogradSchedule(const KernelForm& form, const WinogradForm& winograd, const Operands& operands,
                   const BlockLines& before, const BlockLines& after, const WinogradPlan& plan,
                   const Target& target)
      : emitter_(form, target.vectors),
        target_(target),
        output_(winograd.after),
        matmul_(*winograd.matmul),
        operands_(operands),
        before_(before),
        after_(after),
        matrices_(shape().begin(), shape().end() - 2),
        rows_(shape()[matrices_.size()]),
        depth_(matmul_.extents[0]),
        tile_(plan.tile),
        columns_(plan.columns),
        blockRows_(plan.blockRows),
        inputs_(allocateBlock(operands_.input.type(), depth_)),
        products_(allocateBlock(matmul_.type.element, columns_)) {}

  loop::Program run() {
    if (operands_.scaled) {
      scaled_.emplace(emitter_, operands_.weight, *operands_.scaled, tile_, matmul_.extents,
                      blockRows_, columns_,
                      [this](Index column, const Point&, Index k) { return pointAt(column, k); });
    }
    const Index perRow = before_.cost(target_, 1) +
                         after_.cost(target_, costOf(output_.epilogues)) +
                         product(matrices_) * depth_ * floorDiv(columns_, tile_.width);
    return parallelFor(builder(), {ceilDiv(rows_, blockRows_)}, floorDiv(perRow * blockRows_, 2),
                       [&](const Point& block) { emitRowBlock(block[0] * blockRows_); });
  }

 private:
  loop::Builder& builder() { return emitter_.builder(); }
  const Shape& shape() const { return matmul_.type.shape; }
  Index panels() const { return floorDiv(columns_, tile_.columns()); }
  Index steps() const { return floorDiv(depth_, tile_.depth()); }
  Index stepsPerTile() const { return product(matrices_) * panels() * steps(); }
  Index matrixAt(const Point& point) const {
    return linearize(std::span(point).first(matrices_.size()), matrices_);
  }

  /// One more line for each matrix keeps the elements of a block out of each other's cache sets.
  RowBlock allocateBlock(DType type, Index columns) {
    const int64_t line = loop::kLineBytes / byteSize(type);
    const Index pitch = (ceilDiv(columns * blockRows_, 2 * line) * 2 + 1) * line;
    return {builder().allocate(type, pitch * product(matrices_)), columns, pitch};
  }

  /// The last row is repeated to fill the last register tile.
  void emitRowBlock(Index first) {
    const Index count = builder().let(min(rows_ - first, blockRows_), blockRows_ + 1);
    const Index tiles = ceilDiv(count, tile_.rows);
    builder().loop(0, tiles * tile_.rows, blockRows_, [&](Index row) {
      before_.emit(emitter_, lineOf(before_, min(first + row, rows_ - 1)),
                   [&](const Point& point, loop::Value element) {
                     const int lanes = widthOf(laneAmong(point.back().variables()));
                     builder().store(inputs_.at(matrixAt(point), row, point.back()),
                                     splat(element, lanes));
                   });
    });
    // All that the maps touch at once lies within two runs of lines.
    const Streams streams(emitter_, target_.caches, loadsOf(emitter_.form().anchors()[0]->body),
                          {first + 2 * after_.counts().back(), rows_},
                          floorDiv(rows_ * stepsPerTile(), tile_.rows));
    builder().loops(matrices_, [&](const Point& matrix) {
      matrix_ = matrix;
      multiply(tiles, streams);
    });
    builder().loop(0, count, blockRows_, [&](Index row) {
      supply(matmul_, products_, row);
      supply(*emitter_.form().anchors()[0], inputs_, row);
      after_.emit(emitter_, lineOf(after_, first + row),
                  [&](const Point& point, loop::Value y) { emitter_.finish(output_, point, {y}); });
    });
  }

  /// Has the emitter take `stage` from one row of `block`.
  void supply(const Stage& stage, const RowBlock& block, Index row) {
    emitter_.supply(stage, [this, block, row](const Point& point) {
      return builder().load(block.at(matrixAt(point), row, point.back()),
                            widthOf(laneAmong(point.back().variables())));
    });
  }

  Point lineOf(const BlockLines& lines, Index row) {
    const Shape counts = lines.counts();
    Point line = delinearize(builder().let(row, rows_), counts);
    for (size_t k = 0; k < line.size(); ++k) line[k] = builder().let(line[k], counts[k]);
    return line;
  }

  Point pointAt(Index column, Index k) const {
    Point point = matrix_;
    point.insert(point.end(), {0, column, k});
    return point;
  }

  void multiply(Index tiles, const Streams& streams) {
    const Index number = matrixAt(matrix_);
    const InputRows input = [&](Index row, const Point&) {
      return [=, this](Index k, int lanes) {
        return builder().load(inputs_.at(number, row, k), lanes);
      };
    };
    if (scaled_) scaled_->quantize(tiles * tile_.rows, input);
    builder().loop(panels(), [&](Index panel) {
      const Index column = panel * tile_.columns();
      const ScratchRows results{products_.at(number, 0, column), products_.rowPitch};
      builder().loop(0, tiles, blockRows_ / tile_.rows, [&](Index tile) {
        const Index row = tile * tile_.rows,
                    done = ((number * panels() + panel) * tiles + tile) * steps();
        const auto prefetch = [&](Index step, int count) { streams.prefetch(done + step, count); };
        if (!scaled_) return multiplyTile(input, row, column, results.from(row), prefetch);
        scaled_->multiply(row, tile_.rows, column, scaled_->codesFrom(column), results.from(row),
                          prefetch);
      });
      if (scaled_) scaled_->redoIrregularRows(0, tiles * tile_.rows, column, input, results);
    });
  }

  void multiplyTile(const InputRows& input, Index row, Index first, const ScratchRows& results,
                    const std::function<void(Index, int)>& prefetch) {
    const Index k = Index::axis(matmul_.type.rank(), depth_), column = axesOf(shape()).back();
    const ComputedMatrix weights{at(operands_.weight, pointAt(column, k)), k, depth_, column,
                                 columns_};
    Microkernel sums(builder(), tile_, tile_.rows, matmul_.type.element);
    sums.add(
        steps(),
        [&](int r, Index step) { return input(row + r, {})(step * tile_.depth(), tile_.depth()); },
        [&](int v, Index step) {
          return emitter_.emit(weights.vectorAt(tile_, step, first + v * tile_.width));
        },
        [&](Index step) { prefetch(step, sums.unrolling()); });
    sums.forEach([&](int r, int v, loop::Value sum) {
      builder().store(results.at(r, v * tile_.width), sum);
    });
  }

  ElementEmitter emitter_;
  const Target& target_;
  const TiledForm& output_;
  const Stage& matmul_;
  const Operands& operands_;
  const BlockLines &before_, &after_;
  Shape matrices_;
  Index rows_, depth_;
  RegisterTile tile_;
  Index columns_;
  int64_t blockRows_;
  RowBlock inputs_, products_;
  std::optional<ScaledProduct> scaled_;
  /// The matrix that is being emitted.
  Point matrix_;
};

}  // namespace

Schedule scheduleWinograd(const KernelForm& form, const WinogradForm& winograd,
                          const Target& target) {
  const Stage& matmul = *winograd.matmul;
  const Operands operands =
      operandsOf(form, matmul, matmul.body.argument(0), matmul.body.argument(1), target);
  if (operands.panels.empty()) return Declined{"its weights are not packed"};
  const Decision<BlockLines> before = BlockLines::of(*winograd.before);
  const Decision<BlockLines> after = BlockLines::of(*winograd.after.stage);
  if (!before || !after) return Declined{before ? after.reason() : before.reason()};
  const WinogradPlan plan = planWinograd(matmul, operands, target);
  return std::vector<Variant>{
      {WinogradSchedule(form, winograd, operands, *before, *after, plan, target).run(),
       fmt::format("Winograd, {} pixels by {} matmuls; {}, row blocks of {}", after->blockSize(),
                   before->blockSize(), describe(plan.tile), plan.blockRows)}};
}

}  // namespace onnx2so::codegen
