#pragma once

#include <cstdint>
#include <vector>

#include "ir/expr/index.h"

namespace onnx2so::ir {

/// Storage for a tensor.
struct Place {
  enum class Kind : uint8_t {
    Input,     ///< The caller's buffer for parameter `index` of `main`.
    Output,    ///< The caller's buffer for result `index` of `main`.
    Constant,  ///< The weights of the constant whose id is `index`.
    Buffer,    ///< Buffer `index` of the arena.
    Heap,      ///< Block `index` of those that grow during a run, for sizes that it finds.
    Row,   ///< This iteration's row of a loop's stack, or the last iteration's; each has its own
           ///< `index`.
    Tail,  ///< Number `index` of the plan's `tails`.
    Undo,  ///< The record of an update of the state that is parameter `index` of `main`.
    // With a GPU, all of those are in its memory, and these two are for the CPU's kernels.
    Host,          ///< Block `index` of those on the host, which grow as the heap's do.
    HostConstant,  ///< The host's copy of a constant.
  };

  Kind kind;
  int index;

  auto operator<=>(const Place&) const = default;
};

/// Where the tensors of `main` are stored. PlanMemory makes it.
struct MemoryPlan {
  /// A part of the arena. Its offset is known only with the sizes: it starts where the highest of
  /// the buffers below it ends.
  struct Buffer {
    Index bytes;
    /// Buffers that come earlier in the list.
    std::vector<int> below;
  };
  std::vector<Buffer> buffers;
  int heapBlocks = 0;
  int hostBlocks = 0;

  /// A part that a run adds to state, and that a kernel writes where it is to lie: `offset` bytes
  /// into the state's place.
  struct Tail {
    Place state;
    Index offset;

    bool operator==(const Tail&) const = default;
  };
  std::vector<Tail> tails;

  /// Where `main` must leave its results: with the caller, on the heap, or, for state that grows,
  /// in its input.
  std::vector<Place> outputs;

  /// By the id of a value, the place of each tensor in it, through any nesting of tuples. A loop's
  /// parameters are in the places of its first results, or in a Row if they are stacked too.
  std::vector<std::vector<Place>> places;

  /// By the id of an `if` or a loop, where its regions must leave their results. A result that is
  /// elsewhere has to be copied there, and the same goes for the outputs. After each iteration
  /// of a loop, the destination of a carried value trades storage with its parameter.
  std::vector<std::vector<Place>> destinations;

  /// By the id of a kernel or an append on the GPU, its position in its wave: a run of those, with
  /// nothing between them, that may all run at once. It is 0 for the first, and for all else.
  std::vector<int> positions;
};

}  // namespace onnx2so::ir
