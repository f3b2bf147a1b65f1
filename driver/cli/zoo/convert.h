#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "driver/cli/zoo/entry.h"

namespace onnx2so::driver::cli::zoo {

struct Settings {
  /// Absolute.
  std::filesystem::path output;
  std::optional<Cache> cache;
  /// For each model.
  std::chrono::seconds timeLimit;
  int64_t memoryLimit;
  int parallelJobs;

  std::filesystem::path folderOf(const Job& job) const { return output / "models" / job.name; }
};

/// Compiles, verifies and times each model, in processes of its own, and as many at once as the
/// machine's memory allows. `onOutcome` is called as each ends, by one thread at a time.
std::vector<Outcome> convertAll(std::span<const Job> jobs, const Settings& settings,
                                const std::function<void(const Outcome&)>& onOutcome);

/// Times a model that has passed in a new process, and keeps the better figures.
void timeAgain(const Job& job, const Settings& settings, Outcome& outcome);

}  // namespace onnx2so::driver::cli::zoo
