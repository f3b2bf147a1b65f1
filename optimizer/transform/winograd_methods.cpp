#include "optimizer/transform/winograd_methods.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace onnx2so::transform::winograd {
namespace {

using namespace ir;

Scalar times(double factor, Scalar x) { return x * Scalar::real(x.type(), factor); }

Method twoOutputs() {
  return {2,
          [](const Line& d) { return Line{d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1]}; },
          [](const Line& m) { return Line{m[0] + (m[1] + m[2]), m[1] - m[2] + m[3]}; },
          {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
          0.4};
}

/// These points round less than the usual 1 and 2.
constexpr double kLow = std::numbers::sqrt2 / 2, kHigh = std::numbers::sqrt2;

Method fourOutputs() {
  const auto fromInput = [](const Line& d) {
    const Scalar evenLow = d[4] - times(2, d[2]), oddLow = times(kLow, d[3] - times(2, d[1]));
    const Scalar evenHigh = d[4] - times(0.5, d[2]),
                 oddHigh = times(kHigh, d[3] - times(0.5, d[1]));
    return Line{d[0] - times(2.5, d[2]) + d[4],
                evenLow + oddLow,
                evenLow - oddLow,
                evenHigh + oddHigh,
                evenHigh - oddHigh,
                d[1] - times(2.5, d[3]) + d[5]};
  };
  const auto toOutput = [](const Line& m) {
    const Scalar evenLow = m[1] + m[2], oddLow = times(kLow, m[1] - m[2]);
    const Scalar evenHigh = m[3] + m[4], oddHigh = times(kHigh, m[3] - m[4]);
    return Line{m[0] + evenLow + evenHigh, oddLow + oddHigh,
                times(0.5, evenLow) + times(2, evenHigh),
                times(0.5, oddLow) + times(2, oddHigh) + m[5]};
  };
  const auto at = [](double p, double denominator) {
    return std::array{1 / denominator, p / denominator, p * p / denominator};
  };
  return {.outputs = 4,
          .fromInput = fromInput,
          .toOutput = toOutput,
          .fromFilter =
              {at(0, 1), at(kLow, -1.5), at(-kLow, -1.5), at(kHigh, 6), at(-kHigh, 6), {0, 0, 1}},
          .cyclesPerValue = 0.5,
          .witnesses = {0, 1, 5}};
}

Method twoStrides() {
  return {2,
          [](const Line& d) { return Line{d[0] - d[2], d[2], d[4] - d[2], d[1], d[3]}; },
          [](const Line& m) { return Line{m[0] + m[1] + m[3], m[1] + m[2] + m[4]}; },
          {{1, 0, 0}, {1, 0, 1}, {0, 0, 1}, {0, 1, 0}, {0, 1, 0}},
          0.35,
          2};
}

Method threeStrides() {
  const auto fromInput = [](const Line& d) {
    return Line{d[0] - d[4], d[4] + d[2], d[4] - d[2], d[6] - d[2], d[1], d[3], d[5]};
  };
  const auto toOutput = [](const Line& m) {
    const Scalar even = m[1] + m[2];
    return Line{m[0] + even + m[4], m[1] - m[2] + m[5], even + m[3] + m[6]};
  };
  return {3,
          fromInput,
          toOutput,
          {{1, 0, 0}, {0.5, 0, 0.5}, {0.5, 0, -0.5}, {0, 0, 1}, {0, 1, 0}, {0, 1, 0}, {0, 1, 0}},
          0.35,
          2};
}

Method twoIntegers() {
  Method method = twoOutputs();
  method.fromFilter = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
  method.multiple = method.growth = 4;
  return method;
}

Method twoStridesOfIntegers() {
  Method method = twoStrides();
  method.growth = 4;
  return method;
}

/// At the points 1 and 2. A factor of the last value waits for the output, so that filters fit I16.
Method fourIntegers() {
  const auto fromInput = [](const Line& d) {
    const Scalar evenLow = d[4] - times(4, d[2]), oddLow = d[3] - times(4, d[1]);
    const Scalar evenHigh = d[4] - d[2], oddHigh = times(2, d[3] - d[1]);
    return Line{times(4, d[0] - d[2]) + evenHigh,
                evenLow + oddLow,
                evenLow - oddLow,
                evenHigh + oddHigh,
                evenHigh - oddHigh,
                d[5] - d[3] - times(2, oddHigh)};
  };
  const auto toOutput = [](const Line& m) {
    const Scalar evenLow = m[1] + m[2], oddLow = m[1] - m[2];
    const Scalar evenHigh = m[3] + m[4], oddHigh = m[3] - m[4];
    return Line{m[0] + evenLow + evenHigh, oddLow + times(2, oddHigh), evenLow + times(4, evenHigh),
                oddLow + times(4, times(2, oddHigh) + m[5])};
  };
  return {4,
          fromInput,
          toOutput,
          {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}},
          0.5,
          1,
          int64_t{24} * 24,
          100};
}

