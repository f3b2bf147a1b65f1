#pragma once

#include "runtime/containers.h"
#include "runtime/executor.h"
#include "runtime/resources.h"
#include "runtime/shapes.h"
#include "runtime/staging.h"
#include "runtime/tensors.h"

namespace onnx2so::runtime {

/// Takes a call of one entry from the caller's tensors to the executor, and back.
class Runner : Pinned {
 public:
  enum class Return : uint8_t { WhenComplete, WhenQueued };

  /// `shared` must outlive it.
  Runner(const Plan& plan, Resources& shared, Carver& carver);

  /// Needs a carver that had a block.
  void initialize();
  onnx2so_status open(const char*& message);
  void close();
  void releaseMemory();

  onnx2so_status prepare(Inputs inputs, Outputs outputs, size_t* workspace);
  onnx2so_status run(Inputs inputs, Outputs outputs, Return when = Return::WhenComplete);
  /// Waits for its runs that the device may not have finished.
  onnx2so_status wait();

  const Plan& plan() const { return plan_; }
  const Shapes& shapes() const { return shapes_; }
  Text& errorText() { return shared_.error; }
  Containers& containers() { return containers_; }
  Executor& executor() { return executor_; }
  const Executor& executor() const { return executor_; }

 private:
  onnx2so_status accept(Inputs inputs, Outputs outputs);
  onnx2so_status provideState();
  onnx2so_status prepareTensors(Inputs inputs, Outputs outputs, size_t* workspace);
  onnx2so_status runTensors(Inputs inputs, Outputs outputs, Return when);
  onnx2so_status adoptShapes(Inputs inputs, Outputs outputs);
  onnx2so_status checkCall(CallTensors call);
  onnx2so_status deliverLateOutputs(Inputs inputs, Outputs outputs);
  const Shapes& longest() const { return foreseen_.known() ? foreseen_ : shapes_; }
  int64_t outputBytes(int64_t index, const Shapes& shapes) const;
  int64_t scratchOffset(const Shapes& shapes) const;
  int64_t outputsOffset(const Shapes& shapes) const;
  int64_t workspaceBytes(Outputs outputs, const Shapes& shapes) const;
  onnx2so_status reserveWorkspaces(CallTensors call);
  int64_t versionOfWorkspaces() const;
  bool isBound() const { return boundVersion_ == versionOfWorkspaces(); }
  void bindWorkspace();
  void bindArguments(Inputs inputs, Outputs outputs);

  static constexpr int64_t kNotBound = -1;

  const Plan& plan_;
  Resources& shared_;
  Text& error_;
  Shapes shapes_;
  /// The same with the state that grows at its bound, if it has one.
  Shapes foreseen_;
  Heap heap_;
  Heap hostBlocks_;
  /// With a device, the host's copy of each output that is on the heap and left to the context.
  Heap lateOutputs_;
  LastBuffers lastBuffers_;
  Staging staging_;
  Containers containers_;
  Executor executor_;
  /// That of the workspaces, if the last run succeeded and the shapes are still as it had them.
  int64_t boundVersion_ = kNotBound;
  bool hasQueuedRuns_ = false;
};

/// Fills `info` for a step. `runner` may be null.
onnx2so_status describeStep(const Plan& plan, const Runner* runner, size_t step,
                            onnx2so_step_info* info);

}  // namespace onnx2so::runtime
