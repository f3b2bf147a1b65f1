// A matmul or a convolution of up to four rows. It reads each weight once, so all that counts is
// to have many loads in flight, and few trips to memory after the previous kernel has ended.
//
//     for each block, and each team of its threads: a few columns of all gates
//         request this member's chunks of those columns, and the other constants
//         wait for the previous kernel
//         request the input, and what the epilogue adds
//         for each row, with a share of the block: the prologue's reductions; the input -> shared
//         for each of this member's chunks, column and row: accumulator += input * weights
//         add up the team's accumulators
//         a member for each column and row: the epilogue
//
// A member's chunks are a team apart, so a warp reads whole lines. Many columns make many blocks,
// of which some wait for their weights while others multiply.
//
// A prologue is a normalisation of the input's rows, which every block computes for itself. If the
// rows may also be many, the input is a guard: `rows > 4 ? stored : normalised`.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/cuda/schedule/gemv_plan.h"
#include "codegen/cuda/schedule/reductions.h"
#include "codegen/cuda/schedule/weight_chunk.h"
#include "codegen/loop/small_floats.h"
#include "codegen/lower/lanes.h"
#include "ir/error.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

constexpr int kThreads = GemvPlan::kThreads;
/// The vectors of the input that a thread may hold while the prologue's reductions run.
constexpr int64_t kMostHeldVectors = 4;
/// Vectors of 16 bytes that lie side by side reach over all banks of shared memory with so many.
constexpr int kVectorsOverBanks = 8;

/// The axes of the result but for its columns: the batch if `ofWeight`, and otherwise the rows.
Vectors otherAxes(const TiledForm& tiled, bool ofWeight) {
  const TensorType& type = tiled.stage->type;
  const Point all = axesOf(type.shape);
  std::vector<int> axes = movingAxesOf(type);
  std::erase(axes, tiled.stage->columnAxis);
  std::erase_if(axes, [&](int axis) { return tiled.weight->dependsOn(all[axis]) != ofWeight; });
  return {type.shape, axes, 1};
}

/// What `input` is when `rows` are few, or when they are many, if it tells the two apart.
std::optional<Scalar> sideOf(Scalar input, Index rows, bool areFew) {
  if (input.is(Arithmetic::Cast)) {
    const std::optional<Scalar> side = sideOf(input.argument(0), rows, areFew);
    return side ? std::optional(cast(*side, input.type())) : std::nullopt;
  }
  if (input.kind() != Scalar::Kind::Guard || input.argument(0) != nonNegative(rows - kFewRows - 1))
    return std::nullopt;
  return input.argument(areFew ? 2 : 1);
}

class GemvSchedule {
 public:
  /// It has accumulators for `capacity` rows, of which those beyond the last repeat that.
  GemvSchedule(const KernelForm& form, const TiledForm& tiled, Scalar input, int width,
               int capacity, const Chip& gpu)
      : tiled_(tiled),
        stage_(*tiled.stage),
        input_(input),
        type_(loop::registerTypeOf(stage_.type.element)),
        rows_(otherAxes(tiled, false)),
        batch_(otherAxes(tiled, true)),
        gates_(static_cast<int>(tiled.gates.count)),
        columns_(gates_ > 1 ? tiled.gates.width : stage_.type.shape[stage_.columnAxis]),
        capacity_(capacity),
        width_(width),
        lanes_(std::min(width, kLanes)),
        chunks_(product(stage_.extents).value() / width),
        plan_(planGemv({nominal(batch_.count()), nominal(columns_), chunks_, width, capacity,
                        gates_, byteSize(type_)},
                       gpu)),
        grid_{batch_.count(), ceilDiv(columns_, plan_.columnsPerBlock())},
        block_(form, product(grid_), kThreads, Start::Early),
        place_(block_.placeIn(grid_)),
        team_{plan_.team},
        member_(block_.memberOf(team_)),
        firstColumn_(place_[1] * plan_.columnsPerBlock() + block_.teamOf(team_) * plan_.columns) {}

