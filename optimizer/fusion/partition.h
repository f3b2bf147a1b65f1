#pragma once

#include <unordered_set>
#include <vector>

#include "ir/module.h"
#include "ir/target/target.h"
#include "optimizer/fusion/outline.h"

namespace onnx2so::transform {

// The operations in `leftOut` join no group.

/// A group for each computation of `region`.
std::vector<Group> partitionSingly(const ir::Region& region,
                                   const std::unordered_set<ir::Value>& leftOut = {});

/// Groups that each run as one kernel and keep their inner values out of memory. It adds to
/// `remarks` where a faster kind of kernel declined.
std::vector<Group> partitionForFusion(const ir::Region& region,
                                      const std::unordered_set<ir::Value>& leftOut,
                                      const ir::Target& target, std::vector<ir::Remark>& remarks);

}  // namespace onnx2so::transform
