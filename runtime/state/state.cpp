#include "runtime/state/state.h"

#include "runtime/os.h"

namespace onnx2so::runtime {
namespace {

int64_t highestRank(Table<StateTensor> tensors) {
  int64_t rank = 0;
  for (const StateTensor& tensor : tensors) rank = max<int64_t>(rank, tensor.info.rank);
  return rank;
}

onnx2so_status checkStateBuffer(const char* name, const onnx2so_tensor& tensor, int64_t bytes,
                                Text& error) {
  if (bytes > 0 && tensor.data == nullptr)
    return error.fail(ONNX2SO_ERROR_ARGUMENT, "state '", name, "' has null data");
  if (tensor.bytes >= static_cast<size_t>(bytes)) return ONNX2SO_OK;
  return error.fail(ONNX2SO_ERROR_ARGUMENT, "state '", name, "' needs ", bytes,
                    " bytes, but its buffer has ", tensor.bytes);
}

/// A cache is `rows` by `length` items in the caller's order, and is stored transposed.
struct Grid {
  int64_t rows;
  int64_t length;
};

/// The tensor may not be empty.
Grid gridOf(const StateTensor& tensor, const int64_t* shape) {
  int64_t rows = 1;
  for (int32_t axis = 0; axis < tensor.lengthAxis; ++axis) rows *= shape[axis];
  return {rows, shape[tensor.lengthAxis]};
}

/// `from` has `rows` by `columns` items, which take `bytes` in all.
void transpose(Memory& memory, void* to, const void* from, int64_t rows, int64_t columns,
               int64_t bytes) {
  const int64_t item = bytes / (rows * columns), toPitch = rows * item, fromPitch = columns * item;
  char* target = static_cast<char*>(to);
  const char* source = static_cast<const char*>(from);
  // Each call is costly on a device, so they go along the shorter side.
  for (int64_t k = 0; k < min(rows, columns); ++k) {
    if (rows <= columns) {
      memory.copyRuns(target + k * item, source + k * fromPitch, {columns, item, toPitch, item});
    } else {
      memory.copyRuns(target + k * toPitch, source + k * item, {rows, item, item, fromPitch});
    }
  }
}

}  // namespace

State::State(Table<StateTensor> tensors, Memory& memory, Memory& host, Carver& carver)
    : tensors_(tensors),
      maxRank_(highestRank(tensors)),
      memory_(memory),
      blocks_(2 * count(), memory, carver),
      shown_(count(), host, carver),
      held_(carver.take<Held>(count())),
      shapes_(carver.take<int64_t>(2 * count() * maxRank_)) {
  if (held_ == nullptr) return;
  blocks_.restart();
  shown_.restart();
}

onnx2so_status State::open(const onnx2so_options& options, const char*& message) {
  for (int64_t i = 0; i < count(); ++i) {
    if (tensors_[i].kind == StateTensor::Kind::Seed) seed_ = i;
  }
  if (seed_ < 0) return ONNX2SO_OK;
  Text ignored;
  const bool isGiven = options.seed != 0 || options.has_seed != 0;
  const onnx2so_status status = isGiven ? storeSeed(options.seed, ignored) : drawSeed(ignored);
  if (status != ONNX2SO_OK)
    message = "there is no memory for the seed, or the system refuses getrandom; set a seed";
  return status;
}

void State::release() {
  blocks_.release();
  shown_.release();
}

void State::shrink() {
  shown_.release();
  for (int64_t i = 0; i < count(); ++i) blocks_.shrink(next(i), 0, 0);
  for (int64_t i = 0; i < count(); ++i) {
    if (blocks_.shrink(current(i), held_[i].offset, held_[i].bytes)) held_[i].offset = 0;
  }
}

void State::reset() {
  for (int64_t i = 0; i < count(); ++i) {
    if (i != seed_) held_[i] = {};
  }
}

onnx2so_status State::storeSeed(uint64_t seed, Text& error) {
  const onnx2so_tensor tensor{
      .struct_size = sizeof tensor, .type = ONNX2SO_UINT64, .data = &seed, .bytes = sizeof seed};
  const size_t index = seed_;
  return set(&index, {&tensor, 1}, error);
}

onnx2so_status State::drawSeed(Text& error) {
  uint64_t seed = 0;
  if (!os::randomWord(seed))
    return error.fail(ONNX2SO_ERROR_RESOURCE, "the system refuses getrandom; set a seed");
  const onnx2so_status status = storeSeed(seed, error);
  if (status == ONNX2SO_OK) seedDrawnBy_ = os::processId();
  return status;
}

/// So that the workers which a server forks do not all draw the same numbers. A seed that the
/// caller chose survives a fork.
onnx2so_status State::renewSeedAfterFork(Text& error) {
  const bool isStale = seedDrawnBy_ != kNoProcess && seedDrawnBy_ != os::processId();
  return isStale ? drawSeed(error) : ONNX2SO_OK;
}

/// Or just over the limit. No size may be negative.
int64_t State::bytesOf(int64_t index, const int64_t* shape) const {
  int64_t bytes = tensors_[index].elementBytes;
  for (int32_t axis = 0; axis < tensors_[index].info.rank; ++axis) {
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes)) bytes = kMaxBytes + 1;
  }
  return min(bytes, kMaxBytes + 1);
}