  Variant run() {
    const Index ownRow = floorDiv(member_, plan_.columns);
    const Index ownColumn = firstColumn_ + mod(member_, plan_.columns);
    const Point result = pointAt(rowAt(ownRow), columnAt(ownColumn));
    const Team stagers{kThreads / static_cast<int>(std::bit_ceil<unsigned>(capacity_))};
    const Index stagedRow = rowAt(block_.teamOf(stagers));
    const std::vector<Index> held = heldVectors(stagers);
    const auto preload = [&] {
      for (const Index vector : held) block_.preload(inputAt(stagedRow, vector));
      for (const Scalar epilogue : tiled_.epilogues) block_.preload(at(epilogue, result));
    };

    const auto isConstant = [&](Scalar load) { return block_.form().loadsConstant(load); };
    const bool hasConstantWeights = std::ranges::all_of(loadsOf(*tiled_.weight), isConstant);
    std::vector<WeightChunk> weights;
    if (hasConstantWeights) weights = fetch(0);
    preload();
    block_.awaitInputs();
    if (!hasConstantWeights) weights = fetch(0);
    preload();

    if (plan_.stagesInput) {
      reduceRows(stagers, {stagedRow});
      stageInput(stagers, stagedRow, held);
    } else {
      for (int row = 0; row < capacity_; ++row) ownRows_.push_back(rowAt(row));
      reduceRows(block_.everyone(), ownRows_);
    }
    multiplyAll(weights);
    finish(min(min(rows_.count(), capacity_) - 1 - ownRow, columns_ - 1 - ownColumn), result);

    Variant variant = block_.finish();
    variant.plan = fmt::format("GEMV of {} rows: {} threads for {} columns, with {} chunks of {}",
                               capacity_, plan_.team, plan_.columns, plan_.chunksAtOnce, width_);
    return variant;
  }

 private:
  loop::Builder& builder() { return block_.builder(); }
  /// A place beyond the end stands for the last, so that loads need no branch.
  Index clamped(Index place, Index extent) { return builder().let(min(place, extent - 1), extent); }
  Index rowAt(Index row) { return capacity_ == 1 ? 0 : clamped(row, rows_.count()); }
  Index columnAt(Index column) { return clamped(column, columns_); }

  Point pointAt(Index row, Index column) const {
    Point point(stage_.type.rank());
    batch_.locate(place_[0], point);
    rows_.locate(row, point);
    point[stage_.columnAxis] = column;
    return point;
  }

  /// `point` with the subscripts of the sum for its vector `number`, of `width` steps.
  Point alongSum(Point point, Index number, int width) const {
    std::vector<int> axes(stage_.extents.size());
    std::iota(axes.begin(), axes.end(), 0);
    Point along(axes.size());
    Vectors(stage_.extents, axes, width).locate(number, along);
    point.insert(point.end(), along.begin(), along.end());
    return point;
  }

  // The input is moved in vectors of `lanes_`.
  int vectorsPerChunk() const { return width_ / lanes_; }
  int64_t vectors() const { return chunks_ * vectorsPerChunk(); }
  Scalar inputAt(Index row, Index vector) const {
    return at(input_, alongSum(pointAt(row, 0), vector, lanes_));
  }

  /// Those that this thread stages, if they are few enough to be requested at once.
  std::vector<Index> heldVectors(Team stagers) {
    std::vector<Index> held;
    if (!plan_.stagesInput || vectors() > kMostHeldVectors * stagers.size) return held;
    for (int64_t first = 0; first < vectors(); first += stagers.size)
      held.push_back(clamped(first + block_.memberOf(stagers), vectors()));
    return held;
  }

  void reduceRows(Team team, const std::vector<Index>& rows) {
    std::vector<Scalar> inputs;
    for (const Index row : rows) {
      Point point = pointAt(row, 0);
      std::ranges::copy(axesOf(stage_.extents, stage_.type.rank()), std::back_inserter(point));
      inputs.push_back(at(input_, point));
    }
    for (const Round& round : roundsOf(block_.form(), inputs)) reduceTogether(block_, team, round);
  }

  /// The first vectors of all chunks lie together, then the second ones, and so on. With the
  /// padding between those planes, neither the readers nor the writers meet in a bank.
  int64_t planePitch() const {
    return ceilDiv(Index(chunks_), kVectorsOverBanks).value() * kVectorsOverBanks +
           kVectorsOverBanks / vectorsPerChunk() % kVectorsOverBanks;
  }
  loop::Address stagedAt(Index row, Index chunk, Index plane) const {
    return staged_ + ((row * vectorsPerChunk() + plane) * planePitch() + chunk) * lanes_;
  }

