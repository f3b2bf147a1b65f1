#include "frontend/onnx_node.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/fail.h"
#include "frontend/graph_importer.h"
#include "frontend/importer.h"
#include "frontend/operators/formulas.h"
#include "frontend/proto/declared_type.h"
#include "frontend/proto/element_type.h"
#include "frontend/proto/sparse_tensor.h"
#include "frontend/size_arithmetic.h"
#include "frontend/strings/initializers.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {

using onnx::AttributeProto;

Results::Results(std::span<const ir::Tensor> tensors) {
  for (const ir::Tensor& tensor : tensors) values.push_back(tensor.value());
}

ir::Builder& OnnxNode::builder() const { return importer_->builder(); }

DataSizes& OnnxNode::sizes() const { return importer_->sizes(); }

RandomStreams& OnnxNode::random() const { return importer_->random(); }

bool OnnxNode::prefersParallelForm() const {
  const auto varies = [](ir::Value input) {
    return input != nullptr && !input->is<ir::Constant>();
  };
  return importer_->prefersParallelForms && std::ranges::any_of(inputs_, varies);
}

int OnnxNode::opset() const { return site_->opset; }

int OnnxNode::inputCount() const { return static_cast<int>(site_->inputs.size()); }

bool OnnxNode::hasInput(int which) const {
  return which < inputCount() && site_->inputs[which] != nullptr;
}

const std::string& OnnxNode::inputName(int which) const { return site_->schema->inputName(which); }

ir::Value OnnxNode::value(int which) const {
  if (!hasInput(which)) fail("the input '{}' is missing", inputName(which));
  return inputs_[which];
}

ir::DType OnnxNode::declaredElement(int which) const {
  value(which);
  return site_->inputs[which]->tensorType().element;
}

void OnnxNode::keepHalves(std::initializer_list<int> inputs) {
  for (const int which : inputs) {
    if (hasInput(which) && !importer_->halves().isRounded(site_->inputs[which]))
      inputs_[which] = site_->inputs[which];
  }
}

ir::Tensor OnnxNode::inputOfRank(int which, int rank) const {
  const ir::Tensor x = input(which);
  if (x.rank() != rank) {
    fail("'{}' must have rank {}, but its shape is {}", inputName(which), rank,
         toString(x.shape()));
  }
  return x;
}

ir::Tensor OnnxNode::inputOfRankAtLeast(int which, int rank) const {
  const ir::Tensor x = input(which);
  if (x.rank() < rank) {
    fail("'{}' must have rank {} or more, but its shape is {}", inputName(which), rank,
         toString(x.shape()));
  }
  return x;
}

ir::Tensor OnnxNode::inputOfShape(int which, const ir::Shape& shape) const {
  const ir::Tensor x = input(which);
  return requireShape(x, shape,
                      fmt::format("'{}' must have the shape {}, but has {}", inputName(which),
                                  toString(shape), toString(x.shape())));
}

ir::Tensor OnnxNode::scalarInput(int which) const {
  const ir::Tensor x = input(which);
  builder().requireEqual(ir::product(x.shape()), 1,
                         fmt::format("'{}' must have one element, but its shape is {}",
                                     inputName(which), toString(x.shape())));
  return reshape(x, {});
}

std::vector<ir::Tensor> OnnxNode::inputs() const {
  std::vector<ir::Tensor> all;
  for (int which = 0; which < inputCount(); ++which) all.push_back(input(which));
  return all;
}

void OnnxNode::failAsUnknown(int which) const {
  NotConstantError error(fmt::format("'{}' must be known at compile time", inputName(which)));
  const std::vector<std::string>& inputs = error.inputs = importer_->inputsBehind(value(which));
  if (inputs.empty()) {
    error.details = {"note: it depends on sizes that are open, or on a loop's iteration",
                     "help: fix the sizes with --dim or --shape"};
  } else {
    error.details = {
        fmt::format("note: it depends on the model input{} '{}'", inputs.size() > 1 ? "s" : "",
                    fmt::join(inputs, "', '")),
        fmt::format("help: give that input a value with --bind {}=...", inputs.front())};
  }
  throw std::move(error);
}

/// The elements of an input, if they follow from constants and dimensions.
std::optional<std::vector<ir::Index>> OnnxNode::formulasIn(int which) const {
  constexpr int64_t kMaxLength = 1 << 16;
  const ir::Index length = ir::product(input(which).shape());
  if (length == ir::Index(0)) return std::vector<ir::Index>();
  if (length.constant() > kMaxLength) {
    fail("'{}' cannot have {} elements", inputName(which), length.value());
  }
  return sizesIn(input(which));
}

std::vector<ir::Scalar> OnnxNode::elements(int which) const {
  constexpr int64_t kMaxLength = 1 << 10;
  const ir::Index length = ir::product(input(which).shape());
  if (!length.isConstant()) failAsUnknown(which);
  if (length.value() > kMaxLength) {
    fail("'{}' cannot have {} elements", inputName(which), length.value());
  }
  return traceElements(input(which));
}

