#pragma once

#include "codegen/cuda/schedule/reductions.h"
#include "codegen/cuda/schedule/tile.h"
#include "ir/kernel/attention.h"

namespace onnx2so::codegen::cuda {

/// The scores of a block's queries, in shared memory, and the work that turns them into weights.
///
/// That is the model's own arithmetic, with a pass over the keys for each round of its reductions
/// and one for the weights. The memory holds a window of keys. If a row is longer, its scores are
/// computed again in each pass, so no length needs more memory.
class ScoreRows {
 public:
  /// The keys [first, first + count), of which there is at least one.
  struct Window {
    ir::Index first, count;
  };
  using Step = std::function<void(const Window&)>;

  /// The block has a team for each of `rows` queries of the head `batch`, from `firstRow` on. Those
  /// beyond the last query repeat it. A window is a whole number of tiles of `keysPerTile`.
  ScoreRows(ThreadBlock& block, const ir::AttentionForm& attention, ir::Point batch,
            ir::Index firstRow, int rows, int keysPerTile);

  /// Its lines are the queries, and its steps the keys of a window.
  const Tile& tile() const { return tile_; }

  /// `score` must fill the tile with scores. `use` finds weights there, and after them zeros up to
  /// the end of a tile of keys. Each must come to a barrier before it touches the tile.
  void run(const Step& score, const Step& use);

 private:
  struct Total {
    ir::Scalar load;
    const ir::Stage* stage;
    loop::Variable value;
  };

  /// Visits this thread's keys of a window, once the emitter knows the score and `known` rounds.
  void forEachKey(const Window& window, size_t known,
                  const std::function<void(ir::Index key, const loop::Address& place)>& visit);
  void reduce(const Window& window, size_t round);
  void weigh(const Window& window);

  ThreadBlock& block_;
  const ir::AttentionForm& attention_;
  Team team_;
  int keysPerTile_, keysPerWindow_;
  Tile tile_;
  /// Of this thread's query. They are in `attention.key`.
  ir::Scalar score_, weight_;
  std::vector<std::vector<Total>> rounds_;
};

}  // namespace onnx2so::codegen::cuda
