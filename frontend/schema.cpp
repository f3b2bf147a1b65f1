#include "frontend/schema.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <climits>

#include "frontend/fail.h"
#include "frontend/proto/element_type.h"
#include "frontend/prototype.h"
#include "frontend/strings/strings.h"

namespace onnx2so::frontend {
namespace {

using Formal = onnx::OpSchema::FormalParameter;

/// A row serves every later version of its operator until another takes over, so a model of a later
/// opset than these is refused, whatever libonnx knows. To raise them:
///
///  1. Raise ONNX's version in cmake/provide_libonnx.sh, cmake/dependencies.cmake, dev and
///     requirements-dev.txt.
///  2. Run `build/tests/frontend_tests --gtest_filter='Opsets.*'`. It lists each version of a
///     schema that has no row, or whose row has not been checked against it.
///  3. Read what changed with `python -m tools.schema_changes OPSET`. A version that only takes
///     more types needs nothing. For the others, add a row or change the function.
///  4. Raise the number here, and run `./dev conformance` and `./dev pages`.
constexpr std::pair<std::string_view, int> kCheckedOpsets[] = {
    {"", 29},
    {"ai.onnx.ml", 5},
    {"ai.onnx.preview", 1},
};

/// The last formal parameter stands for all further inputs.
const Formal& formalOf(const onnx::OpSchema& schema, size_t which) {
  return schema.inputs()[std::min(which, schema.inputs().size() - 1)];
}

const Formal& outputOf(const onnx::OpSchema& schema, size_t which) {
  return schema.outputs()[std::min(which, schema.outputs().size() - 1)];
}

/// The operators that take sequences, optionals or maps tell their kinds apart themselves.
bool accepts(const Formal& formal, ir::Value value) {
  const auto allows = [&](std::string_view start) {
    return std::ranges::any_of(formal.GetTypes(),
                               [&](onnx::DataType allowed) { return allowed->starts_with(start); });
  };
  if (isStringTensor(value)) return allows("tensor(string)");
  if (isMap(value)) return allows("map(");
  if (!value->type.isTensor()) return allows("seq(") || allows("optional(");
  return allows(fmt::format("tensor({})", onnxNameOf(codeOf(value->tensorType().element))));
}

std::string_view describe(ir::Value value) {
  if (isStringTensor(value)) return "string";
  if (isMap(value)) return "map";
  return value->type.isTensor() ? ir::nameOf(value->tensorType().element) : "sequence or optional";
}

onnx::TypeProto typeProtoOf(ir::Value value) {
  onnx::TypeProto proto;
  if (value == nullptr) return proto;
  proto.mutable_tensor_type()->set_elem_type(codeOf(value->tensorType().element));
  onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const ir::Index size : value->tensorType().shape) {
    auto& dim = *shape.add_dim();
    if (size.isConstant()) dim.set_dim_value(size.value());
  }
  return proto;
}

}  // namespace

int newestOpset(std::string_view domain) {
  for (const auto& [name, opset] : kCheckedOpsets) {
    if (name == canonicalDomain(domain)) return opset;
  }
  return INT_MAX;
}

std::map<std::string, int> standardOperators() {
  std::map<std::string, int> firstOpsets;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    const std::string prefix = schema.domain().empty() ? "" : schema.domain() + ".";
    int& first = firstOpsets.emplace(prefix + schema.Name(), schema.SinceVersion()).first->second;
    first = std::min(first, schema.SinceVersion());
  }
  return firstOpsets;
}

std::optional<Schema> Schema::find(const onnx::NodeProto& node, int opset) {
  const onnx::OpSchema* schema = schemaFromPrototype(operatorNameOf(node), opset);
  if (schema == nullptr) {
    schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset,
                                            std::string(canonicalDomain(node.domain())));
  }
  return schema == nullptr ? std::nullopt : std::optional(Schema(*schema));
}

