#pragma once

#include <optional>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::analysis {

/// A tensor whose elements are `(value - zero) * scale`, where the values are integers of up to 8
/// bits.
struct QuantizedOperand {
  /// What the loads below read, by operand number.
  std::vector<ir::Value> inputs;
  /// In the tensor's axes. `value` is a load, and `zero` has its type. The scale has the tensor's.
  ir::Scalar value, zero, scale;

  ir::Value values() const { return inputs[value.operand()]; }
};

/// Looks through views for a map that says so.
std::optional<QuantizedOperand> asQuantized(ir::Value tensor);

/// Bounds on the elements of a tensor of narrow integers, from the maps that compute it.
ir::Interval rangeOf(ir::Value tensor);

}  // namespace onnx2so::analysis
