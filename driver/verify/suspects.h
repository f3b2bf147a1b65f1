#pragma once

#include <span>
#include <vector>

#include "driver/tensors/compare.h"
#include "driver/verify/rounding_noise.h"

namespace onnx2so::driver {

/// The outliers of one output, and how far samples of noise have moved them.
class Suspects {
 public:
  /// The values must outlive it.
  Suspects(size_t output, const ir::PortValue& found, const ir::PortValue& expected,
           const Tolerance& tolerance);

  size_t output() const { return output_; }

  /// A quantised element flips by a whole step or not at all, and for one in a hundred or so no
  /// sample will repeat the library's flip. This lets a few remain, for coarser noise to explain.
  void allowAFewToRemain();
  /// Those few, with no samples yet.
  Suspects remainder() const;

  void addSample(const PortValues& clean, const PortValues& noisy);

  /// Empty once the samples explain them. All of them, if each is within reach of the noise but
  /// together they are not.
  std::vector<Outlier> unexplained() const;
  /// Those that are off by more than a share of their tensor's peak, which is 0 for integers.
  std::vector<Outlier> beyond(double share) const;
  Comparison describe(std::span<const Outlier> some) const;

 private:
  std::vector<Outlier> outOfReach() const;

  size_t output_;
  const ir::PortValue& found_;
  const ir::PortValue& expected_;
  Tolerance tolerance_;
  std::vector<Outlier> outliers_;
  /// The furthest that each has been moved, and the largest norm of one sample's own outliers.
  std::vector<double> spreads_;
  double largestNorm_ = 0;
  size_t mostRemaining_ = 0;
};

/// Takes samples until they explain all the suspects, or no longer seem likely to.
void sampleUntilExplained(std::span<Suspects> outputs, NoisyRuns& runs, const Noise& noise);

/// Of a tensor, or of all the items of a sequence.
int64_t elementCount(const ir::PortValue& value);

}  // namespace onnx2so::driver
