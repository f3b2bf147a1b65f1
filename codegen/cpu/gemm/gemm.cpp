// Matmul and convolution as a GEMM: result[row, column] = sum over taps and k of input * weight.
//
// The rows are all the axes that the weight does not depend on, taken as one, so a tile may cross
// from one line of an image into the next. A work item is one row block times one panel:
//
//     for row block:          its input stays in the cache for all panels
//       for panel:            its weights stay in the cache for all tiles; the next is prefetched
//         for register tile:
//           for tap, k:       the microkernel
//           the epilogue      or, if that would spill, after several tiles, from a buffer in L1
//
// K is not blocked, so the accumulators are stored once and the epilogue can take them at once.
//
// The input is read where it lies, with no im2col buffer: for a tap in the padding, a row's pointer
// is redirected to a row of zeros. A weight that is not stored in panels is packed into one first.
// So is a quantised one, unless there are so few rows that it had better go straight into the
// registers.
//
// A convolution whose result is row-major has its filters for rows, and packs lines of the image.
//
// Scaled weights ("scaled_product.h") are summed in integers. A thread rounds the input of a row
// block into scratch when it first comes to that block. It does the same ("staged_rows.h") for an
// instruction that takes bfloat16, or whole tiles ("tile_unit.h").
//
// Where the columns are interleaved gates, a work item has as many panels as it takes to cover the
// same columns of all gates. It buffers them all, and its epilogue reads one vector of each gate.

#include <algorithm>
#include <bit>

#include "codegen/cpu/gemm/few_rows.h"
#include "codegen/cpu/gemm/microkernel.h"
#include "codegen/cpu/gemm/operands.h"
#include "codegen/cpu/gemm/panel.h"
#include "codegen/cpu/gemm/plan.h"
#include "codegen/cpu/gemm/saturation_check.h"
#include "codegen/cpu/gemm/scaled_product.h"
#include "codegen/cpu/gemm/tile_unit.h"
#include "codegen/cpu/schedules.h"
#include "codegen/cpu/streams.h"
#include "codegen/cpu/tasks.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"
#include "ir/kernel/pixels_last.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Address;
using loop::kLineBytes;
using loop::Prefetch;
using Tiles = RowTiling::Block;

/// With fewer rows, most of each tile register would be idle.
constexpr int64_t kFewestRowsForTileUnit = 8;

GemmProblem problemOf(const TiledForm& tiled, const Operands& operands) {
  using enum GemmProblem::Weights;
  const Stage& stage = *tiled.stage;
  const Index columns = stage.type.shape[stage.columnAxis];
  const bool isGrouped = tiled.input.dependsOn(axesOf(stage.type.shape)[stage.columnAxis]);
  const bool isStored = operands.scaled ? operands.scaled->codesPerWord() == 1
                                        : operands.weight.kind() == Scalar::Kind::Load;
  const GemmAxes axes(stage, operands.weight);
  Index bytes = 0;
  for (const auto& [load, perColumn] : operands.panels)
    bytes = bytes + perColumn * columns * byteSize(load.type());
  return {.instruction = operands.instruction,
          .input = operands.input.type(),
          .accumulator = stage.type.element,
          .batch = product(axes.batch()),
          .rows = product(axes.rows()),
          .columns = columns,
          .taps = product(std::span(stage.extents).first(stage.extents.size() - 1)),
          .depth = stage.extents.back(),
          .columnsSharingInput = isGrouped ? Target::kPanelWidth : columns,
          .weights = operands.panels.empty() ? Unpacked
                     : isStored              ? Packed
                                             : Quantized,
          .weightBytes = bytes,
          .isStaged = operands.scaled || operands.isStaged,
          .gates = tiled.gates.count,
          .epilogueCost = costOf(tiled.epilogues)};
}