  void stageInput(Team stagers, Index row, const std::vector<Index>& held) {
    const Index slot = block_.teamOf(stagers);
    staged_ = builder().allocate(type_, kThreads / stagers.size * width_ * planePitch());
    const auto move = [&](Index vector) {
      builder().store(
          stagedAt(slot, floorDiv(vector, vectorsPerChunk()), mod(vector, vectorsPerChunk())),
          splat(block_.emitter().emit(inputAt(row, vector)), lanes_));
    };
    if (held.empty()) block_.share(stagers, vectors(), move);
    for (int k = 0; k < std::ssize(held); ++k)
      block_.when(vectors() - 1 - k * stagers.size - block_.memberOf(stagers),
                  [&] { move(held[k]); });
    block_.barrier();
  }

  /// Each row's elements for one chunk.
  std::vector<std::vector<loop::Value>> inputsFor(Index chunk) {
    std::vector<std::vector<loop::Value>> inputs(capacity_);
    for (int row = 0; row < capacity_; ++row) {
      for (int plane = 0; plane < vectorsPerChunk(); ++plane) {
        const loop::Value vector =
            plan_.stagesInput
                ? builder().load(stagedAt(row, chunk, plane), lanes_)
                : block_.emitter().emit(inputAt(ownRows_[row], chunk * vectorsPerChunk() + plane));
        for (int lane = 0; lane < lanes_; ++lane) inputs[row].push_back(extract(vector, lane));
      }
    }
    return inputs;
  }

  /// A line is a column of one gate.
  int lines() const { return plan_.columns * gates_; }
  Index chunkAt(Index iteration, int which) const {
    return (iteration * plan_.chunksAtOnce + which) * team_.size + member_;
  }

  /// By chunk, and then by line.
  std::vector<WeightChunk> fetch(Index iteration) {
    std::vector<Point> points;
    for (int k = 0; k < plan_.columns; ++k) {
      const Index column = columnAt(firstColumn_ + k);
      for (int gate = 0; gate < gates_; ++gate)
        points.push_back(pointAt(0, gates_ > 1 ? tiled_.gates.columnOf(gate, column) : column));
    }
    std::vector<WeightChunk> weights;
    for (int which = 0; which < plan_.chunksAtOnce; ++which) {
      const Index chunk = clamped(chunkAt(iteration, which), chunks_);
      for (const Point& point : points)
        weights.emplace_back(block_, at(*tiled_.weight, alongSum(point, chunk, width_)), width_);
    }
    return weights;
  }

  void multiply(Index iteration, const std::vector<WeightChunk>& weights) {
    for (int which = 0; which < plan_.chunksAtOnce; ++which) {
      const Index chunk = chunkAt(iteration, which);
      block_.when(chunks_ - 1 - chunk, [&] {
        const auto inputs = inputsFor(builder().let(chunk, chunks_));
        for (int line = 0; line < lines(); ++line)
          weights[which * lines() + line].accumulate(inputs, sums_[line]);
      });
    }
  }

  void multiplyAll(const std::vector<WeightChunk>& first) {
    sums_.resize(lines());
    for (std::vector<loop::Variable>& ofLine : sums_) {
      while (std::ssize(ofLine) < capacity_) ofLine.emplace_back(builder().literal(type_, {}));
    }
    multiply(0, first);
    const Index iterations = ceilDiv(Index(chunks_), plan_.chunksAtOnce * team_.size);
    builder().loop(1, iterations, iterations,
                   [&](Index iteration) { multiply(iteration, fetch(iteration)); });
  }

  /// By gate, the sum over this thread's warp, or its team if that is smaller, of the result that
  /// its place in that stands for.
  std::vector<loop::Value> sumsOfWarp() {
    const Team warp{std::min(team_.size, kWarp)};
    std::vector<loop::Value> sums;
    for (int gate = 0; gate < gates_; ++gate) {
      loop::Value all = builder().literal(type_, {}, capacity_ * plan_.columns);
      for (int k = 0; k < all.lanes; ++k) {
        const loop::Value own = sums_[k % plan_.columns * gates_ + gate][k / plan_.columns].get();
        all = all.lanes == 1 ? own : insert(all, own, k);
      }
      sums.push_back(extract(block_.combine(warp, Arithmetic::Add, all), block_.memberOf(warp)));
    }
    return sums;
  }

