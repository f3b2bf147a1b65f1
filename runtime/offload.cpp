#include "runtime/offload.h"

namespace onnx2so::runtime {

Offloads::Offloads(const Plan& plan, Carver& carver) : calls_(plan.calls) {
  while (calls_.size > 0 && calls_[calls_.size - 1].backend == nullptr) --calls_.size;
  states_ = carver.take<void*>(calls_.size);
}

onnx2so_status Offloads::open(const onnx2so_options& options, Device* device,
                              const char*& message) {
  onnx2so_status status = ONNX2SO_OK;
  for (int64_t i = 0; i < calls_.size && status == ONNX2SO_OK; ++i) {
    const KernelCall& call = calls_[i];
    if (call.backend == nullptr) continue;
    status = call.backend->open(call.region, options, states_[i], message);
    if (status != ONNX2SO_OK || !call.isOnDevice) continue;
    int64_t first = 0;
    while (calls_[first].backend != call.backend) ++first;
    status = call.backend->attach(states_[i], *device, states_[first], message);
  }
  return status;
}

void Offloads::close() {
  for (int64_t i = 0; i < calls_.size; ++i) {
    if (states_[i] != nullptr) calls_[i].backend->close(states_[i]);
  }
}

}  // namespace onnx2so::runtime
