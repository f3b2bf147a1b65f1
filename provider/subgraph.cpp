#include "provider/subgraph.h"

#include <onnx/onnx_pb.h>

#include <cstring>
#include <fstream>
#include <set>

#include "driver/error.h"

namespace onnx2so::provider {
namespace {

using namespace ort;
using Tensor = onnx::TensorProto;

constexpr size_t kMostInlineBytes = size_t{1} << 30;
constexpr const char* kDataFile = "weights";

/// Null for what is no tensor, or has no known type.
const ShapeInfo* tensorInfoOf(const ValueInfo* value) {
  const TypeInfo* type = nullptr;
  own(kValueType(value, &type));
  return type != nullptr ? kCastTypeInfoToTensorInfo(type) : nullptr;
}

void describe(const ValueInfo* value, bool withType, onnx::ValueInfoProto& proto) {
  proto.set_name(kValueName(value));
  const ShapeInfo* info = withType ? tensorInfoOf(value) : nullptr;
  if (info == nullptr) return;
  auto& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(get<int>(kGetTensorElementType, info));
  if (!kHasShape(info)) return;
  const std::vector<int64_t> dims = dimsOf(info);
  std::vector<const char*> names(dims.size());
  call(kGetSymbolicDimensions, info, names.data(), names.size());
  auto& shape = *type.mutable_shape();
  for (size_t k = 0; k < dims.size(); ++k) {
    auto& dim = *shape.add_dim();
    if (dims[k] >= 0) {
      dim.set_dim_value(dims[k]);
    } else if (names[k] != nullptr && *names[k] != '\0') {
      dim.set_dim_param(names[k]);
    }
  }
}

template <class Number, class Field>
void addNumbers(const std::string& bytes, Field& field) {
  field.Resize(static_cast<int>(bytes.size() / sizeof(Number)), 0);
  std::ranges::copy(bytes, reinterpret_cast<char*>(field.mutable_data()));
}

class Writer {
 public:
  SerializedModel write(const Subgraph& subgraph) && {
    onnx::ModelProto model;
    model.set_ir_version(std::max<int64_t>(kIrVersion(subgraph.graph), 4));
    std::vector<const char*> domains(kOpsetCount(subgraph.graph));
    std::vector<int64_t> versions(domains.size());
    call(kGetOpsets, subgraph.graph, domains.data(), versions.data(), domains.size());
    for (size_t k = 0; k < domains.size(); ++k) {
      auto& opset = *model.add_opset_import();
      opset.set_domain(domains[k]);
      opset.set_version(versions[k]);
    }
    // In the order of their readers, so that equal graphs give equal bytes.
    Edges constants;
    std::set<const ValueInfo*> seen;
    for (const Node* node : subgraph.nodes) {
      for (const ValueInfo* value : readsOf(node))
        if (kIsConstantInitializer(value) && seen.insert(value).second) constants.push_back(value);
    }
    write(subgraph, constants, *model.mutable_graph());
    if (folder_ != nullptr && !data_.flush())
      throw driver::FileError(folder_->path(), "cannot write the model's weights in this folder");
    return {model.SerializeAsString(), folder_};
  }

 private:
  void write(const Subgraph& subgraph, const Edges& initializers, onnx::GraphProto& graph) {
    graph.set_name("subgraph");
    for (const ValueInfo* input : subgraph.inputs) describe(input, true, *graph.add_input());
    for (const ValueInfo* output : subgraph.outputs) describe(output, false, *graph.add_output());
    for (const ValueInfo* value : initializers) {
      Tensor& tensor = *graph.add_initializer();
      tensor.set_name(kValueName(value));
      write(kInitializerValue(value), tensor);
    }
    for (const Node* node : subgraph.nodes) write(node, *graph.add_node());
  }

  void write(const Node* node, onnx::NodeProto& proto) {
    proto.set_name(kNodeName(node));
    proto.set_op_type(kOperatorType(node));
    proto.set_domain(kDomain(node));
    for (const ValueInfo* value : kNodeInputs(node))
      proto.add_input(value ? kValueName(value) : "");
    for (const ValueInfo* value : kNodeOutputs(node))
      proto.add_output(value ? kValueName(value) : "");
    for (const Attribute* attribute : kNodeAttributes(node)) {
      if (kAttributeType(attribute) != AttributeType::Graph)
        write(attribute, *proto.add_attribute());
    }
    std::vector<const Graph*> graphs(kSubgraphCount(node));
    std::vector<const char*> names(graphs.size());
    if (!graphs.empty()) call(kGetSubgraphs, node, graphs.data(), graphs.size(), names.data());
    for (size_t k = 0; k < graphs.size(); ++k) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(names[k]);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      const Graph* graph = graphs[k];
      write({graph, kGraphNodes(graph), kGraphInputs(graph), kGraphOutputs(graph)},
            kGraphInitializers(graph), *attribute.mutable_g());
    }
  }

