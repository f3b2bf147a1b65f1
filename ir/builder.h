#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::ir {

class Builder;

/// A tensor value of a function that is being built. "ir/tensor_ops.h" has the operations on it.
class Tensor {
 public:
  Tensor(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  Builder& builder() const { return *builder_; }
  Value value() const { return value_; }
  DType element() const { return value_->tensorType().element; }
  const Shape& shape() const { return value_->tensorType().shape; }
  int rank() const { return value_->tensorType().rank(); }
  Index dim(int axis) const { return shape().at(axis); }

  /// The element at `point`, for use in the body of a `map` or a `reduce` of the same builder.
  Scalar operator()(Point point) const;

  /// The value, if it is a constant.
  const Array* constant() const;
  /// The elements in row-major order, if they are integers that depend only on dimensions.
  std::optional<std::vector<Index>> indices() const;

 private:
  Builder* builder_;
  Value value_;
};

/// Builds a function, and evaluates partially as it does.
///
/// It computes each result's type, and throws CompileError if the operands do not fit. What cannot
/// be proved of symbolic dimensions becomes a `check`. A small tensor that depends only on
/// constants and dimensions is computed at once, so shape arithmetic leaves no code, and `get_item`
/// of a `tuple` is the field itself. What ends up unused is dropped by `finish`.
class Builder {
 public:
  /// With Folding::Off each operation is added as it is given and none is dropped, as a parser
  /// needs.
  enum class Folding : uint8_t { Off, On };
  explicit Builder(Folding folding = Folding::On);

  /// Marks the operations that are added from now on.
  void setOrigin(OriginPtr origin) { origin_ = std::move(origin); }
  /// For the matmuls and convolutions of "ir/tensor_ops.h" that are added from now on.
  void setPrecision(Precision precision) { precision_ = precision; }
  Precision precision() const { return precision_; }

  /// Adds a parameter to the innermost open region.
  Value parameter(Type type);
  /// Adds any operation but a parameter. The loads in a body number the operands from 0.
  Value add(Attributes attributes, std::vector<Value> operands = {}, Layout layout = {},
            std::vector<Region> regions = {});

  Tensor tensor(Value value) { return {*this, value}; }
  Tensor constant(Array value) { return tensor(add(Constant{std::move(value)})); }
  /// A small tensor with the given elements, which may depend on symbols but load nothing.
  Tensor fromElements(DType element, const Shape& shape, std::span<const Scalar> elements);

  /// The operands are the tensors that the body reads.
  Tensor map(const Shape& shape, const std::function<Scalar(const Point& out)>& body,
             Layout layout = {});
  Tensor reduce(const Shape& shape, Arithmetic combiner, const Shape& extents,
                const std::function<Scalar(const Point& out, const Point& along)>& body);

  Value tuple(std::vector<Value> fields) { return add(Tuple{}, std::move(fields)); }
  /// Each field of a tuple.
  std::vector<Value> unpack(Value tuple);

  /// Demands `condition >= 0`: now if that can be decided, and otherwise when the model runs.
  void require(Index condition, const std::string& message);
  void requireEqual(Index a, Index b, const std::string& message);

  /// Two sizes that an operation needs to be equal or, if it broadcasts them, either to be 1.
  struct Match {
    Index difference;
    bool broadcasts;
  };
  /// If it is set, it is told of each match that cannot be proved.
  std::function<void(const Match&)> onMatch;

  /// The parameters of the function, so far.
  std::span<const std::unique_ptr<Operation>> inputs() const {
    return open_.front().region.parameters;
  }

  /// The value of `size`, an integer with one element, as an index. It must lie in `range`.
  Index bindDim(Tensor size, Interval range = {0, kMaxDimension});

  /// Operations go into a nested region from `openRegion` until `closeRegion`. `symbols` are those
  /// that the region's loop binds.
  void openRegion(std::span<const Index> symbols = {});
  Region closeRegion(std::vector<Value> results);
  /// Whether `value` belongs to a region that is still open.
  bool isInScope(Value value) const { return !closed_[value->id]; }
  /// Runs `build`. If that throws CompileError, the regions that it opened and the checks that it
  /// added are withdrawn before the error goes on, so that the caller can try something else.
  void attempt(const std::function<void()>& build);

  /// A symbol that this function does not have yet, for an operation to bind.
  Index newSymbol(Interval range = {0, kMaxDimension});
  /// Keeps `newSymbol` from giving one of the same name.
  void reserve(Index symbol) { symbolNames_.insert(symbol.atom()->name); }
  /// Whether an input, or an operation of a region that is still open, binds a symbol of that name.
  bool isBound(Index symbol) const;

  /// Ends the function. The builder and its tensors may not be used afterwards.
  Function finish(std::string name, std::vector<Value> results);

 private:
  struct OpenRegion {
    Region region;
    std::unordered_set<Index> required;
    std::unordered_set<std::string> bound;
  };

  Value append(std::unique_ptr<Operation> op, std::vector<std::unique_ptr<Operation>>& list);
  void noteBound(Index symbol);
  Value fold(const Operation& op);
  Scalar bindOperands(Scalar body, std::span<const Value> given, std::vector<Value>& used);

  Folding folding_;
  OriginPtr origin_;
  Precision precision_ = Precision::F32;
  std::vector<OpenRegion> open_;
  std::vector<Value> byId_;
  std::vector<bool> closed_;
  std::unordered_set<std::string> symbolNames_;
  int newSymbols_ = 0;
};

}  // namespace onnx2so::ir
