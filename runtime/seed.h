#pragma once

#include "runtime/state.h"

namespace onnx2so::runtime {

/// Fills the state that seeds a model's random operators, if the plan has it.
class Seed {
 public:
  /// Both must outlive it.
  Seed(const Plan& plan, State& state);

  /// Takes that of the options, or else one from the system. On failure `message` says why.
  onnx2so_status initialize(const onnx2so_options& options, const char*& message);
  /// Replaces one that the system gave to another process, so that the workers which a server
  /// forks do not all draw the same numbers.
  onnx2so_status renewAfterFork(Text& error);
  /// Is told of each state that the caller has set. A seed that was chosen survives a fork.
  void noteSet(size_t index) {
    if (index == index_) drawnBy_ = kNoProcess;
  }

 private:
  static constexpr size_t kNoState = SIZE_MAX;
  static constexpr int32_t kNoProcess = 0;

  onnx2so_status draw(const char*& message);
  onnx2so_status store(uint64_t seed, const char*& message);

  State& state_;
  size_t index_ = kNoState;
  int32_t drawnBy_ = kNoProcess;
};

}  // namespace onnx2so::runtime
