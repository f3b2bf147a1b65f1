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
//
// Several runs may have one pool. Its workers serve one launch at a time, and meanwhile the other
// callers work through their own tasks.
#pragma once

#include "runtime/onnx2so.h"
#include "runtime/os.h"

/// Libraries of different releases share a pool, so this may only grow at its end.
struct onnx2so_pool {  // NOLINT(readability-identifier-naming): the C API names it.
  /// Runs the tasks [first, end) as the thread of that number. If `isResumed`, that thread's last
  /// call was of the same launch.
  using Work = void (*)(void* data, int32_t thread, int64_t first, int64_t end, bool isResumed);

  int32_t threads;
  /// Between these two a caller may `share`, and workers expect that soon.
  void (*enter)(onnx2so_pool* pool);
  void (*leave)(onnx2so_pool* pool);
  /// Returns when all the tasks, of which there may be up to 2^31 - 1, have run.
  void (*share)(onnx2so_pool* pool, Work work, void* data, int64_t tasks);
  void (*destroy)(onnx2so_pool* pool);
};

namespace onnx2so::runtime {

constexpr int32_t kMaxThreads = 4096;

/// What `threads = 0` stands for.
int32_t threadsForThisProcess();

class ThreadPool : public onnx2so_pool, Pinned {
 public:
  /// Uses the options' executor if they have one, and otherwise threads of its own. Their
  /// thread count must be positive.
  ThreadPool(const onnx2so_options& options, Carver& carver);
  ~ThreadPool();

  /// One that is started, and that `destroy` frees. Null if the system refuses.
  static onnx2so_pool* create(int32_t threads);

  /// Starts the workers. False if one could not be started.
  bool start();

 private:
  struct alignas(kFalseSharingRange) Lane {
    Atomic<uint64_t> tasks;  ///< A packed TaskRange.
    ThreadPool* pool;
    os::Thread thread;
  };

  void admit();
  void run(Work job, void* data, int64_t tasks);
  void spread(int64_t first, int64_t end, int32_t helpers);
  void work(int32_t self);
  void awaitTasks(const Lane& lane);
  void wakeWorkers();

  static void* workerMain(void* lane);
  static void externalJob(void* pool, int32_t lane);

  // Seldom written.
  Lane* const lanes_;
  const decltype(onnx2so_options::parallel_for) parallelFor_;
  void* const executorData_;
  size_t ownBytes_ = 0;
  int32_t workers_ = 0;  ///< How many were started; they own lanes 1 and up.
  /// The process that they were started in, or its negative while they are being replaced.
  Atomic<int32_t> process_;
  Atomic<int32_t> callers_;
  Atomic<bool> stopping_;
  Atomic<bool> anyAsleep_;
  Atomic<uint32_t> wakeups_;

  // Written by every launch.
  alignas(kFalseSharingRange) Atomic<bool> isTaken_;
  alignas(kFalseSharingRange) Work job_ = nullptr;
  void* jobData_ = nullptr;
  alignas(kFalseSharingRange) Atomic<int64_t> unfinished_;
};

}  // namespace onnx2so::runtime
