#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "driver/run/library_call.h"

namespace onnx2so::driver {

/// One step of a library's plan. The work is that of one execution at the context's shapes, or -1.
struct Step {
  struct Node {
    std::string name;
    std::string type;
  };

  bool isKernel;
  std::string name;
  std::vector<Node> nodes;
  int64_t flops;
  int64_t bytes;
  bool onGpu = false;
  /// As onnx2so_step_info has them. A library from before ABI 5 has none.
  std::string kind{}, plan{}, declined{};
};

/// `context` may be null.
std::vector<Step> stepsOf(const Library& library, const Context* context);

/// How long to measure: for `runs` runs or, if that is 0, for about `seconds`.
struct Effort {
  int64_t runs = 0;
  double seconds = 1;
};

/// Samples of a duration in seconds.
class Distribution {
 public:
  /// There must be at least one.
  explicit Distribution(std::vector<double> samples);

  size_t count() const { return sorted_.size(); }
  double mean() const;
  /// The least sample that `percent` of all are at or below.
  double percentile(double percent) const;

 private:
  std::vector<double> sorted_;
};

/// The time of whole runs, after a warm-up.
Distribution measureLatency(LibraryCall& call, const Effort& effort);
/// The same for any `run`. Before each, and outside its time, comes `rewind`.
Distribution measureLatency(const std::function<void()>& rewind, const std::function<void()>& run,
                            const Effort& effort);

/// The time of a run on one thread, in units of `runYardstick`. The two take turns, and the best of
/// each counts, by the thread's own clock. So other processes and the CPU's clock hardly move it.
double measureInYardsticks(LibraryCall& call, const Effort& effort);

struct Profile {
  /// One execution of a step, in seconds from the start of its run.
  struct Event {
    size_t step;
    double start;
    double seconds;
  };
  struct Total {
    double seconds = 0;
    int64_t executions = 0;
  };

  /// For each step: its median time in a run, and how often a run executes it.
  std::vector<Total> totals;
  /// The last run.
  std::vector<Event> events;
};

Profile measureSteps(LibraryCall& call, const Effort& effort);

}  // namespace onnx2so::driver
