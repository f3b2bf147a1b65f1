#include "ir/model/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "ir/error.h"
#include "ir/model/interface.h"
#include "ir/model/ports.h"
#include "ir/rewrite/rewriter.h"
#include "ir/size_limit.h"
#include "ir/symbols.h"

namespace onnx2so::ir {
namespace {

/// How exporters begin the name of an input whose next value begins with "present". Looser rules,
/// such as "x_in" and "x_out", would take a model's ordinary input for state.
constexpr std::string_view kPastPrefixes[] = {"past_key_values", "past"};

std::vector<std::string> tensorNames(std::span<const ModelPort> ports,
                                     std::span<const std::string> names) {
  std::vector<std::string> tensors;
  for (const auto [first, container] : ports) {
    if (container == nullptr) tensors.push_back(names[first]);
  }
  return tensors;
}

/// The position in `main` of the tensor called `name`.
int positionOf(const std::string& name, const char* role, std::span<const ModelPort> ports,
               std::span<const std::string> names) {
  std::vector<std::string> known;
  for (const auto [first, container] : ports) {
    if (known.emplace_back(names[first]) != name) continue;
    if (container == nullptr) return first;
    throw CompileError(
        fmt::format("the {} '{}' is not a tensor of numbers, so it cannot be state", role, name));
  }
  CompileError error(fmt::format("--state names the {} '{}', which the model lacks", role, name));
  error.details = {fmt::format("note: its {}s are: {}", role, fmt::join(known, ", ")),
                   "help: write --state OUTPUT=INPUT"};
  throw error;
}

bool isComputedFrom(Value result, Value source) {
  std::unordered_set<Value> seen{result};
  for (std::vector<Value> pending{result}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (value == source || !value->regions.empty()) return true;
    std::ranges::copy_if(value->operands, std::back_inserter(pending),
                         [&](Value operand) { return seen.insert(operand).second; });
  }
  return false;
}

/// The positions below `count`, with `last` moved to the end.
std::vector<int> orderEndingWith(size_t count, std::span<const int> last) {
  std::vector<int> order;
  for (int k = 0; k < static_cast<int>(count); ++k) {
    if (std::ranges::count(last, k) == 0) order.push_back(k);
  }
  order.insert(order.end(), last.begin(), last.end());
  return order;
}

void requireWithinBounds(Builder& builder, const std::string& name, const Shape& declared,
                         const Shape& next) {
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    const int64_t most = declared[axis].bounds().high;
    if (declared[axis].isConstant() || most >= kMaxDimension) continue;
    builder.require(most - next[axis],
                    fmt::format("state '{}' would outgrow its bound: {} must be at most {}", name,
                                declared[axis].atom()->name, most));
  }
}

/// `module` with the checks that its state stays within the bounds of the inputs that it feeds.
Module withBoundsChecked(const Module& module) {
  const Region& body = module.main->body;
  Builder builder;
  Rewriter rewriter(builder);
  const std::vector<Value> results = rewriter.splice(body, rewriter.copyParameters(body));
  builder.setOrigin(nullptr);
  for (int which = 0; const State& state : stateOf(module)) {
    const auto [parameter, result] = placeOfState(module, which++);
    requireWithinBounds(builder, state.input, body.parameters[parameter]->tensorType().shape,
                        results[result]->tensorType().shape);
  }
  return module.withMain(
      std::make_shared<const Function>(builder.finish(module.main->name, results)));
}

}  // namespace

std::vector<std::string> pastNamesOf(const std::string& output) {
  constexpr std::string_view kPresent = "present";
  std::vector<std::string> names;
  for (const std::string_view prefix : kPastPrefixes) {
    if (output.starts_with(kPresent))
      names.push_back(std::string(prefix) + output.substr(kPresent.size()));
  }
  return names;
}

bool isPastName(const std::string& input) { return input.starts_with(kPastPrefixes[1]); }

/// Names can mislead. An output that has only the new positions would lose the cache, and so would
/// one that a branch leaves empty.
void requireSoundPair(const Module& module, const std::string& outputName,
                      const std::string& inputName) {
  const int input = positionOf(inputName, "input", inputPortsOf(module), module.inputNames);
  const int output = positionOf(outputName, "output", outputPortsOf(module), module.outputNames);
  const Region& body = module.main->body;
  const Shape &before = body.parameters[input]->tensorType().shape,
              &after = body.results[output]->tensorType().shape;
  const auto refuse = [&](std::string_view cause) {
    CompileError error(fmt::format("--state auto cannot keep '{}' as '{}', since {}", outputName,
                                   inputName, cause));
    error.details = {"help: name each pair with --state OUTPUT=INPUT"};
    throw error;
  };
  const Value result = body.results[output];
  const auto isEmpty = [](Value value) { return value->tensorType().elementCount() == 0; };
  if (isEmpty(result) && product(before) != 0) refuse("it is always empty");
  if (result->is<GetItem>() && result->operands[0]->is<If>()) {
    for (const Region& branch : result->operands[0]->regions) {
      if (isEmpty(branch.results[result->as<GetItem>()->field])) refuse("a branch leaves it empty");
    }
  }
  std::unordered_set<Index> ofOthers;
  for (const ModelPort& port : inputPortsOf(module)) {
    if (!isPastName(module.inputNames[port.first]))
      forEachSymbol(body.parameters[port.first]->type, [&](Index size) { ofOthers.insert(size); });
  }
  for (size_t axis = 0; axis < std::min(before.size(), after.size()); ++axis) {
    const bool isOwnLength = !before[axis].isConstant() && !ofOthers.contains(before[axis]);
    if (isOwnLength && ofOthers.contains(after[axis]) &&
        !isComputedFrom(result, body.parameters[input].get()))
      refuse("it holds only the new positions");
  }
}

