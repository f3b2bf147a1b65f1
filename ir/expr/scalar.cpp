#include "ir/expr/scalar.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "ir/error.h"
#include "ir/expr/interning.h"

namespace onnx2so::ir {

namespace {

using Kind = Scalar::Kind;

Scalar intern(ScalarNode node) {
  node.hash = mixHash(static_cast<int>(node.kind) << 16 | static_cast<int>(node.type) << 8 |
                          static_cast<int>(node.op),
                      node.payload);
  for (const Index index : node.indices) node.hash = mixHash(node.hash, index.hash());
  for (const Scalar argument : node.arguments) node.hash = mixHash(node.hash, argument.hash());
  const auto key = [](const ScalarNode& x) {
    return std::tie(x.kind, x.type, x.op, x.payload, x.indices, x.arguments);
  };
  return Scalar(currentTables().scalars.intern(
      std::move(node), [&](const ScalarNode& a, const ScalarNode& b) { return key(a) == key(b); },
      [](ScalarNode& fresh) {
        for (const Index index : fresh.indices) addVariables(fresh.variables, index.variables());
        for (const Scalar part : fresh.arguments) addVariables(fresh.variables, part.variables());
      }));
}

void requireSameType(std::string_view what, Scalar a, Scalar b) {
  if (a.type() == b.type()) return;
  throw CompileError(fmt::format("'{}' needs operands of one type, not {} and {}", what,
                                 nameOf(a.type()), nameOf(b.type())));
}

void requireAccepted(Arithmetic op, int arity, DType type) {
  ONNX2SO_CHECK(op > Arithmetic::Bitcast && arityOf(op) == arity);
  if (accepts(op, type)) return;
  throw CompileError(fmt::format("'{}' is not defined on {}", nameOf(op), nameOf(type)));
}

/// An I64 that is an index, with coefficients so small that one more operation cannot overflow.
std::optional<Index> smallIndex(Scalar value) {
  const std::optional<Index> index = value.type() == DType::I64 ? value.asIndex() : std::nullopt;
  const auto isSmall = [](const Term& term) {
    return term.coefficient >= -kMaxDimension && term.coefficient <= kMaxDimension;
  };
  return index && std::ranges::all_of(index->terms(), isSmall) ? index : std::nullopt;
}

Index truncatingDiv(Index a, Index b) { return floorDiv(max(a, 0), b) - floorDiv(max(-a, 0), b); }

/// An index leaves division by zero open. That is accepted for a divisor made of sizes, which is
/// zero only for an empty tensor, because shape arithmetic would not fold otherwise.
bool isIndexDivisor(Index value) {
  const auto isSymbol = [](const Atom* atom) { return atom->kind == Atom::Kind::Symbol; };
  const bool isSize =
      value != 0 && !value.readsData() && std::ranges::all_of(value.variables(), isSymbol);
  return provablyLessEqual(isSize ? 0 : 1, value);
}

std::optional<Scalar> foldIndices(Arithmetic op, Index a, Index b) {
  switch (op) {
    case Arithmetic::Add: return Scalar::of(a + b);
    case Arithmetic::Sub: return Scalar::of(a - b);
    case Arithmetic::Mul: return Scalar::of(a * b);
    case Arithmetic::Min: return Scalar::of(min(a, b));
    case Arithmetic::Max: return Scalar::of(max(a, b));
    case Arithmetic::Lt: return nonNegative(b - a - 1);
    case Arithmetic::Le: return nonNegative(b - a);
    case Arithmetic::Eq: return nonNegative(b - a) & nonNegative(a - b);
    case Arithmetic::Div:
      if (isIndexDivisor(b)) return Scalar::of(truncatingDiv(a, b));
      return std::nullopt;
    case Arithmetic::Rem:
      if (isIndexDivisor(b)) return Scalar::of(mod(max(a, 0), b) - mod(max(-a, 0), b));
      return std::nullopt;
    default: return std::nullopt;
  }
}

/// `other op constant`, where the constant decides the result or leaves it alone.
std::optional<Scalar> foldWithConstant(Arithmetic op, Scalar other, Scalar constant) {
  const DType type = other.type();
  const bool isZero = constant.number().bits == 0;
  const bool isAllOnes = !isFloat(type) && constant == !Scalar::integer(type, 0);
  switch (op) {
    // Adding +0 to a float is not the identity: it turns -0 into +0.
    case Arithmetic::Add:
      if (constant == Scalar::real(type, -0.0) && type != DType::F8E8M0) return other;
      break;
    case Arithmetic::Sub:
      if (isZero) return other;
      break;
    case Arithmetic::Mul:
    case Arithmetic::Div:
      if (constant == Scalar::integer(type, 1)) return other;
      break;
    case Arithmetic::Min:
      if (constant.number() == Number::highest(type)) return other;
      break;
    case Arithmetic::Max:
      if (constant.number() == Number::lowest(type)) return other;
      break;
    case Arithmetic::And:
    case Arithmetic::Or:
      if (isZero || isAllOnes) return isZero == (op == Arithmetic::And) ? constant : other;
      break;
    default: break;
  }
  return std::nullopt;
}

bool isCommutative(Arithmetic op) {
  using enum Arithmetic;
  return op == Add || op == Mul || op == Min || op == Max || op == And || op == Or || op == Xor;
}

Scalar choose(Kind kind, Scalar condition, Scalar ifTrue, Scalar ifFalse) {
  if (condition.type() != DType::Bool) throw CompileError("a condition must be a bool");
  requireSameType("select", ifTrue, ifFalse);
  if (condition.isConstant()) return condition.number().bits != 0 ? ifTrue : ifFalse;
  if (ifTrue == ifFalse) return ifTrue;
  return intern({.kind = kind, .type = ifTrue.type(), .arguments = {condition, ifTrue, ifFalse}});
}

class PartWalker {
 public:
  explicit PartWalker(const std::function<void(Scalar)>& visit) : visit_(&visit) {}