/// Makes the filters the rows, and a line of the image the columns. `tiled` then points to `stage`.
void swapOperands(TiledForm& tiled, Stage& stage) {
  Scalar inside = Scalar::boolean(true);
  for (const Index condition : std::exchange(tiled.conditions, {}))
    inside = inside & nonNegative(condition);
  const Scalar image = guard(inside, tiled.input, Scalar::integer(tiled.input.type(), 0));
  tiled.input = *std::exchange(tiled.weight, image);
  stage.columnAxis = stage.type.rank() - 1;
  if (stage.extents.back() == 1) stage.extents.pop_back();
  tiled.stage = &stage;
}

class GemmSchedule {
 public:
  GemmSchedule(const KernelForm& form, const TiledForm& tiled, const Operands& operands,
               const GemmProblem& problem, const GemmPlan& plan, const Target& target)
      : emitter_(form, target.vectors),
        caches_(target.caches),
        tiled_(tiled),
        stage_(*tiled.stage),
        operands_(operands),
        problem_(problem),
        plan_(plan),
        tile_(plan.tile),
        axes_(stage_, operands.weight),
        tiling_(problem.rows, tile_.rows) {}

  loop::Program run() {
    if (plan_.packsWeights) {
      const DType type = (operands_.scaled ? operands_.scaled->words : operands_.weight).type();
      packed_.emplace(
          tile_, builder().allocate(
                     type, depth() * (problem_.gates == 1 ? plan_.itemColumns : tile_.columns())));
    }
    std::optional<SharedWork> staging;
    if (problem_.isStaged) staging.emplace(builder());
    // The last tile of a block may begin at any of its rows.
    if (operands_.isStaged)
      staged_.emplace(emitter_, tile_.instruction->left, stage_.extents,
                      (plan_.mostTilesInRowBlock + 1) * tile_.rows);
    if (tile_.instruction->method == Instruction::Method::Tiled)
      tileUnit_.emplace(builder(), tile_, steps().value());
    if (operands_.scaled) {
      scaled_.emplace(
          emitter_, operands_.weight, *operands_.scaled, tile_, stage_.extents,
          min(plan_.mostTilesInRowBlock * tile_.rows, problem_.rows), problem_.columns,
          [this](Index column, const Point& taps, Index k) { return pointAt(0, column, taps, k); });
    }
    if (plan_.buffersAccumulators) {
      buffer_ = builder().allocate(problem_.accumulator,
                                   plan_.tilesInBuffer * tile_.rows * plan_.itemColumns);
    }
    if (canRedirectPadding()) zeros_ = allocateZeros();
    if (operands_.saturating != nullptr && plan_.mostRowsInTile > kFewRowsInTile)
      check_.emplace(builder(), tile_, *operands_.saturating, problem_.taps, stepsPerTap().value());

    Shape grid = axes_.batch();
    grid.insert(grid.end(), {plan_.rowBlocks, ceilDiv(problem_.columns, plan_.itemColumns)});
    return parallelFor(builder(), grid, plan_.cyclesPerItem, [&](const Point& item) {
      batch_.assign(item.begin(), item.end() - 2);
      itemStart_ = item.back() * plan_.itemColumns;
      const auto boundary = [&](Index rowBlock) {
        return builder().let(floorDiv(rowBlock * tiling_.tiles(), plan_.rowBlocks),
                             tiling_.tiles() + 1);
      };
      const Index rowBlock = item.rbegin()[1], begin = boundary(rowBlock),
                  end = boundary(rowBlock + 1);
      if (plan_.prefetchesActivations) beginStreams(begin, end);
      if (staging) {
        const Tiles block = tiling_.blockBetween(builder(), begin, end);
        blockStart_ = block.firstRow;
        const auto key = std::span(item).first(item.size() - 1);
        staging->ensure(linearize(key, std::span(grid).first(key.size())), [&] {
          if (staged_) return staged_->fill(block.endRow - blockStart_, inputOfBlock());
          scaled_->quantize(block.endRow - blockStart_, inputOfBlock());
        });
      }
      const auto emit = [&] {
        if (problem_.gates == 1) return emitItem(begin, end);
        emitGatedItem(tiling_.blockBetween(builder(), begin, end));
      };
      tileUnit_ ? tileUnit_->configured(emit) : emit();
    });
  }

