// Attention is recognised by how its operations read each other, not by how an exporter spells it:
//
//     matmul -> maps and reductions, each within one row of the scores -> matmul
//
// One kernel can then work through a few rows at a time, and never stores the scores.
#pragma once

#include <set>

#include "optimizer/analysis/dataflow.h"

namespace onnx2so::transform {

/// The nodes from the matmul `first` to the second, or none if no attention begins there. Nothing
/// else reads any but the last.
std::set<int> attentionFrom(const analysis::Dataflow& flow, int first);

}  // namespace onnx2so::transform
