#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "driver/loader/library.h"
#include "python/gil.h"

namespace onnx2so::python {

/// A loaded library, and the contexts that run it for the sessions of all its entries. Each
/// concurrent call gets one, and they share their threads. If it has state or a GPU, there is only
/// one, and calls take turns. The GIL guards all of this.
class Contexts {
  struct Slot;

 public:
  using Clock = std::chrono::steady_clock;

  /// With 0 `threads` they are those that all such libraries share.
  Contexts(const std::filesystem::path& file, int threads, driver::ContextOptions options);

  /// What may stop a run, besides `cancel` and a signal.
  struct Limits {
    std::optional<Clock::time_point> deadline{};
    /// Null, or an object whose attribute `terminate` may become true.
    nanobind::handle runOptions{};
  };

  /// The use of one context.
  class Lease {
   public:
    /// Throws RunError once the library is closed.
    Lease(Contexts& owner, size_t entry, const Limits& limits);
    Lease(Contexts& owner, size_t entry) : Lease(owner, entry, {std::nullopt, {}}) {}
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    driver::Context* operator->() const { return &slot_->context; }
    /// Without the GIL. A signal's handler may raise an exception, which this throws.
    void run(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs, bool waits);

   private:
    void takeTurn();
    bool isTerminated();
    static int32_t interrupt(void* lease);

    Contexts& owner_;
    Limits limits_;
    std::unique_lock<std::timed_mutex> turn_;
    Slot* slot_ = nullptr;
    Unlocked* unlocked_ = nullptr;
    Clock::time_point lastAsked_{};
    std::optional<nanobind::python_error> raised_;
  };

  /// These three throw RunError once the library is closed.
  const std::vector<driver::Library>& entries() const;
  int threads() const;
  std::optional<size_t> peakBytes(int32_t memory);

  /// Stops the runs that are in progress.
  void cancel();
  void releaseMemory();
  /// What is running ends first, as usual.
  void close();

 private:
  struct Slot {
    Slot(const driver::Library& library, int threads, const driver::ContextOptions& options)
        : context(library, threads, options) {}

    driver::Context context;
    /// The thread that holds it, or 0.
    unsigned long user = 0;
    std::atomic<bool> isCancelled = false;
    size_t peakBytes = 0;
  };

  void dropIdle();

  std::vector<driver::Library> entries_;
  int threads_;
  driver::ContextOptions options_;
  std::shared_ptr<onnx2so_pool> pool_;
  std::list<Slot> slots_;
  /// The most that the contexts have needed together, which outlasts them.
  size_t peakBytes_ = 0;
  bool takesTurns_;
  /// Nobody waits for it while holding the GIL.
  std::timed_mutex turn_;
  /// The number of forks behind the process that last held it.
  int forksAtTurn_;
};

}  // namespace onnx2so::python
