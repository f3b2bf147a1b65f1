#pragma once

#include "codegen/cuda/schedule/mma.h"
#include "codegen/cuda/schedule/thread_block.h"
#include "codegen/cuda/schedule/tile.h"

namespace onnx2so::codegen::cuda {

/// One operand of a GEMM, as lines by steps. It need not be stored anywhere: a convolution's input
/// is gathered, and quantised weights are decoded.
struct Matrix {
  /// It is zero unless each of `conditions` is >= 0, and may only be evaluated if they are.
  ir::Scalar element;
  std::vector<ir::Index> conditions;
  /// A tile that reaches beyond them has zeros. Repeating the last line would have many copies
  /// queue for one address in L2, which can double a kernel's time.
  ir::Index lines;
  /// The steps are the points of this shape. Those beyond its end are zeros.
  ir::Shape depth;
  /// What stands for the axes of `element` and `conditions`.
  std::function<ir::Point(ir::Index line, const ir::Point& along)> pointAt;
};

/// How threads read a matrix: each takes a chunk of neighbouring elements at once.
class MatrixReader {
 public:
  MatrixReader(const ir::KernelForm& form, Matrix matrix, const ir::Instruction* mma);

  struct Chunk {
    ir::Scalar element;
    ir::Scalar isValid;
  };

  /// Along the contiguous direction, `line` or `step` counts chunks.
  Chunk chunkAt(ir::Index line, ir::Index step) const;
  /// Whether cp.async can move a chunk, which otherwise passes through registers.
  bool canCopy(const Chunk& chunk) const;
  bool canCopy() const { return canCopy(anyChunk()); }
  bool isConstant() const;

  const Matrix& matrix() const { return matrix_; }
  /// In shared memory.
  ir::DType type() const { return type_; }
  bool isKMajor() const { return isKMajor_; }
  int width() const { return width_; }

 private:
  Chunk anyChunk() const;
  bool suitsChunks() const;
  bool hasNeighbouringSteps() const;

  const ir::KernelForm* form_;
  Matrix matrix_;
  ir::DType type_;
  bool isKMajor_ = true;
  int width_;
};

/// Fills tiles in shared memory from a matrix.
class Fetcher {
 public:
  Fetcher(ThreadBlock& block, MatrixReader reader, int lines, int steps);

  const MatrixReader& reader() const { return reader_; }
  int bytes() const { return tile_.bytes(); }
  /// The tile that begins at an address of bytes.
  Tile tileAt(const loop::Address& bytes) const { return tile_.placedAt(bytes); }

  /// What has been loaded into registers, and has yet to be stored.
  using Pending = std::vector<std::pair<loop::Address, loop::Value>>;

  /// Begins to fill the tile at `bytes`, from multiples of its size on. Work that comes before
  /// `land` hides the time of the loads.
  [[nodiscard]] Pending request(const loop::Address& bytes, ir::Index firstLine,
                                ir::Index firstStep);
  void land(const Pending& pending);
  void fetch(const loop::Address& bytes, ir::Index firstLine, ir::Index firstStep) {
    land(request(bytes, firstLine, firstStep));
  }

  /// Has the addresses of a tile's chunks computed by now, although nothing is read.
  void locate(ir::Index firstLine, ir::Index firstStep);
  /// Has L2 fetch `steps` steps of a tile's lines. The blocks that read the same ones share the
  /// work: this is the block `number`, and there are at least `blocks`.
  void prefetch(ir::Index firstLine, ir::Index firstStep, int64_t steps, ir::Index number,
                int64_t blocks);

 private:
  /// The threads cover one slab after another, so that each has the same rows in all of them.
  int chunksPerRow() const;
  int chunksPerSlab() const;
  /// The line and the step, within a tile, of the chunk `number` of a slab.
  std::pair<ir::Index, ir::Index> placeOf(ir::Index slab, ir::Index number) const;
  MatrixReader::Chunk chunkAt(ir::Index line, ir::Index step) const;
  void move(const MatrixReader::Chunk& chunk, const loop::Address& to, Pending& pending);

  ThreadBlock& block_;
  MatrixReader reader_;
  Tile tile_;
};

}  // namespace onnx2so::codegen::cuda
