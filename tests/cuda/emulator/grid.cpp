#include "tests/cuda/emulator/grid.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <exception>
#include <memory>

#include "tests/cuda/emulator/warp.h"

namespace emulator {
namespace {

using boost::context::fiber;

/// A cp.async that has not been waited for. Until then its destination holds poison.
struct Copy {
  void* to;
  const void* from;
  int bytes;
  int64_t group;
};

struct Thread {
  enum class State : uint8_t { Ready, AtBarrier, AtMeeting, Ended };

  State state = State::Ready;
  int barrierLine = 0;
  Exchange* exchange = nullptr;
  std::vector<Copy> copies;
  int64_t groups = 0;
  /// The way back, while it runs, and the way on, while it waits. The stack goes with the last.
  fiber scheduler, self;
};
using State = Thread::State;

class Grid {
 public:
  Grid(const Launch& launch, const Allocations& allocations, bool isReversed)
      : launch_(launch),
        allocations_(allocations),
        isReversed_(isReversed),
        shared_((launch.sharedBytes + sizeof(Line) - 1) / sizeof(Line)),
        threads_(launch.threads) {
    running = this;
    machine_.shared = reinterpret_cast<char*>(shared_.data());
    for (Thread& thread : threads_) thread.self = newFiber(thread);
  }

  void run() {
    for (int64_t k = 0; k < launch_.blocks; ++k) {
      machine_.block = inOrder(k, launch_.blocks);
      std::fill_n(machine_.shared, launch_.sharedBytes, static_cast<char>(kPoison));
      for (Thread& thread : threads_) {
        thread.state = State::Ready;
        thread.copies.clear();
      }
      const int warps = launch_.threads / kWarp;
      do {
        for (int warp = 0; warp < warps; ++warp) runWarp(inOrder(warp, warps) * kWarp);
      } while (passBarrier());
    }
  }

 private:
  struct alignas(16) Line {
    char bytes[16];
  };

  static inline Grid* running = nullptr;

  int64_t inOrder(int64_t k, int64_t count) const { return isReversed_ ? count - 1 - k : k; }
  Thread& current() { return threads_[machine_.thread]; }

  /// It runs its thread of each block in turn.
  fiber newFiber(Thread& thread) {
    static boost::context::fixedsize_stack stacks(size_t{64} * 1024);
    return {std::allocator_arg, stacks, [this, &thread](fiber&& scheduler) -> fiber {
              thread.scheduler = std::move(scheduler);
              while (true) {
                try {
                  launch_.kernel->run(machine_, launch_.arguments.data());
                } catch (const Fault&) {
                  fault_ = std::current_exception();
                }
                wait(State::Ended);
              }
            }};
  }

  void wait(State state) {
    Thread& thread = current();
    thread.state = state;
    thread.scheduler = std::move(thread.scheduler).resume();
  }

  void runWarp(int64_t first) {
    do {
      for (int lane = 0; lane < kWarp; ++lane) {
        machine_.thread = first + inOrder(lane, kWarp);
        if (current().state == State::Ready) current().self = std::move(current().self).resume();
        if (fault_) std::rethrow_exception(fault_);
      }
    } while (holdMeeting(&threads_[first]));
  }

  bool holdMeeting(Thread* warp) {
    const Thread* caller = std::ranges::find(warp, warp + kWarp, State::AtMeeting, &Thread::state);
    if (caller == warp + kWarp) return false;
    const Exchange& called = *caller->exchange;
    std::array<Exchange*, kWarp> lanes{};
    for (int lane = 0; lane < kWarp; ++lane) {
      Thread& thread = warp[lane];
      if (thread.state == State::Ended && called.kind == Collective::Shuffle) continue;
      if (thread.state != State::AtMeeting || thread.exchange->line != called.line)
        fail("only part of a warp came to line " + std::to_string(called.line));
      lanes[lane] = thread.exchange;
      thread.state = State::Ready;
    }
    complete(called.kind, lanes);
    return true;
  }

  bool passBarrier() {
    int line = 0;
    for (Thread& thread : threads_) {
      if (thread.state == State::Ended) continue;
      if (line != 0 && thread.barrierLine != line) fail("threads wait at different barriers");
      line = thread.barrierLine;
      thread.state = State::Ready;
    }
    return line != 0;
  }

  [[noreturn]] static void fail(const std::string& what, int result = kLaunchFailed) {
    throw Fault(result, what);
  }

  void* reachShared(const void* pointer, int bytes) const {
    const auto offset = static_cast<uint64_t>(static_cast<const char*>(pointer) - machine_.shared);
    if (offset % bytes != 0) fail("a misaligned access to shared memory", kMisalignedAddress);
    if (offset > INT32_MAX || static_cast<int64_t>(offset) + bytes > launch_.sharedBytes)
      fail("an access outside shared memory", kIllegalAddress);
    return machine_.shared + offset;
  }

  void* reachGlobal(const void* pointer, int bytes) const {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    if (address % bytes != 0) fail("a misaligned access to global memory", kMisalignedAddress);
    return hostAddressOf(allocations_, address, bytes);
  }

  static void* reach(const void* pointer, int bytes) {
    return reinterpret_cast<uint64_t>(pointer) >= kDeviceTag ? running->reachGlobal(pointer, bytes)
                                                             : running->reachShared(pointer, bytes);
  }

  static void barrier(int line) {
    running->current().barrierLine = line;
    running->wait(State::AtBarrier);
  }

  static void meet(Exchange& exchange) {
    if (exchange.kind == Collective::Load || exchange.kind == Collective::LoadTransposed)
      running->reachShared(exchange.row, sizeof(Line));
    running->current().exchange = &exchange;
    running->wait(State::AtMeeting);
  }

  static void copyAsync(void* to, const void* from, int bytes, bool isValid) {
    Thread& thread = running->current();
    std::memset(running->reachShared(to, bytes), kPoison, bytes);
    thread.copies.push_back(
        {to, isValid ? running->reachGlobal(from, bytes) : nullptr, bytes, thread.groups});
  }

  static void commitCopies() { ++running->current().groups; }

  static void awaitCopies(int pending) {
    static constexpr Line kZeros{};
    Thread& thread = running->current();
    auto copy = thread.copies.begin();
    for (; copy != thread.copies.end() && copy->group < thread.groups - pending; ++copy)
      std::memcpy(copy->to, copy->from != nullptr ? copy->from : &kZeros, copy->bytes);
    thread.copies.erase(thread.copies.begin(), copy);
  }

  const Launch& launch_;
  const Allocations& allocations_;
  bool isReversed_;
  Machine machine_{0, 0, nullptr, reach, barrier, meet, copyAsync, commitCopies, awaitCopies};
  std::vector<Line> shared_;
  std::exception_ptr fault_;
  std::vector<Thread> threads_;
};

}  // namespace

char* hostAddressOf(const Allocations& allocations, uint64_t address, uint64_t bytes) {
  const auto next = allocations.upper_bound(address);
  const uint64_t end =
      next == allocations.begin() ? 0 : std::prev(next)->first + std::prev(next)->second;
  if (address + bytes > end)
    throw Fault(kIllegalAddress, "an access outside the device's allocations");
  return reinterpret_cast<char*>(address - kDeviceTag);
}

void runGrid(const Launch& launch, const Allocations& allocations, bool isReversed) {
  Grid(launch, allocations, isReversed).run();
}

}  // namespace emulator
