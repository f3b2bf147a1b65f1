#pragma once

#include <optional>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::analysis {

/// A tensor whose elements are `(code - zero) * scale`, where the codes are I8 or U8.
struct CodedOperand {
  /// What the loads below read, by operand number.
  std::vector<ir::Value> inputs;
  /// In the tensor's axes. `code` is a load, and `zero` has its type. The scale has the tensor's.
  ir::Scalar code, zero, scale;

  ir::Value codes() const { return inputs[code.operand()]; }
};

/// Looks through views for a map that says so.
std::optional<CodedOperand> asCoded(ir::Value tensor);

/// Bounds on the elements of a tensor of narrow integers, from the maps that compute it.
ir::Interval rangeOf(ir::Value tensor);

}  // namespace onnx2so::analysis
