// Matmul and convolution as a GEMM: result[row, column] = sum over steps of input * weight.
//
// The rows are all the axes that the weight does not depend on, and the steps are all those of the
// sum, so a convolution's left operand is gathered as it is fetched (an implicit GEMM).
//
//     a block for each tile of the result, and each split of K:
//         request the first weights and the bias; wait for the previous kernel
//         for each iteration of the pipeline:  accumulators += left tile * right tile
//         add up the slices and the splits, through shared memory
//         the epilogue, in whole lines, with the same columns of all gates at hand
//
// The plan is the one that "gemm_plan.h" expects to be fastest. If that depends on a dynamic size,
// there is a variant for each of a few ranges.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "codegen/cuda/schedule/output_tile.h"
#include "codegen/cuda/schedule/partial_sums.h"
#include "codegen/cuda/schedule/pipeline.h"
#include "codegen/cuda/schedule/size_ranges.h"
#include "codegen/loop/small_floats.h"
#include "ir/expr/substitution.h"
#include "runtime/plan.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using loop::Value;

/// What a dynamic number of columns or of steps is taken to be.
constexpr int64_t kTypicalSize = 512;
/// With fewer, the variant is a GEMV.
constexpr int64_t kLeastRows = 5;
/// With this limit a row's number has 32 bits, which a convolution must divide by dynamic sizes.
constexpr int64_t kMostRows = (int64_t{1} << 31) - 1024;

/// A kernel seen as a batch of GEMMs.
struct Gemm {
  Gemm(const KernelForm& form, const TiledForm& tiled)
      : form(form),
        tiled(tiled),
        stage(*tiled.stage),
        type(loop::registerTypeOf(stage.type.element)),
        depth(product(stage.extents)),
        mma(mmaFor(form, tiled.input, *tiled.weight, depth)),
        rows(stage.type.shape, otherAxes(false), 1),
        batch(stage.type.shape, otherAxes(true), 1),
        parts(static_cast<int>(std::bit_ceil<uint64_t>(tiled.gates.count))),
        columns(parts > 1 ? tiled.gates.width : stage.type.shape[stage.columnAxis]) {}

  std::vector<int> otherAxes(bool ofWeight) const {
    const Point all = axesOf(stage.type.shape);
    std::vector<int> axes = movingAxesOf(stage.type);
    std::erase(axes, stage.columnAxis);
    std::erase_if(axes, [&](int axis) { return tiled.weight->dependsOn(all[axis]) != ofWeight; });
    return axes;
  }

  /// Whether each run of so many columns reads the same input, as those of one group do.
  bool sharesInput(int count) const {
    const int spare = stage.type.rank() + static_cast<int>(stage.extents.size());
    const Index place = Index::axis(spare, count);
    const Index column = Index::axis(spare + 1, kMaxDimension) * count + place;
    const Index axis = axesOf(stage.type.shape)[stage.columnAxis];
    return !Substitution().set(axis, column)(tiled.input).dependsOn(place);
  }

  Point pointAt(Index item, Index row, Index column, const Point& along = {}) const {
    Point point(stage.type.rank());
    batch.locate(item, point);
    rows.locate(row, point);
    point[stage.columnAxis] = column;
    point.insert(point.end(), along.begin(), along.end());
    return point;
  }

  /// The stage's column for a line of tiles of `width`, which hold a run of each gate in turn.
  Index columnOf(Index line, int width) const {
    if (parts == 1) return line;
    const int run = width / parts;
    const Index gate = min(floorDiv(mod(line, width), run), tiled.gates.count - 1);
    Index column = floorDiv(line, width) * run + mod(line, run);
    if (mod(columns, run) != 0) column = min(column, columns - 1);
    const Index first = tiled.gates.columnOf(0, column);
    return first + gate * (tiled.gates.columnOf(1, column) - first);
  }

  MatrixReader left(Index item, Index firstColumn) const {
    const auto locate = [=, this](Index row, const Point& along) {
      return pointAt(item, row, firstColumn, along);
    };
    return {form, {tiled.input, tiled.conditions, rows.count(), stage.extents, locate}, mma};
  }

  MatrixReader right(Index item, int width) const {
    const auto locate = [=, this](Index line, const Point& along) {
      return pointAt(item, 0, columnOf(line, width), along);
    };
    const Index lines = parts > 1 ? ceilDiv(columns, width / parts) * width : columns;
    return {form, {*tiled.weight, {}, lines, stage.extents, locate}, mma};
  }

