#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "driver/cli/report.h"
#include "driver/verify/input_sizes.h"

namespace onnx2so::driver::cli::zoo {

/// What became of one model. docs/reports.md describes its JSON.
struct Outcome {
  enum class Status : uint8_t { Passed, Wrong, Refused, Crashed, TimedOut };

  std::string name;
  Status status = Status::Passed;
  std::string message{};
  /// Why it is allowed to fail; empty if it is not.
  std::string knownFailure{};
  std::vector<std::string> flags{};
  std::vector<std::string> missingOperators{};
  /// "stored", "interpreter" or "onnxruntime", once it has been compared.
  std::string reference{};
  std::optional<double> libraryBytes{}, compileSeconds{}, latencyMs{}, largestError{};
  /// The worst among its outputs.
  std::optional<double> errorInNorm{}, cosine{}, top1{}, top5{};
  std::optional<double> onnxruntimeLatencyMs{};
  /// What the latencies were measured at: the dynamic dimensions, and each tensor input's shape.
  Sizes dims{};
  std::map<std::string, std::vector<int64_t>> inputShapes{};
  /// The latency in units of a yardstick that was timed beside it, on `cpu`.
  std::optional<double> yardsticks{};
  std::string cpu{}, modelDigest{}, libraryDigest{};
  std::vector<std::string> slowKernels{};
  /// The type of each port by its name, with "?" for a dynamic dimension.
  std::map<std::string, std::string> inputs{}, outputs{};
  /// By a digest of some inputs, and then by name, the sketch of each output for them.
  std::map<std::string, std::map<std::string, std::vector<double>>> sketches{};
  /// Beside a baseline: two ratios, and the outputs' change as a share of their norm.
  std::optional<double> sizeRatio{}, latencyRatio{}, outputChange{};
  /// Whether it was found in the output or the cache.
  bool reused = false;

  bool passed() const { return status == Status::Passed; }
  bool failsTheRun() const { return !passed() && knownFailure.empty(); }
  /// The first line of the message.
  std::string headline() const { return message.substr(0, message.find('\n')); }
};

std::string nameOf(Outcome::Status status);

Json toJson(const Outcome& outcome);
Outcome outcomeFrom(const Json& json);

}  // namespace onnx2so::driver::cli::zoo
