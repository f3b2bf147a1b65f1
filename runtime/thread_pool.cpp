#include "runtime/thread_pool.h"

#include "runtime/cpu.h"
#include "runtime/thread_count.h"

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

int32_t threadsForThisProcess() { return min(defaultThreadCount(os::affinity()), kMaxThreads); }

ThreadPool::ThreadPool(const onnx2so_options& options, Carver& carver)
    : onnx2so_pool{.threads = options.threads},
      lanes_(carver.take<Lane>(options.threads)),
      parallelFor_(options.parallel_for),
      executorData_(options.executor_data) {
  enter = [](onnx2so_pool* pool) { static_cast<ThreadPool*>(pool)->admit(); };
  leave = [](onnx2so_pool* pool) { static_cast<ThreadPool*>(pool)->callers_.add(-1); };
  share = [](onnx2so_pool* pool, Work job, void* data, int64_t tasks) {
    static_cast<ThreadPool*>(pool)->run(job, data, tasks);
  };
}

ThreadPool::~ThreadPool() {
  if (workers_ == 0 || process_.load() != os::processId()) return;
  stopping_.store(true);
  wakeWorkers();
  for (int32_t i = 1; i <= workers_; ++i) os::joinThread(lanes_[i].thread);
}

onnx2so_pool* ThreadPool::create(int32_t threads) {
  const size_t bytes = sizeof(ThreadPool) + threads * sizeof(Lane);
  void* memory = os::allocate(nullptr, bytes, alignof(ThreadPool));
  if (memory == nullptr) return nullptr;
  Carver carver(memory);
  auto* made = new (At{carver.take<ThreadPool>(1)}) ThreadPool({.threads = threads}, carver);
  made->ownBytes_ = bytes;
  made->destroy = [](onnx2so_pool* pool) {
    auto* self = static_cast<ThreadPool*>(pool);
    const size_t size = self->ownBytes_;
    self->~ThreadPool();
    os::release(nullptr, self, size);
  };
  if (made->start()) return made;
  made->destroy(made);
  return nullptr;
}

bool ThreadPool::start() {
  bool isWhole = true;
  for (workers_ = 0; parallelFor_ == nullptr && isWhole && workers_ + 1 < threads;) {
    Lane& lane = lanes_[workers_ + 1];
    lane.pool = this;
    isWhole = os::startThread(lane.thread, workerMain, &lane);
    if (isWhole) ++workers_;
  }
  process_.store(os::processId());
  return isWhole;
}

/// The child of a fork has none of the workers, nor the callers that were here. Workers that cannot
/// be replaced are done without.
void ThreadPool::admit() {
  const int32_t process = os::processId();
  for (int32_t seen; (seen = process_.load()) != process;) {
    if (seen == -process || !process_.replace(seen, -process)) continue;
    for (int32_t i = 0; i < threads; ++i) lanes_[i].tasks.store(0);
    callers_.store(0);
    isTaken_.store(false);
    start();
  }
  callers_.add(1);
}

/// Each other caller has a core that a worker would take from it.
void ThreadPool::run(Work job, void* data, int64_t tasks) {
  for (int64_t first = 0; first < tasks;) {
    const int32_t helpers = threads - callers_.load();
    if (helpers > 0 && !isTaken_.exchange(true)) {
      job_ = job;
      jobData_ = data;
      spread(first, tasks, helpers);
      return isTaken_.store(false);
    }
    const int64_t end = first + (tasks - first + 3) / 4;
    job(data, 0, first, end, first != 0);
    first = end;
  }
}

void ThreadPool::spread(int64_t first, int64_t end, int32_t helpers) {
  const int64_t tasks = end - first;
  unfinished_.store(tasks);
  const auto lanes = static_cast<int32_t>(min<int64_t>(tasks, helpers + 1));
  const auto boundary = [&](int32_t lane) {
    return static_cast<uint32_t>(first + tasks * lane / lanes);
  };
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
}

void ThreadPool::work(int32_t self) {
  int64_t done = 0;
  int32_t lane = self;
  do {
    for (TaskRange range; (range = claim(lanes_[lane].tasks, lane == self)).size() != 0;) {
      job_(jobData_, self, range.first, range.end, done != 0);
      done += range.size();
    }
    lane = lane + 1 == threads ? 0 : lane + 1;
  } while (lane != self);
  if (done != 0) unfinished_.add(-done);
}

/// Returns when the lane has tasks or the pool is stopping.
void ThreadPool::awaitTasks(const Lane& lane) {
  const auto idle = [&] {
    return TaskRange::unpack(lane.tasks.load()).size() == 0 && !stopping_.load();
  };
  for (Waiter waiter; idle();) {
    const bool isExpecting = callers_.load() == 1;
    if (waiter.pause() < (isExpecting ? kSleepWithinRunAfter : kSleepBetweenRunsAfter)) continue;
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
