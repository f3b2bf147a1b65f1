#pragma once

#include <functional>

#include "ir/expr/scalar.h"

namespace onnx2so::ir {

/// `scalar` with what `replace` gives for each of its arguments, folded afresh.
Scalar withArguments(Scalar scalar, const std::function<Scalar(Scalar)>& replace);

}  // namespace onnx2so::ir
