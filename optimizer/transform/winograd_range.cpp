#include "optimizer/transform/winograd_range.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

namespace onnx2so::transform::winograd {
namespace {

using namespace ir;

constexpr int64_t kTaps = 3;
/// A tile's pixels may be 16 times a probe in norm, on average, and its errors as much larger.
constexpr double kMostEnergyOverProbe = 16 * 16;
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

/// What the square of each channel counts for, at most 1.
Array channelWeightsOf(const Array& filters) {
  const std::vector<double> norms = normsOf(filters);
  const double largest = std::max(std::ranges::max(norms), std::numeric_limits<double>::min());
  std::vector<Number> weights;
  for (const double norm : norms)
    weights.push_back(Number::ofReal(DType::F32, std::pow(norm / largest, 2)));
  return Array::ofNumbers(DType::F32, {std::ssize(norms)}, weights);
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

std::vector<int64_t> witnessesOf(const Method& method) {
  std::vector<int64_t> all(method.points());
  std::iota(all.begin(), all.end(), 0);
  return method.witnesses.empty() ? all : method.witnesses;
}

double gainOf(const Method& method) {
  double alongLine = 0;
  for (int64_t pixel = 0; pixel < method.points(); ++pixel) {
    Line unit(method.points(), Scalar::real(DType::F32, 0));
    unit[pixel] = Scalar::real(DType::F32, 1);
    const Line values = method.fromInput(unit);
    for (const int64_t k : witnessesOf(method)) alongLine += std::pow(values[k].number().real(), 2);
  }
  return alongLine * alongLine;
}

}  // namespace

/// A window that lies wholly in the padding holds no probe.
bool RangeTest::suits(const Array& filters, std::span<const WindowAxis> window) {
  const auto meetsImage = [](const WindowAxis& axis) {
    return provablyLessEqual(max(axis.padBefore, axis.padAfter), kTaps - 1);
  };
  return std::ranges::all_of(window, meetsImage) &&
         std::ranges::all_of(normsOf(filters), [](double norm) { return norm <= kLargestNorm; });
}

RangeTest::RangeTest(Tensor x, Tensor transformed, const Array& filters, const Method& method,
                     const Shape& tiles, const TileCorner& cornerOf)
    : pixels_(x.dim(2) * x.dim(3)), gain_(gainOf(method)) {
  Builder& builder = x.builder();
  const Tensor weights = builder.constant(channelWeightsOf(filters));
  const auto addEnergy = [&](const std::function<Line(const Point&, Index)>& valuesAt) {
    const auto term = [&](const Point& tile, const Point& channel) {
      Line squares = valuesAt(tile, channel[0]);
      for (Scalar& value : squares) value = value * value;
      return combined(Arithmetic::Add, squares) * weights(channel);
    };
    energies_.push_back(builder.reduce(tiles, Arithmetic::Add, {x.dim(1)}, term));
  };
  addEnergy([&](const Point& tile, Index channel) {
    Line values;
    for (const int64_t i : witnessesOf(method)) {
      for (const int64_t j : witnessesOf(method))
        values.push_back(transformed({i, j, linearize(tile, tiles), channel}));
    }
    return values;
  });
  // A probe in the padding stands for the nearest pixel, which lies in the same windows.
  const auto nearest = [](Index place, Index size) { return max(min(place, size - 1), 0); };
  for (const int64_t i : probesOf(method)) {
    for (const int64_t j : probesOf(method)) {
      addEnergy([&](const Point& tile, Index channel) {
        const Point corner = cornerOf(tile);
        return Line{x({corner[0], channel, nearest(corner[1] + i, x.dim(2)),
                       nearest(corner[2] + j, x.dim(3))})};
      });
    }
  }
}

Scalar RangeTest::isTooWide(const Point& tile) const {
  // A tile of zeros passes, and one with an infinity or a NaN does not.
  const Scalar needed =
      energies_[0](tile) * Scalar::real(DType::F32, 1 / (gain_ * kMostEnergyOverProbe)) -
      Scalar::real(DType::F32, std::numeric_limits<float>::min());
  Line passes;
  for (const Tensor& probe : std::span(energies_).subspan(1))
    passes.push_back(less(needed, probe(tile)));
  return guard(nonNegative(pixels_ - 1), !combined(Arithmetic::And, passes),
               Scalar::boolean(false));
}

}  // namespace onnx2so::transform::winograd
