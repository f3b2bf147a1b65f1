#include "frontend/graph_importer.h"

#include <algorithm>
#include <unordered_set>

#include "frontend/control/branch.h"
#include "frontend/fail.h"
#include "frontend/model_io/equal_dims.h"
#include "frontend/onnx_node.h"
#include "frontend/operators/table.h"
#include "frontend/proto/sparse_tensor.h"
#include "frontend/strings/initializers.h"
#include "frontend/strings/movement.h"
#include "frontend/strings/operators.h"

namespace onnx2so::frontend {
namespace {

/// How deeply calls and subgraphs may nest, which is what the importer recurses on.
constexpr int kMaxDepth = 64;
/// Calls and unrolled loops may make this many nodes, and more for each that the file holds.
constexpr int64_t kFreeNodes = 200000;
constexpr int64_t kNodesPerWrittenNode = 20;

int64_t countNodes(const Repeated<onnx::NodeProto>& nodes) {
  int64_t count = nodes.size();
  for (const onnx::NodeProto& node : nodes) {
    for (const onnx::AttributeProto& attribute : node.attribute())
      count += countNodes(attribute.g().node());
  }
  return count;
}

ir::Value lookUp(const Scope& innermost, std::string_view name) {
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
    const auto found = scope->values.find(name);
    if (found != scope->values.end()) return found->second;
  }
  fail("nothing defines the value '{}'", name);
}

/// A reference to an attribute that the caller did not give is as if it were not there.
BoundAttributes attributesOf(const onnx::NodeProto& node, const Scope& scope) {
  BoundAttributes attributes;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    const std::string& reference = attribute.ref_attr_name();
    if (reference.empty()) {
      attributes[attribute.name()] = {&attribute, &scope};
    } else if (scope.frame->attributes.contains(reference)) {
      attributes[attribute.name()] = scope.frame->attributes.at(reference);
    }
  }
  return attributes;
}

ir::OriginPtr originOf(const onnx::NodeProto& node, const Frame& frame) {
  if (frame.isDefinition) return frame.caller;
  std::string name = frame.caller ? frame.caller->name + "/" + labelOf(node) : labelOf(node);
  return std::make_shared<ir::Origin>(ir::Origin{std::move(name), operatorNameOf(node)});
}

/// One that holds nothing if the node lacks it.
const onnx::AttributeProto& attributeNamed(const NodeSite& site, std::string_view name) {
  const auto found = site.attributes.find(name);
  return found != site.attributes.end() ? *found->second.proto
                                        : onnx::AttributeProto::default_instance();
}

/// Enclosing nodes follow the one at fault, and notes follow them all.
void addLocation(CompileError& error, const NodeSite& site) {
  if (site.scope.frame->isDefinition) return;
  const auto isLocation = [](const std::string& line) { return line.starts_with("in node"); };
  error.details.insert(std::ranges::find_if_not(error.details, isLocation),
                       fmt::format("in node '{}' ({}, opset {})", labelOf(site.proto),
                                   site.origin->kind, site.opset));
}

}  // namespace

GraphImporter::GraphImporter(Model& model, ir::Builder& builder, EqualDims& equalDims,
                             Progress& progress)
    : model_(&model),
      builder_(&builder),
      equalDims_(&equalDims),
      progress_(&progress),
      sizes_(builder),
      halves_(builder),
      nodeLimit_(kFreeNodes + kNodesPerWrittenNode * countNodes(model.graph().node())) {}

std::vector<ir::Value> GraphImporter::importGraph(const onnx::GraphProto& graph, Scope scope,
                                                  const Names& wanted) {
  const NodeOrder order = orderNodes(graph.node(), wanted);
  scope.outputs = wanted;
  addInitializers(graph, order, scope);
  std::vector<ir::Value> results;
  const auto import = [&] { results = importNodes(order.nodes, order, scope, wanted); };
  // Only a branch has no inputs.
  graph.input().empty() ? equalDims_->inBranch(graph, import) : equalDims_->inBody(import);
  return results;
}

