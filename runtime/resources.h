#pragma once

#include "runtime/device.h"
#include "runtime/launcher.h"
#include "runtime/state/state.h"
#include "runtime/workspace.h"

namespace onnx2so::runtime {

/// What the entries of a context have in common. A workspace is laid out by the entry that runs:
///
///     [ arena | each thread's scratch | their common area | outputs left to the context ]
///
/// With a device, the arena, the heaps and the state are there instead.
struct Resources : Pinned {
  /// `given` must outlive it.
  Resources(const onnx2so_options& given, Device* device, const DeviceNeeds& needs,
            onnx2so_pool& pool)
      : options(given), host(given), device(device), needs(needs), launcher(pool, watch) {}

  Watch watch;
  const onnx2so_options& options;
  Memory host;
  /// May be null.
  Device* const device;
  const DeviceNeeds needs;
  /// The one of those two that holds the plans' tensors.
  Memory& memory = device != nullptr ? *device : host;
  Launcher launcher;
  Workspace workspace{host}, deviceWorkspace{memory};
  /// Null if the library has none.
  State* state = nullptr;
  Text error;
};

}  // namespace onnx2so::runtime
