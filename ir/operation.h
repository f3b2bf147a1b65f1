#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/array.h"
#include "ir/expr/scalar.h"
#include "ir/precision.h"
#include "ir/type.h"

namespace onnx2so::ir {

struct Function;
struct Operation;
struct SerialProgram;

/// An operation has one result, so a value is the operation that makes it. Several results are a
/// tuple. Operations belong to their region and do not change once their function is built.
using Value = const Operation*;
using FunctionPtr = std::shared_ptr<const Function>;

/// An input of a function, or a value that a loop carries.
struct Parameter {
  bool operator==(const Parameter&) const = default;
};

struct Constant {
  Array value;

  bool operator==(const Constant&) const = default;
};

/// result[i...] = body(i...). Elementwise operations, views, reshapes and gathers are all maps.
struct Map {
  Shape shape;
  Scalar body;

  bool operator==(const Map&) const = default;
};

/// result[i...] = `combiner` over all r... in `extents` of body(i..., r...), in any order.
/// The combiner is Add, Mul, Min or Max; over nothing it gives its identity.
struct Reduce {
  Shape shape;
  Arithmetic combiner;
  Shape extents;
  Scalar body;

  bool operator==(const Reduce&) const = default;
};

/// [batch..., M, K] times [batch..., K, N] or [K, N]. The operands are converted to `accumulator`,
/// which is the type of the result.
struct Matmul {
  DType accumulator;
  Precision precision = Precision::F32;

  bool operator==(const Matmul&) const = default;
};

/// How a window slides along one spatial axis. Padding holds zeros.
struct WindowAxis {
  int64_t stride = 1;
  int64_t dilation = 1;
  Index padBefore{};
  Index padAfter{};

  bool operator==(const WindowAxis&) const = default;
};

/// Correlates [N, C, spatial...] with filters [O, C / groups, taps...], giving [N, O, spatial...].
struct Conv {
  DType accumulator;
  std::vector<WindowAxis> window;
  int64_t groups = 1;
  Precision precision = Precision::F32;

  bool operator==(const Conv&) const = default;
};

/// Joins one or more operands along `axis`.
struct Concat {
  int axis;

  bool operator==(const Concat&) const = default;
};

/// Writes its second operand into the first along `axis`, which is not that of the batch, 0. Each
/// row of the batch has its start in the third, an I64 that is clamped to [0, size]. The result has
/// `size` along the axis, which is at least the first operand's, and zeros where neither has any.
/// What would lie past the end is dropped or, if it `wraps`, goes to the start.
struct Update {
  int axis;
  Index size;
  bool wraps = false;

  bool operator==(const Update&) const = default;
};

/// Cuts its operand along `axis` into a tuple of consecutive parts.
struct Split {
  int axis;
  std::vector<Index> sizes;

  bool operator==(const Split&) const = default;
};

struct Tuple {
  bool operator==(const Tuple&) const = default;
};

struct GetItem {
  int field;

  bool operator==(const GetItem&) const = default;
};

/// Gives the callee's result, or a tuple if it has several. Symbols are global to a module, so the
/// operands have exactly the types of the parameters.
struct Call {
  FunctionPtr callee;

  bool operator==(const Call&) const = default;
};

/// Fails the run with `message` unless `condition >= 0`. The condition holds only symbols.
struct Check {
  Index condition;
  std::string message;

  bool operator==(const Check&) const = default;
};

/// Makes `symbol` stand for the value of its operand, an I64 with one element, in the rest of the
/// region. The run fails if that lies outside the symbol's range.
struct BindDim {
  Index symbol;

  bool operator==(const BindDim&) const = default;
};

/// A size in which the branches of an `if`, or the iterations of a loop, may differ. `symbol`
/// stands for it in the type of the result, and in the rest of the region.
struct DynamicSize {
  int result;
  int axis;
  Index symbol;

  bool operator==(const DynamicSize&) const = default;
};

/// Runs region 0 if its operand, a Bool with one element, is true, and otherwise region 1. Gives
/// the tuple of that region's results, which have the same types in both but for the dynamic sizes.
struct If {
  std::vector<DynamicSize> open{};

