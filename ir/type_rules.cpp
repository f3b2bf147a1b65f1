#include "ir/type_rules.h"

#include <fmt/core.h>

#include <unordered_map>

#include "ir/definition.h"
#include "ir/error.h"
#include "ir/serial/program.h"
#include "ir/symbols.h"
#include "ir/text/print.h"

namespace onnx2so::ir {
namespace {

class TypeRules {
 public:
  TypeRules(const Operation& op, const Requirement& require) : op_(&op), require_(&require) {}

  Type operator()(const Parameter& /*parameter*/) const { return op_->type; }
  Type operator()(const Constant& constant) const { return constant.value.type(); }
  Type operator()(const Map& map) const { return TensorType{map.body.type(), map.shape}; }
  Type operator()(const Tuple& /*tuple*/) const { return Type::tuple(typesOf(op_->operands)); }
  Type operator()(const Check& /*check*/) const { return {}; }

  Type operator()(const Reduce& reduce) const {
    const Scalar identity = identityOf(reduce.combiner, reduce.body.type());
    expect(accepts(reduce.combiner, identity.type()), "cannot add or multiply bools");
    return TensorType{identity.type(), reduce.shape};
  }

  Type operator()(const Matmul& matmul) const {
    expect(op_->operands.size() == 2, "takes two operands");
    const Shape &a = operand(0).shape, &b = operand(1).shape;
    expect(a.size() >= 2 && (b.size() == 2 || b.size() == a.size()), "has operands of wrong rank");
    for (size_t k = 0; k + 2 < b.size(); ++k) requireEqual(a[k], b[k], "the batch sizes");
    requireEqual(a.back(), b[b.size() - 2], "the inner dimensions");
    Shape shape = a;
    shape.back() = b.back();
    return TensorType{matmul.accumulator, shape};
  }

  Type operator()(const Conv& conv) const {
    expect(op_->operands.size() == 2, "takes two operands");
    const Shape &x = operand(0).shape, &filters = operand(1).shape;
    expect(x.size() == conv.window.size() + 2 && filters.size() == x.size(),
           "has operands of wrong rank");
    expect(conv.groups > 0, "needs at least one group");
    requireEqual(x[1], filters[1] * conv.groups, "the channels of the input and of the filters");
    (*require_)(-mod(filters[0], conv.groups), "the groups must divide the number of filters");
    Shape shape{x[0], filters[0]};
    for (size_t k = 0; k < conv.window.size(); ++k) {
      const WindowAxis& axis = conv.window[k];
      expect(axis.stride > 0 && axis.dilation > 0, "needs positive strides and dilations");
      shape.push_back(windowCount(x[k + 2], filters[k + 2], axis));
      (*require_)(shape.back(), fmt::format("the input {} is smaller than the filters {}",
                                            toString(x), toString(filters)));
    }
    return TensorType{conv.accumulator, shape};
  }

  Type operator()(const Concat& concat) const {
    expect(!op_->operands.empty(), "needs an operand");
    TensorType result = operand(0).rowMajor();
    expect(concat.axis >= 0 && concat.axis < result.rank(), "has no such axis");
    for (size_t part = 1; part < op_->operands.size(); ++part) {
      const TensorType& next = operand(part);
      expect(next.element == result.element && next.rank() == result.rank(),
             "needs operands of one type and rank");
      for (int k = 0; k < result.rank(); ++k) {
        Index& dim = result.shape[k];
        if (k != concat.axis) requireEqual(dim, next.shape[k], "the sizes that are not joined");
        dim = k == concat.axis ? dim + next.shape[k] : simpler(dim, next.shape[k]);
      }
    }
    return result;
  }

  Type operator()(const Update& update) const {
    expect(op_->operands.size() == 3, "takes three operands");
    TensorType result = operand(0).rowMajor();
    const TensorType &fresh = operand(1), &starts = operand(2);
    expect(update.axis > 0 && update.axis < result.rank(), "has no such axis");
    expect(fresh.element == result.element && fresh.rank() == result.rank(),
           "needs operands of one type and rank");
    expect(starts.element == DType::I64 && starts.rank() == 1, "needs an i64 for each row");
    requireEqual(starts.shape[0], result.shape[0], "the numbers of starts and of rows");
    for (int k = 0; k < result.rank(); ++k) {
      if (k != update.axis)
        requireEqual(result.shape[k], fresh.shape[k], "the sizes that are not updated");
    }
    (*require_)(update.size - result.shape[update.axis], "an update cannot make a tensor shorter");
    if (update.wraps) (*require_)(update.size - fresh.shape[update.axis], "an update is too long");
    result.shape[update.axis] = update.size;
    return result;
  }

