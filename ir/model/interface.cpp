#include "ir/model/interface.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/error.h"
#include "ir/text/print.h"

namespace onnx2so::ir {
namespace {

std::vector<ModelPort> portsOf(int count, std::span<const std::string> names,
                               std::span<const Container> containers) {
  std::vector<ModelPort> ports;
  for (int first = 0; first < count;) {
    const auto found = first < std::ssize(names)
                           ? std::ranges::find(containers, names[first], &Container::name)
                           : containers.end();
    ports.push_back({first, found == containers.end() ? nullptr : &*found});
    first = ports.back().end();
  }
  return ports;
}

bool hasParts(const Container& container, std::span<const Value> parts) {
  if (std::ssize(parts) < int{container.holdsStrings} + container.partCount()) return false;
  if (container.holdsStrings) {
    const TensorType& bytes = parts.front()->tensorType();
    parts = parts.subspan(1);
    if (bytes.element != DType::U8 || bytes.rank() != 1 ||
        parts[Container::Data]->tensorType().element != DType::I64)
      return false;
  }
  if (!container.hasTable()) return true;
  const TensorType& table = parts[Container::Table]->tensorType();
  return parts[Container::Data]->tensorType().rank() == 1 && table.element == DType::I64 &&
         table.rank() == 2 && table.shape[1] == 1 + std::ssize(container.itemShape) &&
         (!container.isOptional ||
          parts[Container::Present]->tensorType() == TensorType{DType::Bool});
}

void checkContainers(std::span<const Container> containers, std::span<const ModelPort> ports,
                     std::span<const Value> values) {
  for (const Container& container : containers) {
    const auto isWhole = [&](const ModelPort& port) {
      return port.container != &container || hasParts(container, values.subspan(port.first));
    };
    if (std::ranges::count(ports, &container, &ModelPort::container) == 0 ||
        !std::ranges::all_of(ports, isWhole)) {
      throw CompileError(fmt::format("main lacks the tensors that make up '{}'", container.name));
    }
  }
}

void checkDefaults(const Module& module) {
  if (!std::ranges::is_sorted(inputPortsOf(module), {}, &ModelPort::hasDefault) ||
      std::ranges::any_of(outputPortsOf(module), &ModelPort::hasDefault))
    throw CompileError("only the last inputs can have defaults");
}

bool isStoredAs(const State& state, const TensorType& type) {
  if (!state.growsAlong) return type.layout.isRowMajor();
  return *state.growsAlong < type.rank() && type.layout == outermost(type.shape, *state.growsAlong);
}

void checkState(const Module& module) {
  const Region& body = module.main->body;
  const std::span<const State> state = stateOf(module);
  auto input = std::ssize(module.inputNames) - std::ssize(state);
  auto output = std::ssize(module.outputNames) - std::ssize(state);
  for (const State& pair : state) {
    if (input < 0 || output < 0 || module.inputNames[input] != pair.input ||
        module.outputNames[output] != pair.output) {
      throw CompileError(fmt::format(
          "the state '{}' must have its place among the last inputs and outputs of main",
          pair.input));
    }
    const Type &given = body.results[output++]->type, &wanted = body.parameters[input++]->type;
    if (!isStoredAs(pair, given.tensor()) || !isStoredAs(pair, wanted.tensor())) {
      throw CompileError(fmt::format(
          "the state '{}' must be row-major, or be stored with the axis that it grows along first",
          pair.input));
    }
    TensorType kept = given.tensor();
    if (pair.window > 0)
      kept.shape[*pair.growsAlong] = min(kept.shape[*pair.growsAlong], pair.window);
    const int axis = pair.sharing ? pair.sharing->axis.value_or(-1) : -1;
    if (axis >= kept.rank())
      throw CompileError(fmt::format("the state '{}' has no axis {}", pair.input, axis));
    if (mayFeed(kept, wanted.tensor())) continue;
    throw CompileError(
        fmt::format("the output '{}' is {}, so it cannot feed the input '{}', which is {}",
                    pair.output, toString(given), pair.input, toString(wanted)));
  }
}

}  // namespace

bool mayFeed(const TensorType& output, const TensorType& input) {
  const auto mayAgree = [](Index given, Index wanted) {
    return given.bounds().low <= wanted.bounds().high && wanted.bounds().low <= given.bounds().high;
  };
  return output.element == input.element && std::ranges::equal(output.shape, input.shape, mayAgree);
}

std::vector<ModelPort> inputPortsOf(const Module& module) {
  return portsOf(
      static_cast<int>(std::ssize(module.main->body.parameters) - std::ssize(stateOf(module))),
      module.inputNames,
      module.interface ? module.interface->inputContainers : std::span<const Container>());
}

std::vector<ModelPort> outputPortsOf(const Module& module) {
  return portsOf(
      static_cast<int>(std::ssize(module.main->body.results) - std::ssize(stateOf(module))),
      module.outputNames,
      module.interface ? module.interface->outputContainers : std::span<const Container>());
}

std::span<const State> stateOf(const Module& module) {
  return module.interface ? module.interface->state : std::span<const State>();
}

std::span<const ClassLabels> classLabelsOf(const Module& module) {
  return module.interface ? module.interface->classes : std::span<const ClassLabels>();
}

StatePlace placeOfState(const Module& module, int which) {
  const Region& body = module.main->body;
  const auto fromEnd = std::ssize(stateOf(module)) - which;
  return {static_cast<int>(std::ssize(body.parameters) - fromEnd),
          static_cast<int>(std::ssize(body.results) - fromEnd)};
}

Layout outermost(const Shape& shape, int axis) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return Layout::permuted(shape, order);
}

void checkInterface(const Module& module) {
  if (!module.interface) return;
  checkState(module);
  checkDefaults(module);
  const Region& body = module.main->body;
  std::vector<Value> parameters;
  for (const auto& parameter : body.parameters) parameters.push_back(parameter.get());
  checkContainers(module.interface->inputContainers, inputPortsOf(module),
                  std::span(parameters).first(parameters.size() - stateOf(module).size()));
  checkContainers(module.interface->outputContainers, outputPortsOf(module),
                  std::span(body.results).first(body.results.size() - stateOf(module).size()));
}

}  // namespace onnx2so::ir
