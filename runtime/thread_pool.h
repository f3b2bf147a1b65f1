// Shares the tasks of one kernel at a time among threads.
//
//     lane 0 (the caller)   lane 1          lane 2
//     [0 1 2 3 4 5]         [6 7 8 9 10]    [11 12 13 14 15]
//      ^ owner    ^ thieves
//
// Each thread owns a lane: a contiguous range of tasks, since neighbouring tasks share data. It
// takes from the front of its own lane and then from the backs of the others. A lane is one atomic
// word, and filling it is also the signal to start, so an idle worker watches one cache line.
//
// A launch ends when its tasks are done, not when every thread has arrived. So a worker that is
// asleep, descheduled or lost in a fork delays nobody: its tasks are stolen. A worker looks at the
// launch only while it holds a task that is not yet counted as done, which keeps the launch alive.
#pragma once

#include "runtime/onnx2so.h"
#include "runtime/os.h"
#include "runtime/plan.h"

namespace onnx2so::runtime {

/// A kernel and its arguments.
struct Launch {
  KernelFunction kernel;
  void* const* buffers;
  const int64_t* dims;
  char* scratch;  ///< Thread i uses the area at `scratch + i * scratchStride`.
  int64_t scratchStride;
};

class ThreadPool : Pinned {
 public:
  /// Uses the options' executor if they have one, and otherwise threads of its own. Their
  /// thread count must be positive.
  ThreadPool(const onnx2so_options& options, Carver& carver);
  ~ThreadPool();

  /// Starts the workers. False if one could not be started.
  bool start();

  int32_t threads() const { return threads_; }

  /// Runs `tasks` tasks, at most kMaxTasks. False if the kernel reported a failure.
  bool run(const Launch& launch, int64_t tasks) {
    if (tasks > 1 && threads_ > 1) return share(launch, tasks);
    return tasks <= 0 ||
           launch.kernel(launch.buffers, launch.dims, launch.scratch, 0, tasks, 0) == 0;
  }

  /// Says that no launch is coming soon, so that the workers go to sleep early.
  void rest() {
    if (busy_.load()) busy_.store(false);
  }

 private:
  struct alignas(kFalseSharingRange) Lane {
    Atomic<uint64_t> tasks;  ///< A packed TaskRange.
    ThreadPool* pool;
    os::Thread thread;
  };

  bool share(const Launch& launch, int64_t tasks);
  void resume();
  void work(int32_t self);
  void awaitTasks(const Lane& lane);
  void wakeWorkers();

  static void* workerMain(void* lane);
  static void externalJob(void* pool, int32_t lane);

  // Seldom written.
  Lane* const lanes_;
  const int32_t threads_;
  const decltype(onnx2so_options::parallel_for) parallelFor_;
  void* const executorData_;
  int32_t workers_ = 0;  ///< How many were started; they own lanes 1 and up.
  int32_t process_ = 0;  ///< The process that they were started in.
  Atomic<bool> busy_;
  Atomic<bool> stopping_;
  Atomic<bool> anyAsleep_;
  Atomic<uint32_t> wakeups_;

  // Written by every launch.
  alignas(kFalseSharingRange) Launch launch_{};
  Atomic<bool> failed_;
  alignas(kFalseSharingRange) Atomic<int64_t> unfinished_;
};

}  // namespace onnx2so::runtime
