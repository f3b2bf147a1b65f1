// A new batch for the state, of rows that it or another context has. A tensor is stored as
// [outer, batch, item], where `outer` is a cache's positions, or else the axes before the batch.
//
// Rows of one cache may have different lengths. The model says where their padding is:
//
//     appended to, under a mask      . . . a b c       updated at positions      a b c . . .
//                                    d e f g h i                                 d e f g h i

#include "runtime/state/state.h"

namespace onnx2so::runtime {

const State& State::sourceOf(const Rows& rows, int64_t row) const {
  return rows.rows[row].context != nullptr ? rows.stateOf(rows.rows[row].context) : *this;
}

/// Of this state, as the source of `row`. A tensor that has no positions counts as one.
State::Span State::spanOf(int64_t index, const onnx2so_row& row) const {
  const StateTensor& tensor = tensors_[index];
  if (row.row < 0 || !held_[index].exists) return {0, 0};
  if (tensor.lengthAxis == kNoAxis) return {0, 1};
  const int64_t all = shapeOf(index)[tensor.lengthAxis];
  if (row.length < 0 || !tensor.isCache()) return {0, all};
  const int64_t length = held_[index].hasSlid ? min(row.length, all) : row.length;
  return {tensor.kind == StateTensor::Kind::Appended ? all - length : 0, length};
}

/// Gives the next block its shape and its room. If no row has a value, its batch is -1 instead.
onnx2so_status State::measureRows(int64_t index, const Rows& rows, Text& error) {
  const StateTensor& tensor = tensors_[index];
  const auto fail = [&](onnx2so_status status, const auto&... cause) {
    return error.fail(status, "state '", tensor.info.name, "' ", cause...);
  };
  if (tensor.batchAxis == kNoAxis) {
    return fail(ONNX2SO_ERROR_UNSUPPORTED,
                "has no axis that is known to be the batch; compile with a dynamic batch");
  }
  int64_t* shape = shapeOf(next(index));
  const int64_t* model = held_[index].exists ? shapeOf(index) : nullptr;
  int64_t length = 0;
  for (int64_t k = 0; k < rows.rows.size; ++k) {
    const State& source = sourceOf(rows, k);
    const int64_t* given = source.shapeOf(index);
    const onnx2so_row& row = rows.rows[k];
    if (row.row < 0 || !source.held_[index].exists) continue;
    if (row.row >= given[tensor.batchAxis])
      return fail(ONNX2SO_ERROR_ARGUMENT, "has ", given[tensor.batchAxis], " rows, and so no row ",
                  row.row);
    if (model == nullptr) model = given;
    for (int32_t axis = 0; axis < tensor.info.rank; ++axis) {
      if (axis != tensor.batchAxis && axis != tensor.lengthAxis && given[axis] != model[axis])
        return fail(ONNX2SO_ERROR_SHAPE, "has rows of different sizes on axis ", axis);
    }
    const int64_t own = source.spanOf(index, row).length;
    if (tensor.lengthAxis != kNoAxis && own > given[tensor.lengthAxis])
      return fail(ONNX2SO_ERROR_SHAPE, "has only ", given[tensor.lengthAxis], " positions, not ",
                  own);
    length = max(length, own);
  }
  shape[tensor.batchAxis] = -1;
  if (model == nullptr) return ONNX2SO_OK;
  for (int32_t axis = 0; axis < tensor.info.rank; ++axis) shape[axis] = model[axis];
  shape[tensor.batchAxis] = rows.rows.size;
  if (tensor.lengthAxis != kNoAxis)
    shape[tensor.lengthAxis] = max(length, tensor.info.min_shape[tensor.lengthAxis]);
  if (const onnx2so_status status = checkShape(index, shape, error)) return status;
  return reserve(next(index), bytesOf(index, shape), error);
}

void State::gatherRows(int64_t index, const Rows& rows) {
  const StateTensor& tensor = tensors_[index];
  const int64_t* shape = shapeOf(next(index));
  if (shape[tensor.batchAxis] < 0) return;
  const int64_t bytes = bytesOf(index, shape);
  const int64_t length = tensor.lengthAxis != kNoAxis ? shape[tensor.lengthAxis] : 1;
  int64_t lines = 1;
  for (int32_t axis = 0; axis < tensor.batchAxis; ++axis) {
    if (axis != tensor.lengthAxis) lines *= shape[axis];
  }
  bool isFull = true, hasSlid = false;
  for (int64_t k = 0; k < rows.rows.size; ++k) {
    isFull &= sourceOf(rows, k).spanOf(index, rows.rows[k]).length == length;
    hasSlid |= rows.rows[k].row >= 0 && sourceOf(rows, k).held_[index].hasSlid;
  }
  if (!isFull) memory_.zero(blockAt(next(index)), bytes);
  for (int64_t k = 0; k < rows.rows.size && bytes > 0; ++k) {
    const State& source = sourceOf(rows, k);
    const auto [first, count] = source.spanOf(index, rows.rows[k]);
    if (count == 0) continue;
    const int64_t toPitch = bytes / (length * lines), item = toPitch / rows.rows.size;
    const int64_t fromPitch = source.shapeOf(index)[tensor.batchAxis] * item;
    const int64_t padding = tensor.kind == StateTensor::Kind::Appended ? length - count : 0;
    memory_.copyRuns(blockAt(next(index)) + padding * lines * toPitch + k * item,
                     source.valueOf(index) + first * lines * fromPitch + rows.rows[k].row * item,
                     {count * lines, item, toPitch, fromPitch});
  }
  adoptNext(index, shape, bytes);
  held_[index].hasSlid = hasSlid;
}

onnx2so_status State::selectRows(const Rows& rows, const size_t* indices, size_t indexCount,
                                 Text& error) {
  for (size_t k = 0; indices != nullptr && k < indexCount; ++k) {
    if (const onnx2so_status status = checkIndex(indices[k], error)) return status;
  }
  const auto isChosen = [&](int64_t index) {
    bool found = indices == nullptr && tensors_[index].info.rank > 0;
    for (size_t k = 0; indices != nullptr && k < indexCount; ++k)
      found |= indices[k] == static_cast<size_t>(index);
    return found;
  };
  for (int64_t i = 0; i < count(); ++i) {
    if (!isChosen(i)) continue;
    if (const onnx2so_status status = measureRows(i, rows, error)) return status;
  }
  for (int64_t i = 0; i < count(); ++i) {
    if (isChosen(i)) gatherRows(i, rows);
  }
  return memory_.finish(error);
}

}  // namespace onnx2so::runtime