onnx2so_status State::checkIndex(size_t index, Text& error) const {
  if (index < static_cast<size_t>(count())) return ONNX2SO_OK;
  return error.fail(ONNX2SO_ERROR_ARGUMENT, "there is no state ", index, "; the model has ",
                    count());
}

onnx2so_status State::checkCall(size_t index, const onnx2so_tensor* tensor, Text& error) const {
  if (const onnx2so_status status = checkIndex(index, error)) return status;
  const char* name = tensors_.data[index].info.name;
  if (tensor == nullptr || tensor->struct_size < kFirstTensorSize) {
    return error.fail(ONNX2SO_ERROR_ARGUMENT, "state '", name,
                      "' needs a tensor whose struct_size is sizeof(onnx2so_tensor)");
  }
  if (tensor->kind == ONNX2SO_KIND_TENSOR && tensor->memory >= 0 &&
      tensor->memory <= ONNX2SO_MEMORY_CONTEXT) {
    return ONNX2SO_OK;
  }
  return error.fail(ONNX2SO_ERROR_UNSUPPORTED, "state '", name, "' cannot have kind ", tensor->kind,
                    " and memory ", tensor->memory);
}

onnx2so_status State::checkShape(int64_t index, const int64_t* shape, Text& error) const {
  const onnx2so_tensor_info& info = tensors_[index].info;
  for (int32_t axis = 0; axis < info.rank; ++axis) {
    if (const onnx2so_status status =
            checkSize("state", info, axis, shape[axis], info.max_shape[axis], error))
      return status;
  }
  return ONNX2SO_OK;
}

const int64_t* State::presentShape(int64_t index) const {
  return held_[index].exists ? shapeOf(index) : tensors_[index].info.min_shape;
}

onnx2so_status State::read(size_t index, onnx2so_tensor* tensor, Text& error) {
  if (const onnx2so_status status = renewSeedAfterFork(error)) return status;
  if (const onnx2so_status status = checkCall(index, tensor, error)) return status;
  const auto i = static_cast<int64_t>(index);
  const onnx2so_tensor_info& info = tensors_[i].info;
  tensor->type = info.type;
  tensor->rank = info.rank;
  tensor->shape = presentShape(i);
  const int64_t bytes = bytesOf(i, tensor->shape);
  if (tensor->memory == ONNX2SO_MEMORY_CONTEXT) {
    const bool isShownInPlace = held_[i].exists && tensors_[i].lengthAxis == kNoAxis &&
                                memory_.kind() == ONNX2SO_MEMORY_CALLER;
    if (!isShownInPlace && (bytes > kMaxBytes || !shown_.reserve(i, bytes, 0)))
      return reportNoMemory(i, bytes, error);
    tensor->data = isShownInPlace ? valueOf(i) : shown_.blockOf(i).start;
    tensor->bytes = bytes;
  } else if (const onnx2so_status status = checkStateBuffer(info.name, *tensor, bytes, error)) {
    return status;
  }
  if (bytes > 0) copyOut(i, tensor->data, bytes);
  return memory_.finish(error);
}

