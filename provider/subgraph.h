// Some of the nodes of onnxruntime's graph, and the ONNX model that computes the same.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/files.h"
#include "provider/api.h"

namespace onnx2so::provider {

using Nodes = std::vector<const ort::Node*>;
using Edges = std::vector<const ort::ValueInfo*>;

/// With those that its graphs capture, and without those that it omits.
Edges readsOf(const ort::Node* node);
Edges writesOf(const ort::Node* node);

/// Whether onnxruntime and a library lay it out alike.
bool isPlainTensor(const ort::ValueInfo* value);

/// With -1 for a dynamic dimension. Nothing if it is no tensor, or its rank is not known.
std::optional<std::vector<int64_t>> declaredDims(const ort::ValueInfo* value);

/// The bytes of a number, a string or a list of either. Each string of a list ends in a zero.
std::string contentsOf(const ort::Attribute* attribute);

struct Subgraph {
  const ort::Graph* graph;
  /// In topological order.
  Nodes nodes;
  /// Constant initializers are not among the inputs.
  Edges inputs{}, outputs{};

  /// Its ports are the values that pass between `nodes` and the rest of `graph`.
  static Subgraph of(const ort::Graph* graph, Nodes nodes);
};

struct SerializedModel {
  std::string bytes;
  /// It has the weights that one protobuf could not hold.
  std::shared_ptr<driver::TemporaryFolder> dataFolder;
};

SerializedModel serialize(const Subgraph& subgraph);

/// The same model, but its inputs have these ranks and any sizes.
SerializedModel withOpenShapes(const SerializedModel& model, const std::vector<int32_t>& ranks);

}  // namespace onnx2so::provider
