#include "codegen/loop/builder.h"

#include <algorithm>

#include "ir/error.h"

namespace onnx2so::codegen::loop {
namespace {

/// Loop variables are numbered far above the axes of bodies, which they are substituted for.
constexpr int kFirstAxis = 1 << 16;

/// Applies `op` lane by lane.
Value lanewise(std::variant<ir::Arithmetic, Primitive> op, DType type,
               std::initializer_list<Value> operands) {
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes;
  std::vector<Register> registers;
  for (const Value& operand : operands) registers.push_back(splat(operand, lanes));
  return operands.begin()->builder->compute(op, type, lanes, std::move(registers));
}

}  // namespace

template <class Kind>
void Builder::append(Kind statement) {
  open_.back().statements.push_back({std::move(statement)});
}

Value Value::like(double number) const {
  return builder->literal(type, ir::Number::ofReal(type, number), lanes);
}

Variable::Variable(Builder& builder, DType type, int lanes)
    : declared_(builder.newRegister(type, lanes)) {
  builder.append(Declare{declared_});
}

Variable::Variable(Value initial) : Variable(*initial.builder, initial.type, initial.lanes) {
  set(initial);
}

Value Variable::get() const {
  return declared_.builder->compute(Primitive::Read, declared_.type, declared_.lanes, {declared_});
}

void Variable::set(Value value) const {
  ONNX2SO_CHECK(value.type == declared_.type);
  declared_.builder->append(Assign{declared_, splat(value, declared_.lanes)});
}

Builder::Builder(int bufferCount) : pointers_(bufferCount + 2) {
  program_.bufferCount = bufferCount;
  program_.firstTask = newAxis(int64_t{1} << 40);
  program_.endTask = newAxis(int64_t{1} << 40);
  program_.phase = newAxis(INT32_MAX);
  program_.isResumed = newAxis(2);
  open_.push_back({blocks_++, {}});
}

Value Builder::newRegister(DType type, int lanes) {
  return {{program_.registerCount++, type, lanes}, this};
}

Index Builder::newAxis(Index extent) { return Index::axis(kFirstAxis + axes_++, extent); }

Block Builder::nested(const Body& body) {
  open_.push_back({blocks_++, {}});
  if (body) body();
  Block block = std::move(open_.back().statements);
  open_.pop_back();
  return block;
}

bool Builder::isOpen(int block) const {
  return std::ranges::find(open_, block, &OpenBlock::id) != open_.end();
}

Value Builder::literal(DType type, ir::Number value, int lanes) {
  const Value result = newRegister(type, lanes);
  append(Literal{result, value});
  return result;
}

Value Builder::valueOf(Index index) {
  const Value result = newRegister(DType::I64, 1);
  append(IndexValue{result, index});
  return result;
}

Value Builder::nonNegative(Index index) { return valueOf(-1) < valueOf(index); }

Value Builder::compute(std::variant<ir::Arithmetic, Primitive> op, DType type, int lanes,
                       std::vector<Register> operands) {
  const Value result = newRegister(type, lanes);
  append(Compute{result, op, std::move(operands)});
  return result;
}

Value Builder::multiply(const ir::Instruction& instruction, Value left, Value right, Value sum) {
  const auto [rows, columns, depth] = instruction.tile;
  ONNX2SO_CHECK(left.type == instruction.left && left.rows == rows && left.lanes == rows * depth);
  ONNX2SO_CHECK(right.type == instruction.right && right.lanes == right.rows * depth);
  ONNX2SO_CHECK(sum.lanes == rows * right.rows && (columns == 0 || right.rows == columns));
  const Value result = asTile(newRegister(instruction.sum, sum.lanes), rows);
  append(Multiply{result, &instruction, left, right, sum});
  return result;
}

Index Builder::bind(Value value, Index extent) {
  const Index variable = newAxis(extent);
  if (!variable.isConstant()) append(Bind{variable, value});
  return variable;
}

Index Builder::let(Index value, Index extent) {
  return value.isConstant() ? value : bind(valueOf(value), extent);
}

Value Builder::load(const Address& address, int lanes) {
  const Value result = newRegister(address.element, lanes);
  append(Load{result, address});
  return result;
}

void Builder::store(const Address& address, Value value) {
  ONNX2SO_CHECK(address.element == value.type);
  append(Store{address, value});
}

void Builder::prefetch(const Address& address, Prefetch::Into cache) {
  append(Prefetch{address, cache});
}

Address Builder::choose(Value condition, const Address& ifTrue, const Address& ifFalse) {
  append(ChoosePointer{pointers_, condition, ifTrue, ifFalse});
  return {pointers_++, ifTrue.element};
}

Value Builder::areSame(const Address& first, const Address& second) {
  const Value result = newRegister(DType::Bool, 1);
  append(SameAddress{result, first, second});
  return result;
}

Address Builder::carve(int pointer, Index& usedBytes, DType element, Index count) {
  const int width = ir::byteSize(element);
  const Address start{pointer, element, floorDiv(usedBytes, width)};
  usedBytes = usedBytes + ceilDiv(count * width, kLineBytes) * kLineBytes;
  return start;
}

Address Builder::allocate(DType element, Index count) {
  return carve(program_.bufferCount, program_.scratchBytes, element, count);
}

Address Builder::allocateCommon(DType element, Index count) {
  return carve(program_.bufferCount + 1, program_.commonBytes, element, count);
}

void Builder::loop(Index begin, Index end, Index extent, const std::function<void(Index)>& body) {
  if (provablyLessEqual(end, begin)) return;
  if (end - begin == 1) {
    body(begin);
    return;
  }
  const Index variable = newAxis(extent);
  Block block = nested([&] { body(variable); });
  if (variable.isConstant()) {
    append(If{nonNegative(end - begin - 1), std::move(block), {}});
  } else {
    append(For{variable, begin, end, std::move(block)});
  }
}

void Builder::loops(const ir::Shape& extents, const std::function<void(const ir::Point&)>& body) {
  ir::Point point;
  const std::function<void()> descend = [&] {
    if (point.size() == extents.size()) {
      body(point);
      return;
    }
    loop(extents[point.size()], [&](Index variable) {
      point.push_back(variable);
      descend();
      point.pop_back();
    });
  };
  descend();
}

void Builder::loopWhile(const std::function<Value()>& condition, const Body& body) {
  While loop;
  loop.test = nested([&] {
    loop.condition = condition();
    loop.body = nested(body);
  });
  append(std::move(loop));
}

void Builder::branch(Value condition, const Body& ifTrue, const Body& ifFalse) {
  ONNX2SO_CHECK(condition.type == DType::Bool && condition.lanes == 1);
  Block first = nested(ifTrue), second = nested(ifFalse);
  append(If{condition, std::move(first), std::move(second)});
}

void Builder::fail() { append(Fail{}); }

Value Builder::intrinsic(std::string name, std::vector<Address> addresses,
                         std::vector<Register> operands, DType type, int lanes) {
  const Value result = newRegister(type, lanes);
  append(Intrinsic{result, std::move(name), std::move(addresses), std::move(operands)});
  return result;
}

Program Builder::finish(Index tasks) {
  ONNX2SO_CHECK(open_.size() == 1);
  program_.body = std::move(open_.back().statements);
  program_.tasks = tasks;
  return std::move(program_);
}

Value splat(Value value, int lanes) {
  if (value.lanes == lanes) return value;
  ONNX2SO_CHECK(value.lanes == 1);
  return value.builder->compute(Primitive::Splat, value.type, lanes, {value});
}

Value apply(ir::Arithmetic op, Value a) { return lanewise(op, a.type, {a}); }

Value apply(ir::Arithmetic op, Value a, Value b) {
  ONNX2SO_CHECK(a.type == b.type);
  return lanewise(op, ir::isComparison(op) ? DType::Bool : a.type, {a, b});
}

Value cast(Value value, DType type) {
  return value.type == type ? value : lanewise(ir::Arithmetic::Cast, type, {value});
}

Value bitcast(Value value, DType type) {
  const int lanes = value.lanes * byteSize(value.type) / byteSize(type);
  return value.builder->compute(Primitive::Bitcast, type, lanes, {value});
}

Value mulAdd(Value a, Value b, Value c) {
  return ir::isFloat(a.type) ? lanewise(Primitive::MulAdd, a.type, {a, b, c}) : a * b + c;
}

Value pairProducts(Value a, Value b) {
  ONNX2SO_CHECK(a.type == DType::U8 && b.type == DType::I8 && a.lanes == b.lanes);
  return a.builder->compute(Primitive::PairProducts, DType::I16, a.lanes / 2, {a, b});
}

Value select(Value condition, Value ifTrue, Value ifFalse) {
  return lanewise(Primitive::Select, ifTrue.type, {condition, ifTrue, ifFalse});
}

Value all(Value condition) {
  if (condition.lanes == 1) return condition;
  return condition.builder->compute(Primitive::All, DType::Bool, 1, {condition});
}

Value insert(Value vector, Value element, Index lane) {
  Builder& builder = *vector.builder;
  return builder.compute(Primitive::Insert, vector.type, vector.lanes,
                         {vector, element, builder.valueOf(lane)});
}

Value extract(Value vector, Index lane) {
  if (vector.lanes == 1) return vector;
  Builder& builder = *vector.builder;
  return builder.compute(Primitive::Extract, vector.type, 1, {vector, builder.valueOf(lane)});
}

Value asTile(Value value, int rows) {
  ONNX2SO_CHECK(value.lanes % rows == 0);
  value.rows = rows;
  return value;
}

std::vector<Value> rowsOf(Value tile) {
  if (tile.rows == 1) return {tile};
  std::vector<Value> rows;
  for (const Primitive which : {Primitive::LowHalf, Primitive::HighHalf}) {
    const Value half = tile.builder->compute(which, tile.type, tile.lanes / 2, {tile});
    std::ranges::copy(rowsOf(asTile(half, tile.rows / 2)), std::back_inserter(rows));
  }
  return rows;
}

Value concat(std::span<const Value> parts) {
  const Value first = parts.front();
  if (parts.size() == 1) return first;
  const int lanes = first.lanes * static_cast<int>(parts.size());
  return first.builder->compute(Primitive::Concat, first.type, lanes, {parts.begin(), parts.end()});
}

/// Machines shuffle fastest within groups of four lanes. So squares of four are transposed side by
/// side, and then change places whole.
std::vector<Value> transposed(std::vector<Value> vectors) {
  const size_t count = vectors.size(), side = std::min<size_t>(count, 4);
  const int groups = static_cast<int>(count / side);
  for (size_t done = 1; done < side; done *= 2) {
    std::vector<Value> zipped;
    for (size_t k = 0; k < count / 2; ++k) {
      const size_t first = k / (side / 2) * side + k % (side / 2);
      const Value a = asTile(vectors[first], groups), b = vectors[first + side / 2];
      for (const Primitive half : {Primitive::ZipLow, Primitive::ZipHigh})
        zipped.push_back(a.builder->compute(half, a.type, a.lanes, {a, b}));
    }
    vectors = std::move(zipped);
  }
  std::vector<std::vector<Value>> parts(count);
  for (size_t k = 0; k < count; ++k) {
    for (size_t group = 0; const Value part : rowsOf(asTile(vectors[k], groups)))
      parts[group++ * side + k % side].push_back(part);
  }
  std::ranges::transform(parts, vectors.begin(), [](const auto& some) { return concat(some); });
  return vectors;
}

Value foldLanes(ir::Arithmetic combiner, Value vector, int lanes) {
  while (vector.lanes > lanes) {
    const auto half = [&](Primitive which) {
      return vector.builder->compute(which, vector.type, vector.lanes / 2, {vector});
    };
    const Value low = half(Primitive::LowHalf);
    vector = apply(combiner, low, half(Primitive::HighHalf));
  }
  return vector;
}

}  // namespace onnx2so::codegen::loop