void State::copyOut(int64_t index, void* to, int64_t bytes) const {
  if (!held_[index].exists) {
    __builtin_memset(to, 0, bytes);
  } else if (tensors_[index].lengthAxis != kNoAxis) {
    const auto [rows, length] = gridOf(tensors_[index], shapeOf(index));
    transpose(memory_, to, valueOf(index), length, rows, bytes);
  } else if (to != valueOf(index)) {
    memory_.copy(to, valueOf(index), bytes);
  }
}

onnx2so_status State::set(const size_t* indices, Inputs tensors, Text& error) {
  const auto given = static_cast<int64_t>(tensors.count);
  if (given != 0 && indices == nullptr)
    return error.fail(ONNX2SO_ERROR_ARGUMENT, "the indices of the state are null");
  onnx2so_status status = ONNX2SO_OK;
  for (int64_t k = 0; k < given && status == ONNX2SO_OK; ++k) {
    // The first tensor says how far apart the others are, so it is checked before they are found.
    status = stage(indices[k], k == 0 ? tensors.first : &tensors[k], error);
    for (int64_t earlier = 0; earlier < k && status == ONNX2SO_OK; ++earlier) {
      if (indices[earlier] == indices[k])
        status = error.fail(ONNX2SO_ERROR_ARGUMENT, "state ", indices[k], " is given twice");
    }
  }
  // Even after a failure, no copy from the caller's memory may stay queued.
  if (const onnx2so_status failure = memory_.finish(error)) return failure;
  if (status != ONNX2SO_OK) return status;
  for (int64_t k = 0; k < given; ++k) commit(static_cast<int64_t>(indices[k]), tensors[k].data);
  return memory_.finish(error);
}

/// All of setting a tensor that can fail. It changes nothing that a run or a reader sees.
onnx2so_status State::stage(size_t index, const onnx2so_tensor* tensor, Text& error) {
  if (const onnx2so_status status = checkCall(index, tensor, error)) return status;
  const auto i = static_cast<int64_t>(index);
  const onnx2so_tensor_info& info = tensors_[i].info;
  if (const onnx2so_status status = checkInput(info, *tensor, error)) return status;
  if (const onnx2so_status status = checkShape(i, tensor->shape, error)) return status;
  const int64_t bytes = bytesOf(i, tensor->shape);
  if (const onnx2so_status status = checkStateBuffer(info.name, *tensor, bytes, error))
    return status;
  // The caller may have the shape from reading another state, which may be committed first.
  for (int32_t axis = 0; axis < info.rank; ++axis) shapeOf(next(i))[axis] = tensor->shape[axis];
  return tensors_[i].lengthAxis != kNoAxis ? reserve(current(i), bytes, error)
                                           : copyToNext(i, tensor->data, bytes, error);
}

void State::commit(int64_t index, const void* data) {
  const int64_t* shape = shapeOf(next(index));
  const int64_t bytes = bytesOf(index, shape);
  if (tensors_[index].lengthAxis == kNoAxis) {
    adoptNext(index, shape, bytes);
  } else {
    held_[index] = {};
    adopt(index, shape, bytes);
    if (bytes > 0) {
      const auto [rows, length] = gridOf(tensors_[index], shape);
      transpose(memory_, valueOf(index), data, rows, length, bytes);
    }
  }
  held_[index].isSet = true;
  if (index == seed_) seedDrawnBy_ = kNoProcess;
}

