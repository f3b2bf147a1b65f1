#include "ir/precision.h"

#include <algorithm>

namespace onnx2so::ir {

/// In the order of Precision.
constexpr std::string_view kNames[] = {"f32", "tf32", "f16", "bf16", "int8", "int16"};

std::string_view nameOf(Precision precision) { return kNames[static_cast<int>(precision)]; }

double unitRoundoffOf(Precision precision) {
  constexpr double kRoundoffs[] = {0x1p-24, 0x1p-11, 0x1p-11, 0x1p-8, 0x1p-6, 0x1p-11};
  return kRoundoffs[static_cast<int>(precision)];
}

std::optional<Precision> precisionNamed(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<Precision>(found - kNames);
}

}  // namespace onnx2so::ir
