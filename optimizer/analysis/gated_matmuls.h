#pragma once

#include <vector>

#include "ir/kernel/gates.h"
#include "ir/operation.h"

namespace onnx2so::analysis {

/// Matmuls with constant weights whose results are gates: parts of one width that are combined
/// element by element.
struct GatedMatmul {
  ir::Gates gates;
  /// One that is split into the gates, or one for each gate, all of the same input. In order.
  std::vector<ir::Value> matmuls;
  /// Where one is split: the elementwise maps on the way to the split, and what reads its parts.
  std::vector<ir::Value> beforeSplit{}, partReaders{};
};

/// Those of one region. No operation belongs to two. With `takesDecoded`, the weights may also be
/// decoded from constants.
std::vector<GatedMatmul> findGatedMatmuls(const ir::Region& region, bool takesDecoded);

}  // namespace onnx2so::analysis
