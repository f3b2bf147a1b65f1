#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/expr/index.h"
#include "ir/expr/number.h"
#include "ir/target/instruction.h"

/// The loop IR: structured control flow over registers with explicit vector widths. Schedules
/// build it and back ends print it. Every choice that matters for speed has been made by then.
namespace onnx2so::codegen::loop {

using ir::DType;
using ir::Index;

inline constexpr int64_t kLineBytes = 64;

/// Holds `lanes` elements: a vector, or a tile of several `rows` that lie one after another. It is
/// set once, unless it is declared by `Declare`. Of the small floats it may hold only F16 and BF16:
/// as an operand of `Multiply`, and on their way through a cast where the machine has one.
struct Register {
  int id = 0;
  DType type = DType::F32;
  int lanes = 1;
  int rows = 1;
};

/// `offset` elements past a pointer. Pointers are numbered: the kernel's buffers, then its scratch
/// area and its common area, then those that `ChoosePointer` makes.
struct Address {
  int pointer = 0;
  DType element = DType::F32;
  Index offset{};

  Address operator+(Index more) const { return {pointer, element, offset + more}; }
};

/// What registers can do besides ir::Arithmetic.
enum class Primitive : uint8_t {
  /// The present value of a declared register.
  Read,
  /// a * b + c, rounded once where the machine can.
  MulAdd,
  /// (U8, I8): the sums of neighbouring products, saturated to I16.
  PairProducts,
  Select,
  /// The number of lanes may change.
  Bitcast,
  Splat,
  /// 0, 1, 2...
  LaneNumbers,
  /// (vector, element, lane) and (vector, lane)
  Insert,
  Extract,
  LowHalf,
  HighHalf,
  /// The lanes of all the operands, in order.
  Concat,
  /// The lanes of the low or the high halves of two vectors, interleaved. If the first is a tile,
  /// that is done row by row.
  ZipLow,
  ZipHigh,
  /// Whether each lane of a Bool vector is true.
  All,
};

struct Statement;
using Block = std::vector<Statement>;

struct Literal {
  Register result;
  ir::Number value;
};

/// Back ends compute an index, or a part of one, as far out as its variables allow.
struct IndexValue {
  Register result;
  Index value;
};

/// Gives the axis `variable` the value of an I64 register.
struct Bind {
  Index variable;
  Register value;
};

/// Transcendental functions are calls of libm here; "vector_math.h" avoids them.
struct Compute {
  Register result;
  std::variant<ir::Arithmetic, Primitive> op;
  std::vector<Register> operands;
};

/// `sum`, plus `left` times the transpose of `right`. These are tiles of the shapes that the
/// instruction has. A CPU that lacks it computes the same by other means.
struct Multiply {
  Register result;
  const ir::Instruction* instruction;
  Register left, right, sum;
};

struct Declare {
  Register variable;
};

struct Assign {
  Register variable;
  Register value;
};

/// The lanes lie side by side in memory, at any alignment.
struct Load {
  Register result;
  Address address;
};

struct Store {
  Address address;
  Register value;
};

/// A hint. The address need not be valid.
struct Prefetch {
  enum class Into : uint8_t { L1, L2 };

  Address address;
  Into cache;
};

struct ChoosePointer {
  int result;
  Register condition;
  Address ifTrue, ifFalse;
};

/// Whether two pointers are equal, as those of an operand and of the result that lies over it are.
struct SameAddress {
  Register result;
  Address first, second;
};

/// Runs `body` with the axis `variable` going from `begin` up to `end`.
struct For {
  Index variable;
  Index begin, end;
  Block body;
};

/// Runs `test`, and then `body` and all again if that has left `condition` true. The body may use
/// the registers of the test.
struct While {
  Block test;
  Register condition;
  Block body;
};

struct If {
  Register condition;
  Block ifTrue, ifFalse;
};

/// Ends the kernel with a nonzero status.
struct Fail {};

/// Calls a function that only one back end has, such as a GPU's barrier, on the addresses and then
/// on each lane of the operands. A result of no lanes is none.
struct Intrinsic {
  Register result;
  std::string name;
  std::vector<Address> addresses;
  std::vector<Register> operands;
};

struct Statement {
  std::variant<Literal, IndexValue, Bind, Compute, Multiply, Declare, Assign, Load, Store, Prefetch,
               ChoosePointer, SameAddress, For, While, If, Fail, Intrinsic>
      kind;
};

/// A kernel. Its work is cut into `tasks` independent parts, of which a call runs a range.
/// All the tasks run once for each phase, and none begins a phase until all have ended the last.
struct Program {
  int bufferCount = 0;
  /// The axes that hold the arguments of a call; see runtime::KernelFunction.
  Index firstTask{}, endTask{}, phase{}, isResumed{};
  Block body{};
  int registerCount = 0;

  Index tasks{};
  Index phases = 1;
  Index scratchBytes{}, commonBytes{};
};

/// The symbols that the body uses, in the order in which it first does.
std::vector<Index> symbolsOf(const Program& program);

}  // namespace onnx2so::codegen::loop
