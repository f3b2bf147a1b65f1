// A recurrent layer as one persistent kernel. Each row has one or more blocks, which hold all the
// weights and wait for each other. They are a cluster, or else the launch is cooperative. Either
// way they start together, so the kernel cannot deadlock, whatever else the GPU runs.
//
//     load the weights into registers, and those that do not fit into shared memory
//     wait for the previous kernel; put the first input into shared memory
//     for each iteration:
//       barrier
//       for each chunk of k:                   a team's members take its vectors in turn
//         for each unit of the team and each gate: accumulator += input[k] * weight
//       reduce-scatter by shuffles             a member is left with all the gates of one unit
//       epilogue                               the states stay in registers
//       send the unit's next input to each block
//       store to the stacks, and load the operands of the next iteration
//       receive the inputs of all units
//     store the last states

#include "codegen/cuda/schedule/recurrence.h"

#include <fmt/core.h>

#include <algorithm>

#include "codegen/cuda/schedule/recurrence_exchange.h"
#include "codegen/loop/small_floats.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

/// `a ^ b`, where both are below `limit`, a power of two.
Index exclusiveOr(Index a, int b, int limit) {
  Index result = 0;
  for (int bit = 1; bit < limit; bit *= 2)
    result = result + mod(floorDiv(a, bit) + b / bit, 2) * bit;
  return result;
}

class RecurrenceSchedule {
 public:
  RecurrenceSchedule(const Recurrence& recurrence, const RecurrencePlan& plan)
      : recurrence_(recurrence),
        form_(recurrence.form),
        plan_(plan),
        units_(recurrence.units()),
        gates_(static_cast<int>(recurrence.weights.size())),
        replicas_{plan.team.size / plan.units, plan.team.stride},
        block_(form_, recurrence.rows() * plan.blocks, plan.threads, Start::Early),
        exchange_(block_, plan, units_) {
    Shape grid = recurrence.shape;
    grid.back() = plan.blocks;
    place_ = block_.placeIn(grid);
    unit_ = builder().let(min(unitInSlot(0), units_ - 1), units_);
  }

  Variant build() {
    exchange_.prepare();
    const bool areConstant = std::ranges::all_of(
        loadsOf(recurrence_.weights[0]), [&](Scalar load) { return form_.loadsConstant(load); });
    if (areConstant) holdWeights();
    for (const Scalar value : form_.values) block_.preload(atIteration(value, 0));
    block_.awaitInputs();
    if (!areConstant) holdWeights();
    loadOperands();
    exchange_.start([&](Index unit) { return at(recurrence_.input, pointAt(unit, 0, 0)); });
    builder().loop(recurrence_.trips, [&](Index iteration) { iterate(iteration); });
    asOwner([&] {
      for (int k = 0; k < recurrence_.carried; ++k) storeResult(k, 0, states_[k].get());
    });
    exchange_.finish();

    Variant variant = block_.finish(1);
    variant.clusterBlocks = plan_.scope == RecurrencePlan::Scope::Cluster ? plan_.blocks : 1;
    variant.isCooperative = plan_.scope == RecurrencePlan::Scope::Grid;
    variant.plan = fmt::format(
        "{} blocks for a row; teams of {} for {} units; {} of {} chunks in shared memory; {} "
        "cycles",
        plan_.blocks, plan_.team.size, plan_.units, plan_.sharedChunks, plan_.chunks, plan_.cycles);
    return variant;
  }

 private:
  /// A vector of weights, in registers or in shared memory.
  using Held = std::variant<loop::Value, loop::Address>;

  /// A load that depends on the iteration, and its value for the coming one.
  struct Stream {
    Scalar load;
    loop::Variable next;
  };

  loop::Builder& builder() { return block_.builder(); }
  ElementEmitter& emitter() { return block_.emitter(); }

  Point pointAt(Index unit, Index k, Index iteration) const {
    Point point = place_;
    point.back() = unit;
    point.insert(point.end(), {k, iteration});
    return point;
  }

  /// For this thread's own unit.
  Scalar atIteration(Scalar scalar, Index iteration) const {
    return at(scalar, pointAt(unit_, 0, iteration));
  }

