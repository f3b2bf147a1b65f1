#include "driver/tensors/sketch.h"

#include <algorithm>
#include <cmath>

namespace onnx2so::driver {
namespace {

constexpr size_t kBuckets = 32;
/// Beyond this a float is taken for a mask, which would drown the other elements.
constexpr double kHuge = 1e30;

/// The finaliser of SplitMix64.
uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace

std::vector<double> sketchOf(const ir::PortValue& value) {
  std::vector<double> sketch(kBuckets);
  uint64_t place = 0;
  for (size_t item = 0; item < value.items().size(); ++item) {
    const ir::Array& array = value.items()[item];
    for (int64_t position = 0; position < array.count(); ++position) {
      uint64_t hash = mix(++place);
      double weight = 1;
      const ir::Number number = array.at(position);
      if (value.holdsStrings()) {
        for (const unsigned char c : value.stringAt(item, position)) hash = mix(hash + c);
      } else if (!isFloat(array.element())) {
        hash = mix(hash + static_cast<uint64_t>(number.bits));
      } else if (std::abs(number.real()) < kHuge) {
        weight = number.real();
      } else {
        hash = mix(hash + (number.real() > 0 ? 1 : number.real() < 0 ? 2 : 3));
      }
      sketch[hash % kBuckets] += hash >> 63 != 0 ? weight : -weight;
    }
  }
  return sketch;
}

double relativeChange(std::span<const double> before, std::span<const double> after) {
  double distance = 0, first = 0, second = 0;
  for (size_t k = 0; k < std::min(before.size(), after.size()); ++k) {
    distance = std::hypot(distance, after[k] - before[k]);
    first = std::hypot(first, before[k]);
    second = std::hypot(second, after[k]);
  }
  return distance == 0 ? 0 : distance / std::max(first, second);
}

}  // namespace onnx2so::driver