  const KernelForm& form;
  const TiledForm& tiled;
  const Stage& stage;
  /// Of the accumulators.
  DType type;
  Index depth;
  const Instruction* mma;
  Vectors rows, batch;
  /// A tile's columns are so many runs: one for each gate, and idle ones up to a power of two.
  int parts;
  /// Of the result.
  Index columns;
};

/// One variant.
class GemmKernel {
 public:
  /// There are at least `leastRows`, and if K is split at most `mostTiles`.
  GemmKernel(const Gemm& gemm, const GemmPlan& plan, const Chip& gpu, int64_t leastRows,
             int64_t mostTiles)
      : gemm_(gemm),
        plan_(plan),
        isCluster_(plan.splits > 1 && gpu.hasClusters()),
        leastRows_(leastRows),
        mostTiles_(mostTiles),
        run_(plan.columns / gemm.parts),
        grid_{gemm.batch.count(), ceilDiv(gemm.rows.count(), plan.rows),
              ceilDiv(gemm.columns, run_), plan.splits},
        block_(gemm.form, product(grid_), plan.threads(), Start::Early),
        place_(block_.placeIn(grid_)) {
    place_[1] = block_.builder().let(place_[1], min(grid_[1], kMostRows / plan.rows));
  }

  Variant emit() {
    loop::Builder& builder = block_.builder();
    const Index firstRow = place_[1] * plan_.rows, firstLine = place_[2] * plan_.columns;
    const Index iterations = plan_.iterationsFor(gemm_.depth);
    const auto stepOf = [&](Index iteration) {
      return (place_[3] * iterations + iteration) * plan_.depth;
    };
    Fetcher left(block_, gemm_.left(place_[0], firstLine), plan_.rows, plan_.depth);
    Fetcher right(block_, gemm_.right(place_[0], plan_.columns), plan_.columns, plan_.depth);
    const std::vector<Pipeline::Stream> streams{
        {&left, [&](Index iteration) { return std::pair(firstRow, stepOf(iteration)); }},
        {&right, [&](Index iteration) { return std::pair(firstLine, stepOf(iteration)); }}};

    const int64_t ofStages = Pipeline::bytesFor(streams, plan_.stages);
    const int64_t ofSums = PartialSums::bytesFor(plan_, gemm_.type);
    const loop::Address area =
        builder.allocate(DType::U8, isCluster_ ? ofStages + ofSums : std::max(ofStages, ofSums));
    const int ahead = plan_.ahead(iterations);
    Pipeline pipeline(block_, streams, area, iterations,
                      {plan_.stages, ahead, plan_.usesWarpGroups});
    PartialSums sums(block_, plan_, gemm_.type, area + (isCluster_ ? ofStages : 0),
                     isCluster_ ? std::optional(place_[3]) : std::nullopt);
    const OutputTile output(block_, {firstRow + sums.firstRow(), place_[2] * run_, sums.rows(),
                                     run_, gemm_.rows.count(), gemm_.columns});

    pipeline.requestConstants();
    if (right.reader().isConstant() && iterations.isConstant() && iterations.value() > ahead) {
      right.prefetch(firstLine, stepOf(ahead), (iterations.value() - ahead) * plan_.depth,
                     place_[1], ceilDiv(leastRows_, plan_.rows).value());
    }
    output.lookAhead(preloader());
    block_.awaitInputs();
    pipeline.requestFirstStages();
    output.lookAhead(preloader());

    Accumulators accumulators(block_, plan_, gemm_.type);
    pipeline.run([&](Index, const std::vector<Tile>& tiles, const auto& meanwhile) {
      accumulators.add(tiles[0], tiles[1], meanwhile);
    });
    accumulators.complete();
    sums.collect(accumulators);
    const auto inBlock = [&](Index row, Index column) {
      return sums.totalAt(row, column, output.width());
    };
    plan_.splits == 1 || isCluster_ ? finish(output, inBlock) : joinInWorkspace(output, inBlock);

    Variant variant = block_.finish();
    // The runtime refuses a grid of this size.
    const Index excess = min(max(gemm_.rows.count() - kMostRows, 0), 1) * (runtime::kMaxTasks + 1);
    variant.program.tasks = max(variant.program.tasks, excess);
    variant.clusterBlocks = isCluster_ ? plan_.splits : 1;
    return variant;
  }