  /// Each member orders the team's units so that its own comes first, and so that the halves that
  /// it keeps and gives away in the reduction are the same registers in all threads. The result
  /// may lie beyond the last unit.
  Index unitInSlot(int slot) const {
    const Index own = floorDiv(block_.memberOf(plan_.team), replicas_.size);
    return place_.back() * plan_.unitsPerBlock() + block_.teamOf(plan_.team) * plan_.units +
           exclusiveOr(own, slot, plan_.units);
  }

  Index vectorOf(int chunk) const { return chunk * plan_.team.size + block_.memberOf(plan_.team); }

  /// Runs `body` in one of the threads that have computed a unit.
  void asOwner(const std::function<void()>& body) {
    block_.when(min(units_ - 1 - unitInSlot(0), -block_.memberOf(replicas_)), body);
  }

  /// Zeros beyond the depth.
  Scalar weightsAt(int gate, Index unit, Index vector) const {
    const Index lane = laneAxis(kLanes), k = vector * kLanes + lane;
    const Index within = units_ % kLanes == 0 ? min(vector, units_ / kLanes - 1) * kLanes + lane
                                              : min(k, units_ - 1);
    return select(nonNegative(units_ - 1 - k),
                  at(recurrence_.weights[gate], pointAt(unit, within, 0)),
                  Scalar::real(DType::F32, 0));
  }

  void holdWeights() {
    const DType type = recurrence_.weightType();
    std::vector<Index> units;
    for (int slot = 0; slot < plan_.units; ++slot)
      units.push_back(builder().let(min(unitInSlot(slot), units_ - 1), units_));
    for (int chunk = 0; chunk < plan_.chunks; ++chunk) {
      // The two kinds alternate, so that loads overlap with arithmetic.
      const bool isShared = (chunk + 1) * plan_.sharedChunks / plan_.chunks >
                            chunk * plan_.sharedChunks / plan_.chunks;
      for (int which = 0; which < plan_.units * gates_; ++which) {
        const Scalar weights = weightsAt(which % gates_, units[which / gates_], vectorOf(chunk));
        const loop::Value value = splat(emitter().emit(weights), kLanes);
        if (!isShared) {
          weights_.emplace_back(value);
          continue;
        }
        const loop::Address home =
            builder().allocate(loop::memoryTypeOf(type), plan_.threads * kLanes) +
            block_.thread() * kLanes;
        builder().store(home, toMemory(value, type));
        weights_.emplace_back(home);
      }
    }
  }

  loop::Value fetch(const Held& weights) {
    if (const auto* value = std::get_if<loop::Value>(&weights)) return *value;
    return fromMemory(builder().load(std::get<loop::Address>(weights), kLanes),
                      recurrence_.weightType());
  }

  /// Loads all that the first iteration's epilogue reads.
  void loadOperands() {
    for (int k = 0; k < recurrence_.carried; ++k)
      states_.emplace_back(builder().literal(loop::registerTypeOf(form_.values[k].type()), {}));
    for (const auto& [load, result] : recurrence_.states)
      states_[result].set(emitter().emit(atIteration(load, 0)));
    for (const Scalar value : form_.values) {
      for (const Scalar load : loadsOf(value)) {
        if (form_.stageOf(load) != nullptr || std::ranges::count(streams_, load, &Stream::load) > 0)
          continue;
        const loop::Value first = emitter().emit(atIteration(load, 0));
        if (atIteration(load, 0) != atIteration(load, recurrence_.iteration()))
          streams_.push_back({load, loop::Variable(first)});
      }
    }
  }

