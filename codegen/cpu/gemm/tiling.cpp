#include "codegen/cpu/gemm/tiling.h"

#include <fmt/format.h>

#include <algorithm>

namespace onnx2so::codegen {

using ir::Index;
using ir::Target;

/// Each row needs a general register for its address.
constexpr int kMaxRows = 8;

namespace {

/// The number of vectors, and their width.
std::pair<int, int> vectorsFor(const Target& target, ir::DType type, Index columns,
                               bool mayOverhang) {
  const int width = target.vectors.lanesOf(type), best = target.vectors.registers / 8;
  if (!columns.isConstant()) return {best, width};
  const int64_t padded = ceilDiv(columns, Target::kPanelWidth).value() * Target::kPanelWidth;
  const int narrow = target.vectors.isSplit ? width / 2 : width;
  const int64_t needed = ceilDiv(columns, narrow).value();
  if (needed * narrow < padded && needed <= target.vectors.registers / 5) return {needed, narrow};
  // The share of the peak that a tile of so many vectors reaches, for the loads that it needs.
  const std::pair<int, double> kShapes[] = {{best, 1}, {5, 0.99}, {3, 0.97}, {7, 0.92}, {2, 0.88}};
  std::pair<double, int> chosen{0.6, 1};
  for (const auto& [vectors, share] : kShapes) {
    const int64_t each = int64_t{vectors} * width, covered = (padded + each - 1) / each * each;
    const double useful = share * static_cast<double>(padded) / static_cast<double>(covered);
    if (vectors < 2 * best && (mayOverhang || covered == padded) && useful > chosen.first)
      chosen = {useful, vectors};
  }
  return {chosen.second, width};
}

}  // namespace

std::string describe(const RegisterTile& tile) {
  return fmt::format("{} tile {} x {}", tile.instruction->name, tile.rows, tile.columns());
}

Index RegisterTile::columnOf(Index first, int vector, Index count) const {
  const Index vectorsInAll = ceilDiv(count, Target::kPanelWidth) * (Target::kPanelWidth / width);
  if (columns() <= Target::kPanelWidth || vector == 0 || mod(vectorsInAll, vectors) == 0)
    return first + vector * width;
  return min(floorDiv(first, width) + vector, vectorsInAll - 1) * width;
}

RegisterTile registerTileFor(const Target& target, const ir::Instruction& instruction,
                             ir::DType type, Index columns, bool mayOverhang) {
  using enum ir::Instruction::Method;
  if (const auto [rows, width, depth] = instruction.tile; instruction.method == Tiled)
    return {2 * rows, provablyLessEqual(columns, width) ? 1 : 2, width, &instruction};
  const auto [vectors, width] = vectorsFor(target, type, columns, mayOverhang);
  // Besides the accumulators: a step of the right operand, one of the left, and the product if it
  // is not added at once. Widened operands take twice the registers.
  const int group = instruction.tile.rows;
  int spare = vectors * group + (instruction.method == Fused ? 1 : 2);
  if (instruction.method == Widened) spare *= 2;
  const int rows = std::min((target.vectors.registers - spare) / vectors, kMaxRows);
  return {rows - rows % group, vectors, width, &instruction};
}

RegisterTile widestTileFor(const Target& target, ir::DType type) {
  return registerTileFor(target, target.instructionFor({type, type, type, 1}), type,
                         target.vectors.registers * Target::kPanelWidth);
}

int64_t evenShare(Index count, int64_t most) {
  if (!count.isConstant()) return most;
  return std::max<int64_t>(ceilDiv(count, ceilDiv(count, most)).value(), 1);
}

RowTiling::RowTiling(Index rows, int maxHeight) : rows_(rows), tiles_(ceilDiv(rows, maxHeight)) {
  if (rows.isConstant()) {
    const int height = std::max(static_cast<int>(ceilDiv(rows, tiles_).value()), 1);
    const Index tall = rows - tiles_ * (height - 1);
    runs_.push_back({height, 0, tall});
    if (tall != tiles_) runs_.push_back({height - 1, tall, tiles_});
    return;
  }
  const Index full = floorDiv(rows, maxHeight), left = mod(rows, maxHeight);
  runs_.push_back({maxHeight, 0, full});
  for (int height = 1; height < maxHeight; ++height) {
    const Index mismatch = min(max(left - height, height - left), 1);
    if (mismatch != 1) runs_.push_back({height, full, full + 1 - mismatch});
  }
}

RowTiling::Block RowTiling::blockAt(loop::Builder& builder, Index number,
                                    int64_t tilesPerBlock) const {
  const Index begin = number * tilesPerBlock;
  return blockBetween(builder, begin, min(begin + tilesPerBlock, tiles_));
}

RowTiling::Block RowTiling::blockBetween(loop::Builder& builder, Index begin, Index end) const {
  return {begin, end, builder.let(firstRowOf(begin), rows_), firstRowOf(end)};
}

void RowTiling::forEachTile(loop::Builder& builder, const Block& block,
                            const std::function<void(const Tile&)>& body, int maxHeight) const {
  for (const Run& run : runs_) {
    if (run.height > maxHeight) continue;
    builder.loop(max(block.begin, run.begin), min(block.end, run.end), tiles_, [&](Index tile) {
      const Index row = firstRowOf(run.begin) + (tile - run.begin) * run.height;
      body({tile - block.begin, builder.let(row, rows_), run.height});
    });
  }
}

Index RowTiling::firstRowOf(Index tile) const {
  const Run& first = runs_.front();
  if (!rows_.isConstant()) return min(tile * first.height, rows_);
  return tile * first.height - max(tile - first.end, 0);
}

}  // namespace onnx2so::codegen