 private:
  loop::Builder& builder() { return emitter_.builder(); }
  const KernelForm& form() const { return emitter_.form(); }
  Index depth() const { return problem_.taps * problem_.depth; }
  Index stepsPerTap() const { return floorDiv(problem_.depth, tile_.depth()); }
  Index steps() const { return problem_.taps * stepsPerTap(); }
  Shape tapExtents() const { return {stage_.extents.begin(), stage_.extents.end() - 1}; }
  Index innerAxis() const { return axesOf(stage_.extents, stage_.type.rank()).back(); }

  /// The stage's axes, followed by `taps` and `k`.
  Point pointAt(Index row, Index column, const Point& taps = {}, Index k = 0) const {
    return axes_.pointAt(batch_, row, column, taps, k);
  }

  /// The weights of one tap. Those in panels can be read past their last column.
  ComputedMatrix weightsAt(const Point& taps) const {
    const Index column = axesOf(stage_.type.shape)[stage_.columnAxis];
    const Index padded = ceilDiv(problem_.columns, Target::kPanelWidth) * Target::kPanelWidth;
    return {at(operands_.weight, pointAt(0, column, taps, innerAxis())), innerAxis(),
            problem_.depth, column, operands_.panels.empty() ? problem_.columns : padded};
  }

  /// The work items of a row block, whose tiles are [begin, end), fetch for the next row block.
  void beginStreams(Index begin, Index end) {
    std::vector<Scalar> inputs = loadsOf(operands_.input);
    std::erase_if(inputs, [&](Scalar load) {
      return nominal(form().buffers[load.operand()].elementCount()) >
             nominal(problem_.rows * depth());
    });
    const Index panels = ceilDiv(problem_.columns, plan_.itemColumns);
    const Index done = end * panels + (end - begin) * floorDiv(itemStart_, plan_.itemColumns);
    const Index all = tiling_.tiles() * panels;
    streams_ = Streams(emitter_, caches_, inputs, {done, all}, all * steps());
  }

  bool canRedirectPadding() const {
    const auto readsK = [&](Index condition) { return condition.dependsOn(innerAxis()); };
    return !tiled_.conditions.empty() && operands_.input.kind() == Scalar::Kind::Load &&
           std::ranges::none_of(tiled_.conditions, readsK) &&
           strideOf(form().offsetOf(operands_.input), innerAxis()) == Index(1);
  }

  Address allocateZeros() {
    const Index vectors = ceilDiv(problem_.depth, tile_.width);
    const Address zeros = builder().allocate(problem_.input, vectors * tile_.width);
    builder().loop(vectors, [&](Index vector) {
      builder().store(zeros + vector * tile_.width,
                      builder().literal(problem_.input, {}, tile_.width));
    });
    return zeros;
  }

  /// For the tiles [begin, end).
  void emitItem(Index begin, Index end) {
    forEachPanel([&] { beginPanel(); });
    const auto fillBuffer = [&](Index earlier, Index last) {
      const Tiles tiles = tiling_.blockBetween(builder(), begin + earlier, last);
      forEachPanel([&] {
        emitTiles(tiles, earlier);
        if (buffer_) finishBuffer(tiles.firstRow, tiles.endRow);
      });
    };
    const int64_t each = plan_.tilesInBuffer;
    if (!buffer_ || plan_.mostTilesInRowBlock == each) return fillBuffer(0, end);
    builder().loop(0, ceilDiv(end - begin, each), plan_.mostTilesInRowBlock, [&](Index number) {
      fillBuffer(number * each, min(begin + number * each + each, end));
    });
  }

  void emitGatedItem(const Tiles& tiles) {
    forEachPanel([&] {
      beginPanel();
      emitTiles(tiles, 0);
    });
    finishGates(tiles.firstRow, tiles.endRow);
  }

  void forEachPanel(const loop::Builder::Body& body) {
    const int64_t most = plan_.itemColumns / tile_.columns();
    const Index panels =
        most == 1 ? 1 : min(ceilDiv(problem_.columns - itemStart_, tile_.columns()), most);
    builder().loop(0, panels, most, [&](Index panel) {
      firstColumn_ = itemStart_ + panel * tile_.columns();
      body();
    });
  }

