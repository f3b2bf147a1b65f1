#pragma once

#include <unordered_set>

#include "ir/operation.h"

namespace onnx2so::ir {

/// The layouts with which `parts` would lie one after another along `axis` of `whole`.
std::vector<Layout> layoutsOfParts(const TensorType& whole, int axis, std::span<const Value> parts);

/// The concats whose operands have those layouts, and can be computed in the result's storage. Such
/// a concat moves nothing.
std::unordered_set<Value> concatsInPlace(const Function& function);

}  // namespace onnx2so::ir
