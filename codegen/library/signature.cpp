#include "codegen/library/signature.h"

#include <algorithm>
#include <unordered_set>

#include "ir/error.h"
#include "ir/model/namesakes.h"
#include "ir/symbols.h"

namespace onnx2so::codegen {
namespace {

void markContainers(std::span<Signature::Port> ports, std::span<const ir::ModelPort> modelPorts) {
  for (const ir::ModelPort& port : modelPorts) {
    Signature::Port &first = ports[port.first], &data = ports[port.data()];
    if (port.hasTable()) data.container = port.container;
    if (!port.holdsStrings()) continue;
    first.isPool = data.holdsStrings = true;
    data.name = first.name;
  }
}

void nameDimensions(std::span<Signature::Port> ports, const ir::SizeNames& names) {
  for (Signature::Port& port : ports) {
    for (const ir::Index size : port.container ? port.container->itemShape : port.type.shape)
      port.dimNames.push_back(names.of(size));
  }
}

}  // namespace

Signature signatureOf(const ir::Module& module) {
  const ir::Region& body = module.main->body;
  Signature signature;
  std::unordered_set<ir::Index> seen;
  for (int input = 0; input < std::ssize(body.parameters); ++input) {
    const ir::TensorType& type = body.parameters[input]->tensorType();
    signature.inputs.push_back({module.inputNames.at(input), type});
    for (int axis = 0; axis < type.rank(); ++axis) {
      const ir::Index size = type.shape[axis];
      if (size.isConstant() || !seen.insert(size).second) continue;
      ONNX2SO_CHECK(isSymbol(size));
      signature.symbols.push_back({size, input, axis});
    }
  }
  for (size_t output = 0; output < body.results.size(); ++output) {
    Signature::Port port{module.outputNames.at(output), body.results[output]->tensorType()};
    port.followsFromNames = true;
    forEachSymbol(port.type, [&](ir::Index symbol) {
      port.dependsOnData |= !seen.contains(symbol);
      port.followsFromNames &= seen.contains(symbol) || asDeclared(symbol) != symbol;
    });
    signature.outputs.push_back(std::move(port));
  }
  markContainers(signature.inputs, inputPortsOf(module));
  markContainers(signature.outputs, outputPortsOf(module));
  const ir::SizeNames names(module);
  nameDimensions(signature.inputs, names);
  nameDimensions(signature.outputs, names);
  signature.inventedNames = names.invented();
  for (int which = 0; const ir::State& state : stateOf(module)) {
    const auto [parameter, result] = placeOfState(module, which++);
    Signature::Port &input = signature.inputs[parameter], &output = signature.outputs[result];
    input.isState = output.isState = true;
    input.growsAlong = output.growsAlong = state.growsAlong;
    if (!state.growsAlong || !body.results[result]->is<ir::Concat>()) continue;
    forEachSymbol(output.type, [&](ir::Index symbol) {
      const auto found = std::ranges::find(signature.symbols, symbol, &Signature::Symbol::index);
      if (found != signature.symbols.end()) found->sizesState = true;
    });
  }
  return signature;
}

std::vector<size_t> modelPortsIn(std::span<const Signature::Port> ports) {
  std::vector<size_t> firsts;
  for (size_t i = 0; i < ports.size() && !ports[i].isState;
       i += ports[i].container ? ports[i].container->partCount() : 1)
    firsts.push_back(i);
  return firsts;
}

int32_t publicKind(const Signature::Port& port) {
  if (port.container == nullptr) return ONNX2SO_KIND_TENSOR;
  if (!port.container->isOptional) return ONNX2SO_KIND_SEQUENCE;
  return port.container->isSequence ? ONNX2SO_KIND_OPTIONAL_SEQUENCE : ONNX2SO_KIND_OPTIONAL_TENSOR;
}

void writeInfo(Image& image, onnx2so_tensor_info& info, int32_t kind, const std::string& name,
               const ir::TensorType& type, std::span<const std::string> dimNames) {
  const auto isBounded = [](const ir::Atom* symbol) {
    return symbol->bounds.high < ir::kMaxDimension;
  };
  info.struct_size = sizeof info;
  info.kind = kind;
  info.type = publicType(type.element).number;
  info.rank = type.rank();
  image.setString(info.name, name);
  for (size_t axis = 0; const ir::Index size : type.shape) {
    const auto [low, high] = size.bounds();
    // A formula's bound may come from no more than the limit on all dimensions.
    const bool bounded = size.isConstant() || std::ranges::all_of(size.variables(), isBounded);
    image.append(info.shape) = size.constant().value_or(-1);
    image.setString(image.append(info.dim_names), size.isConstant() ? "" : dimNames[axis]);
    image.append(info.min_shape) = std::max<int64_t>(low, 0);
    image.append(info.max_shape) = bounded ? high : INT64_MAX;
    ++axis;
  }
}

PublicType publicType(const Signature::Port& port) {
  if (port.holdsStrings) return {ONNX2SO_STRING, "ONNX2SO_STRING", "onnx2so_string"};
  return publicType(port.type.element);
}

PublicType publicType(ir::DType type) {
  switch (type) {
    case ir::DType::Bool: return {ONNX2SO_BOOL, "ONNX2SO_BOOL", "uint8_t"};
    case ir::DType::I8: return {ONNX2SO_INT8, "ONNX2SO_INT8", "int8_t"};
    case ir::DType::I16: return {ONNX2SO_INT16, "ONNX2SO_INT16", "int16_t"};
    case ir::DType::I32: return {ONNX2SO_INT32, "ONNX2SO_INT32", "int32_t"};
    case ir::DType::I64: return {ONNX2SO_INT64, "ONNX2SO_INT64", "int64_t"};
    case ir::DType::U8: return {ONNX2SO_UINT8, "ONNX2SO_UINT8", "uint8_t"};
    case ir::DType::U16: return {ONNX2SO_UINT16, "ONNX2SO_UINT16", "uint16_t"};
    case ir::DType::U32: return {ONNX2SO_UINT32, "ONNX2SO_UINT32", "uint32_t"};
    case ir::DType::U64: return {ONNX2SO_UINT64, "ONNX2SO_UINT64", "uint64_t"};
    case ir::DType::F16: return {ONNX2SO_FLOAT16, "ONNX2SO_FLOAT16", "uint16_t"};
    case ir::DType::BF16: return {ONNX2SO_BFLOAT16, "ONNX2SO_BFLOAT16", "uint16_t"};
    case ir::DType::F32: return {ONNX2SO_FLOAT32, "ONNX2SO_FLOAT32", "float"};
    case ir::DType::F64: return {ONNX2SO_FLOAT64, "ONNX2SO_FLOAT64", "double"};
    case ir::DType::F8E4M3FN: return {ONNX2SO_FLOAT8E4M3FN, "ONNX2SO_FLOAT8E4M3FN", "uint8_t"};
    case ir::DType::F8E4M3FNUZ:
      return {ONNX2SO_FLOAT8E4M3FNUZ, "ONNX2SO_FLOAT8E4M3FNUZ", "uint8_t"};
    case ir::DType::F8E5M2: return {ONNX2SO_FLOAT8E5M2, "ONNX2SO_FLOAT8E5M2", "uint8_t"};
    case ir::DType::F8E5M2FNUZ:
      return {ONNX2SO_FLOAT8E5M2FNUZ, "ONNX2SO_FLOAT8E5M2FNUZ", "uint8_t"};
    case ir::DType::U4: return {ONNX2SO_UINT4, "ONNX2SO_UINT4", "uint8_t"};
    case ir::DType::I4: return {ONNX2SO_INT4, "ONNX2SO_INT4", "uint8_t"};
    case ir::DType::F4E2M1: return {ONNX2SO_FLOAT4E2M1, "ONNX2SO_FLOAT4E2M1", "uint8_t"};
    case ir::DType::F8E8M0: return {ONNX2SO_FLOAT8E8M0, "ONNX2SO_FLOAT8E8M0", "uint8_t"};
    case ir::DType::U2: return {ONNX2SO_UINT2, "ONNX2SO_UINT2", "uint8_t"};
    case ir::DType::I2: return {ONNX2SO_INT2, "ONNX2SO_INT2", "uint8_t"};
    case ir::DType::F6E2M3: return {ONNX2SO_FLOAT6E2M3, "ONNX2SO_FLOAT6E2M3", "uint8_t"};
    case ir::DType::F6E3M2: return {ONNX2SO_FLOAT6E3M2, "ONNX2SO_FLOAT6E3M2", "uint8_t"};
  }
  ONNX2SO_UNREACHABLE();
}

}  // namespace onnx2so::codegen
