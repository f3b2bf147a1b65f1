#include "codegen/cuda/schedule/recurrence_form.h"

#include <algorithm>
#include <map>

#include "ir/expr/substitution.h"
#include "ir/kernel/kind.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

bool varies(Scalar scalar, Index axis) { return !axis.isConstant() && scalar.dependsOn(axis); }

/// Whether each load can be made ahead of its use, and cannot fail. A thread that failed would
/// leave the others waiting for it.
bool isUnconditional(Scalar scalar) {
  bool holds = true;
  forEachPart(scalar, [&](Scalar part) {
    const Scalar::Kind kind = part.kind();
    holds &= kind != Scalar::Kind::Guard;
    if (kind == Scalar::Kind::Load)
      holds &= std::ranges::none_of(part.subscripts(), &Index::readsData);
    if (kind == Scalar::Kind::Index || kind == Scalar::Kind::NonNegative)
      holds &= !part.index().readsData();
  });
  return holds;
}

/// Whether `step` multiplies rows by a matrix in float32, and gives rows of the same length.
bool isSquareMatmul(const KernelForm& step, const TiledForm& tiled) {
  const Stage& stage = *tiled.stage;
  if (step.stages.size() != 1 || stage.type.element != DType::F32 ||
      stage.body.type() != DType::F32 || stage.columnAxis != stage.type.rank() - 1 ||
      stage.extents.size() != 1 || !isUnconditional(stage.body) ||
      !std::ranges::all_of(tiled.epilogues, isUnconditional)) {
    return false;
  }
  const Index depth = stage.extents[0];
  return depth.constant().value_or(0) > 0 &&
         stage.type.shape.back() == depth * std::ssize(tiled.accumulators);
}

class Matcher {
 public:
  Matcher(const Operation& loop, const Operation& call)
      : loop_(loop), body_(loop.regions.front()), call_(call) {}

  std::optional<RecurrentCall> match() {
    const Function& callee = *call_.as<Call>()->callee;
    const auto isMatmul = [](const auto& op) { return op->template is<Matmul>(); };
    if (!callee.isKernel || !callee.onGpu || std::ranges::none_of(callee.body.operations, isMatmul))
      return std::nullopt;
    const KernelForm step = formOf(callee);
    const KernelKind kind = classify(step).kind;
    const TiledForm* tiled =
        std::holds_alternative<kind::Gemm>(kind) ? &std::get<kind::Gemm>(kind).tiled : nullptr;
    findFields();
    if (tiled == nullptr || !isSquareMatmul(step, *tiled) || fields_.empty() || !findOperands())
      return std::nullopt;
    Recurrence recurrence = recurrenceOf(step, *tiled);
    if (!hasFixedWeights(recurrence) || !findStates(recurrence)) return std::nullopt;
    // The input is taken along the units, so its own columns must not have mattered.
    const int columnAxis = tiled->stage->columnAxis;
    if (varies(tiled->input, axesOf(tiled->stage->type.shape)[columnAxis])) return std::nullopt;
    return {{&call_, operands_, fields_, std::move(recurrence)}};
  }

 private:
  /// Those that the call computes.
  void findFields() {
    for (int field = 0; const Value value : body_.results) {
      const auto* item = value->as<GetItem>();
      if ((item != nullptr ? value->operands[0] : value) == &call_) {
        fields_.push_back(field);
        sources_.push_back(item != nullptr ? item->field : 0);
      }
      ++field;
    }
  }

  /// Each must be the same in all iterations, or be carried from one of the call's own results.
  bool findOperands() {
    const auto placeIn = [](const auto& list, Value value) {
      return std::ranges::find(list, value, [](const auto& op) { return op.get(); }) - list.begin();
    };
    for (const Value operand : call_.operands) {
      const int64_t field = placeIn(body_.parameters, operand);
      if (field == std::ssize(body_.parameters)) {
        const bool isInside = placeIn(body_.operations, operand) < std::ssize(body_.operations);
        if (isInside && !operand->is<Constant>()) return false;
        operands_.push_back(operand);
        continue;
      }
      const auto own = std::ranges::find(fields_, field);
      if (own == fields_.end()) return false;
      resultOf_.emplace(operands_.size(), own - fields_.begin());
      operands_.push_back(loop_.operands[field]);
    }
    return true;
  }

