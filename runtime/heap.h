#pragma once

#include "runtime/memory.h"

namespace onnx2so::runtime {

/// Storage for the tensors whose sizes only a run finds: a block for each of the plan's first
/// slots. A block at least doubles when it grows, if there is room, so a tensor that grows on each
/// iteration of a loop seldom allocates, and repeating a run never does.
class Heap {
 public:
  struct Block {
    char* start;
    int64_t bytes;
  };

  /// `memory` must outlive it.
  Heap(int64_t slots, Memory& memory, Carver& carver);

  /// Undoes all swaps, so that equal runs put equal tensors in each block.
  void restart();
  void release();

  const Block& blockOf(int64_t slot) const { return *bySlot_[slot]; }
  void swap(int64_t a, int64_t b);
  /// Makes a slot's block hold `bytes`, keeping the first `kept`. False if there is no memory.
  bool reserve(int64_t slot, int64_t bytes, int64_t kept) {
    return grow(*bySlot_[slot], bytes, kept);
  }
  /// Keeps only `kept` bytes from `offset` on, if that saves much. Gives whether they have moved to
  /// the start of the block.
  bool shrink(int64_t slot, int64_t offset, int64_t kept);
  /// Room for the scratch of one kernel, or null if there is no memory.
  char* scratch(int64_t bytes) { return grow(scratch_, bytes, 0) ? scratch_.start : nullptr; }

  bool overlaps(Extent extent) const;

 private:
  bool grow(Block& block, int64_t bytes, int64_t kept);
  bool move(Block& block, int64_t capacity, int64_t offset, int64_t kept);
  void release(Block& block);

  int64_t slots_;
  Memory& memory_;
  Block* blocks_;
  Block** bySlot_;
  Block scratch_{};
};

}  // namespace onnx2so::runtime
