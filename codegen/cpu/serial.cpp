// A serial program is followed as it is written. The points of its grid are the work items, its
// variables are registers, and its other locals lie in scratch. The one liberty taken is to
// vectorise a loop that only stores contiguous elements.

#include <algorithm>

#include "codegen/cpu/schedules.h"
#include "codegen/cpu/tasks.h"
#include "codegen/loop/small_floats.h"
#include "codegen/lower/element_emitter.h"
#include "codegen/lower/lanes.h"
#include "ir/serial/program.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// More than it takes for each point of the grid to be a task of its own.
constexpr int64_t kMostCycles = 1 << 16;

/// `target` must move with `axis`.
bool meetOnlyWithinAnIteration(Scalar target, Scalar load, Index axis) {
  return target.operand() != load.operand() || target == load ||
         (target.subscripts().back() == axis && load.subscripts().back() == axis);
}

class SerialSchedule {
 public:
  SerialSchedule(const KernelForm& form, const Target& target)
      : program_(*form.serial->program),
        tensors_{form.buffers, {}, {}},
        emitter_(tensors_, target.vectors) {
    for (const TensorType& local : program_.locals) {
      const int operand = static_cast<int>(tensors_.buffers.size());
      tensors_.buffers.push_back(local);
      if (local.rank() == 0) {
        emitter_.place(operand, loop::Variable(builder(), loop::registerTypeOf(local.element), 1));
      } else {
        emitter_.place(operand,
                       builder().allocate(loop::memoryTypeOf(local.element), local.elementCount()));
      }
    }
  }

  loop::Program run() {
    return parallelFor(builder(), program_.grid, workPerPoint(program_, kMostCycles),
                       [&](const Point& point) {
                         point_ = point;
                         emit(std::span(program_.body).subspan(emitInitialCopy() ? 1 : 0));
                       });
  }

  void operator()(const serial::Store& store) {
    emitter_.store(at(store.target, point_), emitter_.emit(at(store.value, point_)));
  }

  void operator()(const serial::For& loop) {
    const auto iteration = [&](Index subscript, int /*width*/ = 1) {
      point_.push_back(subscript);
      emit(loop.body);
      point_.pop_back();
    };
    const Index begin = emitter_.resolve(max(at(loop.begin, point_), 0));
    const Index end = emitter_.resolve(min(at(loop.end, point_), loop.extent));
    forgetWhatChangesIn(loop.body);
    if (const int width = vectorWidthOf(loop); width > 1) {
      forEachVector(builder(), 0, loop.extent, loop.extent, {width, 1}, iteration);
    } else {
      builder().loop(begin, end, loop.extent, iteration);
    }
  }

  void operator()(const serial::While& loop) {
    forgetWhatChangesIn(loop.body);
    builder().loopWhile([&] { return emitter_.emit(at(loop.condition, point_)); },
                        [&] { emit(loop.body); });
  }

  void operator()(const serial::If& branch) {
    const Scalar condition = at(branch.condition, point_);
    if (condition.isConstant())
      return emit(condition == Scalar::boolean(true) ? branch.ifTrue : branch.ifFalse);
    builder().branch(
        emitter_.emit(condition), [&] { emit(branch.ifTrue); }, [&] { emit(branch.ifFalse); });
  }

 private:
  loop::Builder& builder() { return emitter_.builder(); }

  void emit(std::span<const serial::Statement> block) {
    for (const serial::Statement& statement : block) std::visit(*this, statement.kind);
  }

  /// Gives whether the first statement is a copy, which is needless if the result is in place.
  bool emitInitialCopy() {
    const std::optional<Scalar> source = initialCopyOf(program_, tensors_.buffers);
    if (!source) return false;
    const auto result = static_cast<int>(tensors_.buffers.size() - program_.locals.size()) - 1;
    builder().branch(!builder().areSame({source->operand()}, {result}),
                     [&] { emit(std::span(program_.body).first(1)); });
    return true;
  }

  /// A later iteration must not use what was loaded before the loop.
  void forgetWhatChangesIn(const serial::Block& body) {
    forEachStore(body,
                 [&](const serial::Store& store) { emitter_.forget(store.target.operand()); });
  }

  /// A whole loop is vectorised if it only stores contiguous elements, no iteration touches what
  /// another stores, and no load has to gather.
  int vectorWidthOf(const serial::For& loop) const {
    if (loop.begin != 0 || loop.end != loop.extent || loop.extent == 1) return 1;
    const Index axis = Index::axis(static_cast<int>(point_.size()), loop.extent);
    std::vector<Scalar> targets, expressions;
    int width = emitter_.vectors().lanesOf(DType::F32);
    for (const serial::Statement& statement : loop.body) {
      const auto* store = std::get_if<serial::Store>(&statement.kind);
      if (store == nullptr || strideOf(tensors_.offsetOf(store->target), axis) != Index(1))
        return 1;
      targets.push_back(store->target);
      expressions.insert(expressions.end(), {store->target, store->value});
      width = std::min(width, emitter_.vectors().lanesOf(store->value.type()));
    }
    while (width > 1 && provablyLessEqual(loop.extent, width - 1)) width /= 2;
    const auto isIndependent = [&](Scalar load) {
      return std::ranges::all_of(
          targets, [&](Scalar target) { return meetOnlyWithinAnIteration(target, load, axis); });
    };
    const auto suits = [&](Scalar expression) {
      return std::ranges::all_of(loadsOf(expression), isIndependent) &&
             loadsWhole(tensors_, expression, axis, width);
    };
    return std::ranges::all_of(expressions, suits) ? width : 1;
  }

  const SerialProgram& program_;
  /// The buffers, which the locals follow once the emitter has counted those.
  KernelForm tensors_;
  ElementEmitter emitter_;
  /// What stands for the axes in scope.
  Point point_;
};

}  // namespace

Variant scheduleSerial(const KernelForm& form, const Target& target) {
  return {SerialSchedule(form, target).run(), "the program as it is written"};
}

}  // namespace onnx2so::codegen
