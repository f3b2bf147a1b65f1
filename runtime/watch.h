#pragma once

#include "runtime/os.h"
#include "runtime/text.h"

namespace onnx2so::runtime {

/// Decides whether a run must stop. Reading the clock would cost more than a small step, so it does
/// that only after some work.
class Watch {
 public:
  void setTimeout(double seconds) {
    constexpr double kLongest = 1e9;
    timeout_ = seconds > 0 ? static_cast<int64_t>(min(seconds, kLongest) * 1e9) + 1 : 0;
  }
  void setInterrupt(onnx2so_interrupt interrupt, void* data) {
    interrupt_ = interrupt;
    data_ = data;
  }

  void begin() {
    cause_.store(Cause::None);
    work_ = lastAsked_ = 0;
    deadline_ = timeout_ != 0 ? os::nanoseconds() + timeout_ : INT64_MAX;
  }

  /// Any thread may call these two.
  void cancel() { cause_.store(Cause::Cancelled); }
  bool hasStopped() const { return cause_.load() != Cause::None; }

  /// Is told of so many steps or tasks, by one thread at a time.
  void note(int64_t work) {
    if (timeout_ == 0 && interrupt_ == nullptr) return;
    work_ += work;
    if (work_ >= kWorkPerLook) look();
  }

  onnx2so_status report(Text& error) const {
    return error.fail(ONNX2SO_ERROR_CANCELLED, cause_.load() == Cause::TimedOut
                                                   ? "the run took longer than its timeout"
                                                   : "the run was cancelled");
  }

  static constexpr int64_t kWorkPerLook = 32;

 private:
  enum Cause : uint8_t { None, Cancelled, TimedOut };
  static constexpr int64_t kNanosecondsPerQuestion = 10'000'000;

  void look() {
    work_ = 0;
    const int64_t now = os::nanoseconds();
    if (now >= deadline_) cause_.store(Cause::TimedOut);
    if (lastAsked_ == 0) lastAsked_ = now;
    if (interrupt_ == nullptr || now - lastAsked_ < kNanosecondsPerQuestion) return;
    lastAsked_ = now;
    if (interrupt_(data_) != 0) cancel();
  }

  /// Workers read it, so it lies apart from what each step writes.
  alignas(kFalseSharingRange) Atomic<uint8_t> cause_;
  alignas(kFalseSharingRange) int64_t timeout_ = 0;
  int64_t deadline_ = 0, work_ = 0, lastAsked_ = 0;
  onnx2so_interrupt interrupt_ = nullptr;
  void* data_ = nullptr;
};

}  // namespace onnx2so::runtime