void Schema::check(std::span<const ir::Value> inputs, int outputCount) const {
  if (std::ssize(inputs) < schema_->min_input()) {
    fail("the input '{}' is missing", formalOf(*schema_, inputs.size()).GetName());
  }
  if (std::ssize(inputs) > schema_->max_input()) {
    fail("the node has {} inputs, and the operator takes at most {}", inputs.size(),
         schema_->max_input());
  }
  if (outputCount > schema_->max_output()) {
    fail("the node has {} outputs, and the operator gives at most {}", outputCount,
         schema_->max_output());
  }
  std::map<std::string_view, std::string_view> bound;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Formal& formal = formalOf(*schema_, i);
    if (inputs[i] == nullptr) {
      if (formal.GetOption() == onnx::OpSchema::Optional) continue;
      fail("the input '{}' is missing", formal.GetName());
    }
    const std::string_view type = describe(inputs[i]);
    if (!accepts(formal, inputs[i])) {
      fail("the input '{}' cannot be of type {}", formal.GetName(), type);
    }
    const std::string_view expected = bound.emplace(formal.GetTypeStr(), type).first->second;
    if (formal.GetIsHomogeneous() && type != expected) {
      fail("the input '{}' is of type {}, but an earlier input makes that {}", formal.GetName(),
           type, expected);
    }
  }
}

std::optional<ir::DType> Schema::outputElement(int which, std::span<const ir::Value> inputs) const {
  const Formal& output = outputOf(*schema_, which);
  for (size_t i = 0; i < inputs.size() && output.GetIsHomogeneous(); ++i) {
    const bool isTensor = inputs[i] != nullptr && inputs[i]->type.isTensor();
    if (isTensor && formalOf(*schema_, i).GetTypeStr() == output.GetTypeStr())
      return inputs[i]->tensorType().element;
  }
  const bool isOmitted =
      std::ranges::count(schema_->inputs(), output.GetTypeStr(), &Formal::GetTypeStr) > 0;
  if (!isOmitted || inputs[0] == nullptr || !inputs[0]->type.isTensor()) return std::nullopt;
  return inputs[0]->tensorType().element;
}

bool Schema::mayGiveStrings(int output) const {
  return std::ranges::any_of(outputOf(*schema_, output).GetTypes(), [](onnx::DataType allowed) {
    return allowed->find("string") != std::string::npos;
  });
}

const std::string& Schema::inputName(int which) const {
  return formalOf(*schema_, which).GetName();
}

bool Schema::takes(const onnx::AttributeProto& attribute) const {
  const auto found = schema_->attributes().find(attribute.name());
  return found != schema_->attributes().end() && found->second.type == attribute.type();
}

const onnx::AttributeProto* Schema::defaultOf(const std::string& attribute) const {
  const auto found = schema_->attributes().find(attribute);
  if (found == schema_->attributes().end() || !found->second.default_value.has_type()) {
    return nullptr;
  }
  return &found->second.default_value;
}

onnx::FunctionProto Schema::definition(const onnx::NodeProto& node,
                                       std::span<const ir::Value> inputs, int opset) const {
  onnx::FunctionProto function;
  if (schema_->HasFunction()) {
    const onnx::FunctionProto* fixed = schema_->GetFunction(opset);
    if (fixed == nullptr) fail("ONNX gives no definition of the operator in this opset");
    function = *fixed;
  } else {
    std::vector<onnx::TypeProto> types;
    for (const ir::Value input : inputs) types.push_back(typeProtoOf(input));
    if (!schema_->BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types),
                                                function, opset)) {
      fail("ONNX gives no definition of the operator for these inputs and attributes");
    }
  }
  for (const auto& [name, attribute] : schema_->attributes()) {
    if (const onnx::AttributeProto* value = defaultOf(name)) {
      *function.add_attribute_proto() = *value;
    }
  }
  return function;
}

}  // namespace onnx2so::frontend
