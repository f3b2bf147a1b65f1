#pragma once

#include "ir/target/target.h"
#include "ir/type.h"

namespace onnx2so::ir {

/// Whether a CPU computes a convolution of one group, with this result, as a GEMM whose rows are
/// the filters and whose columns are a line of the image. The filters are then not in panels.
inline bool hasPixelsLast(const TensorType& result) {
  return isFloat(result.element) && result.layout.isRowMajor() && result.shape[1] != 1 &&
         !provablyLessEqual(result.shape.back(), Target::kPanelWidth);
}

}  // namespace onnx2so::ir
