#include "ir/model/ports.h"

#include "ir/rewrite/rewriter.h"

namespace onnx2so::ir {

Module reordered(const Module& module, std::span<const int> inputs, std::span<const int> outputs) {
  const Region& body = module.main->body;
  Module moved{.interface = module.interface};
  Builder builder;
  std::vector<Value> arguments(body.parameters.size());
  for (const int k : inputs) {
    arguments[k] = builder.parameter(body.parameters[k]->type);
    moved.inputNames.push_back(module.inputNames[k]);
  }
  const std::vector<Value> values = Rewriter(builder).splice(body, arguments);
  std::vector<Value> results;
  for (const int k : outputs) {
    results.push_back(values[k]);
    moved.outputNames.push_back(module.outputNames[k]);
  }
  moved.main = std::make_shared<const Function>(builder.finish(module.main->name, results));
  return moved;
}

}  // namespace onnx2so::ir