  /// The panels of gates are used one after another, and so share their scratch.
  Panel packedAt(const Point& taps) const {
    const Index earlier =
        problem_.gates == 1 ? floorDiv(firstColumn_ - itemStart_, tile_.columns()) : 0;
    return packed_->after(earlier * steps() + linearize(taps, tapExtents()) * stepsPerTap());
  }

  /// Those of one tap of the current panel.
  Microkernel::Operand weightVectors(const Point& taps) {
    if (packed_)
      return [=, this](int v, Index step) { return packedAt(taps).load(builder(), v, step); };
    const ComputedMatrix weights = weightsAt(taps);
    weights.hoist(emitter_, tile_, firstColumn_);
    return [=, this](int v, Index step) {
      return emitter_.emit(
          weights.vectorAt(tile_, step, tile_.columnOf(firstColumn_, v, problem_.columns)));
    };
  }

  void beginPanel() {
    if (packed_ && scaled_) return unpackCodes();
    if (packed_) {
      builder().loops(tapExtents(), [&](const Point& taps) {
        packedAt(taps).pack(emitter_, weightsAt(taps), firstColumn_);
      });
    }
    if (!check_) return;
    emitter_.when(nonNegative(problem_.rows - kFewRowsInTile - 1), [&] {
      builder().loops(tapExtents(), [&](const Point& taps) {
        check_->measure(linearize(taps, tapExtents()), weightVectors(taps));
      });
    });
  }

  void unpackCodes() {
    const Microkernel::Operand codes = scaled_->codesFrom(firstColumn_);
    const int planes = operands_.scaled->codesPerWord();
    builder().loop(floorDiv(steps(), planes), [&](Index word) {
      for (int v = 0; v < tile_.vectors; ++v) {
        for (Index step = word * planes; step != (word + 1) * planes; step = step + 1)
          packed_->store(v, step, codes(v, step));
      }
    });
  }

  InputRows inputOfBlock() {
    return [this](Index row, const Point& taps) {
      return inputRow(builder().let(blockStart_ + row, problem_.rows), taps);
    };
  }

  void emitScaledTiles(const Tiles& tiles, Index earlier) {
    const Microkernel::Operand codes =
        packed_ ? weightVectors(Point(tapExtents().size())) : scaled_->codesFrom(firstColumn_);
    const ScratchRows totals{bufferAt(0, firstColumn_), plan_.itemColumns};
    const auto emit = [&](const RowTiling::Tile& tile) {
      prefetchForEpilogue(tile);
      scaled_->multiply(tile.firstRow - blockStart_, tile.height, firstColumn_, codes,
                        totals.from(tile.firstRow - tiles.firstRow), [&](Index step, int count) {
                          prefetch(tile, earlier + tile.placeInBlock, step, count);
                        });
    };
    tiling_.forEachTile(builder(), tiles, emit, plan_.mostRowsInTile);
    scaled_->redoIrregularRows(tiles.firstRow - blockStart_, tiles.endRow - blockStart_,
                               firstColumn_, inputOfBlock(), totals);
  }

  void emitOnTileUnit(const Tiles& tiles, Index earlier) {
    std::vector<Address> panels;
    for (int v = 0; v < tile_.vectors; ++v) {
      const Index column = tile_.columnOf(firstColumn_, v, problem_.columns);
      panels.push_back(emitter_.addressOf(at(operands_.weight, pointAt(0, column))));
    }
    const Index count = ceilDiv(tiles.endRow - tiles.firstRow, tile_.rows);
    builder().loop(0, count, plan_.tilesInBuffer, [&](Index place) {
      const RowTiling::Tile tile{place, tiles.firstRow + place * tile_.rows, tile_.rows};
      tileUnit_->multiply(
          staged_->rows().from(tile.firstRow - blockStart_), panels,
          {bufferAt(place * tile_.rows, firstColumn_), plan_.itemColumns},
          [&](Index step, int steps) { prefetch(tile, earlier + place, step, steps); });
    });
  }

