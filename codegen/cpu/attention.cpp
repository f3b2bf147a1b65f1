// Attention, with scores that never leave the cache. A work item is some query blocks of one head:
//
//     pack the keys and the values into panels, unless the thread's last item was of this head
//     for query block:
//       for key block, less the keys at its end that the mask rules out:
//         scores = queries * keys       microkernels
//         for row: terms = exp(logits - peak), and the earlier sums shrink if the peak has risen
//         sums += terms * values        microkernels
//       result = sums / total           and the epilogue
//
// That is an online softmax. If the weights are some other function of a row's scores, one key
// block has all the keys, and the model's own formulas are applied to it.
//
// Where the precision allows, an online softmax has its microkernels in I16 too; see
// "scaled_attention.h".

#include <fmt/format.h>

#include <bit>

#include "codegen/cpu/attention_rows.h"
#include "codegen/cpu/gemm/microkernel.h"
#include "codegen/cpu/online_softmax.h"
#include "codegen/cpu/scaled_attention.h"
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
constexpr int64_t kStepsPerChunk = 128;

/// The scores of a key block take up to half of L1.
int64_t keysPerBlockFor(const RegisterTile& tile, const Caches& caches) {
  const int64_t fitting = caches.l1 / 2 / (kTilesPerBlock * tile.rows * byteSize(DType::F32));
  return std::max<int64_t>(std::bit_floor<uint64_t>(fitting), tile.columns());
}

class AttentionSchedule {
 public:
  AttentionSchedule(const KernelForm& form, const kind::Attention& attention,
                    const RegisterTile& tile, const Instruction* forWords, const Target& target)
      : emitter_(form, target.vectors),
        rows_(emitter_, attention),
        attention_(attention.form),
        type_(attention_.score.type()),
        tile_(tile),
        keysPerBlock_(keysPerBlockFor(tile, target.caches)),
        tiling_(attention_.queries(), tile_.rows),
        queries_(allocateRows(attention_.depth)),
        scores_(allocateRows(isOnline(attention) ? keysPerBlock_ : attention_.keys)),
        sums_(allocateRows(attention_.columns())),
        keys_(builder().allocate(type_, padded(attention_.keys) * attention_.depth)),
        values_(builder().allocate(type_, padded(attention_.columns()) * attention_.keys)) {
    if (isOnline(attention))
      online_.emplace(emitter_, *attention.softmax, rows_, sums_, kTilesPerBlock * tile_.rows);
    if (forWords != nullptr)
      scaled_.emplace(builder(), attention_,
                      RegisterTile{tile.rows, tile.vectors, tile.width, forWords},
                      kTilesPerBlock * tile_.rows, keysPerBlock_);
  }

  loop::Program run() {
    const Index blocks = ceilDiv(tiling_.tiles(), kTilesPerBlock);
    const int64_t perItem = evenShare(blocks, kBlocksPerItem);
    Shape grid = attention_.heads();
    grid.push_back(ceilDiv(blocks, perItem));
    const Index itemRows = min(attention_.queries(), perItem * kTilesPerBlock * tile_.rows);
    const Index perKey = attention_.depth + attention_.columns() + AttentionRows::kSoftmaxCost;
    const Index cycles = floorDiv(itemRows * attention_.keys * perKey, 2 * tile_.width);

    const SharedWork packing(builder());
    return parallelFor(builder(), grid, cycles, [&](const Point& item) {
      rows_.head.assign(item.begin(), item.end() - 1);
      packing.ensure(linearize(rows_.head, attention_.heads()), [&] { packKeysAndValues(); });
      const Index first = item.back() * perItem;
      builder().loop(first, min(first + perItem, blocks), blocks, [&](Index number) {
        emitBlock(tiling_.blockAt(builder(), number, kTilesPerBlock));
      });
    });
  }

 private:
  /// Where a matmul's sums go. Integers are first multiplied by the factors of their row and
  /// column.
  struct Sums {
    ScratchRows rows;
    bool accumulates;
    std::optional<std::pair<Address, Address>> factors{};
  };

  loop::Builder& builder() { return emitter_.builder(); }
  Index padded(Index columns) const { return ceilDiv(columns, tile_.columns()) * tile_.columns(); }

