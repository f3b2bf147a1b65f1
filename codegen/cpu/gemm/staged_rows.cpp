#include "codegen/cpu/gemm/staged_rows.h"

#include "codegen/loop/small_floats.h"
#include "codegen/lower/lanes.h"

namespace onnx2so::codegen {

using namespace ir;

/// An odd number of lines in each row keeps the rows of a tile out of each other's cache sets.
StagedRows::StagedRows(ElementEmitter& emitter, DType type, const Shape& extents, Index rows)
    : emitter_(emitter),
      type_(type),
      taps_(extents.begin(), extents.end() - 1),
      depth_(extents.back()),
      capacity_(rows) {
  const int64_t line = loop::kLineBytes / byteSize(type);
  rows_.pitch = (floorDiv(ceilDiv(product(extents), line), 2) * 2 + 1) * line;
  rows_.start = emitter.builder().allocate(loop::memoryTypeOf(type), rows * rows_.pitch);
}

loop::Address StagedRows::startOf(Index row, const Point& taps) const {
  return rows_.at(row, linearize(taps, taps_) * depth_);
}

void StagedRows::fill(Index count, const InputRows& input) const {
  loop::Builder& builder = emitter_.builder();
  const std::vector<int> widths = widthsToCover(depth_, emitter_.vectors().bytes / byteSize(type_));
  builder.loop(0, count, capacity_, [&](Index row) {
    builder.loops(taps_, [&](const Point& taps) {
      const InputLine from = input(row, taps);
      forEachVector(builder, 0, depth_, depth_, widths, [&](Index k, int lanes) {
        const Index first = k - laneAxis(lanes);
        builder.store(startOf(row, taps) + first,
                      toMemory(splat(from(first, lanes), lanes), type_));
      });
    });
  });
}

InputLine StagedRows::line(Index row, const Point& taps) const {
  return [this, start = startOf(row, taps)](Index k, int lanes) {
    return emitter_.builder().load(start + k, lanes);
  };
}

}  // namespace onnx2so::codegen
