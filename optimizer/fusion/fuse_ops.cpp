#include <algorithm>
#include <iterator>

#include "ir/kernel/concat_parts.h"
#include "ir/rewrite/regions.h"
#include "optimizer/analysis/growth.h"
#include "optimizer/fusion/partition.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {

Pass fuseOps() {
  return {"FuseOps", [](const ir::Module& module, const PassContext& context) {
            std::unordered_set<ir::Value> appends = analysis::appendsOf(module);
            if (context.target.gpus.empty()) appends.merge(concatsInPlace(*module.main));
            std::vector<Group> groups;
            std::vector<ir::Remark> remarks;
            forEachRegion(*module.main, [&](const ir::Region& region) {
              std::ranges::move(context.level > 0
                                    ? partitionForFusion(region, appends, context.target, remarks)
                                    : partitionSingly(region, appends),
                                std::back_inserter(groups));
            });
            int count = 0;
            const auto label = [&](size_t /*group*/, ir::Function& function) {
              function.name = "kernel" + std::to_string(count++);
              function.isKernel = true;
            };
            ir::Module fused = module.withMain(outline(*module.main, groups, label));
            fused.remarks = std::move(remarks);
            return fused;
          }};
}

}  // namespace onnx2so::transform