  /// One more vector in each row keeps the rows of a tile out of each other's cache sets.
  ScratchRows allocateRows(Index columns) {
    const Index pitch = padded(columns) + tile_.width;
    return {builder().allocate(type_, pitch * kTilesPerBlock * tile_.rows), pitch};
  }

  /// Visits the panels of a matrix that is packed at `start`, for the columns [begin, end). If the
  /// number of columns is known, the last panel has no more vectors than it needs.
  void forEachPanel(const ComputedMatrix& matrix, const Address& start, Index begin, Index end,
                    const ScaledAttention::PanelVisitor& visit) {
    const auto visitAt = [&](const RegisterTile& tile, Index first) {
      visit(tile, Panel(tile, start + first * matrix.depth), first);
    };
    const int64_t width = tile_.columns(), rest = matrix.columns.constant().value_or(0) % width;
    const Index whole = ceilDiv(matrix.columns - rest, width);
    builder().loop(floorDiv(begin, width), min(ceilDiv(end, width), whole), whole,
                   [&](Index panel) { visitAt(tile_, panel * width); });
    RegisterTile narrow = tile_;
    narrow.vectors = static_cast<int>(ceilDiv(Index(rest), tile_.width).value());
    if (rest != 0)
      emitter_.when(nonNegative(end - whole * width - 1), [&] { visitAt(narrow, whole * width); });
  }

  void packKeysAndValues() {
    const auto pack = [&](const ComputedMatrix& matrix, const Address& start) {
      forEachPanel(matrix, start, 0, matrix.columns,
                   [&](const RegisterTile&, const Panel& panel, Index first) {
                     panel.pack(emitter_, matrix, first);
                   });
    };
    pack(rows_.keys(), keys_);
    pack(online_ ? online_->values() : rows_.values(), values_);
    if (!scaled_) return;
    const auto panelsOf = [this](const ComputedMatrix& matrix, const Address& start) {
      return [=, this](const ScaledAttention::PanelVisitor& visit) {
        forEachPanel(matrix, start, 0, matrix.columns, visit);
      };
    };
    scaled_->roundHead(panelsOf(rows_.keys(), keys_), panelsOf(rows_.values(), values_));
  }

  /// Emits `body` for each kind of operands that the block may have.
  void forEachKind(const std::function<void(bool isScaled)>& body) {
    if (!scaled_) return body(false);
    builder().branch(isRegular_, [&] { body(true); }, [&] { body(false); });
  }

  void emitBlock(const Block& block) {
    const auto forEachRow = [&](const std::function<void(Index row, Index place)>& body) {
      builder().loop(block.firstRow, block.endRow, attention_.queries(),
                     [&](Index row) { body(row, row - block.firstRow); });
    };
    forEachRow([&](Index row, Index place) { rows_.copyQuery(row, queries_.at(place)); });
    if (scaled_) isRegular_ = scaled_->roundQueries(queries_, block.endRow - block.firstRow);
    if (online_) {
      return online_->run(block, keysPerBlock_, [&](Index first, Index count) {
        forEachKind([&](bool isScaled) { computeScores(block, first, count, isScaled); });
        online_->update(block, scores_, first, count);
        forEachKind([&](bool isScaled) { addValues(block, scores_, first, count, isScaled); });
      });
    }
    computeScores(block, 0, attention_.keys, false);
    forEachRow([&](Index row, Index place) {
      rows_.weigh(row, scores_.at(place));
      builder().loop(ceilDiv(attention_.columns(), tile_.width), [&](Index vector) {
        builder().store(sums_.at(place, vector * tile_.width),
                        builder().literal(type_, {}, tile_.width));
      });
    });
    builder().loop(ceilDiv(attention_.keys, kStepsPerChunk), [&](Index chunk) {
      const Index first = chunk * kStepsPerChunk;
      addValues(block, scores_.from(0, first), first,
                builder().let(min(attention_.keys - first, kStepsPerChunk), kStepsPerChunk + 1),
                false);
    });
    forEachRow([&](Index row, Index place) { rows_.finish(row, sums_.from(place)); });
  }