std::map<std::string, std::string> withPairsByName(
    const Module& module, std::map<std::string, std::string> inputByOutput) {
  const std::vector<std::string> inputs = tensorNames(inputPortsOf(module), module.inputNames);
  const std::vector<std::string> outputs = tensorNames(outputPortsOf(module), module.outputNames);
  const auto isFed = [&](const std::string& input) {
    return std::ranges::any_of(inputByOutput,
                               [&](const auto& pair) { return pair.second == input; });
  };
  bool found = false;
  const Region& body = module.main->body;
  for (const std::string& output : outputs) {
    const int from = positionOf(output, "output", outputPortsOf(module), module.outputNames);
    std::vector<std::string> names = pastNamesOf(output);
    for (size_t k = 0; body.results[from]->is<Update>() && k < body.parameters.size(); ++k) {
      if (body.results[from]->operands[0] == body.parameters[k].get())
        names = {module.inputNames[k]};
    }
    const auto input = std::ranges::find_first_of(names, inputs);
    if (input == names.end()) continue;
    found = true;
    if (isFed(*input) || inputByOutput.contains(output)) continue;
    requireSoundPair(module, output, *input);
    inputByOutput.emplace(output, *input);
  }
  if (found) return inputByOutput;
  CompileError error(
      "--state auto found no output that is named after an input, as 'present.0.key' is after "
      "'past_key_values.0.key'");
  error.details = {fmt::format("note: the model's inputs are: {}", fmt::join(inputs, ", ")),
                   fmt::format("note: its outputs are: {}", fmt::join(outputs, ", ")),
                   "help: name each pair with --state OUTPUT=INPUT"};
  throw error;
}

Module withState(const Module& module, const std::map<std::string, std::string>& inputByOutput) {
  if (inputByOutput.empty()) return module;
  ONNX2SO_CHECK(stateOf(module).empty());
  std::map<int, int> outputByInput;
  for (const auto& [output, input] : inputByOutput) {
    const int from = positionOf(output, "output", outputPortsOf(module), module.outputNames);
    const int to = positionOf(input, "input", inputPortsOf(module), module.inputNames);
    if (!outputByInput.emplace(to, from).second)
      throw CompileError(fmt::format("--state gives the input '{}' more than one output", input));
  }
  Interface interface = module.interface ? *module.interface : Interface{};
  std::vector<int> inputs, outputs;
  for (const auto [input, output] : outputByInput) {
    inputs.push_back(input);
    outputs.push_back(output);
    interface.state.push_back({module.inputNames[input], module.outputNames[output]});
  }
  Module stateful = reordered(module, orderEndingWith(module.inputNames.size(), inputs),
                              orderEndingWith(module.outputNames.size(), outputs));
  stateful.interface = std::make_shared<const Interface>(std::move(interface));
  checkInterface(stateful);
  return withBoundsChecked(stateful);
}

std::map<std::string, int64_t> sizesFixedByState(const Module& module) {
  const Region& body = module.main->body;
  std::map<std::string, int64_t> sizes;
  for (int which = 0; which < std::ssize(stateOf(module)); ++which) {
    const auto [parameter, result] = placeOfState(module, which);
    const Shape& before = body.parameters[parameter]->tensorType().shape;
    // A sliding window is full only after some runs, but the last axis is a head's.
    const Index after = before.empty() ? 0 : body.results[result]->tensorType().shape.back();
    if (before.size() > 2 && !before.back().isConstant() && after.isConstant() &&
        isPastName(module.inputNames[parameter]))
      sizes.emplace(before.back().atom()->name, after.value());
  }
  for (const ModelPort& port : inputPortsOf(module))
    forEachSymbol(body.parameters[port.first]->type,
                  [&](Index size) { sizes.erase(size.atom()->name); });
  return sizes;
}

std::vector<Array> freshState(const Module& module, std::span<const Array> arguments) {
  const auto& parameters = module.main->body.parameters;
  std::unordered_map<Index, int64_t> sizes;
  for (size_t k = 0; k < arguments.size(); ++k) {
    const Shape& shape = parameters[k]->tensorType().shape;
    for (size_t axis = 0; axis < std::min(shape.size(), arguments[k].dims().size()); ++axis) {
      if (!shape[axis].isConstant()) sizes.emplace(shape[axis], arguments[k].dims()[axis]);
    }
  }
  std::vector<Array> state;
  for (const auto& parameter : std::span(parameters).subspan(arguments.size())) {
    const DType element = parameter->tensorType().element;
    std::vector<int64_t> dims;
    for (const Index dim : parameter->tensorType().shape)
      dims.push_back(sizes.try_emplace(dim, std::max<int64_t>(dim.bounds().low, 0)).first->second);
    const TensorType type{element, Shape(dims.begin(), dims.end())};
    requireAddressable(type);
    state.emplace_back(element, dims, std::vector<std::byte>(type.storedBytes().value()));
  }
  return state;
}

}  // namespace onnx2so::ir
