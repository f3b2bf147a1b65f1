#include "driver/library_call.h"

#include <new>
#include <utility>

#include "driver/signature.h"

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

/// The result may point into `items`.
onnx2so_tensor describe(const ir::PortValue& value, std::vector<onnx2so_tensor>& items) {
  if (value.isTensor()) return describe(value.tensor());
  for (const ir::Array& item : value.items()) items.push_back(describe(item));
  const bool isNone = value.kind() == ir::PortValue::Kind::None;
  return {.struct_size = sizeof(onnx2so_tensor),
          .kind = isNone ? ONNX2SO_KIND_NONE : ONNX2SO_KIND_SEQUENCE,
          .items = items.data(),
          .item_count = items.size()};
}

ir::Array arrayOf(ir::DType element, const onnx2so_tensor& tensor) {
  const auto* data = static_cast<const std::byte*>(tensor.data);
  return {element, std::vector(tensor.shape, tensor.shape + tensor.rank),
          std::vector(data, data + tensor.bytes)};
}

ir::PortValue valueOf(ir::DType element, const onnx2so_tensor& output) {
  if (output.kind == ONNX2SO_KIND_TENSOR) return arrayOf(element, output);
  if (output.kind == ONNX2SO_KIND_NONE) return ir::PortValue::none();
  std::vector<ir::Array> items;
  for (size_t k = 0; k < output.item_count; ++k)
    items.push_back(arrayOf(element, itemOf(output, k)));
  return ir::PortValue::sequence(std::move(items));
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
      values_(inputs.begin(), inputs.end()),
      outputs_(context.library().api().output_count(), {.struct_size = sizeof(onnx2so_tensor)}) {
  for (const ir::PortValue& value : values_)
    inputs_.push_back(describe(value, items_.emplace_back()));
  setState();
  workspaceBytes_ = context_.prepare(inputs_, outputs_);
  for (onnx2so_tensor& output : outputs_)
    if (output.memory == ONNX2SO_MEMORY_CALLER)
      output.data = buffers_.emplace_back(allocate(output.bytes)).get();
}

void LibraryCall::setState() {
  for (const auto& [index, array] : state_) context_.setState(index, describe(array));
}

void LibraryCall::rewind() {
  context_.resetState();
  setState();
}

std::vector<ir::PortValue> LibraryCall::results() const {
  const std::vector<Port> ports = signatureOf(context_.library()).outputs;
  std::vector<ir::PortValue> values;
  for (size_t i = 0; i < ports.size(); ++i)
    values.push_back(valueOf(ports[i].element, outputs_[i]));
  return values;
}

}  // namespace onnx2so::driver
