#include "runtime/thread_pool.h"

#include "runtime/cpu.h"

namespace onnx2so::runtime {
namespace {

// How long a thread waits, in nanoseconds, before it shares its core, and before a worker sleeps.
// Waking takes tens of microseconds, so a worker is more patient in the middle of a run.
constexpr int64_t kYieldAfter = 20'000;
constexpr int64_t kSleepBetweenRunsAfter = 200'000;
constexpr int64_t kSleepWithinRunAfter = 2'000'000;

struct TaskRange {
  uint32_t first;
  uint32_t end;

  static TaskRange unpack(uint64_t word) { return __builtin_bit_cast(TaskRange, word); }
  uint64_t pack() const { return __builtin_bit_cast(uint64_t, *this); }
  uint32_t size() const { return end - first; }
};

/// Takes a quarter of a lane's tasks: few calls while much is left, and a fine grain at the end.
TaskRange claim(Atomic<uint64_t>& lane, bool fromFront) {
  for (uint64_t word = lane.load();;) {
    const TaskRange all = TaskRange::unpack(word);
    if (all.size() == 0) return all;
    const uint32_t count = max(all.size() / 4, 1U);
    const uint32_t cut = fromFront ? all.first + count : all.end - count;
    const TaskRange front{all.first, cut};
    const TaskRange back{cut, all.end};
    if (lane.replace(word, (fromFront ? back : front).pack())) return fromFront ? front : back;
  }
}

/// Paces a waiting loop.
class Waiter {
 public:
  /// Returns roughly how many nanoseconds the loop has waited.
  int64_t pause() {
    spinHint();
    if (++spins_ % kSpinsPerLook != 0) return waited_;
    const int64_t now = os::nanoseconds();
    if (spins_ == kSpinsPerLook) start_ = now;
    waited_ = now - start_;
    if (waited_ > kYieldAfter) os::yield();
    return waited_;
  }

 private:
  static constexpr int64_t kSpinsPerLook = 128;
  int64_t spins_ = 0;
  int64_t start_ = 0;
  int64_t waited_ = 0;
};

}  // namespace

ThreadPool::ThreadPool(const onnx2so_options& options, Carver& carver)
    : lanes_(carver.take<Lane>(options.threads)),
      threads_(options.threads),
      parallelFor_(options.parallel_for),
      executorData_(options.executor_data) {}

ThreadPool::~ThreadPool() {
  if (workers_ == 0 || process_ != os::processId()) return;
  stopping_.store(true);
  wakeWorkers();
  for (int32_t i = 1; i <= workers_; ++i) os::joinThread(lanes_[i].thread);
}

bool ThreadPool::start() {
  if (parallelFor_ != nullptr) return true;
  process_ = os::processId();
  for (workers_ = 0; workers_ + 1 < threads_; ++workers_) {
    Lane& lane = lanes_[workers_ + 1];
    lane.pool = this;
    if (!os::startThread(lane.thread, workerMain, &lane)) return false;
  }
  return true;
}

bool ThreadPool::share(const Launch& launch, int64_t tasks) {
  if (!busy_.load()) resume();
  launch_ = launch;
  failed_.store(false);
  unfinished_.store(tasks);

  const auto lanes = static_cast<int32_t>(min<int64_t>(tasks, threads_));
  const auto boundary = [&](int32_t lane) { return static_cast<uint32_t>(tasks * lane / lanes); };
  for (int32_t i = 0; i < lanes; ++i) {
    lanes_[i].tasks.store(TaskRange{boundary(i), boundary(i + 1)}.pack());
  }

  if (parallelFor_ != nullptr) {
    parallelFor_(executorData_, externalJob, this, lanes);
  } else {
    // With the fence in awaitTasks: either a worker sees its tasks, or this sees that it sleeps.
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (anyAsleep_.load() && anyAsleep_.exchange(false)) wakeWorkers();
    work(0);
  }
  for (Waiter waiter; unfinished_.load() != 0;) waiter.pause();
  return !failed_.load();
}

/// The child of a fork has none of the workers. Any that cannot be replaced are done without.
void ThreadPool::resume() {
  busy_.store(true);
  if (workers_ != 0 && process_ != os::processId()) start();
}

void ThreadPool::work(int32_t self) {
  int64_t done = 0;
  int32_t lane = self;
  do {
    for (TaskRange range; (range = claim(lanes_[lane].tasks, lane == self)).size() != 0;) {
      char* scratch = launch_.scratch + self * launch_.scratchStride;
      if (launch_.kernel(launch_.buffers, launch_.dims, scratch, range.first, range.end,
                         done != 0 ? 1 : 0) != 0) {
        failed_.store(true);
      }
      done += range.size();
    }
    lane = lane + 1 == threads_ ? 0 : lane + 1;
  } while (lane != self);
  if (done != 0) unfinished_.add(-done);
}

/// Returns when the lane has tasks or the pool is stopping.
void ThreadPool::awaitTasks(const Lane& lane) {
  const auto idle = [&] {
    return TaskRange::unpack(lane.tasks.load()).size() == 0 && !stopping_.load();
  };
  for (Waiter waiter; idle();) {
    if (waiter.pause() < (busy_.load() ? kSleepWithinRunAfter : kSleepBetweenRunsAfter)) continue;
    const uint32_t wakeups = wakeups_.load();
    anyAsleep_.store(true);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (idle()) os::sleepOn(wakeups_, wakeups);
    waiter = Waiter();
  }
}

void ThreadPool::wakeWorkers() {
  wakeups_.add(1);
  os::wakeAll(wakeups_);
}

void* ThreadPool::workerMain(void* lane) {
  const Lane& home = *static_cast<Lane*>(lane);
  ThreadPool& pool = *home.pool;
  const StandardFloatingPoint floatingPoint;
  while (!pool.stopping_.load()) {
    pool.work(static_cast<int32_t>(&home - pool.lanes_));
    pool.awaitTasks(home);
  }
  return nullptr;
}

void ThreadPool::externalJob(void* pool, int32_t lane) {
  const StandardFloatingPoint floatingPoint;
  static_cast<ThreadPool*>(pool)->work(lane);
}

}  // namespace onnx2so::runtime