  void write(const Attribute* attribute, onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    proto.set_name(kAttributeName(attribute));
    const AttributeType type = kAttributeType(attribute);
    if (type == AttributeType::Tensor) {
      proto.set_type(Proto::TENSOR);
      return write(create<Value>(kAttributeTensor, attribute).get(), *proto.mutable_t());
    }
    const std::string bytes = contentsOf(attribute);
    if (type == AttributeType::String) {
      proto.set_type(Proto::STRING);
      proto.set_s(bytes);
    } else if (type == AttributeType::Strings) {
      proto.set_type(Proto::STRINGS);
      for (size_t at = 0; at < bytes.size(); at += std::strlen(&bytes[at]) + 1)
        proto.add_strings(&bytes[at]);
    } else if (type == AttributeType::Int || type == AttributeType::Ints) {
      addNumbers<int64_t>(bytes, *proto.mutable_ints());
      proto.set_type(type == AttributeType::Int ? Proto::INT : Proto::INTS);
    } else {
      addNumbers<float>(bytes, *proto.mutable_floats());
      proto.set_type(type == AttributeType::Float ? Proto::FLOAT : Proto::FLOATS);
    }
    if (type == AttributeType::Int) proto.set_i(proto.ints(0));
    if (type == AttributeType::Float) proto.set_f(proto.floats(0));
    if (proto.has_i()) proto.clear_ints();
    if (proto.has_f()) proto.clear_floats();
  }

  void write(const Value* value, Tensor& tensor) {
    const auto info = create<ShapeInfo>(kGetTensorTypeAndShape, value);
    tensor.set_data_type(get<int>(kGetTensorElementType, info.get()));
    size_t count = 1;
    for (const int64_t dim : dimsOf(info.get())) {
      tensor.add_dims(dim);
      count *= static_cast<size_t>(dim);
    }
    if (tensor.data_type() == Tensor::STRING) {
      for (std::string& text : stringsOf(value, count)) tensor.add_string_data(std::move(text));
      return;
    }
    const std::string_view bytes(static_cast<const char*>(kTensorData(value)), kTensorBytes(value));
    total_ += bytes.size();
    if (bytes.size() < 1024 || total_ <= kMostInlineBytes)
      return tensor.set_raw_data(bytes.data(), bytes.size());
    if (folder_ == nullptr) {
      folder_ = std::make_shared<driver::TemporaryFolder>();
      data_.open(folder_->path() / kDataFile, std::ios::binary);
    }
    tensor.set_data_location(Tensor::EXTERNAL);
    for (const auto& [key, text] : {std::pair<const char*, std::string>{"location", kDataFile},
                                    {"offset", std::to_string(data_.tellp())},
                                    {"length", std::to_string(bytes.size())}}) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(text);
    }
    data_ << bytes;
  }

  /// The bytes of all the tensors so far.
  size_t total_ = 0;
  std::shared_ptr<driver::TemporaryFolder> folder_;
  std::ofstream data_;
};

}  // namespace

Edges readsOf(const Node* node) {
  Edges values = kNodeInputs(node);
  std::erase(values, nullptr);
  Edges captured = kImplicitInputs(node);
  std::ranges::sort(captured, {}, [](const ValueInfo* x) { return std::string(kValueName(x)); });
  values.insert(values.end(), captured.begin(), captured.end());
  return values;
}

Edges writesOf(const Node* node) {
  Edges values = kNodeOutputs(node);
  std::erase(values, nullptr);
  return values;
}

bool isPlainTensor(const ValueInfo* value) {
  const ShapeInfo* info = tensorInfoOf(value);
  const int type = info != nullptr ? get<int>(kGetTensorElementType, info) : Tensor::UNDEFINED;
  return type >= Tensor::FLOAT && type <= Tensor::FLOAT8E5M2FNUZ && type != Tensor::STRING;
}

std::optional<std::vector<int64_t>> declaredDims(const ValueInfo* value) {
  const ShapeInfo* info = tensorInfoOf(value);
  return info != nullptr && kHasShape(info) ? std::optional(dimsOf(info)) : std::nullopt;
}

std::string contentsOf(const Attribute* attribute) {
  const AttributeType type = kAttributeType(attribute);
  size_t size = 0;
  // With no room it fails, but tells the size.
  own(kReadAttribute(attribute, type, nullptr, 0, &size));
  std::string bytes(size, '\0');
  require(kReadAttribute(attribute, type, bytes.data(), size, &size));
  return bytes;
}

Subgraph Subgraph::of(const Graph* graph, Nodes nodes) {
  const std::set<const Node*> inside(nodes.begin(), nodes.end());
  std::set<const ValueInfo*> wanted, known;
  for (const ValueInfo* output : kGraphOutputs(graph)) wanted.insert(output);
  for (const Node* node : kGraphNodes(graph))
    if (!inside.contains(node))
      std::ranges::copy(readsOf(node), std::inserter(wanted, wanted.end()));
  Subgraph subgraph{graph, std::move(nodes)};
  for (const Node* node : subgraph.nodes) {
    for (const ValueInfo* value : readsOf(node))
      if (known.insert(value).second && !kIsConstantInitializer(value))
        subgraph.inputs.push_back(value);
    for (const ValueInfo* value : writesOf(node)) {
      known.insert(value);
      if (wanted.contains(value)) subgraph.outputs.push_back(value);
    }
  }
  return subgraph;
}

SerializedModel serialize(const Subgraph& subgraph) { return Writer().write(subgraph); }

SerializedModel withOpenShapes(const SerializedModel& model, const std::vector<int32_t>& ranks) {
  onnx::ModelProto proto;
  proto.ParseFromString(model.bytes);
  auto rank = ranks.begin();
  for (onnx::ValueInfoProto& input : *proto.mutable_graph()->mutable_input()) {
    auto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    shape.clear_dim();
    while (shape.dim_size() < *rank) shape.add_dim();
    ++rank;
  }
  return {proto.SerializeAsString(), model.dataFolder};
}

}  // namespace onnx2so::provider