  void walk(Scalar scalar) {
    if (!seen_.insert(scalar).second) return;
    for (const Index index : scalar.node()->indices) walk(index);
    for (const Scalar argument : scalar.arguments()) walk(argument);
    (*visit_)(scalar);
  }

 private:
  void walk(Index index) {
    if (!index.readsData()) return;
    for (const Term& term : index.terms()) {
      for (const Atom* atom : term.factors) {
        if (atom->kind == Atom::Kind::Checked) walk(checkedValue(*atom));
        walk(atom->a);
        walk(atom->b);
      }
    }
  }

  const std::function<void(Scalar)>* visit_;
  std::unordered_set<Scalar> seen_;
};

}  // namespace

Scalar Scalar::constant(DType type, Number value) {
  return intern({.kind = Kind::Constant, .type = type, .payload = value.bits});
}

Scalar Scalar::real(DType type, double value) {
  return constant(type, Number::ofReal(type, value));
}

Scalar Scalar::integer(DType type, int64_t value) {
  return constant(type, Number::ofInteger(type, value));
}

Scalar Scalar::of(Index value) {
  if (value.isConstant()) return integer(DType::I64, value.value());
  return intern({.kind = Kind::Index, .type = DType::I64, .indices = {value}});
}

Scalar Scalar::load(int operand, DType type, Point subscripts) {
  return intern(
      {.kind = Kind::Load, .type = type, .payload = operand, .indices = std::move(subscripts)});
}

Kind Scalar::kind() const { return node_->kind; }
DType Scalar::type() const { return node_->type; }
Number Scalar::number() const { return {node_->payload}; }
Index Scalar::index() const { return node_->indices.at(0); }
int Scalar::operand() const { return static_cast<int>(node_->payload); }
const Point& Scalar::subscripts() const { return node_->indices; }
Arithmetic Scalar::op() const { return node_->op; }
std::span<const Scalar> Scalar::arguments() const { return node_->arguments; }
std::span<const Atom* const> Scalar::variables() const { return node_->variables; }
uint64_t Scalar::hash() const { return node_->hash; }

bool Scalar::dependsOn(Index variable) const {
  return std::ranges::find(node_->variables, variable.atom()) != node_->variables.end();
}

std::optional<Index> Scalar::asIndex() const {
  if (!isInteger(type())) return std::nullopt;
  if (kind() == Kind::Index) return index();
  if (isConstant() && (isSigned(type()) || number().bits >= 0)) return number().bits;
  if (is(Arithmetic::Cast) && argument(0).kind() == Kind::Index) {
    const Interval bounds = argument(0).index().bounds();
    const bool fits =
        bounds.low >= Number::lowest(type()).bits && bounds.high <= Number::highest(type()).bits;
    if (fits) return argument(0).index();
  }
  return std::nullopt;
}

Scalar cast(Scalar value, DType type) {
  if (value.type() == type) return value;
  if (value.isConstant()) {
    return Scalar::constant(type, castNumber(value.number(), value.type(), type));
  }
  if (const auto index = value.asIndex(); index && type == DType::I64) return Scalar::of(*index);
  return intern({.kind = Kind::Apply, .type = type, .op = Arithmetic::Cast, .arguments = {value}});
}

Scalar castToQuantized(Scalar value, DType type) {
  if (Number::lowest(type).bits == 0) return cast(value, type);
  const Scalar lowest = cast(Scalar::constant(type, Number::lowest(type)), value.type());
  return cast(select(less(lowest, value), value, lowest), type);
}

Scalar bitcast(Scalar value, DType type) {
  if (bitWidth(value.type()) != bitWidth(type)) {
    throw CompileError(fmt::format("'bitcast' needs types of one width, not {} and {}",
                                   nameOf(value.type()), nameOf(type)));
  }
  if (value.type() == type) return value;
  if (value.isConstant()) {
    return Scalar::constant(type, bitcastNumber(value.number(), value.type(), type));
  }
  if (value.is(Arithmetic::Bitcast)) return bitcast(value.argument(0), type);
  return intern(
      {.kind = Kind::Apply, .type = type, .op = Arithmetic::Bitcast, .arguments = {value}});
}

Scalar apply(Arithmetic op, Scalar a) {
  requireAccepted(op, 1, a.type());
  if (a.isConstant()) return Scalar::constant(a.type(), apply(op, a.type(), a.number()));
  if (op == Arithmetic::Not && a.kind() == Kind::NonNegative) return nonNegative(-a.index() - 1);
  if ((op == Arithmetic::Not || op == Arithmetic::Neg) && a.is(op)) return a.argument(0);
  if (const auto index = smallIndex(a)) {
    if (op == Arithmetic::Neg) return Scalar::of(-*index);
    if (op == Arithmetic::Abs) return Scalar::of(max(*index, -*index));
  }
  return intern({.kind = Kind::Apply, .type = a.type(), .op = op, .arguments = {a}});
}

Scalar apply(Arithmetic op, Scalar a, Scalar b) {
  requireSameType(nameOf(op), a, b);
  requireAccepted(op, 2, a.type());
  const DType type = isComparison(op) ? DType::Bool : a.type();
  if (a.isConstant() && b.isConstant()) {
    return Scalar::constant(type, apply(op, a.type(), a.number(), b.number()));
  }
  if (a.isConstant() && isCommutative(op)) std::swap(a, b);
  if (b.isConstant()) {
    if (const auto folded = foldWithConstant(op, a, b)) return *folded;
  }
  if (const auto left = smallIndex(a), right = smallIndex(b); left && right) {
    if (const auto folded = foldIndices(op, *left, *right)) return *folded;
  }
  return intern({.kind = Kind::Apply, .type = type, .op = op, .arguments = {a, b}});
}

Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse) {
  return choose(Kind::Select, condition, ifTrue, ifFalse);
}

