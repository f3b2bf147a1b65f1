#include "runtime/launcher.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

namespace onnx2so::runtime {
namespace {

using testing::Each;
using namespace std::chrono_literals;

class TestPool {
 public:
  explicit TestPool(onnx2so_options options)
      : lanes_(options.threads), scratch_(options.threads), carver_(lanes_.data()) {
    own_.emplace(options, carver_);
    EXPECT_TRUE(own_->start());
    pool_.emplace(*own_, watch_);
  }
  explicit TestPool(onnx2so_pool& shared) : scratch_(shared.threads) {
    pool_.emplace(shared, watch_);
  }
  explicit TestPool(int32_t threads) : TestPool(onnx2so_options{.threads = threads}) {}

  /// Runs `task(index, scratch)`, which tells whether it succeeded, for each index.
  template <class Task>
  bool run(int64_t tasks, Task task) {
    const KernelFunction kernel = [](void* const* buffers, const int64_t* /*dims*/, void* scratch,
                                     int64_t first, int64_t end, int64_t /*isResumed*/) {
      int32_t failed = 0;
      for (; first < end; ++first) failed |= !(*static_cast<Task*>(buffers[0]))(first, scratch);
      return failed;
    };
    void* const buffer = &task;
    return pool_->run({kernel, &buffer, nullptr, scratch_.front().bytes, sizeof(Block)}, tasks);
  }

  /// How often each task ran.
  std::vector<int> count(int64_t tasks) {
    std::vector<int> counts(tasks);
    EXPECT_TRUE(run(tasks, [&](int64_t i, void* /*scratch*/) { return ++counts[i] != 0; }));
    return counts;
  }

  /// Returns only if every thread takes part, since the tasks wait for each other.
  template <class Task>
  bool runOnEveryThread(Task task) {
    std::atomic<int> arrived = 0;
    return run(pool_->threads(), [&](int64_t /*index*/, void* scratch) {
      ++arrived;
      while (arrived < pool_->threads()) std::this_thread::yield();
      return task(scratch);
    });
  }

  void rest() { pool_->rest(); }

 private:
  struct alignas(kFalseSharingRange) Block {
    char bytes[kFalseSharingRange];
  };
  std::vector<Block> lanes_;
  std::vector<Block> scratch_;
  Carver carver_;
  std::optional<ThreadPool> own_;
  Watch watch_;
  std::optional<Launcher> pool_;
};

/// The states of the process's other threads: 'S' for one that sleeps.
std::string otherThreadStates() {
  std::string states;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    if (!status.empty()) states += status[status.rfind(')') + 2];
  }
  return states;
}

void awaitOtherThreads(const std::string& states) {
  for (int tries = 0; tries < 10'000 && otherThreadStates() != states; ++tries) {
    std::this_thread::sleep_for(1ms);
  }
  ASSERT_EQ(otherThreadStates(), states);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int32_t threads : {1, 2, 3, 8}) {
    TestPool pool(threads);
    for (int round = 0; round < 200; ++round) {
      for (const int64_t tasks : {0, 1, 2, 3, 7, 64, 1000}) {
        ASSERT_THAT(pool.count(tasks), Each(1)) << tasks << " tasks, " << threads << " threads";
      }
    }
  }
}

TEST(ThreadPool, ALaunchSeesWhatTheLastOneWrote) {
  TestPool pool(4);
  std::vector<int> from(16), to(16);
  constexpr int kRounds = 5000;
  for (int round = 0; round < kRounds; ++round, std::swap(from, to)) {
    pool.run(16, [&](int64_t i, void* /*scratch*/) { return (to[i] = from[15 - i] + 1) != 0; });
  }
  EXPECT_THAT(from, Each(kRounds));
}

TEST(ThreadPool, ReportsAFailureOfAnyTaskAndThenForgetsIt) {
  TestPool pool(3);
  for (int64_t bad = 0; bad < 9; ++bad) {
    EXPECT_FALSE(pool.run(9, [&](int64_t i, void* /*scratch*/) { return i != bad; }));
    EXPECT_THAT(pool.count(9), Each(1));
  }
  EXPECT_FALSE(pool.run(1, [](int64_t /*index*/, void* /*scratch*/) { return false; }));
}

TEST(ThreadPool, StealsTheTasksOfAThreadThatIsHeldUp) {
  TestPool pool(2);
  // Task 0 is claimed alone, and its thread is stuck until another has run tasks 1 and 2 of its
  // lane.
  std::atomic<int> done = 0;
  pool.run(6, [&](int64_t i, void* /*scratch*/) {
    while (i == 0 && done < 5) std::this_thread::yield();
    return ++done != 0;
  });
  EXPECT_EQ(done, 6);
}

TEST(ThreadPool, EachThreadHasItsOwnScratch) {
  TestPool pool(4);
  EXPECT_TRUE(
      pool.runOnEveryThread([](void* scratch) { return ++*static_cast<int*>(scratch) == 1; }));
}

TEST(ThreadPool, WorkersTakeNoSignals) {
  const std::thread::id caller = std::this_thread::get_id();
  EXPECT_TRUE(TestPool(3).runOnEveryThread([&](void* /*scratch*/) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    return (sigismember(&blocked, SIGUSR1) == 1) == (std::this_thread::get_id() != caller);
  }));
}

TEST(ThreadPool, IdleWorkersSleepAndWakeAndEnd) {
  {
    TestPool pool(3);
    for (int round = 0; round < 3; ++round) {
      awaitOtherThreads("SS");
      EXPECT_TRUE(pool.runOnEveryThread([](void* /*scratch*/) { return true; }));
      pool.rest();
    }
  }
  awaitOtherThreads("");
}

TEST(ThreadPool, TheChildOfAForkGetsNewWorkers) {
  auto pool = std::make_unique<TestPool>(3);
  for (const bool childRuns : {false, true}) {
    EXPECT_THAT(pool->count(10), Each(1));
    pool->rest();
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      if (childRuns) pool->runOnEveryThread([](void* /*scratch*/) { return true; });
      pool.reset();
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  onnx2so_pool* shared = ThreadPool::create(3);
  {
    std::vector<std::jthread> callers;
    for (int k = 0; k < 4; ++k) {
      callers.emplace_back([&] {
        TestPool own(*shared);
        for (int round = 0; round < 2000; ++round) {
          ASSERT_THAT(own.count(round % 40), Each(1));
          if (round % 3 == 0) own.rest();
        }
        own.rest();
      });
    }
  }
  awaitOtherThreads("SS");
  shared->destroy(shared);
}

TEST(ThreadPool, UsesTheCallersExecutorInsteadOfThreads) {
  std::vector<int32_t> counts;
  const auto backwards = [](void* data, onnx2so_job job, void* jobData, int32_t count) {
    static_cast<std::vector<int32_t>*>(data)->push_back(count);
    while (count-- > 0) job(jobData, count);
  };
  TestPool pool({.threads = 4, .parallel_for = backwards, .executor_data = &counts});
  awaitOtherThreads("");
  for (const int64_t tasks : {1, 3, 100}) EXPECT_THAT(pool.count(tasks), Each(1));
  EXPECT_THAT(counts, testing::ElementsAre(3, 4));
}

}  // namespace
}  // namespace onnx2so::runtime
