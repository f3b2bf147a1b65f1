#include "optimizer/analysis/queries.h"

#include <algorithm>

namespace onnx2so::analysis {
namespace {

using namespace ir;

void forEachOperationIn(const Module& module, const std::function<void(const Operation&)>& visit) {
  for (const FunctionPtr& function : module.functions()) forEachOperation(function->body, visit);
}

std::vector<std::string> nodesOf(const Function& function) {
  std::vector<std::string> names;
  forEachOperation(function.body, [&](const Operation& op) {
    if (op.origin && std::ranges::find(names, op.origin->name) == names.end())
      names.push_back(op.origin->name);
  });
  return names;
}

}  // namespace

std::map<std::string, int64_t> operationCounts(const Module& module) {
  std::map<std::string, int64_t> counts;
  forEachOperationIn(module,
                     [&](const Operation& op) { ++counts[std::string(nameOf(op.attributes))]; });
  return counts;
}

int64_t constantBytes(const Module& module) {
  int64_t bytes = 0;
  forEachOperationIn(module, [&](const Operation& op) {
    if (op.is<Constant>()) bytes += op.tensorType().storedBytes().value();
  });
  return bytes;
}

std::vector<std::vector<std::string>> kernelNodes(const Module& module) {
  std::vector<std::vector<std::string>> kernels;
  forEachOperation(module.main->body, [&](const Operation& op) {
    const auto* call = op.as<Call>();
    if (call != nullptr && call->callee->isKernel) kernels.push_back(nodesOf(*call->callee));
  });
  return kernels;
}

}  // namespace onnx2so::analysis
