#pragma once

#include <functional>
#include <vector>

#include "codegen/loop/program.h"

namespace onnx2so::codegen::loop {

class Builder;

/// A register of a program that is being built. Where an operation mixes widths, single elements
/// are splatted.
struct Value : Register {
  Builder* builder = nullptr;

  /// A constant of the same type and width.
  Value like(double number) const;
};

/// A register that can be assigned, in the block that declared it or in any inside that.
class Variable {
 public:
  explicit Variable(Value initial);
  Variable(Builder& builder, DType type, int lanes);

  Value get() const;
  void set(Value value) const;

 private:
  Value declared_;
};

class Builder {
 public:
  using Body = std::function<void()>;

  explicit Builder(int bufferCount);

  Value literal(DType type, ir::Number value, int lanes = 1);
  Value valueOf(Index index);
  /// `index >= 0`
  Value nonNegative(Index index);
  Value compute(std::variant<ir::Arithmetic, Primitive> op, DType type, int lanes,
                std::vector<Register> operands);

  /// See Multiply.
  Value multiply(const ir::Instruction& instruction, Value left, Value right, Value sum);

  /// A new axis with the value of a register or of an index, which must lie in [0, extent).
  Index bind(Value value, Index extent);
  Index let(Index value, Index extent);

  Value load(const Address& address, int lanes);
  void store(const Address& address, Value value);
  void prefetch(const Address& address, Prefetch::Into cache);
  Address choose(Value condition, const Address& ifTrue, const Address& ifFalse);
  /// For the starts of two buffers.
  Value areSame(const Address& first, const Address& second);
  /// Sets `count` elements of the thread's scratch area aside, for this kernel's whole call.
  Address allocate(DType element, Index count);
  /// The same in the area that all threads have in common, for all the phases.
  Address allocateCommon(DType element, Index count);

  /// Loops over [begin, end), which lies within [0, extent).
  void loop(Index begin, Index end, Index extent, const std::function<void(Index)>& body);
  void loop(Index extent, const std::function<void(Index)>& body) { loop(0, extent, extent, body); }
  /// Nested loops, with the last extent innermost.
  void loops(const ir::Shape& extents, const std::function<void(const ir::Point&)>& body);
  void loopWhile(const std::function<Value()>& condition, const Body& body);
  void branch(Value condition, const Body& ifTrue, const Body& ifFalse = {});
  void fail();
  Value intrinsic(std::string name, std::vector<Address> addresses = {},
                  std::vector<Register> operands = {}, DType type = DType::F32, int lanes = 0);

  /// Names the block that statements now go into. Its registers can be used while it `isOpen`.
  int currentBlock() const { return open_.back().id; }
  bool isOpen(int block) const;

  /// The range of tasks that a call runs.
  Index firstTask() const { return program_.firstTask; }
  Index endTask() const { return program_.endTask; }
  Index phase() const { return program_.phase; }
  Index isResumed() const { return program_.isResumed; }
  Program finish(Index tasks);

  /// Whether the program is a GPU thread's. That has predicated loads, fast transcendental
  /// functions, and instructions that convert between 16-bit floats and F32.
  bool isForGpu = false;
  /// Whether a CPU has those for F16.
  bool convertsHalves = false;

 private:
  friend class Variable;

  struct OpenBlock {
    int id;
    Block statements;
  };

  template <class Kind>
  void append(Kind statement);
  Value newRegister(DType type, int lanes);
  Index newAxis(Index extent);
  static Address carve(int pointer, Index& usedBytes, DType element, Index count);
  Block nested(const Body& body);

  Program program_;
  std::vector<OpenBlock> open_;
  int pointers_;
  int axes_ = 0;
  int blocks_ = 0;
};

Value splat(Value value, int lanes);
Value apply(ir::Arithmetic op, Value a);
Value apply(ir::Arithmetic op, Value a, Value b);
Value cast(Value value, DType type);
Value bitcast(Value value, DType type);
Value mulAdd(Value a, Value b, Value c);
Value pairProducts(Value a, Value b);
Value select(Value condition, Value ifTrue, Value ifFalse);
Value all(Value condition);
Value insert(Value vector, Value element, Index lane);
Value extract(Value vector, Index lane);
/// The same lanes, seen as so many rows.
Value asTile(Value value, int rows);
/// The rows of a tile, whose number is a power of two.
std::vector<Value> rowsOf(Value tile);
Value concat(std::span<const Value> parts);
/// Of as many vectors as each has lanes, a power of two.
std::vector<Value> transposed(std::vector<Value> vectors);
/// Combines the lanes pairwise until `lanes` are left.
Value foldLanes(ir::Arithmetic combiner, Value vector, int lanes);

inline Value operator!(Value a) { return apply(ir::Arithmetic::Not, a); }
inline Value operator-(Value a) { return apply(ir::Arithmetic::Neg, a); }
inline Value operator+(Value a, Value b) { return apply(ir::Arithmetic::Add, a, b); }
inline Value operator-(Value a, Value b) { return apply(ir::Arithmetic::Sub, a, b); }
inline Value operator*(Value a, Value b) { return apply(ir::Arithmetic::Mul, a, b); }
inline Value operator/(Value a, Value b) { return apply(ir::Arithmetic::Div, a, b); }
inline Value operator&(Value a, Value b) { return apply(ir::Arithmetic::And, a, b); }
inline Value operator|(Value a, Value b) { return apply(ir::Arithmetic::Or, a, b); }
inline Value operator<(Value a, Value b) { return apply(ir::Arithmetic::Lt, a, b); }
inline Value operator<<(Value a, int n) { return apply(ir::Arithmetic::Shl, a, a.like(n)); }
inline Value operator>>(Value a, int n) { return apply(ir::Arithmetic::Shr, a, a.like(n)); }

}  // namespace onnx2so::codegen::loop
