#include "runtime/items.h"
#include "runtime/tensors.h"

namespace onnx2so::runtime {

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

onnx2so_status checkItem(const onnx2so_tensor_info& info, const onnx2so_tensor& item, Text& error) {
  if (item.kind != ONNX2SO_KIND_TENSOR || item.memory < 0 || item.memory > ONNX2SO_MEMORY_CONTEXT) {
    return error.fail(ONNX2SO_ERROR_UNSUPPORTED, "input '", info.name, "' cannot have kind ",
                      item.kind, " and memory ", item.memory);
  }
  if (const onnx2so_status status = checkInput(info, item, error)) return status;
  for (int32_t axis = 0; axis < info.rank; ++axis) {
    const int64_t most = min(info.max_shape[axis], kMaxElements);
    if (const onnx2so_status status = checkSize("input", info, axis, item.shape[axis], most, error))
      return status;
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

}  // namespace onnx2so::runtime
