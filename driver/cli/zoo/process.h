#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace onnx2so::driver::cli::zoo {

struct ProcessLimits {
  std::chrono::steady_clock::time_point deadline;
  /// Of the heap. Mapped files do not count.
  int64_t bytes;
};

struct Finished {
  /// The exit status, if no signal ended it.
  int status = 0;
  int signal = 0;
  bool timedOut = false;
  std::string output{}, errors{};
  double seconds = 0;

  bool succeeded() const { return status == 0 && signal == 0; }
};

/// Runs this very program in `folder` with these words. It does not outlive the calling thread.
Finished runSelf(const std::vector<std::string>& words, const std::filesystem::path& folder,
                 const ProcessLimits& limits);

}  // namespace onnx2so::driver::cli::zoo
