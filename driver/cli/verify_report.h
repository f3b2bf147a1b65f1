#pragma once

#include <optional>

#include "driver/cli/report.h"
#include "driver/verify/verifier.h"

namespace onnx2so::driver::cli {

/// What bears on the findings, but is not the verifier's business.
struct Circumstances {
  /// What `isCompiledFrom` gave.
  std::optional<bool> isOwnModel;
  /// As in "--weights int4".
  std::vector<std::string> roundingOptions;
  /// A bound on each output's error in norm.
  std::optional<double> maxError;
};

/// Adds what the verifier has found, and tells whether the library passed.
bool addFindings(Report& report, const Verifier& verifier, const Circumstances& circumstances);

}  // namespace onnx2so::driver::cli
