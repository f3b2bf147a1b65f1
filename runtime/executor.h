#pragma once

#include "runtime/device.h"
#include "runtime/heap.h"
#include "runtime/launcher.h"
#include "runtime/offload.h"
#include "runtime/plan.h"
#include "runtime/shapes.h"
#include "runtime/text.h"

namespace onnx2so::runtime {

/// Walks the steps of a plan.
class Executor {
 public:
  /// `memory` holds the plan's tensors and `heap`. It is `device`, unless that is null.
  Executor(const Plan& plan, Memory& memory, Device* device, int64_t keyWords, Heap& heap,
           Heap& hostBlocks, Carver& carver);

  /// Raises `needs` to what `plan` asks.
  static void addNeeds(const Plan& plan, DeviceNeeds& needs);

  void bind(SlotId slot, const void* storage) { slots_[slot] = const_cast<void*>(storage); }
  void* storageOf(SlotId slot) const { return slots_[slot]; }
  /// Each thread's scratch lies `stride` bytes after the previous one's, and the common area last.
  void bindScratch(char* scratch, int64_t stride);
  void observe(onnx2so_observer observer, void* data);
  Offloads& offloads() { return offloads_; }

  /// All slots but the heap's and the rows of stacks must be bound. After a failure they must be
  /// bound again. Whatever it gives, work may still be queued on the device.
  onnx2so_status run(const Shapes& shapes, Launcher& launcher, Watch& watch, Text& error);
  /// Puts back what it has written over in caches since `forgetUpdates`, or queues that.
  void undo();
  void forgetUpdates() { updatesMade_ = 0; }
  /// Waits for the device. A failure there replaces what `error` holds, as it came first.
  onnx2so_status settle(Text& error);

  /// The one that runs at these sizes, or null if there is nothing to do.
  const Variant* variantOf(const KernelCall& call, const int64_t* dims) const;

  /// A result of the step that the observer is being told of, or null.
  const void* observedResult(size_t index, size_t* bytes) const;

 private:
  /// What the steps of one run share.
  struct Run {
    const Shapes& shapes;
    Launcher& launcher;
    Watch& watch;
    Text& error;
    StepId next = 0;
    /// How many kernels of the present wave the device has really been given.
    int64_t launchedInWave = 0;
  };

  onnx2so_status walk(Run& run);
  const uint64_t* keyOfRun();
  onnx2so_status perform(StepId step, Run& run);
  void gatherArguments(const KernelCall& call);
  onnx2so_status offload(const KernelCall& call, Heap& heap, Run& run);
  onnx2so_status launch(const KernelCall& call, const StepNotes& notes, Run& run);
  onnx2so_status queue(const KernelCall& call, StepId step, Run& run);
  bool isOpen(const Shortcut& shortcut) const;
  onnx2so_status reserve(SlotId slot, int64_t bytes, int64_t kept, Run& run);
  onnx2so_status append(const Append& append, Run& run);
  void update(const Update& update, bool undoes);
  onnx2so_status bindSymbol(const Binding& binding, Text& error);
  void copy(void* to, const void* from, int64_t bytes, Run& run);
  onnx2so_status fetch(SlotId slot, auto& value, Text& error);
  void swap(const Carried& carried);
  onnx2so_status beginIteration(const Loop& loop, Run& run);
  void notify(StepId step);

  const Plan& plan_;
  Memory& memory_;
  Device* device_;
  Heap& heap_;
  Heap& hostBlocks_;
  Offloads offloads_;
  void** slots_;
  // The arguments of the kernel that is running.
  void** kernelBuffers_;
  int64_t* kernelDims_;
  uint64_t* deviceWords_;
  uint64_t* key_;
  /// Whether what a run queues follows from the shapes and the addresses alone.
  bool isRepeatable_;

  int64_t* dims_ = nullptr;
  /// How many of the plan's updates the last run has made.
  int64_t updatesMade_ = 0;
  char* scratch_ = nullptr;
  int64_t scratchStride_ = 0;
  onnx2so_observer observer_ = nullptr;
  void* observerData_ = nullptr;
  const Step* observed_ = nullptr;
};

}  // namespace onnx2so::runtime
