#include "driver/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "driver/manifest.h"
#include "ir/error.h"
#include "ir/model/interface.h"
#include "ir/model/size_names.h"
#include "support/suggestion.h"

namespace onnx2so::driver {
namespace {

using ir::DType;

constexpr std::pair<DType, onnx2so_type> kApiTypes[] = {
    {DType::Bool, ONNX2SO_BOOL},
    {DType::I8, ONNX2SO_INT8},
    {DType::I16, ONNX2SO_INT16},
    {DType::I32, ONNX2SO_INT32},
    {DType::I64, ONNX2SO_INT64},
    {DType::U8, ONNX2SO_UINT8},
    {DType::U16, ONNX2SO_UINT16},
    {DType::U32, ONNX2SO_UINT32},
    {DType::U64, ONNX2SO_UINT64},
    {DType::F16, ONNX2SO_FLOAT16},
    {DType::BF16, ONNX2SO_BFLOAT16},
    {DType::F32, ONNX2SO_FLOAT32},
    {DType::F64, ONNX2SO_FLOAT64},
    {DType::F8E4M3FN, ONNX2SO_FLOAT8E4M3FN},
    {DType::F8E4M3FNUZ, ONNX2SO_FLOAT8E4M3FNUZ},
    {DType::F8E5M2, ONNX2SO_FLOAT8E5M2},
    {DType::F8E5M2FNUZ, ONNX2SO_FLOAT8E5M2FNUZ},
    {DType::U4, ONNX2SO_UINT4},
    {DType::I4, ONNX2SO_INT4},
    {DType::F4E2M1, ONNX2SO_FLOAT4E2M1},
    {DType::F8E8M0, ONNX2SO_FLOAT8E8M0},
    {DType::U2, ONNX2SO_UINT2},
    {DType::I2, ONNX2SO_INT2},
    {DType::F6E2M3, ONNX2SO_FLOAT6E2M3},
    {DType::F6E3M2, ONNX2SO_FLOAT6E3M2},
};

DType elementOf(const onnx2so_tensor_info& info) {
  const onnx2so_type stored = info.type == ONNX2SO_STRING ? ONNX2SO_INT64 : info.type;
  for (const auto& [element, type] : kApiTypes)
    if (type == stored && info.kind <= ONNX2SO_KIND_OPTIONAL_SEQUENCE) return element;
  throw CompileError(fmt::format("'{}' has a type that only a newer onnx2so knows", info.name));
}

std::vector<Port> portsOf(const std::vector<const onnx2so_tensor_info*>& tensors) {
  std::vector<Port> ports;
  for (const onnx2so_tensor_info* info : tensors) {
    Port& port = ports.emplace_back(Port{info->name, elementOf(*info), {}});
    port.kind = {.isSequence = info->kind == ONNX2SO_KIND_SEQUENCE ||
                               info->kind == ONNX2SO_KIND_OPTIONAL_SEQUENCE,
                 .isOptional = info->kind >= ONNX2SO_KIND_OPTIONAL_TENSOR};
    port.holdsStrings = info->type == ONNX2SO_STRING;
    if (port.kind.isSequence) port.length = {port.name + "_length", {0, ir::kMaxDimension}};
    for (int i = 0; i < info->rank; ++i)
      port.dims.push_back({info->dim_names[i], {info->min_shape[i], info->max_shape[i]}});
  }
  return ports;
}

std::vector<Port> portsOf(std::span<const ir::ModelPort> modelPorts,
                          std::span<const std::string> names, const auto& values,
                          const ir::SizeNames& sizeNames) {
  const auto dimensionOf = [&](ir::Index dim) {
    return Dimension{dim.isConstant() ? "" : sizeNames.of(dim), dim.bounds()};
  };
  ONNX2SO_CHECK(names.size() == values.size());
  std::vector<Port> ports;
  for (const ir::ModelPort& source : modelPorts) {
    const ir::Container* container = source.container;
    const ir::TensorType& type = values[source.data()]->tensorType();
    Port& port = ports.emplace_back(Port{names[source.first], type.element, {}});
    port.holdsStrings = source.holdsStrings();
    for (const ir::Index dim : source.hasTable() ? container->itemShape : type.shape)
      port.dims.push_back(dimensionOf(dim));
    port.hasDefault = source.hasDefault();
    if (!source.hasTable() || port.hasDefault) continue;
    port.kind = {container->isSequence, container->isOptional};
    port.length = dimensionOf(values[source.data() + ir::Container::Table]->tensorType().shape[0]);
  }
  return ports;
}

}  // namespace

Signature signatureOf(const Library& library) {
  std::vector<Port> inputs = portsOf(library.inputs());
  for (Port& port : portsOf(library.defaults())) {
    port.kind = {};
    port.hasDefault = true;
    inputs.push_back(std::move(port));
  }
  return {std::move(inputs), portsOf(library.outputs()), portsOf(library.state())};
}

Signature signatureOf(const ir::Module& module) {
  const ir::Region& body = module.main->body;
  std::vector<ir::ModelPort> state;
  for (size_t k = body.parameters.size() - stateOf(module).size(); k < body.parameters.size(); ++k)
    state.push_back({static_cast<int>(k), nullptr});
  const ir::SizeNames names(module);
  return {portsOf(inputPortsOf(module), module.inputNames, body.parameters, names),
          portsOf(outputPortsOf(module), module.outputNames, body.results, names),
          portsOf(state, module.inputNames, body.parameters, names)};
}

ExposedState exposedStateOf(const Library& library) {
  ExposedState exposed;
  if (library.entries().size() == 1) return exposed;
  const std::vector<Port> all = portsOf(library.state());
  const auto role = roleInManifest(library.api().manifest()).value_or(frontend::EntryRole());
  for (const ir::SharedState& state : role.state) {
    const size_t index = std::ranges::find(all, state.name, &Port::name) - all.begin();
    if (state.isKept()) exposed.inputs.push_back(index);
    if (state.sharing.isOverwritten) exposed.outputs.push_back(index);
  }
  return exposed;
}

Signature exposedSignatureOf(const Library& library) {
  Signature signature = signatureOf(library);
  const auto [inputs, outputs] = exposedStateOf(library);
  for (const size_t index : inputs | std::views::reverse)
    signature.inputs.insert(signature.inputs.begin(), signature.state[index]);
  if (outputs.empty()) return signature;
  const frontend::EntryRole role = *roleInManifest(library.api().manifest());
  for (const size_t index : outputs | std::views::reverse) {
    Port& port = *signature.outputs.insert(signature.outputs.begin(), signature.state[index]);
    port.name = std::ranges::find(role.state, port.name, &ir::SharedState::name)->output;
  }
  return signature;
}

size_t findInput(std::span<const Port> inputs, const std::string& name) {
  const auto found = std::ranges::find(inputs, name, &Port::name);
  if (found != inputs.end()) return found - inputs.begin();
  std::vector<std::string_view> names;
  for (const Port& input : inputs) names.emplace_back(input.name);
  CompileError error(fmt::format("the model has no input '{}'{}", name, didYouMean(name, names)));
  for (const Port& input : inputs)
    error.details.push_back(fmt::format("note: it has '{}', {}", input.name, typeText(input)));
  error.details.push_back(
      fmt::format("help: if it has an initializer, --feed {} makes it an input", name));
  throw error;
}

std::optional<std::string> mapAt(std::span<const Port> inputs, size_t input) {
  const std::string& keys = inputs[input].name;
  if (input + 1 == inputs.size() || !keys.ends_with(ir::kKeysSuffix)) return std::nullopt;
  std::string name = keys.substr(0, keys.size() - ir::kKeysSuffix.size());
  if (inputs[input + 1].name != name + std::string(ir::kValuesSuffix)) return std::nullopt;
  return name;
}

onnx2so_type apiTypeOf(DType element) {
  for (const auto& [known, type] : kApiTypes)
    if (known == element) return type;
  ONNX2SO_UNREACHABLE();
}

std::string_view elementName(const Port& port) {
  return port.holdsStrings ? "string" : ir::nameOf(port.element);
}

std::string typeText(const Port& port) {
  std::vector<std::string> dims;
  for (const Dimension& dim : port.dims)
    dims.push_back(dim.isFixed() ? std::to_string(dim.bounds.low) : dim.name);
  return fmt::format("{}{}{}[{}]{}", port.kind.isOptional ? "optional " : "",
                     port.kind.isSequence ? "sequence of " : "", elementName(port),
                     fmt::join(dims, ", "), port.hasDefault ? " with default" : "");
}

std::string typeText(const ir::Array& array) {
  return fmt::format("{}[{}]", ir::nameOf(array.element()), fmt::join(array.dims(), ", "));
}

std::string typeText(const ir::PortValue& value) {
  if (value.kind() == ir::PortValue::Kind::None) return "none";
  if (!value.isTensor()) return fmt::format("sequence of {}", value.items().size());
  if (!value.holdsStrings()) return typeText(value.tensor());
  return fmt::format("string[{}]", fmt::join(value.tensor().dims(), ", "));
}

std::string kindText(ir::PortKind kind) {
  return fmt::format("{}{}", kind.isOptional ? "optional " : "",
                     kind.isSequence ? "sequence" : "tensor");
}

}  // namespace onnx2so::driver