template <class Given, class Element>
std::optional<Array> transformAs(const Array& filters, const Method& method) {
  const int64_t outputs = filters.dims()[0], channels = filters.dims()[1], n = method.points();
  std::vector<std::byte> bytes(n * n * channels * outputs * sizeof(Element));
  const auto dot = [](const std::array<double, 3>& g, double a, double b, double c) {
    return g[0] * a + g[1] * b + g[2] * c;
  };
  for (int64_t pair = 0; pair < channels * outputs; ++pair) {
    std::array<Given, 9> w{};
    const int64_t source = pair % outputs * channels + pair / outputs;
    std::memcpy(w.data(), &filters.bytes()[source * sizeof w], sizeof w);
    int64_t point = 0;
    for (const auto& down : method.fromFilter) {
      const double left = dot(down, w[0], w[3], w[6]), middle = dot(down, w[1], w[4], w[7]);
      const double right = dot(down, w[2], w[5], w[8]);
      for (const auto& across : method.fromFilter) {
        const double exact = dot(across, left, middle, right);
        using Limits = std::numeric_limits<Element>;
        if (Limits::is_integer && std::abs(exact) > Limits::max()) return std::nullopt;
        const auto value = static_cast<Element>(exact);
        std::memcpy(&bytes[(point++ * channels * outputs + pair) * sizeof value], &value,
                    sizeof value);
      }
    }
  }
  return Array(transformedType(filters.element()), {n, n, channels, outputs}, std::move(bytes));
}

int twosIn(int64_t multiple) { return std::countr_zero(static_cast<uint64_t>(multiple)); }

}  // namespace

std::vector<Method> methodsFor(DType type) {
  if (type == DType::F32) return {twoOutputs(), fourOutputs(), twoStrides(), threeStrides()};
  return {twoIntegers(), fourIntegers(), twoStridesOfIntegers()};
}

std::optional<Array> transformFilters(const Array& filters, const Method& method) {
  if (filters.element() == DType::F32) return transformAs<float, float>(filters, method);
  return filters.element() == DType::I8 ? transformAs<int8_t, int16_t>(filters, method)
                                        : transformAs<int16_t, int16_t>(filters, method);
}

/// Wrapping does no harm until the factors of two are shifted out.
bool isExact(const Method& method, const Array& filters, int64_t size) {
  const int64_t length = filters.dims()[1] * 9;
  int64_t greatest = 0;
  for (int64_t start = 0; start < filters.count(); start += length) {
    int64_t sum = 0;
    for (int64_t k = start; k < start + length; ++k) sum += std::abs(filters.at(k).bits);
    greatest = std::max(greatest, sum);
  }
  return size * method.growth <= INT16_MAX &&
         greatest * size <= INT32_MAX >> twosIn(method.multiple);
}

/// An odd number has an inverse modulo 2^32, and Newton's method doubles the right bits each time.
Scalar divideByMultiple(Scalar value, const Method& method) {
  const int twos = twosIn(method.multiple);
  const auto odd = static_cast<uint32_t>(method.multiple >> twos);
  uint32_t inverse = 1;
  while (inverse * odd != 1) inverse *= 2 - odd * inverse;
  return apply(Arithmetic::Shr, value * Scalar::integer(DType::I32, inverse),
               Scalar::integer(DType::I32, twos));
}

}  // namespace onnx2so::transform::winograd
