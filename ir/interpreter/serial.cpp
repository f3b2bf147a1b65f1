#include "ir/interpreter/serial.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/error.h"
#include "ir/faults.h"
#include "ir/size_limit.h"
#include "ir/text/print.h"

namespace onnx2so::ir {
namespace {

constexpr int64_t kNobody = -1;

/// A result or a local.
struct Storage {
  std::vector<int64_t> dims;
  std::vector<Number> elements;
  /// For each element, the point of the grid that last stored it.
  std::vector<int64_t> writers;
};

Storage storageFor(const TensorType& type) {
  requireAddressable(type);
  const int64_t count = type.elementCount().value();
  return {staticDims(type.shape).value(), std::vector<Number>(count),
          std::vector<int64_t>(count, kNobody)};
}

[[noreturn]] void failAt(Scalar load, std::string_view complaint) {
  throw InternalError(fmt::format("in a serial program, {} {}", toString(load), complaint));
}

class Machine {
 public:
  Machine(const SerialProgram& program, std::span<const Array> inputs)
      : program_(program), inputs_(inputs) {
    for (const TensorType& type : program.results) own_.push_back(storageFor(type));
    for (const TensorType& type : program.locals) own_.push_back(storageFor(type));
  }

  std::vector<Array> run() {
    const std::vector<int64_t> grid = staticDims(program_.grid).value();
    axes_.resize(grid.size());
    for (const int64_t count = product(program_.grid).value(); point_ < count; ++point_) {
      for (int64_t rest = point_, k = std::ssize(grid); k-- > 0; rest /= grid[k])
        axes_[k] = rest % grid[k];
      run(program_.body);
    }
    std::vector<Array> results;
    for (const TensorType& type : program_.results) {
      const auto& [dims, elements, writers] = own_[results.size()];
      if (std::ranges::count(writers, kNobody) > 0)
        throw InternalError("a serial program does not store each element of its results");
      results.push_back(Array::ofNumbers(type.element, dims, elements));
    }
    return results;
  }

  void operator()(const serial::Store& store) {
    const size_t which = store.target.operand() - inputs_.size();
    Storage& storage = own_[which];
    const Number value = evaluateAfresh(store.value);
    const int64_t position = positionOf(store.target, storage.dims);
    const int64_t writer = std::exchange(storage.writers[position], point_);
    if (which < program_.results.size() && writer != kNobody && writer != point_)
      failAt(store.target, "is stored by two points of the grid");
    storage.elements[position] = value;
  }

  void operator()(const serial::For& loop) {
    const int64_t begin = std::max<int64_t>(evaluateAfresh(Scalar::of(loop.begin)).bits, 0);
    const int64_t end = std::min(valueOf(loop.end), loop.extent.value());
    for (axes_.push_back(begin); axes_.back() < end; ++axes_.back()) run(loop.body);
    axes_.pop_back();
  }

  void operator()(const serial::While& loop) {
    while (evaluateAfresh(loop.condition).bits != 0) run(loop.body);
  }

  void operator()(const serial::If& branch) {
    run(evaluateAfresh(branch.condition).bits != 0 ? branch.ifTrue : branch.ifFalse);
  }

 private:
  struct Known {
    int64_t moment = -1;
    Number value;
  };

  void run(const serial::Block& block) {
    for (const serial::Statement& statement : block) std::visit(*this, statement.kind);
  }

  Number evaluateAfresh(Scalar scalar) {
    ++moment_;
    return valueOf(scalar);
  }

  /// A part that is shared is computed once in each statement.
  Number valueOf(Scalar scalar) {
    if (scalar.isConstant()) return scalar.number();
    Known& known = known_[scalar];
    if (known.moment != moment_) known = {moment_, compute(scalar)};
    return known.value;
  }

  Number compute(Scalar scalar) {
    const auto argument = [&](int which) { return valueOf(scalar.argument(which)); };
    switch (scalar.kind()) {
      case Scalar::Kind::Constant: return scalar.number();
      case Scalar::Kind::Index: return {valueOf(scalar.index())};
      case Scalar::Kind::NonNegative: return {valueOf(scalar.index()) >= 0 ? 1 : 0};
      case Scalar::Kind::Load: return load(scalar);
      case Scalar::Kind::Apply: {
        const DType from = scalar.argument(0).type();
        if (scalar.is(Arithmetic::Cast)) return castNumber(argument(0), from, scalar.type());
        if (scalar.is(Arithmetic::Bitcast)) return bitcastNumber(argument(0), from, scalar.type());
        return apply(scalar.op(), from, argument(0), argument(arityOf(scalar.op()) - 1));
      }
      case Scalar::Kind::Select: {
        const Number ifTrue = argument(1), ifFalse = argument(2);
        return argument(0).bits != 0 ? ifTrue : ifFalse;
      }
      case Scalar::Kind::Guard: return argument(argument(0).bits != 0 ? 1 : 2);
    }
    ONNX2SO_UNREACHABLE();
  }

  int64_t valueOf(Index index) {
    return evaluate(index, [this](const Atom& atom) {
      if (atom.kind != Atom::Kind::Checked) return axes_.at(atom.id);
      const int64_t position = valueOf(checkedValue(atom)).bits, extent = valueOf(atom.extent());
      if (position >= 0 && position < extent) return position;
      throw CompileError(describeFault(atom, position, extent));
    });
  }

  int64_t positionOf(Scalar load, std::span<const int64_t> dims) {
    int64_t position = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const int64_t subscript = valueOf(load.subscripts()[axis]);
      if (subscript < 0 || subscript >= dims[axis]) failAt(load, "is out of bounds");
      position = position * dims[axis] + subscript;
    }
    return position;
  }

  Number load(Scalar load) {
    if (load.operand() < std::ssize(inputs_)) {
      const Array& input = inputs_[load.operand()];
      return input.at(positionOf(load, input.dims()));
    }
    const Storage& storage = own_[load.operand() - inputs_.size()];
    const int64_t position = positionOf(load, storage.dims);
    if (storage.writers[position] != point_) failAt(load, "is loaded before it is stored");
    return storage.elements[position];
  }

  const SerialProgram& program_;
  std::span<const Array> inputs_;
  std::vector<Storage> own_;
  int64_t point_ = 0;
  std::vector<int64_t> axes_;
  std::unordered_map<Scalar, Known> known_;
  int64_t moment_ = 0;
};

}  // namespace

std::vector<Array> followSerial(const SerialProgram& program, std::span<const Array> inputs) {
  return Machine(program, inputs).run();
}

std::vector<Array> Evaluator::evaluateSerial(const Serial& serial,
                                             std::span<const Array> inputs) const {
  return followSerial(*serial.program, inputs);
}

}  // namespace onnx2so::ir