 private:
  /// Gives a vector of the tile's sums.
  using Totals = std::function<Value(Index row, Index column)>;

  Point pointOf(const OutputTile::Item& item) const {
    return gemm_.pointAt(place_[0], item.row, item.column);
  }

  OutputTile::Visitor preloader() {
    return [this](const OutputTile::Item& item) {
      for (const Scalar epilogue : gemm_.tiled.epilogues)
        block_.preload(at(epilogue, pointOf(item)));
    };
  }

  /// Without clusters, the last block of a tile to arrive adds up what all have left.
  void joinInWorkspace(const OutputTile& output, const Totals& inBlock) {
    loop::Builder& builder = block_.builder();
    const int64_t size = int64_t{plan_.rows} * plan_.columns;
    const Index tile = builder.let(floorDiv(block_.number(), plan_.splits), mostTiles_);
    const loop::Address parts =
        block_.allocateInWorkspace(gemm_.type, mostTiles_ * plan_.splits * size) +
        tile * plan_.splits * size;
    const auto placeOf = [&](Index split, Index row, Index column) {
      return parts + (split * size + row * plan_.columns + column);
    };
    output.forEach([](const auto&) {},
                   [&](const OutputTile::Item& item) {
                     for (int gate = 0; gate < gemm_.tiled.gates.count; ++gate) {
                       const Index column = gate * run_ + item.columnInTile;
                       builder.store(placeOf(place_[3], item.rowInTile, column),
                                     inBlock(item.rowInTile, column));
                     }
                   });
    builder.branch(block_.arrivesLast(tile, plan_.splits), [&] {
      finish(output, [&](Index row, Index column) {
        Value total = builder.load(placeOf(0, row, column), output.width());
        for (int split = 1; split < plan_.splits; ++split)
          total = total + builder.load(placeOf(split, row, column), output.width());
        return total;
      });
    });
  }

  void finish(const OutputTile& output, const Totals& totalAt) {
    output.forEach(preloader(), [&](const OutputTile::Item& item) {
      const Point point = pointOf(item);
      std::vector<Value> totals;
      for (int gate = 0; gate < gemm_.tiled.gates.count; ++gate) {
        Value total = totalAt(item.rowInTile, gate * run_ + item.columnInTile);
        if (isSplit(plan_.mma))
          total = repaired(total, at(gemm_.tiled.accumulators[gate].subscripts(), point));
        totals.push_back(roundedTo(total, gemm_.stage.type.element));
      }
      block_.emitter().finish(gemm_.tiled, point, totals);
    });
  }

  /// `total`, with the lanes that are not finite summed again without tensor cores.
  Value repaired(Value total, const Point& subscripts) {
    loop::Builder& builder = block_.builder();
    const loop::Variable result(total);
    const Value isFinite = apply(Arithmetic::Abs, total) < total.like(INFINITY);
    builder.branch(!all(isFinite), [&] {
      const loop::Variable sum(total.like(0));
      builder.loop(gemm_.depth, [&](Index step) {
        block_.keepRolled();
        Point point = subscripts;
        std::ranges::copy(delinearize(step, gemm_.stage.extents), std::back_inserter(point));
        sum.set(
            block_.emitter().accumulate(Arithmetic::Add, sum.get(), at(gemm_.stage.body, point)));
      });
      result.set(select(isFinite, total, sum.get()));
    });
    return result.get();
  }

  const Gemm& gemm_;
  GemmPlan plan_;
  bool isCluster_;
  int64_t leastRows_, mostTiles_;
  /// The result's columns in a tile.
  int run_;
  /// The batch, the rows, the columns and the splits.
  Shape grid_;
  ThreadBlock block_;
  Point place_;
};

/// About how many instructions a thread takes for 16 bytes of an operand.
int fetchCostOf(const MatrixReader& reader) {
  const Matrix& matrix = reader.matrix();
  const auto perChunk = static_cast<int>(1 + 2 * matrix.conditions.size() +
                                         (reader.canCopy() ? 0 : 2 * costOf(matrix.element)));
  return perChunk * kVectorBytes / (reader.width() * byteSize(reader.type()));
}

