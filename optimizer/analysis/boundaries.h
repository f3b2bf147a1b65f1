#pragma once

#include <span>
#include <unordered_set>

#include "ir/operation.h"

namespace onnx2so::analysis {

/// The values that must be row-major: `results`, and those that cross the edge of a nested region,
/// go to a call or enter the store, directly or inside a tuple.
std::unordered_set<ir::Value> boundaryValues(const ir::Function& function,
                                             std::span<const ir::Value> results);

}  // namespace onnx2so::analysis
