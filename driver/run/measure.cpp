#include "driver/run/measure.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <numeric>
#include <utility>

#include "driver/run/machine_limits.h"
#include "ir/error.h"

namespace onnx2so::driver {
namespace {

using Clock = std::chrono::steady_clock;

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Each run starts from the same state, since state that grows would make each unlike the last.
void repeat(const auto& rewind, const Effort& effort, const auto& work) {
  const Clock::time_point start = Clock::now();
  int64_t runs = 0;
  do {
    rewind();
    work();
  } while (effort.runs > 0 ? ++runs < effort.runs : secondsSince(start) < effort.seconds);
}

/// Notes when each step of a context's runs ends, for as long as it lives.
class StepRecorder {
 public:
  explicit StepRecorder(LibraryCall& call) : call_(call) { observe(&StepRecorder::record); }
  ~StepRecorder() { observe(nullptr); }
  StepRecorder(const StepRecorder&) = delete;
  StepRecorder& operator=(const StepRecorder&) = delete;

  const std::vector<Profile::Event>& run() {
    events_.clear();
    previousEnd_ = 0;
    start_ = Clock::now();
    call_.run();
    return events_;
  }

 private:
  void observe(onnx2so_observer observer) {
    call_.context().library().api().observe(call_.context().get(), observer, this);
  }

  static void record(void* recorder, size_t step) noexcept {
    auto& self = *static_cast<StepRecorder*>(recorder);
    const double end = secondsSince(self.start_);
    self.events_.push_back({step, self.previousEnd_, end - self.previousEnd_});
    self.previousEnd_ = end;
  }

  LibraryCall& call_;
  Clock::time_point start_;
  double previousEnd_ = 0;
  std::vector<Profile::Event> events_;
};

}  // namespace

std::vector<Step> stepsOf(const Library& library, const Context* context) {
  std::vector<Step> steps;
  for (size_t i = 0; i < library.api().step_count(); ++i) {
    onnx2so_step_info info{
        .struct_size = sizeof info, .kernel_kind = "", .plan = "", .declined = ""};
    const onnx2so_status status =
        library.api().step_info(context != nullptr ? context->get() : nullptr, i, &info);
    ONNX2SO_CHECK(status == ONNX2SO_OK);
    Step& step = steps.emplace_back(Step{info.kind == ONNX2SO_STEP_KERNEL,
                                         info.name,
                                         {},
                                         info.flops,
                                         info.bytes,
                                         info.on_gpu != 0,
                                         info.kernel_kind,
                                         info.plan,
                                         info.declined});
    for (size_t k = 0; k < info.node_count; ++k)
      step.nodes.push_back({info.node_names[k], info.node_types[k]});
  }
  return steps;
}

Distribution::Distribution(std::vector<double> samples) : sorted_(std::move(samples)) {
  ONNX2SO_CHECK(!sorted_.empty());
  std::ranges::sort(sorted_);
}

double Distribution::mean() const {
  return std::reduce(sorted_.begin(), sorted_.end()) / static_cast<double>(count());
}

double Distribution::percentile(double percent) const {
  const auto rank = static_cast<size_t>(std::ceil(percent * static_cast<double>(count()) / 100));
  return sorted_[std::clamp<size_t>(rank, 1, count()) - 1];
}

Distribution measureLatency(LibraryCall& call, const Effort& effort) {
  return measureLatency([&] { call.rewind(); }, [&] { call.run(); }, effort);
}

Distribution measureLatency(const std::function<void()>& rewind, const std::function<void()>& run,
                            const Effort& effort) {
  repeat(rewind, {.seconds = effort.seconds / 10}, run);
  std::vector<double> samples;
  repeat(rewind, effort, [&] {
    const Clock::time_point start = Clock::now();
    run();
    samples.push_back(secondsSince(start));
  });
  return Distribution(std::move(samples));
}

double measureInYardsticks(LibraryCall& call, const Effort& effort) {
  const auto timeOf = [](const auto& work) {
    timespec start{}, end{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    work();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return static_cast<double>(end.tv_sec - start.tv_sec) +
           1e-9 * static_cast<double>(end.tv_nsec - start.tv_nsec);
  };
  // Reading that clock takes longer than a small model, so a turn has enough runs for this long.
  constexpr double kTurn = 5e-4;
  int64_t runs = 1;
  double run = INFINITY, yardstick = INFINITY;
  repeat([] {}, effort,
         [&] {
           yardstick = std::min(yardstick, timeOf(runYardstick));
           const double turn =
               timeOf([&] { repeat([&] { call.rewind(); }, {runs}, [&] { call.run(); }); });
           run = std::min(run, turn / static_cast<double>(runs));
           runs = std::max<int64_t>(std::llround(kTurn / std::max(run, 1e-8)), 1);
         });
  return run / yardstick;
}

Profile measureSteps(LibraryCall& call, const Effort& effort) {
  const size_t stepCount = call.context().library().api().step_count();
  std::vector<std::vector<double>> samples(stepCount);
  Profile profile{std::vector<Profile::Total>(stepCount), {}};
  StepRecorder recorder(call);
  const auto rewind = [&] { call.rewind(); };
  repeat(rewind, effort, [&] {
    profile.events = recorder.run();
    for (std::vector<double>& step : samples) step.push_back(0);
    for (const Profile::Event& event : profile.events) samples[event.step].back() += event.seconds;
  });
  for (const Profile::Event& event : profile.events) ++profile.totals[event.step].executions;
  for (size_t i = 0; i < stepCount; ++i)
    profile.totals[i].seconds = Distribution(std::move(samples[i])).percentile(50);
  return profile;
}

}  // namespace onnx2so::driver
