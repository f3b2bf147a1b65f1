#pragma once

#include <optional>

#include "driver/cli/report.h"
#include "driver/verify/verifier.h"

namespace onnx2so::driver::cli {

/// Adds what the verifier has found, and tells whether the library passed. `isOwnModel` is what
/// `isCompiledFrom` gave.
bool addFindings(Report& report, const Verifier& verifier, std::optional<bool> isOwnModel);

}  // namespace onnx2so::driver::cli
