// The small imperative language of the `serial` operation.
//
//     %r = serial (%x) grid (row < batch) {
//       result %y: f32[batch, n]
//       local %total: f32[]
//       %total[] = 0.0
//       for k < n {
//         %total[] = %total[] + %x[row, k]
//         %y[row, k] = %total[]
//       }
//     }
//
// Expressions are those of any body, and a load gives what the tensor holds when its statement
// runs. Loads number the operands, then the results, then the locals. The grid has the first axes,
// and each loop has the one after those around it.
#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "ir/expr/substitution.h"
#include "ir/operation.h"

namespace onnx2so::ir {
namespace serial {

struct Statement;
using Block = std::vector<Statement>;

/// `target` is a load of a result or a local.
struct Store {
  Scalar target;
  Scalar value;

  bool operator==(const Store&) const = default;
};

/// Runs `body` with its axis going up through those of [0, extent) that are in [begin, end). Only
/// `begin` and `end` may depend on axes and data, and they are evaluated once.
struct For {
  Index extent;
  Index begin, end;
  Block body;

  bool operator==(const For&) const = default;
};

struct While {
  Scalar condition;
  Block body;

  bool operator==(const While&) const = default;
};

struct If {
  Scalar condition;
  Block ifTrue, ifFalse;

  bool operator==(const If&) const = default;
};

struct Statement {
  std::variant<Store, For, While, If> kind;

  bool operator==(const Statement&) const = default;
};

/// Visits each store of `block`, at any depth.
void forEachStore(const Block& block, const std::function<void(const Store&)>& visit);

}  // namespace serial

/// The body runs once for each point of the grid, on any thread and in any order. The operation
/// gives the tuple of the results.
///
/// Each element of a result must be stored by exactly one point, and no other may load it. Each
/// point has locals of its own. Nothing may be loaded before it is stored.
struct SerialProgram {
  Shape grid;
  /// These are row-major. A local of rank 0 is a variable.
  std::vector<TensorType> results;
  std::vector<TensorType> locals;
  serial::Block body;

  bool operator==(const SerialProgram&) const = default;
};

/// The type of a serial operation. Throws CompileError if a statement is ill-typed.
Type typeOf(const SerialProgram& program, size_t operandCount);

/// The types of what the loads of `op`, a serial operation, number.
std::vector<TensorType> tensorsOf(const Operation& op);

/// Visits the extents of the grid, the results, the locals and the loops.
void forEachSize(const SerialProgram& program, const std::function<void(Index)>& visit);
/// Visits each expression of a statement, with the extents of the axes that are in scope there.
void forEachExpression(const SerialProgram& program,
                       const std::function<void(Scalar, const Shape& extents)>& visit);

SerialProgram substitute(const SerialProgram& program, Substitution& substitution);

/// If the program's one result begins as a copy of an operand that it reads nowhere else, as a
/// scatter's does: the load of that operand. The result may then lie over it, and the first
/// statement be left out. `tensors` are those that the loads number.
std::optional<Scalar> initialCopyOf(const SerialProgram& program,
                                    std::span<const TensorType> tensors);

/// A guess at how many operations one point of the grid does, or `limit` if that is less.
Index workPerPoint(const SerialProgram& program, int64_t limit);

}  // namespace onnx2so::ir
