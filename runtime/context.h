#pragma once

#include "runtime/meter.h"
#include "runtime/runner.h"

namespace onnx2so::runtime {

/// All that it takes to run the entries of a library; "runtime/onnx2so.h" states what each function
/// does. One allocation holds this object, its runners and the arrays whose sizes the plans fix.
class Context : Pinned {
 public:
  static onnx2so_status create(const Library& library, const onnx2so_options* options,
                               Context*& context, const char*& message);
  void destroy();

  static Context* of(onnx2so_context* context) { return reinterpret_cast<Context*>(context); }
  static const Context* of(const onnx2so_context* context) {
    return reinterpret_cast<const Context*>(context);
  }

  onnx2so_status prepare(int64_t entry, Inputs inputs, Outputs outputs, size_t* workspace);
  onnx2so_status run(int64_t entry, Inputs inputs, Outputs outputs,
                     Runner::Return when = Runner::Return::WhenComplete);
  onnx2so_status wait();
  void releaseMemory();

  void resetState();
  onnx2so_status readState(size_t index, onnx2so_tensor* tensor);
  onnx2so_status setStates(const size_t* indices, Inputs tensors);
  onnx2so_status truncateState(int64_t length);
  onnx2so_status selectRows(Table<onnx2so_row> rows, const size_t* indices, size_t count);

  const char* error() const { return shared_.error.chars(); }
  int32_t threads() const { return shared_.launcher.threads(); }
  size_t peakBytes(int32_t memory) const;
  Watch& watch() { return shared_.watch; }
  Runner& runner(int64_t entry) const { return *runners_[entry]; }

 private:
  /// What `create` has settled.
  struct Setup {
    const Library& library;
    /// Which of each entry's plans suits the CPU.
    int64_t version;
    onnx2so_options options;
    Device* device = nullptr;
    DeviceNeeds needs{};
  };

  Context(const Setup& setup, Carver& carver);

  static onnx2so_status build(Setup& setup, Context*& context, const char*& message);
  onnx2so_status open(const char*& message);
  onnx2so_status checkProcess();
  onnx2so_status choose(int64_t& entry, Inputs inputs);
  int64_t heldBytes() const;
  onnx2so_status explain(onnx2so_status status);
  onnx2so_status withState(size_t index, const auto& call);

  const Library& library_;
  MeteredAllocator allocator_;
  const onnx2so_options options_;
  ThreadPool ownPool_;
  Resources shared_;
  Runner** runners_;
  size_t ownBytes_ = 0;
  /// The child of a fork finds it set if another thread was in a run.
  bool isRunning_ = false;
};

/// The first of an entry's plans that this CPU can run, or else the last. Asking the CPU is slow.
const Plan& planForThisCpu(const Plan& first);

}  // namespace onnx2so::runtime