GemmProblem problemOf(const Gemm& gemm) {
  const MatrixReader left = gemm.left(0, 0), right = gemm.right(0, kFragmentRows * gemm.parts);
  const auto typical = [](Index size, int64_t value) {
    return std::max<int64_t>(valueWithSymbolsAt(size, value), 1);
  };
  return {.mma = gemm.mma,
          .operandBytes = byteSize(left.type()),
          .accumulatorBytes = byteSize(gemm.type),
          .batch = typical(gemm.batch.count(), 1),
          .rows = typical(gemm.rows.count(), 1),
          .columns = typical(gemm.columns, kTypicalSize) * gemm.parts,
          .depth = typical(gemm.depth, kTypicalSize),
          .leftCost = fetchCostOf(left),
          .rightCost = fetchCostOf(right),
          .epilogueCost = static_cast<int>(costOf(gemm.tiled.epilogues) / gemm.parts),
          .isKMajor = left.isKMajor() && right.isKMajor(),
          .copiesLeft = left.canCopy(),
          .copiesRight = right.canCopy()};
}

std::vector<GemmPlan> plansFor(const Gemm& gemm, const GemmProblem& problem, const Chip& gpu) {
  // Of the sizes that give the number of tiles, only the one that chooses the plan has a bound. A
  // block of plain cores may end at a bad index, while others would still send it their sums.
  const bool maySplit = gemm.depth.isConstant() && gemm.columns.isConstant() &&
                        (gemm.batch.count().isConstant() || gemm.rows.count().isConstant()) &&
                        !gemm.mma->isPlain();
  std::vector<GemmPlan> plans = gemmPlansFor(problem, gpu);
  std::map<int, bool> suits;
  for (const GemmPlan& plan : plans) suits.try_emplace(plan.columns);
  for (auto& [columns, does] : suits) {
    does = gemm.parts == 1 ? gemm.sharesInput(columns)
                           : std::has_single_bit<unsigned>(columns) && columns >= 8 * gemm.parts;
  }
  std::erase_if(plans, [&](const GemmPlan& plan) {
    return !suits[plan.columns] || (plan.splits > 1 && !maySplit) ||
           plan.ahead(plan.iterationsFor(gemm.depth)) < 1;
  });
  return plans;
}

void offerTiles(Choice& choice, const Gemm& gemm, const Chip& gpu) {
  const GemmProblem typical = problemOf(gemm);
  const bool byRows = !gemm.rows.count().isConstant() || gemm.batch.count().isConstant();
  const Index size = byRows ? gemm.rows.count() : gemm.batch.count();
  const auto problemAt = [&](int64_t value) {
    GemmProblem problem = typical;
    (byRows ? problem.rows : problem.batch) = value;
    return problem;
  };
  const std::vector<GemmPlan> plans = plansFor(gemm, typical, gpu);
  const auto cycles = [&](size_t plan, int64_t value) {
    return cyclesOf(plans[plan], problemAt(value), gpu);
  };
  for (const SizeRange& range :
       rangesFor(size, byRows ? kLeastRows : 1, plans.size(), gpu, cycles)) {
    const GemmPlan& plan = plans[range.plan];
    const GemmProblem most = problemAt(range.most.value_or(size.bounds().high));
    const int64_t tiles = plan.splits == 1 ? 0
                                           : most.batch * ceilDiv(most.rows, plan.rows).value() *
                                                 ceilDiv(most.columns, plan.columns).value();
    choice.offer(range.conditionOn(size), [&] {
      Variant variant = GemmKernel(gemm, plan, gpu, problemAt(range.least).rows, tiles).emit();
      // The bound leaves a thread at least 128 registers, since an epilogue may need many.
      variant.residentBlocks = std::min(plan.residentBlocks(typical, gpu), 512 / plan.threads());
      variant.plan = describe(plan, problemAt(range.most.value_or(range.least)));
      return variant;
    });
  }
}

}  // namespace

Decision<Schedule> scheduleGemm(const KernelForm& form, const TiledForm& tiled, const Chip& gpu) {
  const Gemm gemm(form, tiled);
  if (byteSize(gemm.type) < 4) return Declined{"it accumulates in a narrow type"};
  if (!gemm.sharesInput(kFragmentRows)) return Declined{"its groups have too few filters"};
  Choice choice;
  offerGemv(choice, form, tiled, gemm.rows.count(), gpu);
  if (!choice.isComplete()) offerTiles(choice, gemm, gpu);
  return choice.take();
}

}  // namespace onnx2so::codegen::cuda