  /// `earlier` tiles of the work item come before these.
  void emitTiles(const Tiles& tiles, Index earlier) {
    if (tileUnit_) return emitOnTileUnit(tiles, earlier);
    if (scaled_) return emitScaledTiles(tiles, earlier);
    const auto emit = [&](const RowTiling::Tile& tile) {
      prefetchForEpilogue(tile);
      multiply(tile, earlier + tile.placeInBlock).forEach([&](int r, int v, loop::Value sum) {
        const Index row = tile.firstRow + r, column = firstColumn_ + v * tile_.width;
        if (buffer_) return builder().store(bufferAt(row - tiles.firstRow, column), sum);
        emitter_.finish(tiled_, pointAt(row, column + laneAxis(tile_.width)), {sum});
      });
    };
    tiling_.forEachTile(builder(), tiles, emit, plan_.mostRowsInTile);
  }

  /// A dilated filter often has a tap in the padding for all the rows of a tile, and skips it.
  void forEachTap(const RowTiling::Tile& tile, const std::function<void(const Point&)>& body) {
    bool isDilated = false;
    for (const Index tap : axesOf(tapExtents(), stage_.type.rank())) {
      for (const Index condition : tiled_.conditions)
        isDilated |= !tap.isConstant() && nominal(strideOf(condition, tap).value_or(0)) > 1;
    }
    builder().loops(tapExtents(), [&](const Point& taps) {
      Scalar isNeeded = Scalar::boolean(!isDilated || !zeros_);
      for (int r = 0; r < tile.height && isDilated && zeros_; ++r)
        isNeeded =
            isNeeded | allOf(tiled_.conditions, pointAt(tile.firstRow + r, firstColumn_, taps));
      emitter_.when(isNeeded, [&] { body(taps); });
    });
  }

  Microkernel multiply(const RowTiling::Tile& tile, Index placeInItem) {
    Microkernel microkernel(builder(), tile_, tile.height, problem_.accumulator);
    const bool isFew = tile.height <= kFewRowsInTile;
    forEachTap(tile, [&](const Point& taps) {
      std::vector<InputLine> inputs;
      for (Index row = tile.firstRow; std::ssize(inputs) < tile.height; row = row + 1)
        inputs.push_back(staged_ ? staged_->line(row - blockStart_, taps) : inputRow(row, taps));
      const auto elements = [&](int r, Index k, int lanes) { return inputs[r](k, lanes); };
      const auto input = [&](int r, Index step) {
        return elements(r, step * tile_.depth(), tile_.depth());
      };
      const Microkernel::Operand weight = weightVectors(taps);
      const Index tap = linearize(taps, tapExtents()), before = tap * stepsPerTap();
      const auto fetch = [&](Index step) {
        prefetch(tile, placeInItem, before + step, microkernel.unrolling());
      };
      if (check_ && !isFew) {
        check_->add(microkernel, tap, elements, weight, fetch);
      } else if (plan_.readsTwoStreams && isFew) {
        microkernel.addInHalves(stepsPerTap(), input, weight);
      } else {
        microkernel.add(stepsPerTap(), input, weight, fetch);
      }
    });
    return microkernel;
  }

  InputLine inputRow(Index row, const Point& taps) {
    if (!zeros_) {
      const Point point = pointAt(row, firstColumn_, taps, innerAxis());
      const Scalar input = guard(allOf(tiled_.conditions, point), at(operands_.input, point),
                                 Scalar::integer(problem_.input, 0));
      return [=, this](Index k, int lanes) {
        return emitter_.emit(Substitution().set(innerAxis(), k + laneAxis(lanes))(input));
      };
    }
    const Point start = pointAt(row, firstColumn_, taps);
    const loop::Value test = emitter_.emit(allOf(tiled_.conditions, start));
    const Address address =
        builder().choose(test, emitter_.addressOf(at(operands_.input, start)), *zeros_);
    return [=, this](Index k, int lanes) { return builder().load(address + k, lanes); };
  }

