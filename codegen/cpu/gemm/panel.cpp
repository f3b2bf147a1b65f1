#include "codegen/cpu/gemm/panel.h"

#include <algorithm>

#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {

using ir::DType;
using ir::Index;
using loop::Value;

ir::Scalar ComputedMatrix::at(Index row, Index place) const {
  return ir::Substitution().set(k, row).set(column, place)(element);
}

ComputedMatrix ComputedMatrix::someRows(Index first, Index count) const {
  return {at(first + k, column), k, count, column, columns};
}

ComputedMatrix ComputedMatrix::someColumns(Index first, Index count) const {
  return {at(k, first + column), k, depth, column, count};
}

ir::Scalar ComputedMatrix::vectorAt(const RegisterTile& tile, Index step, Index first) const {
  const Index lane = laneAxis(tile.width * tile.depth());
  return at(step * tile.depth() + mod(lane, tile.depth()), first + floorDiv(lane, tile.depth()));
}

void ComputedMatrix::hoist(ElementEmitter& emitter, const RegisterTile& tile, Index first) const {
  if (!provablyLessEqual(tile.depth(), depth)) return;
  for (int vector = 0; vector < tile.vectors; ++vector)
    emitter.hoist(vectorAt(tile, k, tile.columnOf(first, vector, columns)));
}

loop::Address Panel::addressOf(Index column, Index step) const {
  return start_ + (step * tile_.columns() + column) * tile_.depth();
}

Value Panel::load(loop::Builder& builder, int vector, Index step) const {
  return builder.load(addressOf(vector * tile_.width, step), tile_.width * tile_.depth());
}

void Panel::store(int vector, Index step, Value value) const {
  value.builder->store(addressOf(vector * tile_.width, step), value);
}

/// One step of the columns `from`, which may hold the lane axis, to those from `to` on.
void Panel::copy(ElementEmitter& emitter, const ComputedMatrix& matrix, Index step, Index from,
                 Index to) const {
  const Index lane = laneAmong(from.variables());
  const auto row = [&](int k) {
    return splat(emitter.emit(matrix.at(step * tile_.depth() + k, from)), widthOf(lane));
  };
  const auto merged = [&] {
    if (tile_.depth() == 1) return row(0);
    if (lane != 0 && !loadsWhole(emitter.form(), matrix.element, matrix.column, tile_.width)) {
      const Value vector = emitter.emit(matrix.vectorAt(tile_, step, from - lane));
      return splat(vector, tile_.width * tile_.depth());
    }
    const DType bits = byteSize(start_.element) == 1 ? DType::U8 : DType::U16;
    const DType wide = tile_.depth() * byteSize(bits) == 4 ? DType::U32 : DType::U64;
    const auto word = [&](int k) { return cast(bitcast(row(k), bits), wide); };
    Value words = word(0);
    for (int k = 1; k < tile_.depth(); ++k) words = words | (word(k) << (k * bitWidth(bits)));
    return bitcast(words, start_.element);
  };
  emitter.builder().store(addressOf(to, step), merged());
}

void Panel::pack(ElementEmitter& emitter, const ComputedMatrix& matrix, Index first) const {
  const auto runsAlong = [&](Index axis) {
    return loadsWhole(emitter.form(), matrix.element, axis, tile_.width);
  };
  if (tile_.depth() == 1 && !runsAlong(matrix.column) && runsAlong(matrix.k) &&
      !provablyLessEqual(matrix.depth, tile_.width - 1)) {
    return packTransposed(emitter, matrix, first);
  }
  loop::Builder& builder = emitter.builder();
  const Index steps = floorDiv(matrix.depth, tile_.depth()), left = matrix.columns - first;
  // The lines of a panel lie a row apart, which hardware foresees poorly.
  const bool isStrided = std::ranges::all_of(loadsOf(matrix.element), [&](ir::Scalar load) {
    return strideOf(emitter.form().offsetOf(load), matrix.column) == Index(1);
  });
  const auto whole = [&] {
    matrix.someColumns(first, tile_.columns()).hoist(emitter, tile_, 0);
    builder.loop(steps, [&](Index step) {
      if (isStrided)
        emitter.prefetch(matrix.at(step * tile_.depth(),
                                   first + 2 * tile_.columns() + laneAxis(tile_.columns())));
      for (int column = 0; column < tile_.columns(); column += tile_.width)
        copy(emitter, matrix, step, first + column + laneAxis(tile_.width), column);
    });
  };
  // Zeros, unlike what the scratch held, cannot be slow to multiply.
  const auto part = [&] {
    const Index count = builder.let(left, tile_.columns());
    builder.loop(steps, [&](Index step) {
      builder.store(addressOf(0, step),
                    builder.literal(start_.element, {}, tile_.columns() * tile_.depth()));
      forEachVector(builder, 0, count, tile_.columns() - 1, {tile_.width, 1},
                    [&](Index column, int lanes) {
                      copy(emitter, matrix, step, first + column, column - laneAxis(lanes));
                    });
    });
  };
  if (provablyLessEqual(tile_.columns(), left) ||
      (mod(matrix.columns, tile_.columns()) == 0 && mod(first, tile_.columns()) == 0)) {
    whole();
  } else if (provablyLessEqual(left, tile_.columns() - 1)) {
    part();
  } else {
    builder.branch(builder.nonNegative(left - tile_.columns()), whole, part);
  }
}

/// Reads vectors along `k`, and transposes as many as each has lanes in registers. The last column
/// is repeated.
void Panel::packTransposed(ElementEmitter& emitter, const ComputedMatrix& matrix,
                           Index first) const {
  loop::Builder& builder = emitter.builder();
  const int width = tile_.width;
  const auto clamped = [&](Index column) {
    return builder.let(min(first + column, matrix.columns - 1), matrix.columns);
  };
  const Index groups = floorDiv(matrix.depth, width);
  builder.loop(tile_.vectors, [&](Index vector) {
    builder.loop(groups, [&](Index group) {
      std::vector<Value> lines;
      for (int lane = 0; lane < width; ++lane) {
        const Index column = clamped(vector * width + lane);
        const Value line = emitter.emit(matrix.at(group * width + laneAxis(width), column));
        lines.push_back(splat(line, width));
      }
      for (Index step = group * width; const Value line : transposed(std::move(lines))) {
        builder.store(addressOf(vector * width, step), line);
        step = step + 1;
      }
    });
  });
  builder.loop(groups * width, matrix.depth, matrix.depth, [&](Index step) {
    builder.loop(tile_.columns(),
                 [&](Index column) { copy(emitter, matrix, step, clamped(column), column); });
  });
}

}  // namespace onnx2so::codegen
