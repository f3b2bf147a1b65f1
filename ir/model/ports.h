#pragma once

#include <span>

#include "ir/module.h"

namespace onnx2so::ir {

/// `module` with the parameters and the results of `main` that these positions name, in that order.
/// Each parameter must be named once. Its interface stays as it is.
Module reordered(const Module& module, std::span<const int> inputs, std::span<const int> outputs);

}  // namespace onnx2so::ir
