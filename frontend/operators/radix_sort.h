#pragma once

#include "ir/serial/builder.h"

namespace onnx2so::frontend {

/// Sorts the positions below `length` by their U32 keys, keeping equal ones in order. Gives a
/// function from a rank to its position.
std::function<ir::Index(ir::Index rank)> radixSort(
    ir::SerialBuilder& program, ir::Index length,
    const std::function<ir::Scalar(ir::Index position)>& key);

}  // namespace onnx2so::frontend