  /// The share of `count` steps of a tile, from `step` on.
  void prefetch(const RowTiling::Tile& tile, Index placeInItem, Index step, int count) {
    const bool isFew = tile.height <= kFewRowsInTile;
    const int64_t sharers = isFew ? plan_.prefetchingTilesIfFew : plan_.prefetchingTiles;
    if (isFew ? plan_.prefetchesWeightsIfFew : plan_.prefetchesWeights)
      prefetchNextPanel(min(placeInItem, sharers - 1) * steps() + step, count, sharers);
    if (!isFew) streams_.prefetch(placeInItem * steps() + step, count);
  }

  /// So many `tiles` fetch an even share in each step. This is for `count` of their steps from
  /// `step` on.
  void prefetchNextPanel(Index step, int count, int64_t tiles) {
    const int64_t columns = std::max<int64_t>(tile_.columns(), Target::kPanelWidth);
    for (const auto& [load, perColumn] : operands_.panels) {
      const int64_t perStep = nominal(ceilDiv(perColumn * columns, max(steps() * tiles, 1)));
      const Address next = emitter_.addressOf(at(load, pointAt(0, firstColumn_))) +
                           (perColumn * columns + step * perStep);
      const int64_t line = kLineBytes / byteSize(load.type());
      for (int64_t part = 0; part < perStep * count; part += line)
        builder().prefetch(next + part, Prefetch::Into::L2);
    }
  }

  /// The lines that the epilogue touches lie a row apart, which hardware foresees poorly.
  void prefetchForEpilogue(const RowTiling::Tile& tile) {
    const int64_t line = kLineBytes / byteSize(form().result().element);
    // A shallow tile is over before its lines arrive, so it fetches those of the next.
    const bool isShallow = problem_.gates == 1 && plan_.itemColumns > tile_.columns();
    const Index firstRow = tile.firstRow + (isShallow ? tile.height : 0);
    for (int r = 0; r < tile.height; ++r) {
      for (int64_t c = 0; c < tile_.columns(); c += line) {
        const Point point = pointAt(firstRow + r, floorDiv(firstColumn_ + c, problem_.gates));
        for (size_t k = 0; k < tiled_.epilogues.size(); ++k)
          builder().prefetch(emitter_.resultAt(k, at(tiled_.offset, point)), Prefetch::Into::L1);
        for (const Scalar load : loadsOf(tiled_.epilogues[0])) {
          if (form().stageOf(load) != nullptr || form().offsetOf(load) != tiled_.offset) continue;
          builder().prefetch(emitter_.addressOf(at(load, point)), Prefetch::Into::L1);
        }
      }
    }
  }

  Address bufferAt(Index row, Index column) const {
    return *buffer_ + (row * plan_.itemColumns + column - itemStart_);
  }

  /// A vector lies within one panel of a gate, and so is contiguous in the buffer.
  void finishGates(Index firstRow, Index endRow) {
    const Index begin = floorDiv(itemStart_, problem_.gates), width = tiled_.gates.width;
    const Index end = min(begin + plan_.itemColumns / problem_.gates, width);
    std::vector<int> widths{tile_.width, 1};
    if (2 * tile_.width <= Target::kPanelWidth) widths.insert(widths.begin(), 2 * tile_.width);
    builder().loop(firstRow, endRow, problem_.rows, [&](Index row) {
      forEachVector(builder(), begin, end, width, widths, [&](Index column, int lanes) {
        std::vector<loop::Value> sums;
        for (int64_t gate = 0; gate < problem_.gates; ++gate) {
          const Index first = tiled_.gates.columnOf(gate, column - laneAxis(lanes));
          sums.push_back(builder().load(bufferAt(row - firstRow, first), lanes));
        }
        emitter_.finish(tiled_, pointAt(row, column), sums);
      });
    });
  }

