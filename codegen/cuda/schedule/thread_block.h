#pragma once

#include <functional>
#include <vector>

#include "codegen/cuda/schedule/schedules.h"
#include "codegen/lower/element_emitter.h"

namespace onnx2so::codegen::cuda {

inline constexpr int kWarp = 32;
/// The most that one instruction of a thread loads or stores.
inline constexpr int kVectorBytes = 16;
/// The lanes of the vectors that threads compute with.
inline constexpr int kLanes = 4;
/// About as many as the larger GPUs have multiprocessors.
inline constexpr int kBlocksToFillGpu = 120;
inline constexpr int kNearlyFull = kBlocksToFillGpu * 3 / 4;

/// The least power of two that is at least the nominal `size`, within [least, most].
int powerOfTwoFor(ir::Index size, int least, int most);

/// A stack's rows lie one after another, so a tensor's address is only as round as its size.
int alignmentOf(const ir::TensorType& type);

/// Whether `scalar` can be computed in whole vectors of kLanes along `axis`, each with one access
/// to each buffer.
bool suitsVectors(const ir::KernelForm& form, ir::Scalar scalar, ir::Index axis);

/// The vectors of `width` elements in a grid, whose last axis is the one that they lie along.
struct Vectors {
  /// Those of `shape`, in the order given.
  Vectors(const ir::Shape& shape, std::vector<int> axes, int width);

  ir::Index count() const { return product(extents); }
  /// Sets the subscripts of the vector `number` in `point`.
  void locate(ir::Index number, ir::Point& point) const;
  /// The same for the vector at `place` among `extents`.
  void locateAt(ir::Point place, ir::Point& point) const;

  std::vector<int> axes;
  ir::Shape extents;
  int width;
};

/// The axes of `type` that have more than one place, from the slowest in storage to the fastest.
std::vector<int> movingAxesOf(const ir::TensorType& type);

/// The threads of a block that share some work. Both numbers are powers of two.
struct Team {
  int size;
  /// How far apart its members' threads are, at most a warp. Other teams lie between.
  int stride = 1;
};

/// With programmatic dependent launch, a kernel starts while the one before it still runs. Until it
/// has waited for that one, it may read only constants, and write only shared memory.
enum class Start : uint8_t {
  /// It waits at once.
  Late,
  /// Its schedule requests constants first, and then calls `awaitInputs`.
  Early,
};

/// Builds the program that each thread of a grid runs.
class ThreadBlock {
 public:
  ThreadBlock(const ir::KernelForm& form, ir::Index blocks, int threads, Start start = Start::Late);

  const ir::KernelForm& form() const { return emitter_.form(); }
  ElementEmitter& emitter() { return emitter_; }
  loop::Builder& builder() { return emitter_.builder(); }

  ir::Index number() const { return number_; }
  /// That number as a point of a grid.
  ir::Point placeIn(const ir::Shape& grid);
  ir::Index thread() const { return thread_; }
  int threads() const { return threads_; }
  Team everyone() const { return {threads_}; }
  /// The number of this thread's team within the block, and its own within that.
  ir::Index teamOf(Team team) const;
  ir::Index memberOf(Team team) const;

  /// Emits `body` so that it runs only if `condition >= 0`.
  void when(ir::Index condition, const std::function<void()>& body);
  /// Deals the items [0, count) out among the members of a team.
  void share(Team team, ir::Index count, const std::function<void(ir::Index item)>& body);

  // All the threads of the block must come to these together.
  void barrier() { builder().intrinsic("barrier"); }
  /// The value of the thread whose number differs from this one's in the bits of `distance`.
  loop::Value shuffle(loop::Value value, int distance);
  /// Gives each member the combination of all their values. If a team spans warps, this may run
  /// only once in a block.
  loop::Value combine(Team team, ir::Arithmetic combiner, loop::Value value);

  /// Keeps the loops that are being built from being unrolled.
  void keepRolled() { builder().intrinsic("keepRolled"); }

  /// Waits for the previous kernel, and lets the next one start.
  void awaitInputs();
  /// Issues now the loads in `scalar` that are ready to be made, so that the emitter has their
  /// values for later: those under no branch that need no data and no axis of a body. Before
  /// `awaitInputs` these are only loads of constants.
  void preload(ir::Scalar scalar);

  /// Sets `count` elements of the workspace aside, which all blocks share.
  loop::Address allocateInWorkspace(ir::DType element, int64_t count);
  /// Whether this block is the last of `blocks` to come here with that `counter`, which is below
  /// kCounters. If so, it sees what the others have written. It is a barrier.
  loop::Value arrivesLast(ir::Index counter, ir::Index blocks);
  static constexpr int kCounters = 1024;
  loop::Address counters();

  Variant finish(int residentBlocks = 0);

 private:
  ElementEmitter emitter_;
  ir::Index blocks_;
  int threads_;
  ir::Index number_, thread_;
  bool hasWaited_ = false;
  std::optional<loop::Address> counters_;
};

}  // namespace onnx2so::codegen::cuda