  Recurrence recurrenceOf(const KernelForm& step, const TiledForm& tiled) const {
    const Loop& loop = *loop_.as<Loop>();
    const Stage& stage = *tiled.stage;
    Shape shape = stage.type.shape;
    shape.back() = stage.extents[0];
    const auto isCarried = [&](int field) { return field < std::ssize(body_.parameters); };
    Recurrence made{.form = {},
                    .carried = static_cast<int>(std::ranges::count_if(fields_, isCarried)),
                    .shape = shape,
                    .trips = loop.trips,
                    .offset = tiled.offset,
                    .input = tiled.input};
    KernelForm& form = made.form;
    for (int k = 0; k < std::ssize(operands_); ++k) {
      form.buffers.push_back(step.buffers[k]);
      if (operands_[k]->is<Constant>()) form.constants.push_back(k);
    }
    for (const int field : fields_) form.buffers.push_back(loop_.type.fields()[field].tensor());

    Substitution inLoop;
    inLoop.set(loop.counter, made.iteration()).setLoads([&](Scalar load, Point subscripts) {
      const int operand = step.stageOf(load) != nullptr ? std::ssize(form.buffers) : load.operand();
      return Scalar::load(operand, load.type(), std::move(subscripts));
    });
    form.stages = {stage};
    form.stages[0].body = inLoop(stage.body);
    for (const int source : sources_) form.values.push_back(inLoop(tiled.epilogues[source]));
    Point alongUnits = axesOf(shape);
    alongUnits.push_back(alongUnits.back());
    made.input = inLoop(at(tiled.input, alongUnits));
    for (const Scalar accumulator : tiled.accumulators) {
      made.accumulators.push_back(inLoop(accumulator));
      made.weights.push_back(inLoop(at(*tiled.weight, accumulator.subscripts())));
    }
    return made;
  }

  bool hasFixedWeights(const Recurrence& recurrence) const {
    Point others = axesOf(recurrence.shape);
    others.back() = recurrence.iteration();
    const Scalar weight = recurrence.weights[0];
    const auto isCarried = [&](Scalar load) { return resultOf_.contains(load.operand()); };
    return std::ranges::none_of(others, [&](Index axis) { return varies(weight, axis); }) &&
           std::ranges::none_of(loadsOf(weight), isCarried);
  }

  /// A unit may read only its own element of a carried value.
  bool findStates(Recurrence& recurrence) const {
    const KernelForm& form = recurrence.form;
    std::vector<Scalar> readers = form.values;
    readers.push_back(recurrence.input);
    for (const Scalar reader : readers) {
      for (const Scalar load : loadsOf(reader)) {
        const auto carried = resultOf_.find(load.operand());
        if (carried == resultOf_.end()) continue;
        if (form.offsetOf(load) != recurrence.offset) return false;
        const Recurrence::State state{load, carried->second};
        if (std::ranges::count(recurrence.states, state) == 0) recurrence.states.push_back(state);
      }
    }
    return !varies(recurrence.input, recurrence.iteration());
  }

  const Operation& loop_;
  const Region& body_;
  const Operation& call_;
  std::vector<Value> operands_;
  /// For each result of the recurrence, its field in the loop's results and in the call's.
  std::vector<int> fields_, sources_;
  /// By the operand that holds a carried value, the result that is its next value.
  std::map<int, int> resultOf_;
};

}  // namespace

Index Recurrence::iteration() const {
  return Index::axis(static_cast<int>(shape.size()) + 1, trips);
}

DType Recurrence::weightType() const {
  const DType stored = weights[0].is(Arithmetic::Cast) ? weights[0].argument(0).type() : DType::F32;
  return stored == DType::F16 || stored == DType::BF16 ? stored : DType::F32;
}

/// It gives none if a step has two dependent matmuls, as in a GRU with linear_before_reset=0.
std::vector<RecurrentCall> recurrentCallsOf(const Operation& loop) {
  const Loop& source = *loop.as<Loop>();
  const Region& body = loop.regions.front();
  if (source.conditional || !source.open.empty() || provablyLessEqual(source.trips, 0)) return {};
  const auto isRowMajor = [](Value value) { return value->tensorType().layout.isRowMajor(); };
  if (!std::ranges::all_of(loop.operands, isRowMajor) ||
      !std::ranges::all_of(body.results, isRowMajor)) {
    return {};
  }
  std::vector<RecurrentCall> calls;
  size_t fields = 0;
  for (const auto& op : body.operations) {
    if (op->is<Constant>() || op->is<GetItem>()) continue;
    std::optional<RecurrentCall> call = op->is<Call>() ? Matcher(loop, *op).match() : std::nullopt;
    if (!call) return {};
    fields += call->fields.size();
    calls.push_back(std::move(*call));
  }
  if (fields != body.results.size()) return {};
  return calls;
}

}  // namespace onnx2so::codegen::cuda