  void finishBuffer(Index firstRow, Index endRow) {
    const int wide = std::has_single_bit<unsigned>(tile_.vectors) ? tile_.columns() : tile_.width;
    const auto finishColumns = [&](Index count, Index extent, const std::vector<int>& widths) {
      builder().loop(firstRow, endRow, problem_.rows, [&](Index row) {
        forEachVector(builder(), 0, count, extent, widths, [&](Index column, int lanes) {
          const Address sum = bufferAt(row - firstRow, firstColumn_ + column - laneAxis(lanes));
          emitter_.finish(tiled_, pointAt(row, firstColumn_ + column),
                          {builder().load(sum, lanes)});
        });
      });
    };
    const Index columns = problem_.columns, left = columns - firstColumn_, most = tile_.columns();
    const auto whole = [&] { finishColumns(most, most, {wide}); };
    if (mod(columns, most) == 0) return whole();
    const Index rest = columns.isConstant() ? mod(columns, most) : left;
    const Scalar isWhole = nonNegative(left - most);
    emitter_.when(isWhole, whole);
    emitter_.when(!isWhole, [&] {
      finishColumns(rest, rest.isConstant() ? rest : most - 1, widthsToCover(rest, tile_.width));
    });
  }

  ElementEmitter emitter_;
  Caches caches_;
  const TiledForm& tiled_;
  const Stage& stage_;
  const Operands& operands_;
  const GemmProblem& problem_;
  const GemmPlan& plan_;
  const RegisterTile& tile_;
  GemmAxes axes_;
  RowTiling tiling_;

  /// Scratch, where it is needed: a panel of weights, the buffered accumulators, and a row of
  /// zeros.
  std::optional<Panel> packed_;
  std::optional<Address> buffer_, zeros_;
  std::optional<SaturationCheck> check_;
  std::optional<ScaledProduct> scaled_;
  std::optional<StagedRows> staged_;
  std::optional<TileUnit> tileUnit_;

  /// The work item that is being emitted, its first row and column, and that of its current panel.
  Point batch_;
  Index blockStart_, itemStart_, firstColumn_;
  Streams streams_;
};

}  // namespace

Schedule scheduleGemm(const KernelForm& form, const kind::Gemm& gemm, const Target& target) {
  TiledForm tiled = gemm.tiled;
  Stage stage = *tiled.stage;
  const bool isGrouped = tiled.input.dependsOn(axesOf(stage.type.shape)[stage.columnAxis]);
  if (stage.extents.size() > 1 && !isGrouped && hasPixelsLast(stage.type) &&
      loadsOf(*tiled.weight).size() == 1)
    swapOperands(tiled, stage);
  if (gemm.hasPrologue) return Declined{"it reads a reduction"};
  if (isSmallFloat(tiled.stage->type.element)) return Declined{"it accumulates in a narrow type"};
  const Operands operands = operandsOf(form, *tiled.stage, tiled.input, *tiled.weight, target);
  const GemmProblem problem = problemOf(tiled, operands);
  const auto variant = [&](const Operands& chosen, int mostRows) -> Variant {
    const GemmProblem own = problemOf(tiled, chosen);
    const GemmPlan plan = planGemm(own, target, mostRows);
    return {
        GemmSchedule(form, tiled, chosen, own, plan, target).run(),
        describe(plan) + (chosen.saturating != nullptr && mostRows != kFewRowsInTile
                              ? ", " + std::string(chosen.saturating->name) + " where it is exact"
                              : "")};
  };
  Choice choice;
  if (!problem.isStaged) offerGemvs(choice, form, tiled, problem, target);
  for (const int most : {kFewRowsInTile, kRowsInNarrowTile}) {
    if (hasPlanForOneTile(problem, target, most))
      choice.offer(most - problem.rows, [&] { return variant(operands, most); });
  }
  if (const std::optional<Operands> forTiles = onTileUnit(operands, *tiled.stage, target))
    choice.offer(problem.rows - kFewestRowsForTileUnit, [&] { return variant(*forTiles, 0); });
  choice.offer(0, [&] { return variant(operands, 0); });
  return choice.take();
}

}  // namespace onnx2so::codegen
