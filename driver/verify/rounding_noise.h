// Monte Carlo arithmetic: how far rounding can move each element of an output is found by running
// the model again with small random errors, and seeing how far it does move.
//
//     y = a * b + c     ==>     y = a (1 + e1) * b (1 + e2) + c (1 + e3)
//
// Errors then grow with the terms of a sum, shrink where a sigmoid saturates, and flip a quantised
// value that lies near a tie, just as real ones do.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "driver/run/executor.h"
#include "driver/verify/loop_limit.h"
#include "driver/verify/rounding.h"

namespace onnx2so::driver {

/// Of the random operators, in all the runs that are compared.
inline constexpr uint64_t kVerifySeed = 0;

struct Noise {
  /// The most that an operation which rounds may see an operand off by, as a share of it. Whole
  /// numbers and short fractions are left alone, since masks and sizes rely on their being exact.
  double relative;
  /// Whether the coordinates that Resize samples at may be as inexact as float32 makes them. The
  /// importer's are exact, and other engines' are not.
  bool movesCoordinates = false;
  /// Whether a quantised activation may also be off by one step.
  bool movesSteps = false;
};

/// Interprets a model as it is, and then as often as is wanted with noise.
class NoisyRuns {
 public:
  /// `runs` has the inputs of each run from fresh state on, and only the last one's outputs count.
  /// All that is passed must outlive this object.
  NoisyRuns(const ir::Module& module, const ir::Evaluator& evaluator,
            std::span<const PortValues> runs, const Rounding& rounding = {});

  /// The outputs without noise.
  const PortValues& clean();
  /// Other outputs on each call, but the same in each process. Gives nothing if the noise makes the
  /// run fail, or keeps a loop from ending.
  std::optional<PortValues> sample(const Noise& noise);

 private:
  PortValues interpret(const Noise& noise, LoopLimit& limit);

  ir::Module module_;
  Rounding rounding_;
  const ir::Evaluator& evaluator_;
  std::span<const PortValues> runs_;
  std::optional<PortValues> clean_;
  /// What the loops of the run without noise spent.
  int64_t loopWork_ = 0;
  uint64_t seed_ = 0;
};

}  // namespace onnx2so::driver