std::vector<ir::Index> OnnxNode::indicesIn(int which, ir::Interval range, bool clamps) const {
  if (auto formulas = formulasIn(which)) return std::move(*formulas);
  std::vector<ir::Index> indices;
  for (ir::Scalar element : elements(which)) {
    element = cast(element, ir::DType::I64);
    if (clamps && !element.asIndex()) {
      element = min(max(element, Scalar::of(range.low)), Scalar::of(range.high));
    }
    indices.push_back(sizes().bind(element, range));
  }
  return indices;
}

std::vector<ir::Index> OnnxNode::knownIndices(int which) const {
  return indicesIn(which, kAnyPosition, /*clamps=*/false);
}

std::vector<ir::Index> OnnxNode::knownBounds(int which, int64_t reach) const {
  return indicesIn(which, {-reach, reach}, /*clamps=*/true);
}

bool OnnxNode::isState(int which) const {
  return hasInput(which) && importer_->stateInputs.contains(value(which));
}

std::optional<bool> OnnxNode::truthOf(ir::Tensor condition) const {
  return importer_->truthOf(condition);
}

ir::Index OnnxNode::knownIndex(int which) const {
  if (!ir::product(input(which).shape()).isConstant())
    return sizes().bind(traceElements(scalarInput(which)).front(), kAnyPosition);
  const std::vector<ir::Index> indices = knownIndices(which);
  if (indices.size() != 1) {
    fail("'{}' must have one element, but has {}", inputName(which), indices.size());
  }
  return indices.front();
}

ir::Shape OnnxNode::knownShape(int which) const {
  const ir::Shape shape = indicesIn(which, kAnySize, /*clamps=*/false);
  for (const ir::Index size : shape) {
    builder().require(size, fmt::format("'{}' must not be negative, but holds {}", inputName(which),
                                        toString(size)));
  }
  return shape;
}

const ir::Array& OnnxNode::constant(int which) const {
  const ir::Array* array = input(which).constant();
  if (array == nullptr) failAsUnknown(which);
  return *array;
}

std::vector<int64_t> OnnxNode::constantIntegers(int which) const {
  const auto formulas = formulasIn(which);
  auto values = formulas ? ir::staticDims(*formulas) : std::nullopt;
  if (!values) failAsUnknown(which);
  return std::move(*values);
}

std::vector<double> OnnxNode::constantReals(int which) const {
  const ir::Array& array = constant(which);
  std::vector<double> values;
  for (int64_t i = 0; i < array.count(); ++i) {
    values.push_back(castNumber(array.at(i), array.element(), ir::DType::F64).real());
  }
  return values;
}

int OnnxNode::outputCount() const { return site_->proto.output_size(); }

bool OnnxNode::wantsOutput(int which) const {
  if (which >= outputCount()) return false;
  const std::string& name = site_->proto.output(which);
  return !name.empty() && site_->order.used.contains(name);
}

bool OnnxNode::has(std::string_view name) const { return site_->attributes.contains(name); }

const AttributeProto* OnnxNode::find(std::string_view name, int type) {
  if (!has(name)) return site_->schema->defaultOf(std::string(name));
  read_.emplace(name);
  const AttributeProto* attribute = site_->attributes.at(name).proto;
  if (attribute->type() != type) {
    fail("the attribute '{}' must be of type {}, but is {}", name,
         AttributeProto::AttributeType_Name(type),
         AttributeProto::AttributeType_Name(attribute->type()));
  }
  return attribute;
}

const AttributeProto& OnnxNode::get(std::string_view name, int type) {
  const AttributeProto* attribute = find(name, type);
  if (attribute == nullptr) fail("the attribute '{}' is missing", name);
  return *attribute;
}

int64_t OnnxNode::integer(std::string_view name) { return get(name, AttributeProto::INT).i(); }

int64_t OnnxNode::integerOr(std::string_view name, int64_t fallback) {
  const AttributeProto* attribute = find(name, AttributeProto::INT);
  return attribute == nullptr ? fallback : attribute->i();
}

int OnnxNode::axis(std::string_view name, int rank) { return normalizeAxis(integer(name), rank); }

ir::DType OnnxNode::elementType(std::string_view name) { return elementTypeOf(integer(name)); }

OnnxNode::DeclaredType OnnxNode::declaredType(std::string_view name) {
  const onnx::TypeProto& type = get(name, AttributeProto::TYPE_PROTO).tp();
  const int code = itemTypeOf(type).elem_type();
  // A container of strings holds their spans, and needs no pool while it is empty.
  return {code == onnx::TensorProto::STRING ? DType::I64 : elementTypeOf(code),
          kindOf(type).isSequence};
}

double OnnxNode::real(std::string_view name) { return get(name, AttributeProto::FLOAT).f(); }

std::string OnnxNode::text(std::string_view name) { return get(name, AttributeProto::STRING).s(); }

ir::Array OnnxNode::array(std::string_view name) {
  Model& model = importer_->model();
  if (has(name) && site_->attributes.at(name).proto->has_sparse_tensor()) {
    return readSparse(get(name, AttributeProto::SPARSE_TENSOR).sparse_tensor(), model);
  }
  const onnx::TensorProto& tensor = get(name, AttributeProto::TENSOR).t();
  return site_->scope.frame->isDefinition ? model.copy(tensor) : model.read(tensor);
}