onnx2so_status State::checkCut(int64_t index, int64_t length, Text& error) const {
  const StateTensor& tensor = tensors_[index];
  const int64_t least = tensor.info.min_shape[tensor.lengthAxis];
  const int64_t present = presentShape(index)[tensor.lengthAxis];
  if (held_[index].hasSlid) {
    return error.fail(ONNX2SO_ERROR_UNSUPPORTED, "state '", tensor.info.name,
                      "' cannot be cut back, since its window has dropped the first positions");
  }
  if (least <= length && length <= present) return ONNX2SO_OK;
  return error.fail(ONNX2SO_ERROR_SHAPE, "state '", tensor.info.name, "' cannot be cut back to ",
                    length, ": its length is ", length < least ? "at least " : "only ",
                    length < least ? least : present);
}

/// A cache of a fixed capacity is left alone, as the caller says where each row goes on.
onnx2so_status State::truncate(int64_t length, Text& error) {
  const auto grows = [](const StateTensor& tensor) {
    return tensor.kind == StateTensor::Kind::Appended ||
           (tensor.isCache() && tensor.info.shape[tensor.lengthAxis] < 0);
  };
  bool anyGrows = false, dropsAny = false;
  for (int64_t i = 0; i < count(); ++i) {
    if (!grows(tensors_[i])) continue;
    if (const onnx2so_status status = checkCut(i, length, error)) return status;
    anyGrows = true;
    dropsAny |= length < presentShape(i)[tensors_[i].lengthAxis];
  }
  if (!anyGrows) return error.fail(ONNX2SO_ERROR_UNSUPPORTED, kNothingToCut);
  for (int64_t i = 0; i < count() && dropsAny; ++i) {
    if (tensors_[i].kind != StateTensor::Kind::Recurrent || !held_[i].exists || held_[i].isSet)
      continue;
    return error.fail(ONNX2SO_ERROR_UNSUPPORTED, "state '", tensors_[i].info.name,
                      "' is recurrent, and so cannot be cut back; first set it to what it was at "
                      "that length");
  }
  for (int64_t i = 0; i < count(); ++i) {
    if (!grows(tensors_[i]) || !held_[i].exists) continue;
    shapeOf(i)[tensors_[i].lengthAxis] = length;
    held_[i].bytes = bytesOf(i, shapeOf(i));
  }
  return ONNX2SO_OK;
}

/// A current block keeps what it holds, also if this fails.
onnx2so_status State::reserve(int64_t block, int64_t bytes, Text& error) {
  const int64_t kept = block < count() ? held_[block].offset + held_[block].bytes : 0;
  if (bytes <= kMaxBytes && blocks_.reserve(block, bytes, kept)) return ONNX2SO_OK;
  return reportNoMemory(block % count(), bytes, error);
}

onnx2so_status State::reportNoMemory(int64_t index, int64_t bytes, Text& error) const {
  return error.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: state '", tensors_[index].info.name,
                    "' needs ", bytes, " bytes");
}

onnx2so_status State::copyToNext(int64_t index, const void* data, int64_t bytes, Text& error) {
  if (const onnx2so_status status = reserve(next(index), bytes, error)) return status;
  memory_.copy(blockAt(next(index)), data, bytes);
  return ONNX2SO_OK;
}

void State::adopt(int64_t index, const int64_t* shape, int64_t bytes) {
  for (int32_t axis = 0; axis < tensors_[index].info.rank; ++axis)
    shapeOf(index)[axis] = shape[axis];
  held_[index].exists = true;
  held_[index].isSet = false;
  held_[index].bytes = bytes;
}

void State::adoptNext(int64_t index, const int64_t* shape, int64_t bytes) {
  held_[index] = {};
  adopt(index, shape, bytes);
  blocks_.swap(current(index), next(index));
  // So that a run that does not grow it need not allocate. If this fails, that run tries again.
  if (tensors_[index].lengthAxis == kNoAxis) blocks_.reserve(next(index), bytes, 0);
}

}  // namespace onnx2so::runtime

onnx2so::runtime::State* onnx2so_create_state(const onnx2so::runtime::Library& library,
                                              onnx2so::runtime::Memory& memory,
                                              onnx2so::runtime::Memory& host,
                                              onnx2so::runtime::Carver& carver) {
  return carver.make<onnx2so::runtime::State>(library.state, memory, host, carver);
}
