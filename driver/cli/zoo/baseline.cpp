#include "driver/cli/zoo/baseline.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/error.h"
#include "driver/tensors/sketch.h"

namespace onnx2so::driver::cli::zoo {
namespace {

/// A library is a regression if it grows by more than both of these.
constexpr double kGrowthFactor = 1.1, kGrowthBytes = 100'000;

const Outcome* find(const Summary& summary, const std::string& name) {
  const auto found = std::ranges::find(summary.outcomes, name, &Outcome::name);
  return found == summary.outcomes.end() ? nullptr : &*found;
}

/// A manifest's names begin with a folder, which is easily left out.
std::string hintFor(const std::string& name, const Summary& report) {
  for (const Outcome& outcome : report.outcomes)
    if (outcome.name.ends_with("/" + name))
      return fmt::format("; did you mean '{}'?", outcome.name);
  return "";
}

/// Nothing where the two cannot be compared. Older reports say neither their CPU nor their sizes.
std::optional<double> latencyRatio(const Outcome& before, const Outcome& now) {
  if (!before.libraryDigest.empty() && before.libraryDigest == now.libraryDigest) return 1;
  if ((!before.cpu.empty() && before.cpu != now.cpu) ||
      (!before.inputShapes.empty() && before.inputShapes != now.inputShapes))
    return std::nullopt;
  if (before.yardsticks && now.yardsticks) return *now.yardsticks / *before.yardsticks;
  if (before.latencyMs && now.latencyMs) return *now.latencyMs / *before.latencyMs;
  return std::nullopt;
}

/// What would break a caller, or else "".
std::string changeOfSignature(const Outcome& before, const Outcome& now) {
  for (const auto& [side, ports] :
       {std::pair{"input", &Outcome::inputs}, {"output", &Outcome::outputs}}) {
    for (const auto& [name, type] : before.*ports) {
      const auto found = (now.*ports).find(name);
      if (found == (now.*ports).end()) return fmt::format("its {} '{}' is gone", side, name);
      if (found->second != type)
        return fmt::format("its {} '{}' was {}, and is {}", side, name, type, found->second);
    }
  }
  for (const auto& [name, type] : now.inputs)
    if (!before.inputs.contains(name)) return fmt::format("it needs a new input '{}'", name);
  return "";
}

/// The output that has moved furthest on the same inputs, and how far.
std::optional<std::pair<double, std::string>> largestChange(const Outcome& before,
                                                            const Outcome& now) {
  std::optional<std::pair<double, std::string>> largest;
  for (const auto& [inputs, outputs] : before.sketches) {
    if (!now.sketches.contains(inputs)) continue;
    for (const auto& [name, sketch] : now.sketches.at(inputs)) {
      if (outputs.contains(name))
        largest = std::max(largest, {{relativeChange(outputs.at(name), sketch), name}});
    }
  }
  return largest;
}

/// Also notes in `now` how it has changed.
std::string regressionOf(const Outcome& before, Outcome& now, const Baseline& baseline) {
  if (!now.passed()) return "it passed, and is now " + nameOf(now.status);
  const auto change = largestChange(before, now);
  if (change) now.outputChange = change->first;
  if (before.libraryBytes && now.libraryBytes)
    now.sizeRatio = *now.libraryBytes / *before.libraryBytes;
  now.latencyRatio = latencyRatio(before, now);

  // Of the same model, another compiler or CPU may round otherwise, but has just been verified.
  if (!before.modelDigest.empty() &&
      (before.modelDigest != now.modelDigest || before.flags != now.flags)) {
    if (std::string cause = changeOfSignature(before, now); !cause.empty()) return cause;
    if (change && change->first > baseline.mostChange)
      return fmt::format("its output '{}' moved by {:.2g} of its norm", change->second,
                         change->first);
    if (!change && !before.sketches.empty() && before.modelDigest != now.modelDigest)
      return "it has changed, and so have the inputs on which its outputs could be compared";
  }
  if (now.sizeRatio > kGrowthFactor &&
      now.libraryBytes > before.libraryBytes.value() + kGrowthBytes) {
    return fmt::format("its library grew from {} to {}",
                       sizeText(static_cast<uint64_t>(before.libraryBytes.value())),
                       sizeText(static_cast<uint64_t>(now.libraryBytes.value())));
  }
  if (baseline.isSlower(now)) {
    return fmt::format("its latency rose from {} to {}, or {:.2f} times",
                       durationText(before.latencyMs.value_or(0) / 1e3),
                       durationText(now.latencyMs.value_or(0) / 1e3), now.latencyRatio.value());
  }
  return "";
}

}  // namespace

bool Baseline::isSlower(const Outcome& now) const {
  const Outcome* before = find(earlier, now.name);
  return mostSlowdown && before != nullptr && latencyRatio(*before, now) > mostSlowdown;
}

void Baseline::judge(Summary& summary) const {
  summary.regressions.clear();
  for (Outcome& now : summary.outcomes) {
    now.sizeRatio = now.latencyRatio = now.outputChange = std::nullopt;
    const Outcome* before = find(earlier, now.name);
    if (before == nullptr) continue;
    if (!before->passed()) {
      if (now.failsTheRun()) now.knownFailure = "it also failed in the baseline";
    } else if (std::string regression = regressionOf(*before, now, *this); !regression.empty()) {
      summary.regressions.emplace_back(now.name, std::move(regression));
    }
  }
}

std::vector<std::string> Baseline::unguarded(const Summary& summary) const {
  std::vector<std::string> names;
  for (const Outcome& now : summary.outcomes) {
    const Outcome* before = find(earlier, now.name);
    if (now.passed() && (before == nullptr || !before->passed())) names.push_back(now.name);
  }
  return names;
}

void Baseline::findMissing(std::span<const std::string> names, Summary& summary) const {
  for (const Outcome& before : earlier.outcomes) {
    if (before.passed() && std::ranges::count(names, before.name) == 0)
      summary.regressions.emplace_back(before.name, "it passed, and is now missing");
  }
  std::ranges::sort(summary.regressions);
}

Summary accepting(Summary baseline, const Summary& report, std::span<const std::string> names) {
  if (names.empty() && report.shard.count > 1)
    throw UsageError("the report is that of a shard; merge them all, or name the models");
  if (names.empty() && report.isPartial)
    throw UsageError("the report is that of a run with --only; name the models");
  if (names.empty()) baseline.outcomes = report.outcomes;
  for (const std::string& name : names) {
    const Outcome* now = find(report, name);
    if (std::erase_if(baseline.outcomes, [&](const Outcome& o) { return o.name == name; }) == 0 &&
        now == nullptr)
      throw UsageError(
          fmt::format("neither report has a model '{}'{}", name, hintFor(name, report)));
    if (now != nullptr) baseline.outcomes.push_back(*now);
  }
  std::ranges::sort(baseline.outcomes, {}, &Outcome::name);
  baseline.regressions.clear();
  return baseline;
}

}  // namespace onnx2so::driver::cli::zoo