  /// Runs the epilogue at `result` in the members for which `hasResult >= 0`.
  void finish(Index hasResult, const Point& result) {
    std::vector<loop::Value> sums = sumsOfWarp();
    const int warps = team_.size / kWarp;
    loop::Address parts;
    if (warps > 1) {
      parts = builder().allocate(type_, gates_ * kThreads) + block_.thread();
      for (int gate = 0; gate < gates_; ++gate)
        builder().store(parts + gate * kThreads, sums[gate]);
      block_.barrier();
    }
    block_.when(hasResult, [&] {
      for (int gate = 0; gate < gates_; ++gate) {
        for (int warp = 1; warp < warps; ++warp)
          sums[gate] = sums[gate] + builder().load(parts + (gate * kThreads + warp * kWarp), 1);
        sums[gate] = roundedTo(sums[gate], stage_.type.element);
      }
      block_.emitter().finish(tiled_, result, sums);
    });
  }

  const TiledForm& tiled_;
  const Stage& stage_;
  Scalar input_;
  DType type_;
  Vectors rows_, batch_;
  int gates_;
  /// Of the result.
  Index columns_;
  int capacity_, width_, lanes_;
  int64_t chunks_;
  GemvPlan plan_;
  Shape grid_;
  ThreadBlock block_;
  Point place_;
  Team team_;
  Index member_, firstColumn_;
  /// The input, if it is staged, and otherwise the rows that each thread evaluates.
  loop::Address staged_;
  std::vector<Index> ownRows_;
  /// By line, and then by row.
  std::vector<std::vector<loop::Variable>> sums_;
};

/// The width of a chunk, if the sum is of a known length and its weights lie along it.
std::optional<int> chunkWidthOf(const KernelForm& form, const TiledForm& tiled, Scalar input) {
  const Stage& stage = *tiled.stage;
  if (product(stage.extents).constant().value_or(0) == 0 ||
      input.dependsOn(axesOf(stage.type.shape)[stage.columnAxis]))
    return std::nullopt;
  return WeightChunk::widthFor(form, *tiled.weight,
                               axesOf(stage.extents, stage.type.rank()).back());
}

}  // namespace

void offerGemv(Choice& choice, const KernelForm& form, const TiledForm& tiled, Index rows,
               const Chip& gpu) {
  ONNX2SO_CHECK(rows == otherAxes(tiled, false).count());
  const Index few = hasFewRows(rows);
  const Scalar factor = tiled.stage->body.argument(0);
  const Scalar input = sideOf(factor, rows, true).value_or(factor);
  const std::optional<int> width = chunkWidthOf(form, tiled, input);
  if (!width) return choice.offer(few, [&] { return scheduleRows(form, gpu); });

  const auto offer = [&](Index condition, int64_t capacity) {
    choice.offer(condition, [&] {
      return GemvSchedule(form, tiled, input, *width, static_cast<int>(capacity), gpu).run();
    });
  };
  if (few != -1) offer(1 - rows, 1);
  offer(few, std::min(rows.bounds().high, kFewRows));
}

Decision<Schedule> scheduleWithPrologue(const KernelForm& form, TiledForm tiled, const Chip& gpu) {
  const Index rows = otherAxes(tiled, false).count();
  if (provablyLessEqual(0, hasFewRows(rows))) {
    Choice choice;
    offerGemv(choice, form, tiled, rows, gpu);
    return choice.take();
  }
  const std::optional<Scalar> stored = sideOf(tiled.input, rows, false);
  const auto isStage = [&](Scalar load) { return form.stageOf(load) != nullptr; };
  if (!stored || std::ranges::any_of(loadsOf(*stored * *tiled.weight), isStage))
    return Declined{"it reads a reduction"};
  tiled.input = *stored;
  return scheduleGemm(form, tiled, gpu);
}

}  // namespace onnx2so::codegen::cuda