  Type operator()(const Split& split) const {
    expect(op_->operands.size() == 1, "takes one operand");
    expect(split.axis >= 0 && split.axis < operand(0).rank(), "has no such axis");
    std::vector<Type> parts;
    Index total = 0;
    for (const Index size : split.sizes) {
      (*require_)(size, fmt::format("a part may not have the size {}", toString(size)));
      TensorType part = operand(0).rowMajor();
      part.shape[split.axis] = size;
      parts.emplace_back(part);
      total = total + size;
    }
    requireEqual(total, operand(0).shape[split.axis], "the sizes of the parts and of the whole");
    return Type::tuple(std::move(parts));
  }

  Type operator()(const GetItem& item) const {
    expect(op_->operands.size() == 1, "takes one operand");
    const std::vector<Type>& fields = op_->operands[0]->type.fields();
    expect(item.field >= 0 && item.field < std::ssize(fields), "has no such field");
    return fields[item.field];
  }

  Type operator()(const Call& call) const {
    return applied(functionType(call.callee->body), op_->operands);
  }

  Type operator()(const Serial& serial) const {
    return typeOf(*serial.program, op_->operands.size());
  }

  Type operator()(const BindDim& bind) const {
    expect(op_->operands.size() == 1 && operand(0).element == DType::I64 &&
               operand(0).elementCount() == 1,
           "needs one i64");
    expect(isSymbol(bind.symbol), "binds a symbol");
    return {};
  }

  Type operator()(const If& branch) const {
    expect(op_->operands.size() == 1 && isFlag(operand(0)), "needs one bool as its condition");
    expect(op_->regions.size() == 2, "has two regions");
    const std::vector<Value>&first = op_->regions[0].results, &second = op_->regions[1].results;
    expect(first.size() == second.size(), "needs as many results from each branch");
    std::vector<Type> types = opened(first, branch.open);
    expectTypes(opened(second, branch.open), types);
    return Type::tuple(std::move(types));
  }

  Type operator()(const Loop& loop) const {
    expect(op_->regions.size() == 1, "has one region");
    expect(isSymbol(loop.counter), "needs a symbol as its counter");
    const Region& body = op_->regions[0];
    const size_t carried = op_->operands.size();
    expect(body.parameters.size() == carried && body.results.size() >= carried,
           "needs a parameter and a result for each operand");
    expect(!loop.conditional || (carried > 0 && isFlag(operand(0))), "needs a bool to go on by");
    std::vector<Type> types = opened(op_->operands, loop.open);
    for (size_t k = 0; k < carried; ++k) expectType(body.parameters[k]->type, types[k]);
    expectTypes(opened(std::span(body.results).first(carried), loop.open), types);
    for (size_t k = carried; k < body.results.size(); ++k) {
      TensorType stack = body.results[k]->tensorType().rowMajor();
      stack.shape.insert(stack.shape.begin(), loop.conditional ? loop.counter : loop.trips);
      types.emplace_back(stack);
    }
    return Type::tuple(std::move(types));
  }

  Type operator()(const NewRef& /*ref*/) const {
    expect(op_->operands.size() == 1, "takes one operand");
    return Type::reference(op_->operands[0]->type);
  }

  Type operator()(const ReadRef& /*read*/) const {
    expect(op_->operands.size() == 1, "takes one operand");
    return op_->operands[0]->type.held();
  }

  Type operator()(const WriteRef& /*write*/) const {
    expect(op_->operands.size() == 2, "takes two operands");
    expectType(op_->operands[1]->type, op_->operands[0]->type.held());
    return {};
  }

  Type operator()(const Lambda& /*lambda*/) const {
    expect(op_->operands.empty() && op_->regions.size() == 1, "has one region and no operands");
    return functionType(op_->regions[0]);
  }

