#pragma once

#include <unordered_map>
#include <variant>

#include "codegen/loop/builder.h"
#include "ir/kernel/form.h"
#include "ir/kernel/work.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// Turns scalars into loop IR, for all schedules. It is right for any expression, and fast where
/// loads are contiguous along the lanes. Each part is computed once while its block is open.
class ElementEmitter {
 public:
  ElementEmitter(const ir::KernelForm& form, const ir::VectorUnit& vectors);

  const ir::KernelForm& form() const { return *form_; }
  const ir::VectorUnit& vectors() const { return vectors_; }
  loop::Builder& builder() { return builder_; }

  /// Whether exp gives 0 from now on where its result is nearly subnormal, which is faster.
  void flushExp(bool flushes) { flushesExp_ = flushes; }

  /// `scalar` is in loop variables, symbols and the lane axis. If all its lanes are equal the
  /// result may have just one.
  loop::Value emit(ir::Scalar scalar);
  /// Makes `value` stand for `scalar` while the block is open.
  void define(ir::Scalar scalar, loop::Value value);
  /// Emits now the parts of `scalar` that have no body axis left, for the loops over those to use.
  /// The loops must run at least once.
  void hoist(ir::Scalar scalar);

  /// Notes that `row` holds `part`, whose only body axis is `axis`, for the whole of that axis.
  /// While the block is open, a loop of that length can `recall` it instead of computing it again.
  void remember(ir::Scalar part, ir::Index axis, const loop::Address& row);
  void recall(ir::Index subscript, ir::Index extent);
  /// Computes `part` into `row`, for the whole of `axis`.
  void storeRow(ir::Scalar part, ir::Index axis, const loop::Address& row);
  /// Stores and remembers each function along `axis` that both `value` and one of its reductions
  /// need, as a softmax does its exponentials.
  void keepCostlyParts(ir::Scalar value, ir::Index axis);

  /// The address of the first lane of a load from a buffer, and of an element of a result.
  loop::Address addressOf(ir::Scalar load) { return addressOf(load, form_->offsetOf(load)); }
  loop::Address resultAt(size_t which, ir::Index offset) const;
  /// Fetches the vectors that `scalar` would load, which may lie out of bounds.
  void prefetch(ir::Scalar scalar);

  /// Writes each result's elements at `offset`, which may hold the lane axis. These are `values`
  /// at `point`.
  void storeResults(ir::Index offset, std::span<const ir::Scalar> values, const ir::Point& point);

  /// Has a tensor that follows the kernel's own buffers live in scratch, or in a register.
  using Home = std::variant<loop::Address, loop::Variable>;
  void place(int operand, const Home& home) { homes_.emplace(operand, home); }
  /// Has the elements of `stage` come from `source`, by their subscripts, and not be computed.
  using Source = std::function<loop::Value(const ir::Point&)>;
  void supply(const ir::Stage& stage, Source source) { sources_[&stage] = std::move(source); }
  /// Writes what `target`, a load with contiguous lanes, reads.
  void store(ir::Scalar target, loop::Value value);
  /// Drops all that has been computed from a tensor, because that is about to change.
  void forget(int operand);
  /// `index` with a variable for each checked atom, which is checked here.
  ir::Index resolve(ir::Index index);

  /// Runs the epilogue of a tiled kernel on the values of its accumulators at `point`.
  void finish(const ir::TiledForm& tiled, const ir::Point& point,
              const std::vector<loop::Value>& accumulators);
  /// Emits `body` so that it runs only if `condition` holds, which must be the same in all lanes.
  void when(ir::Scalar condition, const std::function<void()>& body);

  /// `total` combined with one more step of a reduction.
  loop::Value accumulate(ir::Arithmetic combiner, loop::Value total, ir::Scalar step);
  loop::Value identityOf(const ir::Stage& stage, int width);

 private:
  template <class Result>
  struct Known {
    Result result;
    int block;
  };

  struct KeptRow {
    ir::Scalar part;
    ir::Index axis;
    loop::Address address;
  };

  loop::Address addressOf(ir::Scalar load, ir::Index place);
  void prefetchNextRow(ir::Scalar part, ir::Index axis, ir::Index subscript);
  void storeResult(size_t which, ir::Index offset, loop::Value value);
  loop::Value compute(ir::Scalar scalar);
  loop::Value emitArithmetic(ir::Scalar scalar);
  loop::Value emitIndex(ir::Index index);
  loop::Value emitCondition(ir::Index index);
  loop::Value emitLoad(ir::Scalar load);
  loop::Value emitGuard(ir::Scalar guard);
  loop::Value emitStage(const ir::Stage& stage, ir::Scalar load);
  loop::Value emitLaneByLane(ir::Scalar scalar);
  loop::Value emitInLoopOverLanes(ir::Scalar scalar);
  ir::Scalar inLane(ir::Scalar scalar, ir::Index which);
  ir::Index emitChecked(const ir::Atom& atom);
  void hoistChecks(ir::Index index);
  const loop::Value* lookUp(ir::Scalar scalar) const;
  /// Null unless the tensor that `load` reads has a home of that kind.
  template <class Kind>
  const Kind* homeOf(ir::Scalar load) const;

  const ir::KernelForm* form_;
  ir::VectorUnit vectors_;
  loop::Builder builder_;
  bool flushesExp_ = false;
  std::unordered_map<ir::Scalar, Known<loop::Value>> values_;
  std::unordered_map<const ir::Atom*, Known<ir::Index>> checked_;
  std::vector<Known<KeptRow>> kept_;
  std::unordered_map<int, Home> homes_;
  std::unordered_map<const ir::Stage*, Source> sources_;
};

}  // namespace onnx2so::codegen
