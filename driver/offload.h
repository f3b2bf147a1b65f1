#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/kernel/pattern.h"
#include "ir/module.h"
#include "ir/target/target.h"

namespace onnx2so::driver {

/// The patterns of the back ends of these names, in order. Throws UsageError, which lists the right
/// names.
std::vector<ir::Pattern> patternsOf(std::span<const std::string> backends);

/// Throws UsageError if one of them works on the GPU and `target` has none.
void requireTargetFor(std::span<const ir::Pattern> patterns, const ir::Target& target);

/// A node of the model that is compiled, wholly or in part, although offloading was asked for.
struct LeftOut {
  ir::OriginPtr node;
  std::string reason;
};

/// `module` is what MergeCompositeFunctions gave, since later passes change what is left.
std::vector<LeftOut> leftOutOf(const ir::Module& module, std::span<const ir::Pattern> patterns);

/// The nodes that the operations of `function` came from, each once.
std::vector<ir::OriginPtr> originsIn(const ir::Function& function);

}  // namespace onnx2so::driver
