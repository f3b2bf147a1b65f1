#include "runtime/staging.h"

namespace onnx2so::runtime {
namespace {

/// The widest access of a kernel.
constexpr uintptr_t kKernelAlignment = 16;

bool needsStaging(const Port& port, const onnx2so_tensor& tensor) {
  const bool isAligned = reinterpret_cast<uintptr_t>(tensor.data) % kKernelAlignment == 0;
  return !port.dependsOnData() && (tensor.memory != ONNX2SO_MEMORY_CUDA || !isAligned);
}

int64_t stagedBytes(const Port& port, const Shapes& shapes) {
  return alignUp(min(shapes.dims()[port.bytes], kMaxBytes + 1), kAlignment);
}

}  // namespace

void Staging::forEachTensor(CallTensors call, const auto& visit) const {
  if (device_ == nullptr) return;
  for (int64_t i = 0; i < plan_.inputs.size - plan_.state.size; ++i)
    visit(plan_.inputs[i], call.inputs[i], true);
  for (int64_t i = 0; i < plan_.outputs.size - plan_.state.size; ++i)
    visit(plan_.outputs[i], call.outputs[i], false);
}

onnx2so_status Staging::checkPointers(CallTensors call, Text& error) const {
  onnx2so_status status = ONNX2SO_OK;
  forEachTensor(call, [&](const Port& port, const onnx2so_tensor& tensor, bool isInput) {
    if (status != ONNX2SO_OK || tensor.memory != ONNX2SO_MEMORY_CUDA || tensor.bytes == 0 ||
        device_->owns(tensor.data)) {
      return;
    }
    status = error.fail(ONNX2SO_ERROR_ARGUMENT, isInput ? "input '" : "output '", port.info.name,
                        "' is not in the memory of the context's GPU");
  });
  return status;
}

int64_t Staging::bytesFor(CallTensors call, const Shapes& shapes) const {
  int64_t bytes = device_ != nullptr ? shapes.arenaBytes() : 0;
  forEachTensor(call, [&](const Port& port, const onnx2so_tensor& tensor, bool) {
    if (needsStaging(port, tensor)) bytes += stagedBytes(port, shapes);
  });
  return bytes;
}

void Staging::bringIn(CallTensors call, const Shapes& shapes, char* workspace, Executor& executor) {
  int64_t used = shapes.arenaBytes();
  forEachTensor(call, [&](const Port& port, const onnx2so_tensor& tensor, bool isInput) {
    if (!needsStaging(port, tensor)) return;
    executor.bind(port.slot, workspace + used);
    if (isInput) device_->copy(workspace + used, tensor.data, shapes.dims()[port.bytes]);
    used += stagedBytes(port, shapes);
  });
}

void Staging::sendOut(Outputs outputs, const Shapes& shapes, const Executor& executor) {
  if (device_ == nullptr) return;
  for (int64_t i = 0; i < plan_.outputs.size - plan_.state.size; ++i) {
    const Port& port = plan_.outputs[i];
    if (!needsStaging(port, outputs[i])) continue;
    device_->copy(outputs[i].data, executor.storageOf(port.slot), shapes.dims()[port.bytes]);
  }
}

}  // namespace onnx2so::runtime
