// Maps whose elements share their work within small blocks, such as Winograd's transforms.
//
//     for line of blocks:                 a work item
//       if it must fall back:  compute each element by the slow formula
//       else for vector along the contiguous axis:
//         for place in the block:         unrolled
//
// With its place in the block a constant, an element's selects fold away,
// and the sums that elements have in common are one expression and so are computed once.

#include "codegen/cpu/blocks.h"

#include "codegen/cpu/schedules.h"
#include "codegen/cpu/tasks.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {

using namespace ir;

Decision<BlockLines> BlockLines::of(const Stage& stage) {
  const auto extents = blockOf(stage.type.shape, stage.body);
  const int inner = stage.type.storageOrder().back();
  if (!extents || (*extents)[inner] != 1) return Declined{"a block spans the contiguous axis"};
  const std::optional<Fallback> fallback = fallbackOf(stage.body);
  if (fallback && fallback->condition.dependsOn(axesOf(stage.type.shape)[inner]))
    return Declined{"only some lanes of a vector might fall back"};
  return BlockLines(stage, Shape(extents->begin(), extents->end()));
}

BlockLines::BlockLines(const Stage& stage, Shape block)
    : stage_(&stage),
      body_(withoutFallback(stage.body)),
      block_(std::move(block)),
      outer_(stage.type.storageOrder()),
      inner_(outer_.back()) {
  outer_.pop_back();
}

Shape BlockLines::counts() const {
  Shape counts;
  for (const int axis : outer_) counts.push_back(ceilDiv(stage_->type.shape[axis], block_[axis]));
  return counts;
}

Index BlockLines::cost(const Target& target, int64_t extra) const {
  return floorDiv(stage_->type.shape[inner_] * (costOf(body_) + product(block_) * extra),
                  target.vectors.lanesOf(stage_->type.element));
}

void BlockLines::emit(ElementEmitter& emitter, const Point& line, const Sink& sink) const {
  Point corner = axesOf(stage_->type.shape);
  for (size_t k = 0; k < outer_.size(); ++k) corner[outer_[k]] = line[k] * block_[outer_[k]];
  const std::optional<Fallback> fallback = fallbackOf(stage_->body);
  if (!fallback) return emitFastLine(emitter, corner, sink);
  emitter.builder().branch(
      emitter.emit(at(fallback->condition, corner)),
      [&] { emitSlowLine(emitter, corner, 0, sink); },
      [&] { emitFastLine(emitter, corner, sink); });
}

/// Loops over the places of a block, from `level` of the outer axes on. Vectors of several
/// registers give a sum independent accumulators.
void BlockLines::emitSlowLine(ElementEmitter& emitter, Point point, size_t level,
                              const Sink& sink) const {
  const int axis = level < outer_.size() ? outer_[level] : inner_;
  const Index extent = stage_->type.shape[axis];
  if (axis == inner_) {
    const int width = emitter.vectors().lanesOf(stage_->type.element);
    forEachVector(emitter.builder(), 0, extent, extent, {4 * width, width, 1},
                  [&](Index subscript, int) {
                    point[axis] = subscript;
                    sink(point, emitter.emit(at(fallbackOf(stage_->body)->slow, point)));
                  });
    return;
  }
  const Index first = point[axis];
  emitter.builder().loop(first, min(first + block_[axis], extent), extent, [&](Index subscript) {
    point[axis] = subscript;
    emitSlowLine(emitter, point, level + 1, sink);
  });
}

/// A line that is clear of the padding has code of its own, which tests nothing.
void BlockLines::emitFastLine(ElementEmitter& emitter, Point corner, const Sink& sink) const {
  loop::Builder& builder = emitter.builder();
  std::vector<Scalar> tests;
  Scalar isClear = Scalar::boolean(true);
  forEachPart(body_, [&](Scalar part) {
    if (part.kind() != Scalar::Kind::Guard) return;
    const Scalar test = at(part.argument(0), corner);
    if (test.isConstant() || hasBodyAxis(test.variables()) || !loadsOf(test).empty()) return;
    tests.push_back(test);
    isClear = isClear & test;
  });

  const Index length = stage_->type.shape[inner_];
  const int width = emitter.vectors().lanesOf(stage_->type.element);
  const auto emitLine = [&] {
    forEachVector(builder, 0, length, length, widthsToCover(length, width),
                  [&](Index subscript, int) {
                    corner[inner_] = subscript;
                    emitBlock(emitter, corner, sink);
                  });
  };
  if (tests.empty()) return emitLine();
  const auto emitClearLine = [&] {
    for (const Scalar test : tests) emitter.define(test, emitter.emit(Scalar::boolean(true)));
    emitLine();
  };
  builder.branch(emitter.emit(isClear), emitClearLine, emitLine);
}

/// The last blocks may reach past the result. Their loads do not, being the same at every place.
void BlockLines::emitBlock(ElementEmitter& emitter, const Point& corner, const Sink& sink) const {
  const Shape& shape = stage_->type.shape;
  for (int64_t place = 0; place < product(block_).value(); ++place) {
    Point point = delinearize(place, block_);
    Scalar exists = Scalar::boolean(true);
    for (size_t axis = 0; axis < point.size(); ++axis) {
      const bool mayOverhang = point[axis] != 0 && mod(shape[axis], block_[axis]) != 0;
      point[axis] = point[axis] + corner[axis];
      if (mayOverhang) exists = exists & nonNegative(shape[axis] - 1 - point[axis]);
    }
    const loop::Value value = emitter.emit(at(body_, point));
    emitter.when(exists, [&] { sink(point, value); });
  }
}

Schedule scheduleTransform(const KernelForm& form, const TiledForm& tiled, const Target& target) {
  const Decision<BlockLines> lines = BlockLines::of(*tiled.stage);
  if (!lines) return Declined{lines.reason()};
  ElementEmitter emitter(form, target.vectors);
  const Index cycles = floorDiv(lines->cost(target, costOf(tiled.epilogues)), 2);
  loop::Program program =
      parallelFor(emitter.builder(), lines->counts(), cycles, [&](const Point& line) {
        lines->emit(emitter, line, [&](const Point& point, loop::Value element) {
          emitter.finish(tiled, point, {element});
        });
      });
  return std::vector<Variant>{
      {std::move(program), "unrolled blocks of " + std::to_string(lines->blockSize())}};
}

}  // namespace onnx2so::codegen
