#include "ir/interpreter/tape.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/error.h"
#include "ir/faults.h"
#include "ir/text/print.h"

namespace onnx2so::ir {
namespace {

Number fromDouble(double value) { return {std::bit_cast<int64_t>(value)}; }
float toFloat(Number value) { return static_cast<float>(value.real()); }

/// Subscripts wrap in the lanes that a guard rules out, where they may be anything.
int64_t multiplyAdd(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * b + c);
}

bool isBelow(int64_t position, int64_t extent) { return position >= 0 && position < extent; }

}  // namespace

void applyToLanes(Arithmetic op, DType type, const Number* a, const Number* b, Number* out,
                  int count) {
  const auto each = [&](const auto& function) {
    for (int k = 0; k < count; ++k) out[k] = function(a[k], b[k]);
  };
  // The three that a contraction spends its time on are spelt out, so that they vectorise.
  if (op == Arithmetic::Mul && type == DType::F32)
    return each([](Number x, Number y) { return fromDouble(toFloat(x) * toFloat(y)); });
  if (op == Arithmetic::Add && type == DType::F64)
    return each([](Number x, Number y) { return fromDouble(x.real() + y.real()); });
  if (op == Arithmetic::And)
    return each([](Number x, Number y) { return Number{x.bits & y.bits}; });
  each([&](Number x, Number y) { return apply(op, type, x, y); });
}

Tape::Tape(Scalar body, std::span<const Array> inputs, const Tiling& tiling)
    : inputs_(inputs), tiling_(tiling), result_(stepFor(body)) {}

const Number* Tape::run() {
  ++tile_;
  lanes_ = tiling_.lanes();
  run(*result_);
  for (int lane = 0; const Step* failed : result_->marks) {
    if (failed != nullptr) failed->report(lane);
    ++lane;
  }
  return result_->values.data();
}

void Tape::run(Step& step) {
  if (step.tile == tile_) return;
  step.tile = tile_;
  step.marks.clear();
  for (Step* operand : step.operands) {
    run(*operand);
    inheritMarks(step, *operand);
  }
  step.compute(step);
}

void Tape::mark(Step& step, int lane, const Step* test) const {
  if (test == nullptr) return;
  if (step.marks.empty()) step.marks.resize(lanes_);
  if (step.marks[lane] == nullptr) step.marks[lane] = test;
}

void Tape::inheritMarks(Step& step, const Step& operand) const {
  if (step.marks.empty()) {
    step.marks = operand.marks;
    return;
  }
  for (int lane = 0; const Step* failed : operand.marks) mark(step, lane++, failed);
}

Tape::Step* Tape::add(std::vector<Step*> operands, std::function<void(Step&)> compute) {
  steps_.push_back({std::move(operands), std::move(compute), std::vector<Number>(tiling_.width())});
  return &steps_.back();
}

Tape::Step* Tape::stepFor(Scalar scalar) {
  if (const auto found = stepOf_.find(scalar); found != stepOf_.end()) return found->second;
  Step* step = addScalar(scalar);
  return stepOf_[scalar] = step;
}

Tape::Step* Tape::addScalar(Scalar scalar) {
  switch (scalar.kind()) {
    case Scalar::Kind::Constant: {
      Step* step = add({}, [](Step&) {});
      std::ranges::fill(step->values, scalar.number());
      return step;
    }
    case Scalar::Kind::Index: return addIndex(scalar.index());
    case Scalar::Kind::NonNegative:
      return add({stepFor(scalar.index())}, [this](Step& self) {
        const Number* index = self.operands[0]->values.data();
        std::transform(index, index + lanes_, self.values.begin(),
                       [](Number n) { return Number{n.bits >= 0 ? 1 : 0}; });
      });
    case Scalar::Kind::Load: return addLoad(scalar);
    case Scalar::Kind::Apply: return addApplication(scalar);
    case Scalar::Kind::Select:
    case Scalar::Kind::Guard: return addChoice(scalar);
  }
  ONNX2SO_UNREACHABLE();
}

Tape::Step* Tape::addApplication(Scalar scalar) {
  std::vector<Step*> operands;
  for (const Scalar argument : scalar.arguments()) operands.push_back(stepFor(argument));
  const Number* a = operands.front()->values.data();
  const Number* b = operands.back()->values.data();
  const DType from = scalar.argument(0).type();
  if (scalar.is(Arithmetic::Cast) || scalar.is(Arithmetic::Bitcast)) {
    const auto convert = scalar.is(Arithmetic::Cast) ? castNumber : bitcastNumber;
    return add(operands, [=, this, to = scalar.type()](Step& self) {
      std::transform(a, a + lanes_, self.values.begin(),
                     [&](Number n) { return convert(n, from, to); });
    });
  }
  return add(operands, [=, this, op = scalar.op()](Step& self) {
    applyToLanes(op, from, a, b, self.values.data(), lanes_);
  });
}

Tape::Step* Tape::addChoice(Scalar scalar) {
  Step* condition = stepFor(scalar.argument(0));
  Step* ifTrue = stepFor(scalar.argument(1));
  Step* ifFalse = stepFor(scalar.argument(2));
  std::vector<Step*> operands{condition};
  if (scalar.kind() == Scalar::Kind::Select) operands.insert(operands.end(), {ifTrue, ifFalse});
  return add(operands, [=, this](Step& self) { choose(self, *condition, *ifTrue, *ifFalse); });
}