  void iterate(Index iteration) {
    const std::vector<loop::Value> accumulators = reduce(multiply(exchange_.await(iteration)));
    for (const auto& [load, result] : recurrence_.states) emitter().forget(load.operand());
    for (const auto& [load, result] : recurrence_.states)
      emitter().define(atIteration(load, iteration), states_[result].get());
    for (const auto& [load, next] : streams_)
      emitter().define(atIteration(load, iteration), next.get());
    for (int gate = 0; gate < gates_; ++gate)
      emitter().define(atIteration(recurrence_.accumulators[gate], iteration), accumulators[gate]);

    exchange_.send(iteration + 1, unitInSlot(0), replicas_,
                   emitter().emit(atIteration(nextInput(), iteration)));
    std::vector<loop::Value> values;
    for (const Scalar value : form_.values)
      values.push_back(emitter().emit(atIteration(value, iteration)));
    for (int k = 0; k < recurrence_.carried; ++k) states_[k].set(values[k]);
    const Index following = min(iteration + 1, recurrence_.trips - 1);
    for (const auto& [load, next] : streams_)
      next.set(emitter().emit(atIteration(load, following)));
    asOwner([&] {
      for (int k = recurrence_.carried; k < std::ssize(values); ++k)
        storeResult(k, iteration, values[k]);
    });
    exchange_.receive(iteration + 1);
  }

  /// This thread's part of each accumulator, by slot and then by gate.
  std::vector<loop::Value> multiply(const loop::Address& input) {
    std::vector parts(plan_.units * gates_, builder().literal(DType::F32, {}));
    auto held = weights_.begin();
    for (int chunk = 0; chunk < plan_.chunks; ++chunk) {
      const loop::Value vector = builder().load(input + vectorOf(chunk) * kLanes, kLanes);
      std::vector<loop::Value> weights;
      while (weights.size() < parts.size()) weights.push_back(fetch(*held++));
      for (int lane = 0; lane < kLanes; ++lane) {
        for (size_t k = 0; k < parts.size(); ++k)
          parts[k] = mulAdd(extract(vector, lane), extract(weights[k], lane), parts[k]);
      }
    }
    return parts;
  }

  /// The accumulators of this thread's own unit.
  std::vector<loop::Value> reduce(std::vector<loop::Value> parts) {
    for (int kept = plan_.units / 2; kept > 0; kept /= 2) {
      const int distance = kept * replicas_.size * replicas_.stride;
      for (int k = 0; k < kept * gates_; ++k)
        parts[k] = parts[k] + block_.shuffle(parts[k + kept * gates_], distance);
    }
    parts.resize(gates_);
    for (int distance = 1; distance < replicas_.size; distance *= 2) {
      for (loop::Value& part : parts)
        part = part + block_.shuffle(part, distance * replicas_.stride);
    }
    return parts;
  }

  /// The input, as a function of the iteration before.
  Scalar nextInput() const {
    return Substitution().setLoads([&](Scalar load, const Point& /*subscripts*/) {
      const auto state = std::ranges::find(recurrence_.states, load, &Recurrence::State::load);
      return state != recurrence_.states.end() ? form_.values[state->result] : load;
    })(recurrence_.input);
  }

  void storeResult(int which, Index row, loop::Value value) {
    const Index offset =
        row * product(recurrence_.shape) + at(recurrence_.offset, pointAt(unit_, 0, 0));
    builder().store(emitter().resultAt(which, offset), toMemory(value, form_.values[which].type()));
  }

  const Recurrence& recurrence_;
  const KernelForm& form_;
  const RecurrencePlan& plan_;
  const int64_t units_;
  const int gates_;
  /// The members of a team that end up with the same unit.
  const Team replicas_;
  ThreadBlock block_;
  InputExchange exchange_;
  /// The row, followed by the block's place among those of the row.
  Point place_;
  /// A thread that has no unit repeats the last, and keeps the results to itself.
  Index unit_;
  /// By chunk, slot and gate.
  std::vector<Held> weights_;
  std::vector<loop::Variable> states_;
  std::vector<Stream> streams_;
};

}  // namespace

Schedule scheduleRecurrence(const Recurrence& recurrence, const Chip& gpu, int sharers) {
  Choice choice;
  if (recurrence.rows() == 0) return choice.take();
  for (const auto& [plan, mostRows] : planRecurrence(recurrence, gpu, sharers)) {
    if (mostRows == 0) continue;
    choice.offer(min(mostRows - recurrence.rows(), recurrence.trips - 1),
                 [&] { return RecurrenceSchedule(recurrence, plan).build(); });
  }
  return choice.take();
}

}  // namespace onnx2so::codegen::cuda
