#include "driver/verify/judge.h"

#include <algorithm>
#include <cmath>

#include "driver/verify/low_precision.h"
#include "driver/verify/suspects.h"

namespace onnx2so::driver {
namespace {

using Kind = Verdict::Kind;

/// 32 times the rounding error of float32, which leaves room for Winograd's method.
constexpr double kFineNoise = 0x1p-19;
constexpr double kTf32Noise = 0x1p-11;
/// The share of its peak by which most of an output may not be off, whatever the noise explains.
constexpr double kMostError = 0.01, kMostLowPrecisionError = 0.1;

/// Noise that swamps an output would excuse any library. Quantised values have no such scale.
bool isSwamped(const Suspects& suspects, const ir::PortValue& expected, LowPrecision precision) {
  const ir::DType element = expected.items().front().element();
  if (precision.hasQuantisedActivations && !ir::isFloat(element)) return false;
  const double share = precision.any() ? kMostLowPrecisionError : kMostError;
  return 2 * std::ssize(suspects.beyond(share)) > elementCount(expected);
}

Verdict verdictOf(const Comparison& comparison, const ir::PortValue& expected) {
  if (!comparison.agrees()) return {Kind::Differs, comparison};
  if (hasFiniteElement(expected)) return {Kind::Agrees};
  return {elementCount(expected) == 0 ? Kind::Empty : Kind::NothingFinite};
}

}  // namespace

bool hasFiniteElement(const ir::PortValue& value) {
  for (const ir::Array& item : value.items()) {
    for (int64_t i = 0; i < item.count(); ++i)
      if (!ir::isFloat(item.element()) || std::isfinite(item.at(i).real())) return true;
  }
  return false;
}

std::vector<Verdict> Judge::operator()(std::span<const PortValues> runs, const PortValues& found,
                                       const PortValues& expected, bool isAnotherEngine) const {
  Tolerance own = tolerance;
  own.guessesTerms = module == nullptr;
  std::vector<Verdict> verdicts;
  for (size_t i = 0; i < found.size(); ++i)
    verdicts.push_back(verdictOf(compare(found[i], expected[i], own), expected[i]));
  const auto hasOutliers = [](const Verdict& verdict) { return verdict.comparison.mismatches > 0; };
  if (module == nullptr || std::ranges::none_of(verdicts, hasOutliers)) return verdicts;

  const std::vector<LowPrecision> precisions = lowPrecisionOf(*module, rounding);
  NoisyRuns noisyRuns(*module, evaluator, runs, rounding);
  Noise fineNoise{std::clamp(tolerance.relative.value_or(0), kFineNoise, 0.25),
                  /*movesCoordinates=*/isAnotherEngine, /*movesSteps=*/false};
  if (isOnGpu)
    fineNoise.relative = std::max(fineNoise.relative, ir::unitRoundoffOf(rounding.products));
  Noise coarseNoise{fineNoise.relative, isAnotherEngine, /*movesSteps=*/true};
  std::vector<Suspects> fine;
  std::vector<bool> hasTwoReferences(found.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (!hasOutliers(verdicts[i])) continue;
    const LowPrecision low = tolerance.relative ? LowPrecision() : precisions[i];
    verdicts[i] = {.kind = Kind::Agrees, .allowsForQuantisation = low.hasQuantisedActivations};
    if (isOnGpu && low.halfEpsilon > 0)
      fineNoise.relative = std::max(fineNoise.relative, kTf32Noise);
    hasTwoReferences[i] = low.any() && isAnotherEngine && areAlike(found[i], noisyRuns.clean()[i]);
    if (hasTwoReferences[i]) coarseNoise.relative = std::max(coarseNoise.relative, low.halfEpsilon);
    fine.emplace_back(i, found[i], hasTwoReferences[i] ? noisyRuns.clean()[i] : expected[i], own);
    if (low.hasQuantisedActivations) fine.back().allowAFewToRemain();
  }

  const auto settle = [&](std::vector<Suspects>& outputs, const Noise& noise) {
    sampleUntilExplained(outputs, noisyRuns, noise);
    for (const Suspects& suspects : outputs) {
      const size_t i = suspects.output();
      std::vector<Outlier> left = suspects.unexplained();
      if (left.empty() && tolerance.relative) left = suspects.beyond(*tolerance.relative);
      if (!left.empty()) {
        verdicts[i].kind = Kind::Differs;
        verdicts[i].comparison = suspects.describe(left);
      } else if (verdicts[i].kind == Kind::Agrees && !tolerance.relative &&
                 isSwamped(suspects, expected[i], precisions[i])) {
        verdicts[i].kind = Kind::IllConditioned;
      }
    }
  };
  settle(fine, fineNoise);
  std::vector<Suspects> coarse;
  for (const Suspects& suspects : fine) {
    const size_t i = suspects.output();
    if (verdicts[i].kind != Kind::Differs) {
      coarse.push_back(suspects.remainder());
      if (hasTwoReferences[i]) coarse.emplace_back(i, found[i], expected[i], own);
    } else if (hasTwoReferences[i]) {
      verdicts[i].comparison.difference += " in the interpreter";
    }
  }
  coarseNoise.relative = std::max(coarseNoise.relative, fineNoise.relative);
  settle(coarse, coarseNoise);
  return verdicts;
}

}  // namespace onnx2so::driver