void Tape::choose(Step& self, const Step& condition, Step& ifTrue, Step& ifFalse) {
  // Runs of lanes that agree are long where a guard pads or concatenates.
  const Number* truth = condition.values.data();
  for (int start = 0, end = 0; start < lanes_; start = end) {
    while (end < lanes_ && truth[end] == truth[start]) ++end;
    Step& side = truth[start].bits != 0 ? ifTrue : ifFalse;
    run(side);
    std::copy(side.values.data() + start, side.values.data() + end, &self.values[start]);
    if (side.marks.empty()) continue;
    for (int lane = start; lane < end; ++lane) mark(self, lane, side.marks[lane]);
  }
}

Tape::Step* Tape::addLoad(Scalar load) {
  ONNX2SO_CHECK(load.operand() < std::ssize(inputs_));
  const Array& array = inputs_[load.operand()];
  const Point& subscripts = load.subscripts();
  const Shape shape = array.type().shape;
  ONNX2SO_CHECK(array.element() == load.type() && subscripts.size() == shape.size());

  std::vector<Step*> operands;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Interval bounds = subscripts[axis].bounds();
    const bool isInside = bounds.low >= 0 && bounds.high < array.dims()[axis];
    if (isInside && !subscripts[axis].readsData()) continue;
    operands.push_back(addBoundsTest(
        stepFor(subscripts[axis]), stepFor(shape[axis]), [=](int64_t position, int64_t extent) {
          throw InternalError(fmt::format("{} is out of bounds: {} on axis {}, of size {}",
                                          toString(load), position, axis, extent));
        }));
  }
  operands.push_back(stepFor(linearize(subscripts, shape)));

  return add(operands, [this, &array](Step& self) {
    const Number* positions = self.operands.back()->values.data();
    const auto gather = [&, count = array.count()](const auto& elementAt) {
      std::transform(positions, positions + lanes_, self.values.begin(), [&](Number position) {
        if (isBelow(position.bits, count)) return elementAt(position.bits);
        ONNX2SO_CHECK(!self.marks.empty());
        return Number{};
      });
    };
    if (array.element() != DType::F32) return gather([&](int64_t k) { return array.at(k); });
    gather([&array, bytes = array.bytes().data()](int64_t k) {
      float value = 0;
      std::memcpy(&value, bytes + k * sizeof value, sizeof value);
      return std::isnan(value) ? array.at(k) : fromDouble(value);
    });
  });
}

Tape::Step* Tape::addBoundsTest(Step* position, Step* extent,
                                std::function<void(int64_t, int64_t)> fail) {
  Step* test = add({position, extent}, [=, this](Step& self) {
    for (int lane = 0; lane < lanes_; ++lane) {
      const Number value = position->values[lane];
      const bool isInside = isBelow(value.bits, extent->values[lane].bits);
      self.values[lane] = isInside ? value : Number{};
      if (!isInside) mark(self, lane, &self);
    }
  });
  test->report = [=, fail = std::move(fail)](int lane) {
    fail(position->values[lane].bits, extent->values[lane].bits);
  };
  return test;
}

/// The terms that are linear in the axes are a pattern over the lanes, worked out here, plus one
/// number for each tile. Only the other terms are multiplied out lane by lane.
Tape::Step* Tape::addIndex(Index index) {
  if (const Atom* atom = index.atom(); atom != nullptr && atom->kind != Atom::Kind::Axis)
    return addAtom(*atom);

  std::vector<int64_t> strides(tiling_.corner().size());
  std::vector<int64_t> pattern(tiling_.width());
  std::vector<Step*> operands;
  std::vector<std::pair<int64_t, std::vector<Step*>>> products;
  for (const Term& term : index.terms()) {
    if (term.factors.empty()) {
      for (int64_t& value : pattern) value = multiplyAdd(term.coefficient, 1, value);
    } else if (term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::Axis) {
      const int axis = term.factors[0]->id;
      strides.at(axis) += term.coefficient;
      for (int lane = 0; int64_t& value : pattern)
        value = multiplyAdd(term.coefficient, tiling_.offset(axis, lane++), value);
    } else {
      std::vector<Step*>& factors = products.emplace_back(term.coefficient, 0).second;
      for (const Atom* factor : term.factors) factors.push_back(stepFor(Index::of(*factor)));
      operands.insert(operands.end(), factors.begin(), factors.end());
    }
  }

  return add(operands, [=, this](Step& self) {
    int64_t base = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      base = multiplyAdd(strides[axis], tiling_.corner()[axis], base);
    std::transform(pattern.begin(), pattern.begin() + lanes_, self.values.begin(),
                   [base](int64_t value) { return Number{multiplyAdd(value, 1, base)}; });
    for (const auto& [coefficient, factors] : products) {
      for (int lane = 0; lane < lanes_; ++lane) {
        int64_t term = coefficient;
        for (const Step* factor : factors) term = multiplyAdd(term, factor->values[lane].bits, 0);
        self.values[lane].bits = multiplyAdd(term, 1, self.values[lane].bits);
      }
    }
  });
}

Tape::Step* Tape::addAtom(const Atom& atom) {
  ONNX2SO_CHECK(!atom.isVariable());
  if (atom.kind == Atom::Kind::Checked) {
    return addBoundsTest(stepFor(checkedValue(atom)), stepFor(atom.extent()),
                         [&atom](int64_t position, int64_t extent) {
                           throw CompileError(describeFault(atom, position, extent));
                         });
  }
  return add({stepFor(atom.a), stepFor(atom.b)}, [this, kind = atom.kind](Step& self) {
    const Number* a = self.operands[0]->values.data();
    const Number* b = self.operands[1]->values.data();
    std::transform(a, a + lanes_, b, self.values.begin(), [kind](Number x, Number y) {
      return Number{combineValues(kind, x.bits, y.bits)};
    });
  });
}

}  // namespace onnx2so::ir