void GraphImporter::addInitializers(const onnx::GraphProto& graph, const NodeOrder& order,
                                    Scope& scope) {
  for (const onnx::SparseTensorProto& sparse : graph.sparse_initializer()) {
    const std::string& name = sparse.values().name();
    if (!order.used.contains(name) || scope.values.contains(name)) continue;
    scope.values[name] = builder_->constant(readSparse(sparse, *model_)).value();
  }
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (!order.used.contains(tensor.name()) || scope.values.contains(tensor.name())) continue;
    scope.values[tensor.name()] = constantOf(*builder_, *model_, tensor);
  }
}

std::vector<ir::Value> GraphImporter::call(const onnx::FunctionProto& function,
                                           const NodeSite& site) {
  if (std::ssize(site.inputs) > function.input_size()) {
    fail("the node has {} inputs, and the function takes {}", site.inputs.size(),
         function.input_size());
  }
  Frame frame{Opsets(function.opset_import()), site.attributes, site.origin,
              site.schema.has_value()};
  Scope scope{&frame};
  for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
    frame.attributes.insert({fallback.name(), {&fallback, &scope}});
  }
  for (int i = 0; i < function.input_size(); ++i) {
    scope.values[function.input(i)] = i < std::ssize(site.inputs) ? site.inputs[i] : nullptr;
  }
  // A definition computes an optional output only if the node names it.
  Names outputs = outputNamesOf(function);
  int named = site.proto.output_size();
  while (named > 0 && site.proto.output(named - 1).empty()) --named;
  if (named < std::ssize(outputs)) outputs.resize(named);
  const NodeOrder order = orderNodes(function.node(), outputs);
  return importNodes(order.nodes, order, scope, outputs);
}

std::vector<ir::Value> GraphImporter::importNodes(Nodes nodes, const NodeOrder& order, Scope& scope,
                                                  const Names& wanted) {
  while (!nodes.empty()) nodes = nodes.subspan(importFirst(nodes, order, scope, wanted));
  std::vector<ir::Value> results;
  for (const std::string_view name : wanted) {
    results.push_back(equalDims_->restated(lookUp(scope, name)));
    if (results.back() == nullptr) fail("the result '{}' is an omitted input", name);
  }
  return results;
}

size_t GraphImporter::importFirst(Nodes nodes, const NodeOrder& order, Scope& scope,
                                  const Names& wanted) {
  try {
    importNode(*nodes.front(), order, scope);
    return 1;
  } catch (const RanksDiffer& error) {
    const size_t count = error.condition ? fork(*error.condition, nodes, order, scope, wanted) : 0;
    if (count == 0) throw;
    return count;
  }
}

void GraphImporter::importNode(const onnx::NodeProto& node, const NodeOrder& order, Scope& scope) {
  NodeSite site{node, scope, order, scope.frame->opsets.of(node.domain()),
                originOf(node, *scope.frame)};
  ++nodesImported_;
  ++depth_;
  try {
    if (depth_ > kMaxDepth) fail("a function calls itself, or calls nest over {} deep", kMaxDepth);
    if (nodesImported_ > nodeLimit_)
      fail("calls and loops expand the model to over {} nodes", nodeLimit_);
    const std::vector<ir::Value> results = dispatch(site);
    for (int i = 0; i < node.output_size(); ++i) {
      const std::string& name = node.output(i);
      if (name.empty() || !order.used.contains(name)) continue;
      if (i >= std::ssize(results)) fail("nothing gives the node's output '{}'", name);
      if (!scope.values.emplace(name, results[i]).second) {
        fail("the value '{}' is defined twice", name);
      }
    }
  } catch (CompileError& error) {
    --depth_;
    addLocation(error, site);
    throw;
  }
  --depth_;
}

std::vector<ir::Value> GraphImporter::dispatch(NodeSite& site) {
  builder_->setOrigin(site.origin);
  for (const std::string& name : site.proto.input()) {
    site.inputs.push_back(name.empty() ? nullptr : equalDims_->restated(lookUp(site.scope, name)));
  }
  site.attributes = attributesOf(site.proto, site.scope);
  if (const onnx::FunctionProto* function = model_->functionOf(site.proto)) {
    return call(*function, site);
  }

  const std::string name = operatorNameOf(site.proto);
  const Operator* row = findOperator(name, site.opset);
  site.schema = Schema::find(site.proto, site.opset);
  if (row == nullptr || !site.schema) fail("unsupported operator: {}", name);
  site.schema->check(site.inputs, site.proto.output_size());
  resume(site);
  // A row is given the tensor in an attribute as an ir::Array, which cannot hold strings.
  const onnx::TensorProto& value = attributeNamed(site, "value").t();
  if (name == "Constant" && value.data_type() == kStringType) {
    return {constantOf(*builder_, *model_, value)};
  }
  return std::ranges::any_of(site.inputs, holdsStrings) ? importWithStrings(*row, site)
                                                        : importOperator(*row, site);
}

