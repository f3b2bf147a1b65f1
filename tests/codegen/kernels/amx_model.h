#pragma once

#include <cstdint>

namespace onnx2so::test {

/// While this lives, AMX's instructions work on a CPU that lacks them: a handler of SIGILL decodes
/// each, and does what Intel's Software Developer's Manual says. It aborts where hardware would
/// fault. Only one thread may use it, and a library's workers cannot, since they block signals.
class AmxModel {
 public:
  AmxModel();
  ~AmxModel();
  AmxModel(const AmxModel&) = delete;
  AmxModel& operator=(const AmxModel&) = delete;

  static int64_t multiplications();
  /// Whether the tile registers have been configured and not released.
  static bool isConfigured();
};

}  // namespace onnx2so::test
