#include "runtime/containers.h"

namespace onnx2so::runtime {
namespace {

enum Part : int64_t { DataPart, TablePart, PresentPart };

constexpr int64_t kMaxElements = INT32_MAX;
constexpr uint8_t kBooleans[] = {0, 1};

bool isContainer(const ModelPort& port) { return port.info.kind != ONNX2SO_KIND_TENSOR; }

bool isOptional(const ModelPort& port) {
  return port.info.kind == ONNX2SO_KIND_OPTIONAL_TENSOR ||
         port.info.kind == ONNX2SO_KIND_OPTIONAL_SEQUENCE;
}

/// The kind that a call has for a port that is present.
int32_t presentKind(const ModelPort& port) {
  const bool isSequence =
      port.info.kind == ONNX2SO_KIND_SEQUENCE || port.info.kind == ONNX2SO_KIND_OPTIONAL_SEQUENCE;
  return isSequence ? ONNX2SO_KIND_SEQUENCE : ONNX2SO_KIND_TENSOR;
}

/// A tensor is its own only item.
Inputs itemsOf(const onnx2so_tensor& input) {
  if (input.kind == ONNX2SO_KIND_SEQUENCE) return {input.items, input.item_count};
  return {&input, input.kind == ONNX2SO_KIND_NONE ? size_t{0} : 1};
}

/// Or just over the limit. No size may be negative, or be over the limit itself.
int64_t elementCount(const onnx2so_tensor& tensor) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    count = min(count * tensor.shape[axis], kMaxElements + 1);
  }
  return count;
}

onnx2so_status checkItem(const onnx2so_tensor_info& info, const onnx2so_tensor& item, Text& error) {
  if (item.kind != ONNX2SO_KIND_TENSOR || item.memory < 0 || item.memory > ONNX2SO_MEMORY_CONTEXT) {
    return error.fail(ONNX2SO_ERROR_UNSUPPORTED, "input '", info.name, "' cannot have kind ",
                      item.kind, " and memory ", item.memory);
  }
  if (const onnx2so_status status = checkInput(info, item, error)) return status;
  for (int32_t axis = 0; axis < info.rank; ++axis) {
    const int64_t least = info.min_shape[axis], most = min(info.max_shape[axis], kMaxElements);
    const int64_t size = item.shape[axis];
    if (least <= size && size <= most) continue;
    const char* bound = size < least ? "at least " : "at most ";
    return error.fail(ONNX2SO_ERROR_SHAPE, "input '", info.name, "' must have size ",
                      least == most ? "" : bound, size < least ? least : most, " on axis ", axis,
                      ", but it has size ", size);
  }
  return ONNX2SO_OK;
}

onnx2so_status checkItemBuffer(const ModelPort& port, const onnx2so_tensor& item, Text& error) {
  const int64_t bytes = elementCount(item) * port.elementBytes;
  if (bytes > 0 && item.data == nullptr) {
    return error.fail(ONNX2SO_ERROR_ARGUMENT, "input '", port.info.name, "' has null data");
  }
  if (item.bytes >= static_cast<size_t>(bytes)) return ONNX2SO_OK;
  return error.fail(ONNX2SO_ERROR_ARGUMENT, "input '", port.info.name, "' needs ", bytes,
                    " bytes, but its buffer has ", item.bytes);
}

/// Runs `check` on each item, and says which one it refuses.
onnx2so_status checkEachItem(const onnx2so_tensor& input, Text& error, const auto& check) {
  const Inputs items = itemsOf(input);
  for (int64_t k = 0; k < static_cast<int64_t>(items.count); ++k) {
    if (check(items[k]) == ONNX2SO_OK) continue;
    error.clear();
    if (input.kind == ONNX2SO_KIND_SEQUENCE) error.append("item ", k, " of ");
    return check(items[k]);
  }
  return ONNX2SO_OK;
}

/// Checks what must hold before the items can be read. `table` describes the plan's table of them.
onnx2so_status checkContainer(const ModelPort& port, const onnx2so_tensor_info& table,
                              const onnx2so_tensor& input, Text& error) {
  const auto fail = [&](onnx2so_status status, const auto&... cause) {
    return error.fail(status, "input '", port.info.name, "' ", cause...);
  };
  if (input.kind == ONNX2SO_KIND_NONE && isOptional(port)) return ONNX2SO_OK;
  if (input.kind != presentKind(port)) {
    return fail(ONNX2SO_ERROR_ARGUMENT, "must be a ",
                presentKind(port) == ONNX2SO_KIND_SEQUENCE ? "sequence" : "tensor",
                isOptional(port) ? " or absent" : "", ", but it has kind ", input.kind);
  }
  const Inputs items = itemsOf(input);
  const auto least = static_cast<size_t>(table.min_shape[0]);
  const auto most = static_cast<size_t>(min(table.max_shape[0], kMaxElements));
  if (items.count < least || items.count > most) {
    const char* bound = items.count < least ? "at least " : "at most ";
    return fail(ONNX2SO_ERROR_SHAPE, "must have a length of ", least == most ? "" : bound,
                items.count < least ? least : most, ", but its length is ", items.count);
  }
  if (items.count == 0) return ONNX2SO_OK;
  if (items.first == nullptr) return fail(ONNX2SO_ERROR_ARGUMENT, "has null items");
  if (items.first->struct_size >= kFirstTensorSize) return ONNX2SO_OK;
  return fail(ONNX2SO_ERROR_ARGUMENT, "has items whose struct_size is not sizeof(onnx2so_tensor)");
}

