#pragma once

#include "runtime/memory.h"
#include "runtime/meter.h"

namespace onnx2so::runtime {

constexpr const char* kForkMessage =
    "CUDA cannot work in the child of a fork if the parent had started it; start the child by "
    "exec, "
    "as Python's 'spawn' does, or fork before anything uses the GPU";

/// A context's use of a GPU. Only a plan that has kernels for one refers to the code behind this,
/// so no other library holds that.
class Device : public Memory {
 public:
  using Memory::Memory;

  /// A kernel's arguments are words of 64 bits. These come first, and then its buffers, its dims
  /// and its phase.
  /// Position is the kernel's place in its wave: a run of kernels that do not depend on each other.
  enum Word : int64_t { FailurePlace, FailureNumber, Workspace, Position, FirstBuffer };

  /// Frees this object too.
  virtual void close() = 0;

  /// Whether this process is a fork of the one that opened it. From then on it fails to do
  /// anything, but may still be visited and closed.
  virtual bool noticeFork() = 0;

  /// Of the memory that the context holds there, apart from the weights.
  virtual Meter& meter() = 0;

  /// Its copy of the library's weights.
  virtual const char* weights() const = 0;
  virtual bool owns(const void* pointer) = 0;
  /// Whether it would launch a function: that is for its chip, has blocks, and has room for those
  /// that must be resident together.
  virtual bool accepts(int32_t function, int64_t blocks) const = 0;

  /// Queues a kernel, and fills in its FailurePlace and Workspace. No two kernels of a wave may be
  /// given the same `workspace`. Gives false if it is skipped: it has no blocks, or is for another
  /// chip.
  virtual bool launch(int32_t function, int64_t blocks, uint64_t* words, int64_t wordCount,
                      int64_t workspace) = 0;
  /// Queues a kernel that copies at least one byte within the device, at `position` in its wave.
  virtual void launchCopy(void* to, const void* from, int64_t bytes, int64_t position) = 0;
  /// After `finish`, the FailureNumber of the first kernel to meet a bad index since the last call
  /// of this, or 0.
  virtual uint32_t takeFailure() = 0;

  /// The CUstream, for an outside library to queue work on, outside any record of a run. The next
  /// kernel starts only when that work is complete.
  virtual void* lendStream() = 0;

  /// Runs with equal keys must queue the same work. If this has a record of that work, it queues
  /// it and gives true. Otherwise the caller does, by launches alone, and then calls `endRun`.
  virtual bool replay(const uint64_t* key) = 0;
  virtual void endRun(bool isComplete) = 0;
};

/// What a library's plans ask of their device.
struct DeviceNeeds {
  /// The length of a run's key.
  int64_t keyWords;
  /// The most kernels in a wave.
  int64_t workspaces;
  /// The host's copy.
  const char* weights;
};

/// The start of what a library holds for a device.
struct DeviceCode {
  /// The device keeps a copy of `options`. After a failure `message` is a constant string.
  onnx2so_status (*open)(const DeviceCode& code, const onnx2so_options& options, DeviceNeeds needs,
                         Device*& device, const char*& message);
};

}  // namespace onnx2so::runtime
