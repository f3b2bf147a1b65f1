#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "frontend/causes.h"
#include "frontend/data_sizes.h"
#include "frontend/halves.h"
#include "frontend/model_io/input_ranks.h"
#include "frontend/proto/model.h"
#include "frontend/proto/node_order.h"
#include "frontend/random_streams.h"
#include "frontend/schema.h"
#include "ir/builder.h"

namespace onnx2so::frontend {

class EqualDims;
struct Operator;
struct Scope;

/// An attribute's value, and the scope in which it was written, whose values a graph may capture.
struct BoundAttribute {
  const onnx::AttributeProto* proto;
  const Scope* scope;
};
using BoundAttributes = std::map<std::string_view, BoundAttribute>;

/// What the main graph, or one call of a function, shares with its subgraphs.
struct Frame {
  Opsets opsets;
  /// What attribute references stand for.
  BoundAttributes attributes{};
  /// The node that called the function; null in the main graph.
  ir::OriginPtr caller{};
  /// Whether the function is ONNX's definition of an operator, and so no part of the model.
  bool isDefinition = false;
};

/// The named values of one graph. Null stands for an omitted argument of a function.
struct Scope {
  const Frame* frame;
  const Scope* parent = nullptr;
  std::unordered_map<std::string_view, ir::Value> values{};
  /// The outputs of the graph; none in a function.
  std::span<const std::string_view> outputs{};
};

/// A node with its inputs and attributes looked up.
struct NodeSite {
  const onnx::NodeProto& proto;
  const Scope& scope;
  const NodeOrder& order;
  int opset;
  ir::OriginPtr origin;
  /// Unset for a call of one of the model's functions.
  std::optional<Schema> schema{};
  /// Null where omitted.
  std::vector<ir::Value> inputs{};
  BoundAttributes attributes{};
};

using Nodes = std::span<const onnx::NodeProto* const>;

/// Walks graphs and functions, and has each node's operator build its IR. Calls are inlined.
class GraphImporter {
 public:
  GraphImporter(Model& model, ir::Builder& builder, EqualDims& equalDims, Progress& progress);

  /// See ImportOptions.
  bool prefersParallelForms = false;
  /// The inputs that are to be state.
  std::set<ir::Value> stateInputs;

  Model& model() const { return *model_; }
  ir::Builder& builder() const { return *builder_; }
  DataSizes& sizes() { return sizes_; }
  const Halves& halves() const { return halves_; }
  RandomStreams& random() { return random_; }
  int64_t nodesImported() const { return nodesImported_; }
  /// The value of a Bool with one element, if it is known where nodes are now being imported.
  std::optional<bool> truthOf(ir::Tensor condition) const;

  /// Imports what `wanted` needs of the model's graph, whose inputs `scope` holds, but for the
  /// `unsupported` operators. Throws one error for `causes` and all those that it adds to them.
  std::vector<ir::Value> importMainGraph(Scope scope, const Names& wanted,
                                         const std::set<std::string>& unsupported, Causes& causes);
  /// The same for the graph in an attribute, which stops at the first error.
  std::vector<ir::Value> importGraph(const onnx::GraphProto& graph, Scope scope,
                                     const Names& wanted);
  std::vector<ir::Value> call(const onnx::FunctionProto& function, const NodeSite& site);
  /// Makes what is built from now on belong to this node.
  void resume(const NodeSite& site);

  /// Tells error messages that `parameter` is the model's input `name`.
  void nameInput(ir::Value parameter, std::string name) { inputs_[parameter] = std::move(name); }
  /// The names of the model's inputs that `value` is computed from, sorted.
  std::vector<std::string> inputsBehind(ir::Value value) const;

  /// What nodes have had to tell the user. A node in an unrolled loop says its note once.
  void addNote(std::string note) { notes_.insert(std::move(note)); }
  const std::set<std::string>& notes() const { return notes_; }

 private:
  struct Assumption {
    ir::Scalar condition;
    bool truth;
  };

  void addInitializers(const onnx::GraphProto& graph, const NodeOrder& order, Scope& scope);
  std::vector<ir::Value> importNodes(Nodes nodes, const NodeOrder& order, Scope& scope,
                                     const Names& wanted);
  /// Imports the first of `nodes`, and any others that must go with it. Returns how many.
  size_t importFirst(Nodes nodes, const NodeOrder& order, Scope& scope, const Names& wanted);
  /// Imports the first of `nodes`, whose ranks depend on `condition`, and as many of the others as
  /// it takes to make ranks static again. Returns how many, or 0 if none will do.
  size_t fork(ir::Tensor condition, Nodes nodes, const NodeOrder& order, Scope& scope,
              const Names& wanted);
  void importNode(const onnx::NodeProto& node, const NodeOrder& order, Scope& scope);
  std::vector<ir::Value> dispatch(NodeSite& site);
  std::vector<ir::Value> importOperator(const Operator& row, const NodeSite& site);
  std::vector<ir::Value> importWithStrings(const Operator& row, const NodeSite& site);
  bool widensHalves(const Operator& row, const NodeSite& site) const;

  Model* model_;
  ir::Builder* builder_;
  EqualDims* equalDims_;
  Progress* progress_;
  std::unordered_map<ir::Value, std::string> inputs_;
  DataSizes sizes_;
  Halves halves_;
  RandomStreams random_;
  std::vector<Assumption> assumed_;
  std::set<std::string> notes_;
  int64_t nodeLimit_;
  int64_t nodesImported_ = 0;
  int64_t forkBudgetEnd_ = 0;
  int depth_ = 0;
};

}  // namespace onnx2so::frontend