  Type operator()(const Closure& closure) const {
    const Type whole = functionType(closure.callee->body);
    const std::span<const Type> parameters = whole.parameters();
    const size_t given = op_->operands.size();
    expect(given <= parameters.size(), "has too many operands");
    expectTypes(typesOf(op_->operands), parameters.first(given));
    return whole.withParts(
        {whole.parts().begin() + std::ssize(op_->operands), whole.parts().end()});
  }

  Type operator()(const Invoke& /*invoke*/) const {
    expect(!op_->operands.empty(), "needs a function");
    return applied(op_->operands[0]->type, std::span(op_->operands).subspan(1));
  }

 private:
  const TensorType& operand(size_t which) const { return op_->operands[which]->tensorType(); }

  static bool isFlag(const TensorType& type) {
    return type.element == DType::Bool && type.elementCount() == 1;
  }

  static Type functionType(const Region& body) {
    std::vector<Type> parameters;
    for (const auto& parameter : body.parameters) parameters.push_back(parameter->type);
    return Type::function(std::move(parameters), body.results.size() == 1
                                                     ? body.results[0]->type
                                                     : Type::tuple(typesOf(body.results)));
  }

  Type applied(const Type& function, std::span<const Value> arguments) const {
    expect(arguments.size() == function.parameters().size(), "has the wrong number of operands");
    expectTypes(typesOf(arguments), function.parameters());
    return function.result();
  }

  /// Of two dimensions that must be equal, the one to go on with.
  static Index simpler(Index a, Index b) { return b.isConstant() ? b : a; }

  void expect(bool holds, std::string_view complaint) const {
    if (!holds) throw CompileError(fmt::format("'{}' {}", nameOf(op_->attributes), complaint));
  }

  void expectType(const Type& found, const Type& wanted) const {
    if (found == wanted) return;
    expect(false, fmt::format("needs {}, not {}", toString(wanted), toString(found)));
  }

  void expectTypes(std::span<const Type> found, std::span<const Type> wanted) const {
    for (size_t k = 0; k < wanted.size(); ++k) expectType(found[k], wanted[k]);
  }

  /// The types of `values`, with symbols for the dynamic sizes.
  std::vector<Type> opened(std::span<const Value> values, std::span<const DynamicSize> open) const {
    std::vector<Type> types = withOpenSizes(typesOf(values), open);
    std::unordered_map<Index, Index> sizes;
    for (const auto& [result, axis, symbol] : open) {
      expect(isSymbol(symbol), "needs a symbol for each dynamic size");
      const Index size = values[result]->tensorType().shape[axis];
      expect(sizes.emplace(symbol, size).first->second == size,
             "has one symbol for dynamic sizes that differ");
    }
    return types;
  }

  void requireEqual(Index a, Index b, std::string_view what) const {
    if (a == b) return;
    (*require_)(equality(a, b), fmt::format("{} must be equal in '{}': {} and {}", what,
                                            nameOf(op_->attributes), toString(a), toString(b)));
  }

  const Operation* op_;
  const Requirement* require_;
};

}  // namespace

Type inferType(const Operation& op, const Requirement& require) {
  return std::visit(TypeRules(op, require), op.attributes);
}

std::vector<Type> typesOf(std::span<const Value> values) {
  std::vector<Type> types;
  for (const Value value : values) types.push_back(value->type);
  return types;
}

std::vector<Type> withOpenSizes(std::vector<Type> types, std::span<const DynamicSize> open) {
  for (const auto& [result, axis, symbol] : open) {
    if (result >= std::ssize(types) || axis >= types[result].tensor().rank()) {
      throw CompileError(
          fmt::format("there is no axis {} of a result {} to leave open", axis, result));
    }
    TensorType tensor = types[result].tensor();
    tensor.shape[axis] = symbol;
    types[result] = tensor;
  }
  return types;
}

bool ownsStorage(const Operation& op) {
  return op.is<Constant>() || op.is<Map>() || op.is<Reduce>() || op.is<Matmul>() || op.is<Conv>() ||
         op.is<Concat>() || op.is<Update>() || (op.is<GetItem>() && op.operands[0]->is<Split>());
}

}  // namespace onnx2so::ir
