// Maps that are cheap enough for a tiled kernel to evaluate as it reads its operands.
#pragma once

#include "ir/operation.h"

namespace onnx2so::transform {

/// Whether it stands for weights that were not worth storing, such as dequantised ones.
bool decodesConstants(const ir::Operation& op);

/// Whether `op` only scales, shifts or converts one tensor.
bool isCheapUnaryMap(const ir::Operation& op);

/// Whether it is as cheap, and broadcasts all that it reads, as an outer product does.
bool expandsCheaply(const ir::Operation& op);

/// Whether it is such a map from bytes to something wider, which is better not stored.
bool widensBytes(const ir::Operation& op);

/// Whether it only reads 16-bit floats as F32, which costs no more than loading them would.
bool widensHalves(const ir::Operation& op);

}  // namespace onnx2so::transform
