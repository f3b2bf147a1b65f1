// How a block brings the operands of a product into shared memory, a few tiles ahead of their use,
// and how the sums come out through it again.
#pragma once

#include "codegen/cuda/schedule/cores.h"

namespace onnx2so::codegen::cuda {

/// One operand of a product, as lines by steps. It need not be stored anywhere.
struct Matrix {
  /// It is zero unless each of `conditions` is >= 0, and may only be evaluated if they are.
  ir::Scalar element;
  std::vector<ir::Index> conditions;
  /// How many lines may be read. A tile that reaches further repeats the last.
  ir::Index lines;
  /// The steps are the points of this shape. Those beyond its end are zeros.
  ir::Shape depth;
  /// What stands for the axes of `element` and `conditions`.
  std::function<ir::Point(ir::Index line, const ir::Point& along)> pointAt;
};

/// What each step takes in the tiles from which `cores` multiply two factors.
int bytesPerStep(Cores cores, ir::Scalar left, int rows, ir::Scalar right, int columns);

/// Fills tiles from a matrix. What lies in memory as the cores need it is copied with cp.async, 16
/// bytes at a time if it can be. All else is computed by the element emitter.
class Fetcher {
 public:
  Fetcher(ThreadBlock& block, Matrix matrix, const Tiling& tiling, int lines);

  int bytes() const;
  /// The tile that begins at an address of bytes.
  Tile tileAt(const loop::Address& bytes) const;
  /// The two are multiples of the tile's size.
  void fetch(const Tile& tile, ir::Index firstLine, ir::Index firstStep);

 private:
  /// Neighbouring elements that one thread moves at once.
  struct Chunk {
    ir::Scalar element;
    ir::Scalar isValid;
  };

  /// Along the contiguous direction, `line` or `step` counts chunks.
  Chunk chunkAt(ir::Index line, ir::Index step) const;
  bool suitsChunks() const;
  bool hasNeighbouringSteps() const;
  bool canCopy(ir::Scalar element) const;
  void move(const Chunk& chunk, const loop::Address& to);

  ThreadBlock& block_;
  Matrix matrix_;
  Cores cores_;
  ir::DType type_;
  int lines_, steps_;
  bool isAlongSteps_ = true;
  int width_;
};

/// Shared memory for several turns of tiles, so that some are on their way while one is used.
class Pipeline {
 public:
  /// `slot` is an address of bytes.
  using Stage = std::function<void(const loop::Address& slot, ir::Index turn)>;

  static int64_t bytesFor(int slotBytes, ir::Index turns);

  /// Begins and ends with a barrier, so `area` is free for other uses before and after.
  static void run(ThreadBlock& block, const loop::Address& area, int slotBytes, ir::Index turns,
                  const Stage& fetch, const Stage& use);
};

/// The sums of a tiling in shared memory, where any thread can read any of them.
class SharedSums {
 public:
  static int64_t bytesFor(const Tiling& tiling, ir::DType type);
  /// Moves `sums` to an address of bytes, and waits for all threads.
  SharedSums(ThreadBlock& block, const Tiling& tiling, Sums& sums, const loop::Address& area,
             ir::DType type);

  /// Takes a row, a vector of columns with the lane axis in it, and their sums for each part.
  using Visitor =
      std::function<void(ir::Index row, ir::Index column, const std::vector<loop::Value>& sums)>;

  /// Where the tile lies in a result, and that result's size.
  struct Window {
    ir::Index firstRow, rows, firstColumn, columns;
  };

  /// Shares out what lies within the result. The tile's columns are `parts` runs of `partWidth`,
  /// which all stand for the same columns of the result.
  void forEach(const Window& window, int parts, int partWidth, const Visitor& visit) const;
  /// Makes all the columns the steps of another tile, rounded to `element`.
  void copyTo(const Tile& tile, ir::DType element) const;

 private:
  ThreadBlock& block_;
  Tiling tiling_;
  Tile lines_;
};

/// One block's part of the product of two matrices of the same depth, in sums of `type`.
class TileProduct {
 public:
  TileProduct(ThreadBlock& block, const Tiling& tiling, ir::DType type, Matrix left, Matrix right);

  /// The shared memory that it needs.
  int64_t bytes() const;
  /// The sums stay at `area`, an address of bytes, until the next barrier.
  SharedSums multiply(const loop::Address& area, ir::Index firstRow, ir::Index firstColumn);

 private:
  ThreadBlock& block_;
  Tiling tiling_;
  ir::DType type_;
  ir::Index turns_;
  Fetcher left_, right_;
};

}  // namespace onnx2so::codegen::cuda