  bool operator==(const If&) const = default;
};

/// Runs its region `trips` times, with the symbol `counter` going up from 0.
///
/// The operands are the first values of the region's parameters, and its first results are their
/// next values, of the same types but for the dynamic sizes. During an iteration, the symbol of an
/// dynamic size stands for that of the parameter. Each further result keeps its shape from
/// iteration to iteration, and is stacked along a new first axis. The loop gives the tuple of the
/// last carried values and the stacks.
///
/// If `conditional`, the first carried value is a Bool with one element, and the loop also ends as
/// soon as that is false. If such a loop has stacks, `counter` goes on to stand for their length.
struct Loop {
  Index trips;
  Index counter;
  bool conditional = false;
  std::vector<DynamicSize> open{};

  bool operator==(const Loop&) const = default;
};

/// One kernel with loops, conditions and stores, for what no map or reduction can say.
struct Serial {
  /// See "ir/serial/program.h".
  std::shared_ptr<const SerialProgram> program;

  bool operator==(const Serial& other) const;
};

/// A new reference that holds the operand.
struct NewRef {
  bool operator==(const NewRef&) const = default;
};

/// What the operand, a reference, holds now.
struct ReadRef {
  bool operator==(const ReadRef&) const = default;
};

/// Makes the first operand, a reference, hold the second.
struct WriteRef {
  bool operator==(const WriteRef&) const = default;
};

/// A function whose body is its region, which captures the values around it.
struct Lambda {
  bool operator==(const Lambda&) const = default;
};

/// The function that `callee` is once the operands are given for its first parameters.
struct Closure {
  FunctionPtr callee;

  bool operator==(const Closure&) const = default;
};

/// Calls the first operand, a function, with the others.
struct Invoke {
  bool operator==(const Invoke&) const = default;
};

using Attributes = std::variant<Parameter, Constant, Map, Reduce, Matmul, Conv, Concat, Update,
                                Split, Tuple, GetItem, Call, Check, BindDim, If, Loop, Serial,
                                NewRef, ReadRef, WriteRef, Lambda, Closure, Invoke>;

/// The node of the source model that an operation came from.
struct Origin {
  std::string name;
  std::string kind;
};
using OriginPtr = std::shared_ptr<const Origin>;

/// Operations in the order in which they run. They may use the values of enclosing regions. Values
/// that enter or leave a loop, a branch or `main` are row-major tensors.
struct Region {
  std::vector<std::unique_ptr<Operation>> parameters;
  std::vector<std::unique_ptr<Operation>> operations;
  std::vector<Value> results;
};

struct Operation {
  Attributes attributes;
  std::vector<Value> operands{};
  std::vector<Region> regions{};
  Type type{};
  /// May be null.
  OriginPtr origin{};
  /// Unique within the function, below its `idLimit`, and greater than those of the operands.
  int id = 0;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&attributes);
  }
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(attributes);
  }
  const TensorType& tensorType() const { return type.tensor(); }
};

struct Function {
  std::string name;
  Region body;
  /// Whether this is a fused group, which becomes one kernel.
  bool isKernel = false;
  /// The parameters of a kernel whose storage its result may take over.
  std::vector<int> overwritable{};
  int idLimit = 0;
  /// The pattern of an outside back end that it matches, such as "dnnl.conv2d_relu", or empty.
  std::string composite{};
  /// The outside back end that runs it as one region, or empty. `name` is then the region's symbol.
  std::string backend{};
  /// Whether the kernel runs on the GPU.
  bool onGpu = false;
};

/// "map", "get_item"...
std::string_view nameOf(const Attributes& attributes);

/// That of a matmul or a convolution, and F32 for anything else.
Precision precisionOf(const Attributes& attributes);
Attributes withPrecision(Precision precision, Attributes attributes);
/// Lowers the precision of a matmul or a convolution to `allowed`, unless it is as low already.
Attributes allowing(Precision allowed, Attributes attributes);

/// Visits the operations of `region` in order, each after those of its own regions.
void forEachOperation(const Region& region, const std::function<void(const Operation&)>& visit);

/// Combines lambdas into one visitor of Attributes.
template <class... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};

}  // namespace onnx2so::ir
