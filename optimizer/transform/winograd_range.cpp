#include "optimizer/transform/winograd_range.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace onnx2so::transform::winograd {
namespace {

using namespace ir;

constexpr int64_t kTaps = 3;
/// A tile may be 128 times a probe in norm, which keeps errors near 1e-5 of a window's outputs.
constexpr double kMostEnergyOverProbe = 0x1p14;
/// A channel that no filter reads must still count once it is large enough to overflow.
constexpr double kLeastWeight = 0x1p-32;
/// With larger filters, a product could overflow in the transforms though no energy does.
constexpr double kLargestNorm = 0x1p48;

/// The norm of all the weights of each input channel.
std::vector<double> normsOf(const Array& filters) {
  std::vector<double> norms(filters.dims()[1]);
  std::array<float, kTaps * kTaps> taps{};
  for (size_t pair = 0; pair < filters.count() / taps.size(); ++pair) {
    std::memcpy(taps.data(), &filters.bytes()[pair * sizeof taps], sizeof taps);
    for (const double weight : taps) norms[pair % norms.size()] += weight * weight;
  }
  for (double& norm : norms) norm = std::sqrt(norm);
  return norms;
}

/// A few places along one side of a tile, such that each window holds one. There are at least two,
/// so that a lone outlier is always noticed, and does not swamp a tap whose weight is tiny.
std::vector<int64_t> probesOf(const Method& method) {
  std::vector<int64_t> probes;
  for (int64_t start = 0; start < method.outputs * method.stride; start += method.stride) {
    if (!probes.empty() && probes.back() >= start) continue;
    probes.push_back(std::min(start + kTaps - 1, (method.outputs - 1) * method.stride));
  }
  if (probes.size() == 1) probes.push_back(probes[0] + 1);
  return probes;
}

/// Pairwise, so that the steps do not wait for each other.
Scalar combined(Arithmetic combiner, std::span<const Scalar> terms) {
  if (terms.size() == 1) return terms[0];
  const size_t half = terms.size() / 2;
  return apply(combiner, combined(combiner, terms.first(half)),
               combined(combiner, terms.subspan(half)));
}

}  // namespace

/// A window that lies wholly in the padding holds no probe.
bool hasRangeTest(const Array& filters, std::span<const WindowAxis> window) {
  const auto meetsImage = [](const WindowAxis& axis) {
    return provablyLessEqual(max(axis.padBefore, axis.padAfter), kTaps - 1);
  };
  return std::ranges::all_of(window, meetsImage) &&
         std::ranges::all_of(normsOf(filters), [](double norm) { return norm <= kLargestNorm; });
}

Tensor energiesOf(Tensor x, const Array& filters) {
  const std::vector<double> norms = normsOf(filters);
  const double largest = std::max(std::ranges::max(norms), std::numeric_limits<double>::min());
  std::vector<Number> shares;
  for (const double norm : norms)
    shares.push_back(Number::ofReal(DType::F32, std::max(norm / largest, kLeastWeight)));
  Builder& builder = x.builder();
  const Tensor weights =
      builder.constant(Array::ofNumbers(DType::F32, {std::ssize(norms)}, shares));
  return builder.reduce({x.dim(0), x.dim(2), x.dim(3)}, Arithmetic::Add, {x.dim(1)},
                        [&](const Point& at, const Point& channel) {
                          const Scalar term =
                              x({at[0], channel[0], at[1], at[2]}) * weights(channel);
                          return term * term;
                        });
}

/// A place in the padding stands for the nearest pixel, which lies in the same windows.
Scalar isTooWide(Tensor energies, const Point& corner, const Method& method) {
  const auto energyAt = [&](int64_t i, int64_t j) {
    const auto nearest = [&](int axis, int64_t step) {
      return max(min(corner[axis] + step, energies.dim(axis) - 1), 0);
    };
    return energies({corner[0], nearest(1, i), nearest(2, j)});
  };
  std::vector<Scalar> all, probes;
  for (int64_t i = 0; i < method.points(); ++i) {
    for (int64_t j = 0; j < method.points(); ++j) all.push_back(energyAt(i, j));
  }
  for (const int64_t i : probesOf(method)) {
    for (const int64_t j : probesOf(method)) probes.push_back(energyAt(i, j));
  }
  const Scalar needed =
      combined(Arithmetic::Add, all) * Scalar::real(DType::F32, 1 / kMostEnergyOverProbe);
  // A tile of zeros passes, and one with an infinity or a NaN does not.
  const Scalar least = combined(Arithmetic::Min, probes) +
                       Scalar::real(DType::F32, std::numeric_limits<float>::min());
  const Scalar isEmpty = nonNegative(-energies.dim(1) * energies.dim(2));
  return guard(isEmpty, Scalar::boolean(false), !less(needed, least));
}

}  // namespace onnx2so::transform::winograd
