#pragma once

#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/data_sizes.h"
#include "ir/tensor_ops.h"

namespace onnx {
class AttributeProto;
}

namespace onnx2so::frontend {

class GraphImporter;
class RandomStreams;
struct NodeSite;

/// The values of a node's outputs, in order. Those at the end may be left out if not wanted.
struct Results {
  Results(std::initializer_list<ir::Tensor> tensors) : Results(std::span(tensors)) {}
  explicit Results(std::span<const ir::Tensor> tensors);
  explicit Results(std::vector<ir::Value> results) : values(std::move(results)) {}

  std::vector<ir::Value> values;
};

/// What an operator's import function sees of a node. It keeps ONNX's headers out of those files.
///
/// The number and the element types of the inputs have been checked against the operator's schema.
/// Every method throws CompileError if the node does not have what is asked for.
class OnnxNode {
 public:
  /// `inputs` are those of `site`, or the same with 16-bit floats widened: see "frontend/halves.h".
  OnnxNode(GraphImporter& importer, const NodeSite& site, std::vector<ir::Value> inputs)
      : importer_(&importer), site_(&site), inputs_(std::move(inputs)) {}

  ir::Builder& builder() const;
  DataSizes& sizes() const;
  RandomStreams& random() const;
  int opset() const;
  /// Whether to use "operators/parallel_forms.h". A node of constants is folded on the CPU instead.
  bool prefersParallelForm() const;

  int inputCount() const;
  bool hasInput(int which) const;
  /// Whether it is an input of the model that is to be state.
  bool isState(int which) const;
  /// A tensor, or a sequence or an optional as "frontend/containers/" makes them.
  ir::Value value(int which) const;
  ir::Tensor input(int which) const { return builder().tensor(value(which)); }
  ir::Tensor inputOfRank(int which, int rank) const;
  ir::Tensor inputOfRankAtLeast(int which, int rank) const;
  ir::Tensor inputOfShape(int which, const ir::Shape& shape) const;
  /// An input with one element, as a tensor of rank 0.
  ir::Tensor scalarInput(int which) const;
  std::vector<ir::Tensor> inputs() const;
  /// The element type that an input has in the model, though it may have been widened.
  ir::DType declaredElement(int which) const;
  /// Takes back the widening of these inputs where that loses nothing, so that weights and caches
  /// are read in their 16 bits.
  void keepHalves(std::initializer_list<int> inputs);

  /// The elements of a short input, whose number must be known at compile time.
  std::vector<ir::Scalar> elements(int which) const;
  /// The same as indices. One that is computed from data becomes a symbol.
  std::vector<ir::Index> knownIndices(int which) const;
  ir::Index knownIndex(int which) const;
  /// The same, where they are sizes and so may not be negative.
  ir::Shape knownShape(int which) const;
  /// The same, where all beyond `reach` either way mean the same, as the bounds of a slice do.
  std::vector<ir::Index> knownBounds(int which, int64_t reach) const;
  /// The value of a Bool with one element, if it is known at compile time.
  std::optional<bool> truthOf(ir::Tensor condition) const;
  /// The elements of an input that must be a constant.
  std::vector<int64_t> constantIntegers(int which) const;
  std::vector<double> constantReals(int which) const;
  /// None if the input is omitted.
  std::vector<int64_t> optionalIntegers(int which) const {
    return hasInput(which) ? constantIntegers(which) : std::vector<int64_t>();
  }

  int outputCount() const;
  bool wantsOutput(int which) const;

  /// Whether the node itself gives the attribute. The readers below also know the schema's default.
  bool has(std::string_view name) const;
  int64_t integer(std::string_view name);
  int64_t integerOr(std::string_view name, int64_t fallback);
  /// False in an opset that lacks the attribute.
  bool flag(std::string_view name) { return integerOr(name, 0) != 0; }
  /// Counts from the end if negative.
  int axis(std::string_view name, int rank);
  ir::DType elementType(std::string_view name);
  /// The element type of a tensor or a sequence that an attribute declares, and which of them it
  /// is.
  struct DeclaredType {
    ir::DType element;
    bool isSequence;
  };
  DeclaredType declaredType(std::string_view name);
  double real(std::string_view name);
  std::string text(std::string_view name);
  ir::Array array(std::string_view name);
  /// A list that is not given is empty.
  std::vector<int64_t> integers(std::string_view name);
  std::vector<double> reals(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  /// What `choices` has for the attribute's text; the first in an opset that lacks the attribute.
  template <class Meaning>
  Meaning choice(std::string_view name,
                 std::initializer_list<std::pair<std::string_view, Meaning>> choices) {
    std::vector<std::string_view> spellings;
    for (const auto& choice : choices) spellings.push_back(choice.first);
    return choices.begin()[positionAmong(name, spellings)].second;
  }
  /// For a list that later opsets moved from an attribute to an input: whichever the node has.
  std::vector<int64_t> integersOrInput(std::string_view name, int which);
  /// Marks an attribute that cannot affect the results. One that is never read is an error.
  void ignore(std::string_view name) { read_.emplace(name); }
  void requireAllAttributesRead() const;

  /// Imports the graph in an attribute into the open region, and gives its outputs.
  std::vector<ir::Value> importGraph(std::string_view name, std::span<const ir::Value> arguments);
  /// The rank that such a graph declares for one of its inputs, or 0 if it declares none.
  int declaredRank(std::string_view name, int which);
  /// Imports the function by which ONNX defines the operator.
  Results importDefinition();
  /// How many nodes of the model have been imported so far, for budgets.
  int64_t nodesImported() const;
  /// Tells the user of something surprising that is no error. The node's name is added.
  void note(std::string_view text);

 private:
  /// The attribute or its default, checked to be of `type`; `find` gives null for neither.
  const onnx::AttributeProto* find(std::string_view name, int type);
  const onnx::AttributeProto& get(std::string_view name, int type);
  size_t positionAmong(std::string_view name, std::span<const std::string_view> spellings);
  const std::string& inputName(int which) const;
  const ir::Array& constant(int which) const;
  std::optional<std::vector<ir::Index>> formulasIn(int which) const;
  std::vector<ir::Index> indicesIn(int which, ir::Interval range, bool clamps) const;
  [[noreturn]] void failAsUnknown(int which) const;

  GraphImporter* importer_;
  const NodeSite* site_;
  std::vector<ir::Value> inputs_;
  std::set<std::string, std::less<>> read_;
};

/// Requires that `x` has `shape`, and gives it with exactly those dimensions.
ir::Tensor requireShape(ir::Tensor x, const ir::Shape& shape, const std::string& message);

/// `axis` as a position in [0, rank), where a negative one counts from the end.
int normalizeAxis(int64_t axis, int rank);
/// The same for several, which must differ. Their order is kept.
ir::Axes normalizeAxes(std::span<const int64_t> axes, int rank);
/// first, first + 1... up to but not including `end`.
ir::Axes axesBetween(int first, int end);

}  // namespace onnx2so::frontend
