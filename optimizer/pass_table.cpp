#include "optimizer/pass_table.h"

#include <algorithm>

#include "ir/definition.h"
#include "ir/error.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

void requireOnlyKernels(const ir::Operation& op) {
  const auto* call = op.as<ir::Call>();
  if (ir::definitionOf(op) || op.is<ir::Split>() ||
      (call != nullptr && !call->callee->isKernel && call->callee->backend.empty()))
    throw CompileError("PlanMemory needs a module of kernels; run InferType and FuseOps first");
}

/// In the pipeline, its place sees to what it needs.
Pass checkedPlanMemory() {
  return {"PlanMemory", [](const ir::Module& module, const PassContext& context) {
            ir::forEachOperation(module.main->body, requireOnlyKernels);
            return planMemory()(module, {.level = context.level, .target = context.target});
          }};
}

/// The pipeline, with the passes that it leaves out unless it offloads, or always. Of two that have
/// one name, the first is found.
Pass allPasses(const std::vector<ir::Pattern>& patterns) {
  return sequential({checkedPlanMemory(), pipeline(), fuseOpsByPattern(patterns),
                     mergeCompositeFunctions(), deadCodeElimination(), debugPrint()});
}

}  // namespace

std::vector<std::string> passNames() {
  std::vector<std::string> names = allPasses({}).names();
  std::ranges::sort(names);
  return names;
}

std::optional<Pass> findPass(std::string_view name, const std::vector<ir::Pattern>& patterns) {
  return allPasses(patterns).find(name);
}

}  // namespace onnx2so::transform