Scalar guard(Scalar condition, Scalar ifTrue, Scalar ifFalse) {
  return choose(Kind::Guard, condition, ifTrue, ifFalse);
}

Scalar checkedDivisor(Scalar divisor) {
  const Scalar isZero = equal(divisor, Scalar::integer(divisor.type(), 0));
  const Index zero = Index::checked(cast(isZero, DType::I64), 1, Fault::ZeroDivisor);
  return divisor + cast(Scalar::of(zero), divisor.type());
}

Scalar nonNegative(Index value) {
  const Proof proof = proveNonNegative(value);
  if (proof != Proof::Unknown) return Scalar::boolean(proof == Proof::Yes);
  return intern({.kind = Kind::NonNegative, .type = DType::Bool, .indices = {value}});
}

Scalar within(Index value, Index extent) {
  return nonNegative(value) & nonNegative(extent - 1 - value);
}

void forEachPart(Scalar root, const std::function<void(Scalar)>& visit) {
  PartWalker(visit).walk(root);
}

std::vector<Scalar> loadsOf(Scalar root) {
  std::vector<Scalar> loads;
  forEachPart(root, [&](Scalar part) {
    if (part.kind() == Kind::Load) loads.push_back(part);
  });
  return loads;
}

}  // namespace onnx2so::ir
