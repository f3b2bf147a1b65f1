#pragma once

#include "runtime/plan.h"
#include "runtime/thread_pool.h"
#include "runtime/watch.h"

namespace onnx2so::runtime {

/// A kernel and its arguments.
struct Launch {
  KernelFunction kernel;
  void* const* buffers;
  const int64_t* dims;
  char* scratch;  ///< Thread i uses the area at `scratch + i * scratchStride`.
  int64_t scratchStride;
};

/// Runs a context's kernels on a pool, and leaves tasks undone once its watch has stopped.
class Launcher : Pinned {
 public:
  /// Both must outlive it.
  Launcher(onnx2so_pool& pool, Watch& watch) : pool_(pool), watch_(watch) {}

  int32_t threads() const { return pool_.threads; }

  /// Runs `tasks` tasks, at most kMaxTasks. False if the kernel reported a failure.
  bool run(const Launch& launch, int64_t tasks) {
    Job job{launch, watch_};
    if (tasks <= 1 || threads() == 1) {
      work(&job, 0, 0, tasks, false);
    } else {
      if (!hasEntered_) pool_.enter(&pool_);
      hasEntered_ = true;
      pool_.share(&pool_, work, &job, tasks);
    }
    return !job.hasFailed.load();
  }

  /// Says that no launch is coming soon, so that the workers go to sleep early.
  void rest() {
    if (hasEntered_) pool_.leave(&pool_);
    hasEntered_ = false;
  }

 private:
  struct alignas(kAlignment) Job {
    Launch launch;
    Watch& watch;
    Atomic<bool> hasFailed{};
  };

  static void work(void* data, int32_t thread, int64_t first, int64_t end, bool isResumed) {
    Job& job = *static_cast<Job*>(data);
    const auto& [kernel, buffers, dims, scratch, stride] = job.launch;
    for (int64_t next; first < end && !job.watch.hasStopped(); first = next, isResumed = true) {
      next = min(first + Watch::kWorkPerLook, end);
      if (kernel(buffers, dims, scratch + thread * stride, first, next, isResumed ? 1 : 0) != 0)
        job.hasFailed.store(true);
      if (thread == 0) job.watch.note(next - first);
    }
  }

  onnx2so_pool& pool_;
  Watch& watch_;
  bool hasEntered_ = false;
};

}  // namespace onnx2so::runtime