onnx2so_tensor tensorOf(onnx2so_type type, int32_t rank, const int64_t* shape, size_t bytes) {
  return {.struct_size = sizeof(onnx2so_tensor),
          .type = type,
          .rank = rank,
          .shape = shape,
          .bytes = bytes};
}

/// Copies all that this runtime knows of a tensor, but for the size of the struct.
void assign(onnx2so_tensor& to, const onnx2so_tensor& from) {
  const uint32_t size = to.struct_size;
  to = from;
  to.struct_size = size;
}

/// The item that a row of a table describes, which lies in `data`.
onnx2so_tensor itemIn(const ModelPort& port, const int64_t* row, void* data) {
  onnx2so_tensor item = tensorOf(port.info.type, 0, row + 1, 0);
  while (item.rank < port.info.rank && item.shape[item.rank] >= 0) ++item.rank;
  item.memory = ONNX2SO_MEMORY_CONTEXT;
  item.bytes = elementCount(item) * port.elementBytes;
  if (item.bytes != 0) item.data = static_cast<char*>(data) + row[0] * port.elementBytes;
  return item;
}

}  // namespace

Containers::Containers(const Plan& plan, Memory& host, Carver& carver)
    : plan_(plan),
      blocks_(plan.hasModelPorts() ? BlockCount : 0, host, carver),
      inputs_(carver.take<onnx2so_tensor>(plan.hasModelPorts() ? plan.inputs.size : 0)),
      outputs_(carver.take<onnx2so_tensor>(plan.hasModelPorts() ? plan.outputs.size : 0)),
      sizes_(carver.take<int64_t>(plan.hasModelPorts() ? 2 * plan.inputs.size : 0)) {}

onnx2so_status Containers::accept(Inputs inputs, Outputs outputs, Text& error) {
  if (const onnx2so_status status = checkModelPorts(plan_, inputs, outputs, error)) return status;
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    outputs_[i] = {.struct_size = sizeof(onnx2so_tensor), .memory = ONNX2SO_MEMORY_CONTEXT};
  }
  for (int64_t i = 0; const ModelPort& port : plan_.modelOutputs) {
    const onnx2so_tensor& output = outputs[i++];
    if (!isContainer(port)) assign(outputs_[port.first], output);
  }
  for (int64_t i = 0; const ModelPort& port : plan_.modelInputs) {
    const onnx2so_tensor& input = inputs[i++];
    inputs_[port.first].struct_size = sizeof(onnx2so_tensor);
    if (!isContainer(port)) {
      assign(inputs_[port.first], input);
    } else if (const onnx2so_status status = acceptContainer(port, input, error)) {
      return status;
    }
  }
  return ONNX2SO_OK;
}

onnx2so_status Containers::acceptContainer(const ModelPort& port, const onnx2so_tensor& input,
                                           Text& error) {
  onnx2so_status status =
      checkContainer(port, plan_.inputs[port.first + TablePart].info, input, error);
  if (status != ONNX2SO_OK) return status;
  status = checkEachItem(
      input, error, [&](const onnx2so_tensor& item) { return checkItem(port.info, item, error); });
  if (status != ONNX2SO_OK) return status;

  const Inputs items = itemsOf(input);
  int64_t* sizes = sizes_ + 2 * port.first;
  int64_t &total = sizes[0] = 0, &rows = sizes[1] = static_cast<int64_t>(items.count);
  const int64_t width = sizes[2] = 1 + port.info.rank;
  for (int64_t k = 0; k < rows; ++k) total += elementCount(items[k]);
  if (total > kMaxElements) {
    return error.fail(ONNX2SO_ERROR_SHAPE, "input '", port.info.name, "' may have at most ",
                      kMaxElements, " elements in all");
  }
  onnx2so_tensor* parts = inputs_ + port.first;
  parts[DataPart] = tensorOf(port.info.type, 1, &total, total * port.elementBytes);
  parts[TablePart] = tensorOf(ONNX2SO_INT64, 2, &rows, rows * width * sizeof(int64_t));
  if (!isOptional(port)) return ONNX2SO_OK;
  parts[PresentPart] = tensorOf(ONNX2SO_BOOL, 0, nullptr, 1);
  parts[PresentPart].data = const_cast<uint8_t*>(&kBooleans[input.kind != ONNX2SO_KIND_NONE]);
  return ONNX2SO_OK;
}

