#pragma once

#include <set>

#include "optimizer/analysis/dataflow.h"

namespace onnx2so::transform {

/// The three nodes of "ir/transformed_product.h", if `first` begins them and they are better run in
/// bands of rows, which each read all the weights. Otherwise none.
std::set<int> transformedProductFrom(const analysis::Dataflow& flow, int first);

}  // namespace onnx2so::transform
