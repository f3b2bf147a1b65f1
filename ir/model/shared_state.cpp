#include "ir/model/shared_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/error.h"
#include "ir/model/ports.h"
#include "ir/model/state.h"
#include "ir/rewrite/rewriter.h"
#include "ir/symbols.h"

namespace onnx2so::ir {
namespace {

int positionIn(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw CompileError(fmt::format("the model has no '{}' to share", name));
  return static_cast<int>(found - names.begin());
}

bool hasInput(const Module& module, const std::string& name) {
  return std::ranges::count(module.inputNames, name) > 0;
}

/// That of a parameter which the result `given` may feed.
TensorType typeToTake(const TensorType& given, const Builder& builder) {
  TensorType type = given.rowMajor();
  for (int axis = 0; Index& size : type.shape) {
    const bool isOfInputs = size.isConstant() || (isSymbol(size) && builder.isBound(size));
    if (!isOfInputs) size = Index::symbol(fmt::format("previous_dim{}", axis));
    ++axis;
  }
  return type;
}

/// `module` with a parameter and a result for each of `shared`.
Module completed(const Module& module, std::span<const SharedState> shared) {
  const Region& body = module.main->body;
  Module whole = module;
  Builder builder;
  Rewriter rewriter(builder);
  const std::vector<Value> parameters = rewriter.copyParameters(body);
  for (const SharedState& state : shared) {
    if (state.isKept() || hasInput(module, state.name)) continue;
    const Value result = body.results[positionIn(module.outputNames, state.output)];
    builder.parameter(typeToTake(result->tensorType(), builder));
    whole.inputNames.push_back(state.name);
  }
  std::vector<Value> results = rewriter.splice(body, parameters);
  for (const SharedState& state : shared) {
    if (!state.isKept()) continue;
    results.push_back(parameters[positionIn(module.inputNames, state.name)]);
    whole.outputNames.push_back(state.name);
  }
  return whole.withMain(
      std::make_shared<const Function>(builder.finish(module.main->name, results)));
}

}  // namespace

Module withSharedState(const Module& module, std::span<const SharedState> shared,
                       std::map<std::string, std::string> inputByOutput) {
  if (shared.empty()) return withState(module, inputByOutput);
  for (const SharedState& state : shared)
    inputByOutput.emplace(state.isKept() ? state.name : state.output, state.name);
  Module stateful = withState(completed(module, shared), inputByOutput);
  Interface interface = *stateful.interface;
  for (const SharedState& state : shared)
    std::ranges::find(interface.state, state.name, &State::input)->sharing = state.sharing;
  stateful.interface = std::make_shared<const Interface>(std::move(interface));
  checkInterface(stateful);
  return stateful;
}

Module withSharedStateExposed(const Module& module, std::span<const SharedState> shared,
                              std::map<std::string, std::string> inputByOutput) {
  std::vector<int> inputs, outputs, exposed;
  for (const SharedState& state : shared) {
    if (state.isKept()) {
      inputs.push_back(positionIn(module.inputNames, state.name));
    } else if (hasInput(module, state.name)) {
      inputByOutput.emplace(state.output, state.name);
    }
    if (state.sharing.isOverwritten)
      exposed.push_back(positionIn(module.outputNames, state.output));
  }
  for (int k = 0; k < std::ssize(module.inputNames); ++k) {
    if (std::ranges::count(inputs, k) == 0) inputs.push_back(k);
  }
  outputs.resize(module.outputNames.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  std::erase_if(outputs, [&](int k) {
    return std::ranges::count(exposed, k) > 0 && !inputByOutput.contains(module.outputNames[k]);
  });
  // Of two results with one name, the first becomes the state. So the exposed ones go first later.
  outputs.insert(outputs.end(), exposed.begin(), exposed.end());
  const Module stateful = withState(reordered(module, inputs, outputs), inputByOutput);
  std::iota(inputs.begin(), inputs.end(), 0);
  std::iota(outputs.begin(), outputs.end(), 0);
  const auto end = outputs.end() - std::ssize(stateOf(stateful));
  std::rotate(outputs.begin(), end - std::ssize(exposed), end);
  return reordered(stateful, inputs, outputs);
}

}  // namespace onnx2so::ir