std::vector<int64_t> OnnxNode::integers(std::string_view name) {
  const AttributeProto* attribute = find(name, AttributeProto::INTS);
  if (attribute == nullptr) return {};
  return {attribute->ints().begin(), attribute->ints().end()};
}

std::vector<double> OnnxNode::reals(std::string_view name) {
  const AttributeProto* attribute = find(name, AttributeProto::FLOATS);
  if (attribute == nullptr) return {};
  return {attribute->floats().begin(), attribute->floats().end()};
}

/// The attribute may also be a tensor. One of numbers gives none.
std::vector<std::string> OnnxNode::texts(std::string_view name) {
  if (has(name) && site_->attributes.at(name).proto->has_t()) {
    const onnx::TensorProto& tensor = get(name, AttributeProto::TENSOR).t();
    return tensor.data_type() == onnx::TensorProto::STRING ? textsOf(tensor)
                                                           : std::vector<std::string>();
  }
  const AttributeProto* attribute = find(name, AttributeProto::STRINGS);
  if (attribute == nullptr) return {};
  return {attribute->strings().begin(), attribute->strings().end()};
}

size_t OnnxNode::positionAmong(std::string_view name, std::span<const std::string_view> spellings) {
  const AttributeProto* attribute = find(name, AttributeProto::STRING);
  if (attribute == nullptr) return 0;
  const auto found = std::ranges::find(spellings, attribute->s());
  if (found == spellings.end()) {
    failWithDetails(
        fmt::format("'{}' is not supported as the attribute '{}'", attribute->s(), name),
        {fmt::format("note: it may be {}", fmt::join(spellings, ", "))});
  }
  return found - spellings.begin();
}

std::vector<int64_t> OnnxNode::integersOrInput(std::string_view name, int which) {
  return hasInput(which) ? constantIntegers(which) : integers(name);
}

void OnnxNode::requireAllAttributesRead() const {
  for (const auto& [name, attribute] : site_->attributes) {
    if (!read_.contains(name)) fail("the attribute '{}' is not supported here", name);
  }
}

std::vector<ir::Value> OnnxNode::importGraph(std::string_view name,
                                             std::span<const ir::Value> arguments) {
  const onnx::GraphProto& graph = get(name, AttributeProto::GRAPH).g();
  if (graph.input_size() != std::ssize(arguments)) {
    fail("the graph '{}' must have {} inputs, but has {}", name, arguments.size(),
         graph.input_size());
  }
  const Scope* outer = site_->attributes.at(name).scope;
  Scope scope{outer->frame, outer};
  for (int i = 0; i < graph.input_size(); ++i) scope.values[graph.input(i).name()] = arguments[i];
  std::vector<ir::Value> results =
      importer_->importGraph(graph, std::move(scope), outputNamesOf(graph));
  importer_->resume(*site_);
  return results;
}

int OnnxNode::declaredRank(std::string_view name, int which) {
  const onnx::GraphProto& graph = get(name, AttributeProto::GRAPH).g();
  return which < graph.input_size() ? graph.input(which).type().tensor_type().shape().dim_size()
                                    : 0;
}

Results OnnxNode::importDefinition() {
  // libonnx builds the function from a node, and knows nothing of references and omitted arguments.
  onnx::NodeProto resolved = site_->proto;
  for (int which = 0; which < inputCount(); ++which) {
    if (!hasInput(which)) resolved.set_input(which, "");
  }
  resolved.clear_attribute();
  for (const auto& [name, attribute] : site_->attributes) {
    AttributeProto& copy = *resolved.add_attribute();
    copy = *attribute.proto;
    copy.set_name(std::string(name));
    if (site_->schema->takes(copy)) ignore(name);
  }
  requireAllAttributesRead();
  const onnx::FunctionProto function = site_->schema->definition(resolved, inputs_, opset());
  NodeSite call = *site_;
  call.inputs = inputs_;
  return Results(importer_->call(function, call));
}

int64_t OnnxNode::nodesImported() const { return importer_->nodesImported(); }

void OnnxNode::note(std::string_view text) {
  importer_->addNote(
      fmt::format("in node '{}' ({}): {}", site_->origin->name, site_->origin->kind, text));
}

ir::Tensor requireShape(ir::Tensor x, const ir::Shape& shape, const std::string& message) {
  if (x.rank() != std::ssize(shape)) throw CompileError(message);
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().requireEqual(x.dim(axis), shape[axis], message);
  }
  return x.builder().map(shape, x);
}

int normalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("the axis {} does not exist in rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

ir::Axes normalizeAxes(std::span<const int64_t> axes, int rank) {
  ir::Axes positions;
  for (const int64_t axis : axes) {
    const int position = normalizeAxis(axis, rank);
    if (std::ranges::count(positions, position) > 0) fail("the axis {} is given twice", position);
    positions.push_back(position);
  }
  return positions;
}

ir::Axes axesBetween(int first, int end) {
  ir::Axes axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace onnx2so::frontend