  /// For `count` keys from `first` on.
  void computeScores(const Block& block, Index first, Index count, bool isScaled) {
    forEachPanel(rows_.keys(), keys_, first, first + count,
                 [&](const RegisterTile& tile, const Panel& panel, Index key) {
                   const Sums sums{scores_.from(0, key - first), false};
                   if (!isScaled)
                     return multiply(block, tile, queries_, panel, attention_.depth, sums);
                   multiply(block, tile, scaled_->queries(), scaled_->keysFrom(tile, key),
                            attention_.depth, sums);
                 });
  }

  void addValues(const Block& block, const ScratchRows& weights, Index first, Index count,
                 bool isScaled) {
    if (isScaled) scaled_->roundTerms(weights, block.endRow - block.firstRow, first, count);
    forEachPanel(rows_.values(), values_, 0, attention_.columns(),
                 [&](const RegisterTile& tile, const Panel& panel, Index column) {
                   const Sums sums{sums_.from(0, column), true};
                   if (!isScaled)
                     return multiply(block, tile, weights, panel.after(first), count, sums);
                   multiply(block, tile, scaled_->terms(), scaled_->valuesFrom(tile, first, column),
                            count, sums);
                 });
  }

  void multiply(const Block& block, const RegisterTile& tile,
                const ScaledAttention::Scaled<ScratchRows>& left,
                const ScaledAttention::Scaled<Panel>& right, Index depth, Sums result) {
    result.factors = {left.factors, right.factors};
    multiply(block, scaled_->tileLike(tile), left.operand, right.operand, depth, result);
  }

  void multiply(const Block& block, const RegisterTile& tile, const ScratchRows& left,
                const Panel& panel, Index depth, const Sums& result) {
    tiling_.forEachTile(builder(), block, [&](const RowTiling::Tile& rows) {
      const Index place = rows.firstRow - block.firstRow;
      Microkernel sums(builder(), tile, rows.height, result.factors ? DType::I32 : type_);
      sums.add(
          ceilDiv(depth, tile.depth()),
          [&](int r, Index step) {
            return builder().load(left.at(place + r, step * tile.depth()), tile.depth());
          },
          [&](int v, Index step) { return panel.load(builder(), v, step); });
      sums.forEach([&](int r, int v, loop::Value sum) {
        const Address to = result.rows.at(place + r, v * tile.width);
        const auto old = [&] { return builder().load(to, tile.width); };
        if (!result.factors) return builder().store(to, result.accumulates ? sum + old() : sum);
        const auto& [ofRows, ofColumns] = *result.factors;
        const loop::Value part = cast(sum, type_) * builder().load(ofRows + (place + r), 1);
        const loop::Value factor = builder().load(ofColumns + v * tile.width, tile.width);
        builder().store(to, result.accumulates ? mulAdd(part, factor, old()) : part * factor);
      });
    });
  }

  ElementEmitter emitter_;
  AttentionRows rows_;
  const AttentionForm& attention_;
  DType type_;
  RegisterTile tile_;
  int64_t keysPerBlock_;
  RowTiling tiling_;
  ScratchRows queries_, scores_, sums_;
  Address keys_, values_;
  std::optional<OnlineSoftmax> online_;
  std::optional<ScaledAttention> scaled_;
  /// Whether the block that is being emitted can be multiplied in integers.
  loop::Value isRegular_;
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
    const Instruction* forWords =
        form.precision() != Precision::F32 && isOnline(attention)
            ? ScaledAttention::instructionFor(attention.form, tile, target)
            : nullptr;
    RegisterTile used = tile;
    if (forWords != nullptr) used.instruction = forWords;
    std::string plan =
        fmt::format("{}, query blocks of {}", describe(used), kTilesPerBlock * tile.rows);
    if (isOnline(attention)) {
      plan += fmt::format(", online softmax over {} keys", keysPerBlockFor(tile, target.caches));
      if (!attention.softmax->isNegligible.isConstant()) plan += ", skipping masked ones";
    }
    return {AttentionSchedule(form, attention, tile, forWords, target).run(), plan};
  });
  return choice.take();
}

}  // namespace onnx2so::codegen
