// Attention, with scores that never leave the cache. A work item is some query blocks of one head:
//
//     pack the keys and the values into panels, unless the thread's last item was of this head
//     for query block:
//       scores = queries * keys         microkernels
//       for row: weights = f(scores)    whatever the model does there
//       result = weights * values       microkernels, in K blocks, and then the epilogue

#include <fmt/format.h>

#include "codegen/cpu/attention_rows.h"
#include "codegen/cpu/gemm/microkernel.h"
#include "codegen/cpu/schedules.h"
#include "codegen/cpu/tasks.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Address;
using Block = RowTiling::Block;

constexpr int64_t kTilesPerBlock = 4;
constexpr int64_t kBlocksPerItem = 8;
/// So many steps of a panel stay in L1 for all the tiles of a query block.
constexpr int64_t kStepsPerChunk = 64;

class AttentionSchedule {
 public:
  AttentionSchedule(const KernelForm& form, const kind::Attention& attention,
                    const RegisterTile& tile, const Target& target)
      : emitter_(form, target.vectors),
        rows_(emitter_, attention),
        attention_(attention.form),
        type_(attention_.score.type()),
        tile_(tile),
        tiling_(attention_.queries(), tile_.rows),
        queries_(allocateRows(attention_.depth)),
        scores_(allocateRows(attention_.keys)),
        sums_(allocateRows(attention_.columns())),
        keys_(builder().allocate(type_, padded(attention_.keys) * attention_.depth)),
        values_(builder().allocate(type_, padded(attention_.columns()) * attention_.keys)) {}

  loop::Program run() {
    const Index blocks = ceilDiv(tiling_.tiles(), kTilesPerBlock);
    const int64_t perItem = evenShare(blocks, kBlocksPerItem);
    Shape grid = attention_.heads();
    grid.push_back(ceilDiv(blocks, perItem));
    const Index itemRows = min(attention_.queries(), perItem * kTilesPerBlock * tile_.rows);
    const Index perKey = attention_.depth + attention_.columns() + AttentionRows::kSoftmaxCost;
    const Index cycles = floorDiv(itemRows * attention_.keys * perKey, 2 * tile_.width);

    const loop::Variable packedHead(builder().valueOf(-1));
    return parallelFor(builder(), grid, cycles, [&](const Point& item) {
      rows_.head.assign(item.begin(), item.end() - 1);
      const loop::Value head = builder().valueOf(linearize(rows_.head, attention_.heads()));
      builder().branch(packedHead.get() < head, [&] { packKeysAndValues(); });
      packedHead.set(head);
      const Index first = item.back() * perItem;
      builder().loop(first, min(first + perItem, blocks), blocks, [&](Index number) {
        emitBlock(tiling_.blockAt(builder(), number, kTilesPerBlock));
      });
    });
  }

 private:
  loop::Builder& builder() { return emitter_.builder(); }
  Index padded(Index columns) const { return ceilDiv(columns, tile_.columns()) * tile_.columns(); }

  /// One more vector in each row keeps the rows of a tile out of each other's cache sets.
  ScratchRows allocateRows(Index columns) {
    const Index pitch = padded(columns) + tile_.width;
    return {builder().allocate(type_, pitch * kTilesPerBlock * tile_.rows), pitch};
  }

  /// Visits each panel of a matrix that is packed at `start`. If the number of columns is known,
  /// the last panel has no more vectors than it needs.
  void forEachPanel(const ComputedMatrix& matrix, const Address& start,
                    const std::function<void(const RegisterTile&, const Panel&, Index)>& visit) {
    const auto visitAt = [&](const RegisterTile& tile, Index first) {
      visit(tile, Panel(tile, start + first * matrix.depth), first);
    };
    const int64_t rest = matrix.columns.constant().value_or(0) % tile_.columns();
    const Index whole = ceilDiv(matrix.columns - rest, tile_.columns());
    builder().loop(whole, [&](Index panel) { visitAt(tile_, panel * tile_.columns()); });
    RegisterTile narrow = tile_;
    narrow.vectors = static_cast<int>(ceilDiv(Index(rest), tile_.width).value());
    if (rest != 0) visitAt(narrow, whole * tile_.columns());
  }

