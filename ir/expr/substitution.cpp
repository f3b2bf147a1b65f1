#include "ir/expr/substitution.h"

#include "ir/error.h"

namespace onnx2so::ir {

Substitution& Substitution::set(Index variable, Index value) {
  if (variable.isConstant()) return *this;
  ONNX2SO_CHECK(variable.atom() != nullptr);
  atoms_.insert_or_assign(variable.atom(), value);
  return *this;
}

Substitution& Substitution::setAxes(std::span<const Index> values) {
  axes_.assign(values.begin(), values.end());
  return *this;
}

Substitution& Substitution::setLoads(LoadRule rule) {
  loadRule_ = std::move(rule);
  return *this;
}

Index Substitution::operator()(Index index) {
  if (index.isConstant()) return index;
  std::vector<Term> terms;
  for (const Term& term : index.terms()) {
    Index part = term.coefficient;
    for (const Atom* atom : term.factors) part = part * replace(*atom);
    terms.insert(terms.end(), part.terms().begin(), part.terms().end());
  }
  return Index::sum(std::move(terms));
}

Point Substitution::operator()(std::span<const Index> point) {
  Point result;
  for (const Index subscript : point) result.push_back((*this)(subscript));
  return result;
}

Scalar Substitution::operator()(Scalar scalar) {
  if (const auto found = scalars_.find(scalar); found != scalars_.end()) return found->second;
  const Scalar result = rebuild(scalar);
  scalars_.emplace(scalar, result);
  return result;
}

Index Substitution::replace(const Atom& atom) {
  if (const auto found = atoms_.find(&atom); found != atoms_.end()) return found->second;
  const Index result = rebuild(atom);
  atoms_.emplace(&atom, result);
  return result;
}

Index Substitution::rebuild(const Atom& atom) {
  Substitution& self = *this;
  switch (atom.kind) {
    case Atom::Kind::Symbol: return Index::of(atom);
    case Atom::Kind::Axis:
      return atom.id < std::ssize(axes_) ? axes_[atom.id] : Index::axis(atom.id, self(atom.b));
    case Atom::Kind::Checked:
      return Index::checked(self(checkedValue(atom)), self(atom.b), atom.fault());
    default: return combine(atom.kind, self(atom.a), self(atom.b));
  }
}

Scalar Substitution::rebuild(Scalar scalar) {
  Substitution& self = *this;
  switch (scalar.kind()) {
    case Scalar::Kind::Constant: return scalar;
    case Scalar::Kind::Index: return Scalar::of(self(scalar.index()));
    case Scalar::Kind::NonNegative: return nonNegative(self(scalar.index()));
    case Scalar::Kind::Load: {
      Point subscripts = self(scalar.subscripts());
      if (loadRule_) return loadRule_(scalar, std::move(subscripts));
      return Scalar::load(scalar.operand(), scalar.type(), std::move(subscripts));
    }
    case Scalar::Kind::Apply: {
      const Scalar a = self(scalar.argument(0));
      if (scalar.op() == Arithmetic::Cast) return cast(a, scalar.type());
      if (scalar.op() == Arithmetic::Bitcast) return bitcast(a, scalar.type());
      if (arityOf(scalar.op()) == 1) return apply(scalar.op(), a);
      return apply(scalar.op(), a, self(scalar.argument(1)));
    }
    case Scalar::Kind::Select:
    case Scalar::Kind::Guard: {
      const Scalar condition = self(scalar.argument(0));
      if (condition.isConstant()) return self(scalar.argument(condition.number().bits ? 1 : 2));
      const Scalar ifTrue = self(scalar.argument(1)), ifFalse = self(scalar.argument(2));
      return scalar.kind() == Scalar::Kind::Select ? select(condition, ifTrue, ifFalse)
                                                   : guard(condition, ifTrue, ifFalse);
    }
  }
  ONNX2SO_UNREACHABLE();
}

}  // namespace onnx2so::ir
