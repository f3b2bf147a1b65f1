#pragma once

#include <set>

#include "ir/kernel/decision.h"
#include "optimizer/analysis/dataflow.h"

namespace onnx2so::transform {

/// The nodes from the matmul `first` to the next one, if `ir::classify` takes them for an attention
/// and nothing else reads any but the last. There are none unless a reduction lies between two
/// matmuls there. The reason, if those decline, is ready for a report.
ir::Decision<std::set<int>> attentionFrom(const analysis::Dataflow& flow, int first);

}  // namespace onnx2so::transform
