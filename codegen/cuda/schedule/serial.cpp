// A point of a serial program's grid gets a thread, which follows the program as it is written. If
// the program has parallel loops, the point gets a block instead:
//
//     a variable              each thread has a copy, and all the copies are equal
//     a parallel loop         barrier; the threads share the iterations; combine variables; barrier
//     a store outside those   barrier; the first thread stores; barrier
//
// So all threads of a block take the same way through all other loops and branches.

#include <algorithm>

#include "codegen/cuda/schedule/batches.h"
#include "codegen/loop/small_floats.h"
#include "ir/error.h"
#include "ir/serial/parallelism.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

constexpr int kMostThreads = 512;

class SerialSchedule {
 public:
  SerialSchedule(const KernelForm& form, const Chip& gpu)
      : program_(*form.serial->program),
        firstLocal_(static_cast<int>(form.buffers.size())),
        tensors_{form.buffers, {}, {}},
        width_(widthOf(program_, firstLocal_)),
        isInStep_(width_ != 1),
        points_(product(program_.grid)),
        threads_(isInStep_
                     ? powerOfTwoFor(width_.constant().value_or(kMostThreads), kWarp, kMostThreads)
                     : threadsPerBlock(points_, kMostThreads, gpu)),
        block_(tensors_, isInStep_ ? points_ : ceilDiv(points_, threads_), threads_) {}

  Variant run() {
    for (const TensorType& local : program_.locals) {
      if (local.rank() > 0)
        throw CompileError("a serial program with local tensors cannot run on the GPU");
      emitter().place(static_cast<int>(tensors_.buffers.size()),
                      loop::Variable(builder(), loop::registerTypeOf(local.element), 1));
      tensors_.buffers.push_back(local);
    }
    const Index number = isInStep_ ? block_.number() : block_.number() * threads_ + block_.thread();
    block_.when(points_ - 1 - number, [&] {
      point_ = delinearize(builder().let(number, points_), program_.grid);
      emit(program_.body);
    });
    tensors_.buffers.erase(tensors_.buffers.begin() + firstLocal_, tensors_.buffers.end());
    return block_.finish(1);
  }

  void operator()(const serial::Store& store) {
    const Scalar target = at(store.target, point_);
    const loop::Value value = emitter().emit(at(store.value, point_));
    if (!isInStep_ || target.operand() >= firstLocal_) return emitter().store(target, value);
    // If a subscript is out of range, all threads must fail.
    for (const Index subscript : target.subscripts()) emitter().resolve(subscript);
    block_.barrier();
    block_.when(-block_.thread(), [&] { emitter().store(target, value); });
    block_.barrier();
  }

  void operator()(const serial::For& loop) {
    const auto iteration = [&](Index subscript) {
      point_.push_back(subscript);
      emit(loop.body);
      point_.pop_back();
    };
    const Index begin = emitter().resolve(max(at(loop.begin, point_), 0));
    const Index end = emitter().resolve(min(at(loop.end, point_), loop.extent));
    forgetWhatChangesIn(loop.body);
    const auto extremes = isInStep_
                              ? asParallelLoop(loop, static_cast<int>(point_.size()), firstLocal_)
                              : std::nullopt;
    if (!extremes) return builder().loop(begin, end, loop.extent, iteration);

    block_.barrier();
    isInStep_ = false;
    block_.share(block_.everyone(), loop.extent, iteration);
    isInStep_ = true;
    for (const auto& [variable, combiner] : *extremes)
      emitter().store(variable,
                      block_.combine(block_.everyone(), combiner, emitter().emit(variable)));
    block_.barrier();
  }

  void operator()(const serial::While& loop) {
    forgetWhatChangesIn(loop.body);
    builder().loopWhile([&] { return emitter().emit(at(loop.condition, point_)); },
                        [&] { emit(loop.body); });
  }

  void operator()(const serial::If& branch) {
    const Scalar condition = at(branch.condition, point_);
    if (condition.isConstant())
      return emit(condition == Scalar::boolean(true) ? branch.ifTrue : branch.ifFalse);
    builder().branch(
        emitter().emit(condition), [&] { emit(branch.ifTrue); }, [&] { emit(branch.ifFalse); });
  }

 private:
  ElementEmitter& emitter() { return block_.emitter(); }
  loop::Builder& builder() { return block_.builder(); }

  void emit(const serial::Block& block) {
    for (const serial::Statement& statement : block) std::visit(*this, statement.kind);
  }

  /// A later iteration must not use what was loaded before the loop.
  void forgetWhatChangesIn(const serial::Block& body) {
    forEachStore(body,
                 [&](const serial::Store& store) { emitter().forget(store.target.operand()); });
  }

  const SerialProgram& program_;
  int firstLocal_;
  /// The buffers, which the variables follow while the body is emitted.
  KernelForm tensors_;
  Index width_;
  /// Whether all threads of the block run the statements that are now being emitted.
  bool isInStep_;
  Index points_;
  int threads_;
  ThreadBlock block_;
  /// What stands for the axes in scope.
  Point point_;
};

}  // namespace

Schedule scheduleSerial(const KernelForm& form, const Chip& gpu) {
  if (product(form.serial->program->grid) == 0) return {};
  return {SerialSchedule(form, gpu).run()};
}

}  // namespace onnx2so::codegen::cuda
