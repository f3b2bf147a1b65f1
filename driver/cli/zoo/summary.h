#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "driver/cli/zoo/outcome.h"

namespace onnx2so::driver::cli::zoo {

/// Part `index` of `count`, counted from 1.
struct Shard {
  int index = 1;
  int count = 1;
};

/// A run over a zoo, or over a shard of one.
struct Summary {
  /// Sorted by name.
  std::vector<Outcome> outcomes;
  Shard shard{};
  /// Each names a model, and says how it is worse than in a baseline.
  std::vector<std::pair<std::string, std::string>> regressions{};
  /// Whether --only left models out.
  bool isPartial = false;

  bool passed() const;
  /// "3 passed, 1 refused (1 allowed), 2 regressions"
  std::string tally() const;
  /// Each missing operator with the models that it blocks, the one that blocks most first.
  std::vector<std::pair<std::string, std::vector<std::string>>> missingOperators() const;
};

Json toJson(const Summary& summary);
/// Throws FileError.
Summary readSummary(const std::filesystem::path& file);
/// Throws CompileError if a model is in two parts, or if a shard is missing.
Summary merged(const std::vector<Summary>& parts);

std::string junitOf(const Summary& summary);
std::string markdownOf(const Summary& summary);
std::string htmlOf(const Summary& summary);

}  // namespace onnx2so::driver::cli::zoo
