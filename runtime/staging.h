#pragma once

#include "runtime/device.h"
#include "runtime/executor.h"
#include "runtime/tensors.h"

namespace onnx2so::runtime {

/// Copies a call's tensors to and from the workspace on a device. A tensor that is on the device
/// already, and aligned for its kernels, is used where it lies.
///
///     [ arena | the other inputs | the other outputs ]
class Staging {
 public:
  /// With a null `device` it needs nothing and does nothing.
  Staging(const Plan& plan, Device* device) : plan_(plan), device_(device) {}

  /// Checks that what the caller says is on the device is.
  onnx2so_status checkPointers(CallTensors call, Text& error) const;
  int64_t bytesFor(CallTensors call, const Shapes& shapes) const;

  /// Binds the slots of the tensors that are not used in place, and queues the inputs' copies.
  void bringIn(CallTensors call, const Shapes& shapes, char* workspace, Executor& executor);
  /// Queues the copies of the outputs whose size was known before the run.
  void sendOut(Outputs outputs, const Shapes& shapes, const Executor& executor);

 private:
  /// Calls `visit(port, tensor, isInput)` for each of the call's tensors.
  void forEachTensor(CallTensors call, const auto& visit) const;

  const Plan& plan_;
  Device* device_;
};

}  // namespace onnx2so::runtime
