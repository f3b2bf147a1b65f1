#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/expr/index.h"
#include "ir/expr/number.h"

namespace onnx2so::ir {

/// How one element is computed: a pure expression over loads from an operation's operands.
///
/// Like an Index it is interned and folded as it is built. I64 arithmetic on indices stays an
/// index where it can, which is how shape computations fold. A type that an operation does not
/// accept, or operands of two types, throw CompileError.
class Scalar {
 public:
  enum class Kind : uint8_t {
    Constant,
    /// The I64 value of `index()`.
    Index,
    /// The Bool `index() >= 0`.
    NonNegative,
    /// The element of `operand()` at `subscripts()`, which must be in bounds.
    Load,
    /// `op()` applied to the arguments.
    Apply,
    /// `argument(0) ? argument(1) : argument(2)`, with both sides evaluated.
    Select,
    /// The same, but only the chosen side is evaluated, so the other may be out of bounds.
    Guard,
  };

  explicit Scalar(const ScalarNode* node) : node_(node) {}

  static Scalar constant(DType type, Number value);
  static Scalar real(DType type, double value);
  static Scalar integer(DType type, int64_t value);
  static Scalar boolean(bool value) { return integer(DType::Bool, value ? 1 : 0); }
  static Scalar of(Index value);
  static Scalar load(int operand, DType type, Point subscripts);

  Kind kind() const;
  DType type() const;
  Number number() const;
  Index index() const;
  int operand() const;
  const Point& subscripts() const;
  Arithmetic op() const;
  std::span<const Scalar> arguments() const;
  Scalar argument(int which) const { return arguments()[which]; }

  bool isConstant() const { return kind() == Kind::Constant; }
  bool is(Arithmetic wanted) const { return kind() == Kind::Apply && op() == wanted; }
  /// The value of an integer constant or of an index.
  std::optional<Index> asIndex() const;

  /// The symbols and axes that the value depends on, in canonical order.
  std::span<const Atom* const> variables() const;
  bool dependsOn(Index variable) const;
  uint64_t hash() const;
  const ScalarNode* node() const { return node_; }

  /// Compares forms. `equal` builds a comparison of values.
  bool operator==(const Scalar&) const = default;

 private:
  const ScalarNode* node_;
};

inline Scalar checkedValue(const Atom& atom) { return Scalar(atom.value); }

Scalar cast(Scalar value, DType type);
/// From a float to an integer. Unlike `cast`, it gives the lowest for a NaN, as quantisers do.
Scalar castToQuantized(Scalar value, DType type);
Scalar bitcast(Scalar value, DType type);
Scalar apply(Arithmetic op, Scalar a);
Scalar apply(Arithmetic op, Scalar a, Scalar b);
Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse);
Scalar guard(Scalar condition, Scalar ifTrue, Scalar ifFalse);

/// `divisor`, an integer. The run fails if it is 0.
Scalar checkedDivisor(Scalar divisor);

Scalar nonNegative(Index value);
/// `0 <= value && value < extent`
Scalar within(Index value, Index extent);

inline Scalar operator-(Scalar a) { return apply(Arithmetic::Neg, a); }
inline Scalar operator!(Scalar a) { return apply(Arithmetic::Not, a); }
inline Scalar operator+(Scalar a, Scalar b) { return apply(Arithmetic::Add, a, b); }
inline Scalar operator-(Scalar a, Scalar b) { return apply(Arithmetic::Sub, a, b); }
inline Scalar operator*(Scalar a, Scalar b) { return apply(Arithmetic::Mul, a, b); }
inline Scalar operator/(Scalar a, Scalar b) { return apply(Arithmetic::Div, a, b); }
inline Scalar operator&(Scalar a, Scalar b) { return apply(Arithmetic::And, a, b); }
inline Scalar operator|(Scalar a, Scalar b) { return apply(Arithmetic::Or, a, b); }
inline Scalar equal(Scalar a, Scalar b) { return apply(Arithmetic::Eq, a, b); }
inline Scalar less(Scalar a, Scalar b) { return apply(Arithmetic::Lt, a, b); }
inline Scalar lessEqual(Scalar a, Scalar b) { return apply(Arithmetic::Le, a, b); }

/// Calls `visit` once for each distinct part of `root`, parts first, also inside checked indices.
void forEachPart(Scalar root, const std::function<void(Scalar)>& visit);
/// The distinct loads in `root`, in the order of `forEachPart`.
std::vector<Scalar> loadsOf(Scalar root);

}  // namespace onnx2so::ir

template <>
struct std::hash<onnx2so::ir::Scalar> {
  size_t operator()(const onnx2so::ir::Scalar& scalar) const { return scalar.hash(); }
};
