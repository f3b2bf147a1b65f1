#pragma once

#include <climits>
#include <functional>
#include <string>
#include <vector>

#include "codegen/loop/builder.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// The accumulators that a microkernel keeps in registers: `rows` by `vectors` of `width` lanes.
struct RegisterTile {
  int rows;
  int vectors;
  int width;
  const ir::Instruction* instruction;

  int columns() const { return vectors * width; }
  /// The products that one step adds to each accumulator.
  int depth() const { return instruction->tile.depth; }
  /// Where a vector of the tile from `first` on begins, among `count` columns that are stored in
  /// panels. Those that overhang repeat the last.
  ir::Index columnOf(ir::Index first, int vector, ir::Index count) const;
};

/// As in "vfmadd tile 6 x 16".
std::string describe(const RegisterTile& tile);

/// 6 x 16 floats on AVX2 and NEON, and 6 x 64 or thereabouts on AVX-512. A tile wider than one
/// panel covers a whole number of panels, and unless it `mayOverhang`, divides the `columns` that
/// share their input, padded to panels. A few columns that do not fill their panels get just the
/// vectors that they need. `type` is that of the accumulators.
RegisterTile registerTileFor(const ir::Target& target, const ir::Instruction& instruction,
                             ir::DType type, ir::Index columns, bool mayOverhang = false);

/// For operands of the accumulators' own type.
RegisterTile widestTileFor(const ir::Target& target, ir::DType type);

/// The size of the parts when `count` is cut evenly into as few as can be, of at most `most`.
int64_t evenShare(ir::Index count, int64_t most);

/// Cuts the rows of a GEMM into tiles, with none computed twice or in vain.
///
/// A known number of rows is shared out evenly, since a tile of 5 rows is as efficient as one of 6
/// and a tile of 1 is not. Otherwise all tiles are full but the last, which has code for each
/// height.
class RowTiling {
 public:
  /// The tiles [begin, end), and their rows.
  struct Block {
    ir::Index begin, end, firstRow, endRow;
  };

  struct Tile {
    ir::Index placeInBlock, firstRow;
    int height;
  };

  RowTiling(ir::Index rows, int maxHeight);

  ir::Index tiles() const { return tiles_; }
  Block blockAt(loop::Builder& builder, ir::Index number, int64_t tilesPerBlock) const;
  Block blockBetween(loop::Builder& builder, ir::Index begin, ir::Index end) const;
  /// Emits `body` once for each height, but for those above `maxHeight`, which must not occur.
  void forEachTile(loop::Builder& builder, const Block& block,
                   const std::function<void(const Tile&)>& body, int maxHeight = INT_MAX) const;

 private:
  /// The tiles [begin, end) have `height` rows.
  struct Run {
    int height;
    ir::Index begin, end;
  };

  /// Also for one past the last tile.
  ir::Index firstRowOf(ir::Index tile) const;

  ir::Index rows_, tiles_;
  std::vector<Run> runs_;
};

}  // namespace onnx2so::codegen