std::vector<ir::Value> GraphImporter::importWithStrings(const Operator& row, const NodeSite& site) {
  const StringUse use = stringUseOf(row.name);
  if (use == StringUse::Reads) return importOperator(row, site);
  if (use == StringUse::None) fail("the operator cannot be applied to strings");
  if (const std::string& reduction = attributeNamed(site, "reduction").s();
      !reduction.empty() && reduction != "none") {
    fail("the reduction '{}' cannot be applied to strings", reduction);
  }
  NodeSite onSpans = site;
  if (use == StringUse::Sorts) {
    onSpans.inputs[0] =
        inSortedPool(sizes_, StringTensor::fromValue(*builder_, site.inputs[0])).toValue();
  }
  if (random_.isInLoop() && std::ranges::count_if(site.inputs, holdsStrings) > 1)
    onSpans.inputs = withOwnPools(*builder_, sizes_, site.inputs);
  const SharedPool pool(*builder_, onSpans.inputs);
  onSpans.inputs = pool.values();
  std::vector<ir::Value> results = importOperator(row, onSpans);
  for (int which = 0; which < std::ssize(results); ++which) {
    if (site.schema->mayGiveStrings(which)) results[which] = pool.attach(results[which]);
  }
  return results;
}

void GraphImporter::resume(const NodeSite& site) {
  builder_->setOrigin(site.origin);
  const ir::Value first = site.inputs.empty() ? nullptr : site.inputs.front();
  // TF32 keeps the range of float32, and loses nothing that a model of 16-bit floats asks for.
  const bool isOfHalves =
      first != nullptr && first->type.isTensor() && isHalf(first->tensorType().element);
  builder_->setPrecision(isOfHalves ? ir::Precision::Tf32 : ir::Precision::F32);
}

bool GraphImporter::widensHalves(const Operator& row, const NodeSite& site) const {
  if (row.halves != HalfInputs::Moved) return row.halves == HalfInputs::Widened;
  const auto isOutput = [&](const std::string& name) {
    return std::ranges::count(site.scope.outputs, name) > 0;
  };
  return std::ranges::any_of(site.inputs, [&](ir::Value x) { return halves_.isRounded(x); }) &&
         !std::ranges::all_of(site.proto.output(), isOutput);
}

std::vector<ir::Value> GraphImporter::importOperator(const Operator& row, const NodeSite& site) {
  std::vector<ir::Value> inputs = site.inputs;
  if (widensHalves(row, site)) {
    for (ir::Value& input : inputs) input = halves_.widened(input);
  }
  OnnxNode node(*this, site, inputs);
  if (site.opset < 6) node.ignore("consumed_inputs");  // A hint to work in place.
  std::vector<ir::Value> results = row.import(node).values;
  node.requireAllAttributesRead();
  if (inputs == site.inputs) return results;

  for (int which = 0; which < std::ssize(results); ++which) {
    ir::Value& result = results[which];
    const std::optional<DType> type = site.schema->outputElement(which, site.inputs);
    if (result == nullptr || !result->type.isTensor() || !type || !isHalf(*type)) continue;
    if (result->tensorType().element != DType::F32) continue;
    const auto same = std::ranges::find(inputs, result) - inputs.begin();
    const bool isUnchanged =
        same < std::ssize(inputs) && site.inputs[same]->tensorType().element == *type;
    result = isUnchanged ? site.inputs[same] : halves_.rounded(result, *type);
  }
  return results;
}

std::vector<std::string> GraphImporter::inputsBehind(ir::Value value) const {
  std::vector<std::string> names;
  std::unordered_set<ir::Value> seen = {value};
  for (std::vector<ir::Value> pending = {value}; !pending.empty();) {
    const ir::Value next = pending.back();
    pending.pop_back();
    if (inputs_.contains(next)) names.push_back(inputs_.at(next));
    for (const ir::Value operand : next->operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace onnx2so::frontend