  void packKeysAndValues() {
    const auto pack = [&](const ComputedMatrix& matrix, const Address& start) {
      forEachPanel(matrix, start, [&](const RegisterTile&, const Panel& panel, Index first) {
        panel.pack(emitter_, matrix, first);
      });
    };
    pack(rows_.keys(), keys_);
    pack(rows_.values(), values_);
  }

  void emitBlock(const Block& block) {
    const auto forEachRow = [&](const std::function<void(Index row, Index place)>& body) {
      builder().loop(block.firstRow, block.endRow, attention_.queries(),
                     [&](Index row) { body(row, row - block.firstRow); });
    };
    forEachRow([&](Index row, Index place) { rows_.copyQuery(row, queries_.at(place)); });
    multiply(block, queries_, rows_.keys(), keys_, scores_);
    forEachRow([&](Index row, Index place) { rows_.weigh(row, scores_.at(place)); });
    multiply(block, scores_, rows_.values(), values_, sums_);
    forEachRow([&](Index row, Index place) { rows_.finish(row, sums_.from(place)); });
  }

  /// result = left * right, where `right` has been packed at `start`.
  void multiply(const Block& block, const ScratchRows& left, const ComputedMatrix& right,
                const Address& start, const ScratchRows& result) {
    const bool isOneChunk = provablyLessEqual(right.depth, 2 * kStepsPerChunk);
    forEachPanel(right, start, [&](const RegisterTile& tile, const Panel& panel, Index first) {
      const ScratchRows columns = result.from(0, first);
      if (isOneChunk) return multiplyChunk(block, tile, left, panel, right.depth, columns, false);
      builder().loop(kTilesPerBlock * tile.rows, [&](Index row) {
        builder().store(columns.at(row), builder().literal(type_, {}, tile.columns()));
      });
      builder().loop(ceilDiv(right.depth, kStepsPerChunk), [&](Index chunk) {
        const Index done = chunk * kStepsPerChunk;
        const Index steps =
            builder().let(min(right.depth - done, kStepsPerChunk), kStepsPerChunk + 1);
        multiplyChunk(block, tile, left.from(0, done), panel.after(done), steps, columns, true);
      });
    });
  }

  void multiplyChunk(const Block& block, const RegisterTile& tile, const ScratchRows& left,
                     const Panel& panel, Index steps, const ScratchRows& result, bool accumulates) {
    tiling_.forEachTile(builder(), block, [&](const RowTiling::Tile& rows) {
      const Index place = rows.firstRow - block.firstRow;
      Microkernel sums(builder(), tile, rows.height, type_);
      sums.add(
          steps, [&](int r, Index step) { return builder().load(left.at(place + r, step), 1); },
          [&](int v, Index step) { return panel.load(builder(), v, step); });
      sums.forEach([&](int r, int v, loop::Value sum) {
        const Address to = result.at(place + r, v * tile.width);
        builder().store(to, accumulates ? sum + builder().load(to, tile.width) : sum);
      });
    });
  }

  ElementEmitter emitter_;
  AttentionRows rows_;
  const AttentionForm& attention_;
  DType type_;
  RegisterTile tile_;
  RowTiling tiling_;
  ScratchRows queries_, scores_, sums_;
  Address keys_, values_;
};

}  // namespace

Schedule scheduleAttention(const KernelForm& form, const kind::Attention& attention,
                           const Target& target) {
  const DType type = attention.form.score.type();
  if (isSmallFloat(type)) return Declined{"it accumulates in a narrow type"};
  Choice choice;
  choice.offer(kFewQueries - attention.form.queries(),
               [&] { return scheduleFewQueries(form, attention, target); });
  choice.offer(0, [&]() -> Variant {
    const RegisterTile tile = widestTileFor(target, type);
    return {AttentionSchedule(form, attention, tile, target).run(),
            fmt::format("{}, query blocks of {}", describe(tile), kTilesPerBlock * tile.rows)};
  });
  return choice.take();
}

}  // namespace onnx2so::codegen