onnx2so_status Containers::pack(Inputs inputs, Text& error) {
  const auto roomFor = [](const onnx2so_tensor& part) {
    return alignUp(static_cast<int64_t>(part.bytes), kAlignment);
  };
  int64_t bytes = 0;
  for (int64_t i = 0; const ModelPort& port : plan_.modelInputs) {
    const onnx2so_tensor& input = inputs[i++];
    if (!isContainer(port)) continue;
    const auto check = [&](const onnx2so_tensor& item) {
      return checkItemBuffer(port, item, error);
    };
    if (const onnx2so_status status = checkEachItem(input, error, check)) return status;
    bytes += roomFor(inputs_[port.first + DataPart]) + roomFor(inputs_[port.first + TablePart]);
  }
  char* unused = nullptr;
  if (!reserve(Packed, bytes, unused, error)) return ONNX2SO_ERROR_RESOURCE;

  for (int64_t i = 0; const ModelPort& port : plan_.modelInputs) {
    const Inputs items = itemsOf(inputs[i++]);
    if (!isContainer(port)) continue;
    onnx2so_tensor &data = inputs_[port.first + DataPart], &table = inputs_[port.first + TablePart];
    data.data = unused;
    table.data = unused + roomFor(data);
    auto* cell = static_cast<int64_t*>(table.data);
    for (int64_t k = 0, start = 0; k < static_cast<int64_t>(items.count); ++k) {
      const int64_t count = elementCount(items[k]);
      if (count > 0) {
        __builtin_memmove(unused + start * port.elementBytes, items[k].data,
                          count * port.elementBytes);
      }
      *cell++ = start;
      for (int32_t axis = 0; axis < port.info.rank; ++axis) *cell++ = items[k].shape[axis];
      start += count;
    }
    unused += roomFor(data) + roomFor(table);
  }
  return ONNX2SO_OK;
}

void Containers::describe(Outputs outputs) const {
  for (int64_t i = 0; const ModelPort& port : plan_.modelOutputs) {
    const onnx2so_tensor empty = {
        .kind = isOptional(port) ? ONNX2SO_KIND_NONE : ONNX2SO_KIND_SEQUENCE,
        .memory = ONNX2SO_MEMORY_CONTEXT,
        .type = port.info.type};
    assign(outputs[i++], isContainer(port) ? empty : outputs_[port.first]);
  }
}

onnx2so_status Containers::unpack(Outputs outputs, Text& error) {
  describe(outputs);
  int64_t count = 0;
  for (const ModelPort& port : plan_.modelOutputs) {
    if (isContainer(port)) count += outputs_[port.first + TablePart].shape[0];
  }
  char* start = nullptr;
  if (!reserve(Items, count * sizeof(onnx2so_tensor), start, error)) return ONNX2SO_ERROR_RESOURCE;
  auto* unused = reinterpret_cast<onnx2so_tensor*>(start);

  for (int64_t i = 0; const ModelPort& port : plan_.modelOutputs) {
    onnx2so_tensor& output = outputs[i++];
    const onnx2so_tensor* parts = outputs_ + port.first;
    if (!isContainer(port)) continue;
    if (isOptional(port) && *static_cast<const uint8_t*>(parts[PresentPart].data) == 0) continue;
    const int64_t rows = parts[TablePart].shape[0], width = parts[TablePart].shape[1];
    const auto* table = static_cast<const int64_t*>(parts[TablePart].data);
    for (int64_t k = 0; k < rows; ++k)
      unused[k] = itemIn(port, table + k * width, parts[DataPart].data);
    if (presentKind(port) == ONNX2SO_KIND_SEQUENCE) {
      output.kind = ONNX2SO_KIND_SEQUENCE;
      output.items = unused;
      output.item_count = rows;
    } else if (rows > 0) {
      assign(output, *unused);
    }
    unused += rows;
  }
  return ONNX2SO_OK;
}

bool Containers::reserve(Block block, int64_t bytes, char*& start, Text& error) {
  if (!blocks_.reserve(block, bytes, 0)) {
    error.append("out of memory: the sequences need ", bytes, " bytes");
    return false;
  }
  start = blocks_.blockOf(block).start;
  return true;
}

}  // namespace onnx2so::runtime
