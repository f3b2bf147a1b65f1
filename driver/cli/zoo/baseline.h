// Judging a run over a zoo by an earlier one.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "driver/cli/zoo/summary.h"

namespace onnx2so::driver::cli::zoo {

struct Baseline {
  Summary earlier;
  /// How many times slower a model may get. Without it, speed is not judged.
  std::optional<double> mostSlowdown;
  /// How far an output may move, as a share of its norm.
  double mostChange;

  bool isSlower(const Outcome& now) const;
  /// Gives `summary` a regression for each model that is worse, and allows what failed before.
  void judge(Summary& summary) const;
  /// The models that pass, but have nothing in the baseline to be compared with.
  std::vector<std::string> unguarded(const Summary& summary) const;
  /// Adds one for each model that passed, and is not among `names`.
  void findMissing(std::span<const std::string> names, Summary& summary) const;
};

/// `baseline` with these models as `report` has them, or without those that it lacks. With no names
/// it takes all. Throws UsageError for a name that neither has.
Summary accepting(Summary baseline, const Summary& report, std::span<const std::string> names);

}  // namespace onnx2so::driver::cli::zoo
