#include "runtime/string_ports.h"

#include "runtime/items.h"

namespace onnx2so::runtime {
namespace {

constexpr int kOffsetShift = 32;
constexpr size_t kMaxPoolBytes = INT32_MAX;

bool holdsStrings(const ModelPort& port) { return port.info.type == ONNX2SO_STRING; }

/// The caller's array may have any alignment.
onnx2so_string stringAt(const onnx2so_tensor& tensor, int64_t position) {
  onnx2so_string string;
  __builtin_memcpy(&string, static_cast<const char*>(tensor.data) + position * sizeof string,
                   sizeof string);
  return string;
}

/// Those of an output of the context.
Table<uint64_t> spansIn(const onnx2so_tensor& spans) {
  return {static_cast<const uint64_t*>(spans.data),
          static_cast<int64_t>(spans.bytes / sizeof(uint64_t))};
}

size_t lengthOf(uint64_t span) { return static_cast<uint32_t>(span); }

/// The bytes of an array with a string for each of an output's spans.
size_t arrayBytes(const onnx2so_tensor& spans) {
  return spansIn(spans).size * sizeof(onnx2so_string);
}

int64_t roomOf(const onnx2so_tensor& tensor) {
  return alignUp(static_cast<int64_t>(tensor.bytes), kAlignment);
}

/// The items of an input that StringCall has described, and so may change.
onnx2so_tensor* ownItems(onnx2so_tensor& input) {
  return const_cast<onnx2so_tensor*>(itemsOf(input).first);
}

/// Adds the sizes of an item's strings to `total`.
onnx2so_status measureItem(const ModelPort& port, const onnx2so_tensor& item, size_t& total,
                           Text& error) {
  for (int64_t i = 0, count = item.data != nullptr ? elementCount(item) : 0; i < count; ++i) {
    const auto [data, size] = stringAt(item, i);
    if (data == nullptr && size != 0) {
      return error.fail(ONNX2SO_ERROR_ARGUMENT, "string ", i, " of input '", port.info.name,
                        "' has null data");
    }
    if (size > kMaxPoolBytes - total) {
      return error.fail(ONNX2SO_ERROR_SHAPE, "the strings of input '", port.info.name,
                        "' may have at most ", kMaxPoolBytes, " bytes in all");
    }
    total += size;
  }
  return ONNX2SO_OK;
}

}  // namespace

StringCall::StringCall(Runner& runner, Inputs inputs, Outputs outputs)
    : runner_(runner),
      plan_(runner.plan()),
      error_(runner.errorText()),
      inputs_(inputs),
      outputs_(outputs) {}

onnx2so_status StringCall::prepare(size_t* workspace) {
  onnx2so_status status = accept(/*needsData=*/false);
  if (status == ONNX2SO_OK) status = runner_.prepare(planInputs(), planOutputs(), workspace);
  if (status != ONNX2SO_OK) return status;
  for (int64_t i = 0; const ModelPort& port : plan_.strings->outputs) {
    onnx2so_tensor& output = outputs_[i++];
    onnx2so_tensor described = planOutputs_[port.first + holdsStrings(port)];
    if (holdsStrings(port)) {
      described.type = ONNX2SO_STRING;
      described.bytes = arrayBytes(described);
      const Port& spans = plan_.outputs[plan_.modelOutputs[port.first + 1].first];
      if (!isContainer(port) && !spans.dependsOnData()) {
        described.memory = output.memory;
        described.data = output.data;
      }
    }
    assign(output, described);
  }
  return ONNX2SO_OK;
}

onnx2so_status StringCall::run() {
  onnx2so_status status = accept(/*needsData=*/true);
  // A run that fails must leave the state as it was, so its buffers are checked beforehand.
  if (status == ONNX2SO_OK && plan_.state.size != 0) {
    status = runner_.prepare(planInputs(), planOutputs(), nullptr);
    for (int64_t i = 0; i < plan_.strings->outputs.size && status == ONNX2SO_OK; ++i)
      status = checkRoom(plan_.strings->outputs[i], outputs_[i]);
    if (status == ONNX2SO_OK) status = accept(/*needsData=*/true);
  }
  if (status == ONNX2SO_OK) status = pack();
  if (status == ONNX2SO_OK) status = runner_.run(planInputs(), planOutputs());
  return status == ONNX2SO_OK ? unpack() : status;
}

onnx2so_status StringCall::accept(bool needsData) {
  error_.clear();
  int64_t itemCount = 0;
  if (const onnx2so_status status = checkStringPorts(plan_, inputs_, outputs_, error_))
    return status;
  if (const onnx2so_status status = checkInputs(needsData, itemCount)) return status;

  // [ the context's inputs | its outputs | the items of sequences | the sizes of the pools ]
  const int64_t tensors = plan_.modelInputs.size + plan_.modelOutputs.size + itemCount;
  const auto bytes =
      static_cast<int64_t>(tensors * sizeof(onnx2so_tensor) + inputs_.count * sizeof(int64_t));
  char* start = nullptr;
  if (!runner_.containers().reserve(Containers::SpanTensors, bytes, start, error_))
    return ONNX2SO_ERROR_RESOURCE;
  planInputs_ = reinterpret_cast<onnx2so_tensor*>(start);
  planOutputs_ = planInputs_ + plan_.modelInputs.size;
  onnx2so_tensor* unusedItems = planOutputs_ + plan_.modelOutputs.size;
  auto* poolSizes = reinterpret_cast<int64_t*>(planInputs_ + tensors);
  for (onnx2so_tensor* tensor = planInputs_; tensor != unusedItems; ++tensor)
    *tensor = {.struct_size = sizeof(onnx2so_tensor), .memory = ONNX2SO_MEMORY_CONTEXT};

  for (int64_t i = 0; i < plan_.strings->inputs.size; ++i) {
    const ModelPort& port = plan_.strings->inputs[i];
    if (!holdsStrings(port)) {
      assign(planInputs_[port.first], inputs_[i]);
    } else if (const onnx2so_status status =
                   describeInput(port, inputs_[i], unusedItems, poolSizes[i])) {
      return status;
    }
  }
  for (int64_t i = 0; const ModelPort& port : plan_.strings->outputs) {
    const onnx2so_tensor& output = outputs_[i++];
    if (!holdsStrings(port)) {
      assign(planOutputs_[port.first], output);
    } else if (!isContainer(port) && output.memory == ONNX2SO_MEMORY_CUDA) {
      return error_.fail(ONNX2SO_ERROR_UNSUPPORTED, "output '", port.info.name,
                         "' holds strings, which cannot be on a GPU");
    }
  }
  return ONNX2SO_OK;
}

/// Checks all but the strings themselves, and counts the items of the sequences of them.
onnx2so_status StringCall::checkInputs(bool needsData, int64_t& items) {
  for (int64_t i = 0; const ModelPort& port : plan_.strings->inputs) {
    const onnx2so_tensor& input = inputs_[i++];
    if (!holdsStrings(port)) continue;
    if (isContainer(port)) {
      const Port& table = plan_.inputs[plan_.modelInputs[port.first + 1].first + TablePart];
      if (const onnx2so_status status = checkContainer(port, table.info, input, error_))
        return status;
    }
    const auto check = [&](const onnx2so_tensor& item) -> onnx2so_status {
      if (item.memory == ONNX2SO_MEMORY_CUDA) {
        return error_.fail(ONNX2SO_ERROR_UNSUPPORTED, "input '", port.info.name,
                           "' holds strings, which cannot be on a GPU");
      }
      if (const onnx2so_status status = checkItem(port.info, item, error_)) return status;
      if (elementCount(item) > kMaxElements) {
        return error_.fail(ONNX2SO_ERROR_SHAPE, "input '", port.info.name, "' may have at most ",
                           kMaxElements, " strings");
      }
      return needsData || item.data != nullptr ? checkItemBuffer(port, item, error_) : ONNX2SO_OK;
    };
    if (const onnx2so_status status = checkEachItem(input, error_, check)) return status;
    if (input.kind == ONNX2SO_KIND_SEQUENCE) items += static_cast<int64_t>(input.item_count);
  }
  return ONNX2SO_OK;
}

onnx2so_status StringCall::describeInput(const ModelPort& port, const onnx2so_tensor& input,
                                         onnx2so_tensor*& unusedItems, int64_t& poolSize) {
  const Inputs items = itemsOf(input);
  onnx2so_tensor& spans = planInputs_[port.first + 1];
  spans = {.struct_size = sizeof spans, .kind = input.kind};
  if (input.kind == ONNX2SO_KIND_SEQUENCE) {
    spans.items = unusedItems;
    spans.item_count = items.count;
    unusedItems += items.count;
  }
  size_t total = 0;
  for (int64_t k = 0; k < static_cast<int64_t>(items.count); ++k) {
    const onnx2so_tensor& item = items[k];
    if (const onnx2so_status status = measureItem(port, item, total, error_)) return status;
    ownItems(spans)[k] =
        tensorOf(ONNX2SO_INT64, item.rank, item.shape, elementCount(item) * sizeof(int64_t));
  }
  poolSize = max<int64_t>(static_cast<int64_t>(total), 1);
  planInputs_[port.first] = tensorOf(ONNX2SO_UINT8, 1, &poolSize, poolSize);
  return ONNX2SO_OK;
}

onnx2so_status StringCall::pack() {
  int64_t bytes = 0;
  for (const ModelPort& port : plan_.strings->inputs) {
    if (!holdsStrings(port)) continue;
    const Inputs items = itemsOf(planInputs_[port.first + 1]);
    bytes += roomOf(planInputs_[port.first]);
    for (int64_t k = 0; k < static_cast<int64_t>(items.count); ++k) bytes += roomOf(items[k]);
  }
  char* unused = nullptr;
  if (!runner_.containers().reserve(Containers::InputStrings, bytes, unused, error_))
    return ONNX2SO_ERROR_RESOURCE;

  for (int64_t i = 0; const ModelPort& port : plan_.strings->inputs) {
    const Inputs items = itemsOf(inputs_[i++]);
    if (!holdsStrings(port)) continue;
    char* pool = unused;
    pool[0] = '\0';
    planInputs_[port.first].data = pool;
    unused += roomOf(planInputs_[port.first]);
    size_t offset = 0;
    for (int64_t k = 0; k < static_cast<int64_t>(items.count); ++k) {
      onnx2so_tensor& packed = ownItems(planInputs_[port.first + 1])[k];
      auto* spans = reinterpret_cast<uint64_t*>(unused);
      packed.data = spans;
      unused += roomOf(packed);
      for (int64_t position = 0, count = spansIn(packed).size; position < count; ++position) {
        const auto [data, size] = stringAt(items[k], position);
        spans[position] = size == 0 ? 0 : offset << kOffsetShift | size;
        if (size != 0) __builtin_memcpy(pool + offset, data, size);
        offset += size;
      }
    }
  }
  return ONNX2SO_OK;
}

/// Checks the caller's buffer, if there is one, for as many strings as the context has described.
onnx2so_status StringCall::checkRoom(const ModelPort& port, const onnx2so_tensor& output) {
  if (!holdsStrings(port) || isContainer(port) || output.memory == ONNX2SO_MEMORY_CONTEXT)
    return ONNX2SO_OK;
  const size_t bytes = arrayBytes(planOutputs_[port.first + 1]);
  if (bytes != 0 && output.data == nullptr)
    return error_.fail(ONNX2SO_ERROR_ARGUMENT, "output '", port.info.name, "' has null data");
  if (output.bytes >= bytes) return ONNX2SO_OK;
  return error_.fail(ONNX2SO_ERROR_ARGUMENT, "output '", port.info.name, "' needs ", bytes,
                     " bytes, but its buffer has ", output.bytes);
}

onnx2so_status StringCall::measureOutputs(Amounts& amounts) {
  for (int64_t i = 0; const ModelPort& port : plan_.strings->outputs) {
    if (const onnx2so_status status = checkRoom(port, outputs_[i++])) return status;
    if (!holdsStrings(port)) continue;
    const size_t poolSize = planOutputs_[port.first].bytes;
    const Inputs items = itemsOf(planOutputs_[port.first + 1]);
    amounts.items += static_cast<int64_t>(items.count);
    for (int64_t k = 0; k < static_cast<int64_t>(items.count); ++k) {
      amounts.strings += spansIn(items[k]).size;
      for (const uint64_t span : spansIn(items[k])) {
        if (lengthOf(span) != 0 && (span >> kOffsetShift) + lengthOf(span) > poolSize) {
          return error_.fail(ONNX2SO_ERROR_VALUE, "a string of output '", port.info.name,
                             "' lies outside its pool of bytes");
        }
        amounts.bytes = min(amounts.bytes + static_cast<int64_t>(lengthOf(span)) + 1, kMaxBytes);
      }
    }
  }
  return ONNX2SO_OK;
}

/// Copies the text that `spans` name, each with a NUL. The array goes to `buffer` unless that is
/// null.
onnx2so_tensor StringCall::copyStrings(const onnx2so_tensor& spans, const char* pool, void* buffer,
                                       Cursors& next) {
  onnx2so_tensor tensor = tensorOf(ONNX2SO_STRING, spans.rank, spans.shape, arrayBytes(spans));
  tensor.memory = ONNX2SO_MEMORY_CONTEXT;
  tensor.data = next.string;
  next.string += spansIn(spans).size;
  auto* element = static_cast<char*>(buffer != nullptr ? buffer : tensor.data);
  for (const uint64_t span : spansIn(spans)) {
    const onnx2so_string string{next.byte, lengthOf(span)};
    if (string.size != 0) __builtin_memcpy(next.byte, pool + (span >> kOffsetShift), string.size);
    next.byte[string.size] = '\0';
    next.byte += string.size + 1;
    __builtin_memcpy(element, &string, sizeof string);
    element += sizeof string;
  }
  return tensor;
}

onnx2so_status StringCall::unpack() {
  Amounts amounts;
  if (const onnx2so_status status = measureOutputs(amounts)) return status;
  const int64_t bytes = amounts.items * int64_t{sizeof(onnx2so_tensor)} +
                        amounts.strings * int64_t{sizeof(onnx2so_string)} + amounts.bytes;
  char* start = nullptr;
  if (!runner_.containers().reserve(Containers::OutputStrings, bytes, start, error_))
    return ONNX2SO_ERROR_RESOURCE;
  Cursors next{};
  next.item = reinterpret_cast<onnx2so_tensor*>(start);
  next.string = reinterpret_cast<onnx2so_string*>(next.item + amounts.items);
  next.byte = reinterpret_cast<char*>(next.string + amounts.strings);

  for (int64_t i = 0; const ModelPort& port : plan_.strings->outputs) {
    onnx2so_tensor& output = outputs_[i++];
    onnx2so_tensor result = planOutputs_[port.first + holdsStrings(port)];
    if (holdsStrings(port)) {
      const auto* pool = static_cast<const char*>(planOutputs_[port.first].data);
      const bool hasBuffer = !isContainer(port) && output.memory == ONNX2SO_MEMORY_CALLER;
      const Inputs items = itemsOf(planOutputs_[port.first + 1]);
      onnx2so_tensor* copies = next.item;
      for (int64_t k = 0; k < static_cast<int64_t>(items.count); ++k)
        *next.item++ = copyStrings(items[k], pool, hasBuffer ? output.data : nullptr, next);
      if (result.kind == ONNX2SO_KIND_TENSOR) result = *copies;
      if (result.kind == ONNX2SO_KIND_SEQUENCE) result.items = copies;
      result.type = ONNX2SO_STRING;
      if (hasBuffer) {
        result.memory = output.memory;
        result.data = output.data;
        result.bytes = output.bytes;
      }
    }
    assign(output, result);
  }
  return ONNX2SO_OK;
}

// What StringPorts points at.
extern "C" onnx2so_status onnx2so_prepare_strings(Runner& runner, Inputs inputs, Outputs outputs,
                                                  size_t* workspace) {
  return StringCall(runner, inputs, outputs).prepare(workspace);
}

extern "C" onnx2so_status onnx2so_run_strings(Runner& runner, Inputs inputs, Outputs outputs) {
  return StringCall(runner, inputs, outputs).run();
}

}  // namespace onnx2so::runtime
