#include "driver/run/library_call.h"

#include <new>
#include <utility>

namespace onnx2so::driver {
namespace {

onnx2so_tensor describe(const ir::Array& array) {
  return {.struct_size = sizeof(onnx2so_tensor),
          .type = apiTypeOf(array.element()),
          .rank = static_cast<int32_t>(array.dims().size()),
          .shape = array.dims().data(),
          .data = const_cast<std::byte*>(array.bytes().data()),
          .bytes = array.bytes().size()};
}

ir::PortValue valueOf(ir::DType element, const onnx2so_tensor& output) {
  if (output.kind == ONNX2SO_KIND_NONE) return ir::PortValue::none();
  if (output.kind == ONNX2SO_KIND_SEQUENCE) {
    std::vector<ir::PortValue> items;
    for (size_t k = 0; k < output.item_count; ++k)
      items.push_back(valueOf(element, itemOf(output, k)));
    return ir::PortValue::sequenceOf(items);
  }
  std::vector dims(output.shape, output.shape + output.rank);
  if (output.type != ONNX2SO_STRING) {
    const auto* data = static_cast<const std::byte*>(output.data);
    return ir::Array(element, std::move(dims), std::vector(data, data + output.bytes));
  }
  std::vector<std::string_view> strings;
  for (const auto [data, size] : std::span(static_cast<const onnx2so_string*>(output.data),
                                           output.bytes / sizeof(onnx2so_string)))
    strings.emplace_back(data, size);
  return ir::PortValue::ofStrings(std::move(dims), strings);
}

std::shared_ptr<void> allocate(size_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  return {operator new(bytes, kCacheLine), [](void* data) { operator delete(data, kCacheLine); }};
}

}  // namespace

LibraryCall::LibraryCall(Context& context, std::span<const ir::PortValue> inputs,
                         std::map<size_t, ir::Array> state)
    : context_(context),
      state_(std::move(state)),
      exposed_(exposedStateOf(context.library())),
      values_(inputs.begin() + std::ssize(exposed_.inputs), inputs.end()),
      outputs_(context.library().api().output_count(), {.struct_size = sizeof(onnx2so_tensor)}) {
  for (size_t k = 0; const size_t index : exposed_.inputs)
    state_.insert_or_assign(index, inputs[k++].tensor());
  for (const ir::PortValue& value : values_) inputs_.push_back(describeInput(value));
  setState();
  workspaceBytes_ = context_.prepare(inputs_, outputs_);
  for (onnx2so_tensor& output : outputs_)
    if (output.memory == ONNX2SO_MEMORY_CALLER)
      output.data = buffers_.emplace_back(allocate(output.bytes)).get();
}

onnx2so_tensor LibraryCall::describeInput(const ir::PortValue& value) {
  std::vector<onnx2so_tensor>& items = items_.emplace_back();
  for (const ir::Array& array : value.items()) {
    onnx2so_tensor& item = items.emplace_back(describe(array));
    if (!value.holdsStrings()) continue;
    std::vector<onnx2so_string>& strings = strings_.emplace_back();
    for (const std::string_view string : value.item(items.size() - 1).strings())
      strings.push_back({string.data(), string.size()});
    item.type = ONNX2SO_STRING;
    item.data = strings.data();
    item.bytes = std::span(strings).size_bytes();
  }
  if (value.isTensor()) return items.front();
  const bool isNone = value.kind() == ir::PortValue::Kind::None;
  return {.struct_size = sizeof(onnx2so_tensor),
          .kind = isNone ? ONNX2SO_KIND_NONE : ONNX2SO_KIND_SEQUENCE,
          .items = items.data(),
          .item_count = items.size()};
}

void LibraryCall::setState() {
  for (const auto& [index, array] : state_) context_.setState(index, describe(array));
}

void LibraryCall::rewind() {
  context_.resetState();
  setState();
}

std::vector<ir::PortValue> LibraryCall::results() const {
  const std::vector<Port> ports = exposedSignatureOf(context_.library()).outputs;
  std::vector<ir::PortValue> values;
  for (const size_t index : exposed_.outputs)
    values.push_back(valueOf(ports[values.size()].element, context_.readState(index)));
  for (const onnx2so_tensor& output : outputs_)
    values.push_back(valueOf(ports[values.size()].element, output));
  return values;
}

}  // namespace onnx2so::driver
