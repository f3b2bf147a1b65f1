#include "codegen/cuda/schedule/size_ranges.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>

#include "ir/error.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

/// Beyond this, the best plan no longer changes.
constexpr int64_t kLargestSample = int64_t{1} << 17;
/// People choose a small size for its latency, so a loss at one up to this counts several times.
constexpr int64_t kSmallSize = 512;
constexpr double kSmallWeight = 3;
/// Each variant takes time to compile. PTX, which is for GPUs that nobody has described, gets
/// fewer.
constexpr size_t kMostRanges = 6, kMostRangesOfPtx = 2;
/// One more range must save this share of the time, on the mean of all sizes.
constexpr double kLeastGain = 0.02;

/// 16, 24, 32, 48, 64... Tiles are powers of two, so those sizes end the ranges.
std::vector<int64_t> samplesOf(Index size, int64_t least) {
  const auto [low, high] = size.bounds();
  std::vector<int64_t> samples;
  for (int64_t power = 16; power <= kLargestSample; power *= 2) {
    for (const int64_t sample : {power, power * 3 / 2}) {
      if (sample >= std::max(low, least) && sample < high) samples.push_back(sample);
    }
  }
  if (samples.empty() || high <= kLargestSample)
    samples.push_back(high <= kLargestSample ? std::max<int64_t>(high, 1) : std::max(low, least));
  return samples;
}

std::vector<double> noiseFor(size_t plans) {
  std::vector<double> noise(plans, 1);
  const char* seed = std::getenv("ONNX2SO_EXPLORE");
  if (seed == nullptr) return noise;
  std::mt19937_64 engine(std::hash<std::string_view>()(seed) + plans);
  for (double& factor : noise) factor = std::lognormal_distribution(0.0, 0.2)(engine);
  return noise;
}

/// Ranges of samples, and the sum over those of their plan's time over the best.
struct Cover {
  double loss = INFINITY;
  /// The plan and the last sample of each.
  std::vector<std::pair<size_t, size_t>> ranges{};
};

}  // namespace

int64_t valueWithSymbolsAt(Index size, int64_t value) {
  return evaluate(size, [&](const Atom& symbol) {
    return std::clamp(value, symbol.bounds.low, symbol.bounds.high);
  });
}

std::vector<SizeRange> rangesFor(Index size, int64_t least, size_t plans, const Chip& gpu,
                                 const std::function<double(size_t, int64_t)>& cycles) {
  const std::vector<int64_t> samples = samplesOf(size, least);
  const size_t count = samples.size();
  const std::vector<double> noise = noiseFor(plans);
  std::vector<std::vector<double>> losses(count, std::vector<double>(plans));
  for (size_t k = 0; k < count; ++k) {
    for (size_t plan = 0; plan < plans; ++plan)
      losses[k][plan] = cycles(plan, samples[k]) * noise[plan];
    const double best = std::ranges::min(losses[k]);
    for (double& loss : losses[k]) loss *= (samples[k] <= kSmallSize ? kSmallWeight : 1) / best;
  }

  // covers[n][end] is the best way to cover the first `end` samples with n ranges.
  const size_t most = gpu.getsCubin ? kMostRanges : kMostRangesOfPtx;
  std::vector covers(most + 1, std::vector<Cover>(count + 1));
  covers[0][0].loss = 0;
  for (size_t first = 0; first < count; ++first) {
    std::vector<double> sums(plans);
    for (size_t last = first; last < count; ++last) {
      std::ranges::transform(sums, losses[last], sums.begin(), std::plus());
      const auto best = std::ranges::min_element(sums);
      for (size_t n = 0; n < most; ++n) {
        Cover& longer = covers[n + 1][last + 1];
        if (!(covers[n][first].loss + *best < longer.loss)) continue;
        longer = {covers[n][first].loss + *best, covers[n][first].ranges};
        longer.ranges.emplace_back(best - sums.begin(), last);
      }
    }
  }
  const auto costOf = [&](const std::vector<Cover>& row) {
    return row.back().loss / double(count) + kLeastGain * double(row.back().ranges.size());
  };
  std::vector<SizeRange> ranges;
  least = std::max(least, size.bounds().low);
  for (const auto& [plan, last] : std::ranges::min_element(covers, {}, costOf)->back().ranges) {
    ranges.push_back({plan, least, last + 1 < count ? std::optional(samples[last]) : std::nullopt});
    least = samples[last] + 1;
  }
  ONNX2SO_CHECK(!ranges.empty());
  return ranges;
}

}  // namespace onnx2so::codegen::cuda
