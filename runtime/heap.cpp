#include "runtime/heap.h"

namespace onnx2so::runtime {

Heap::Heap(int64_t slots, Memory& memory, Carver& carver)
    : slots_(slots),
      memory_(memory),
      blocks_(carver.take<Block>(slots)),
      bySlot_(carver.take<Block*>(slots)) {}

void Heap::restart() {
  for (int64_t slot = 0; slot < slots_; ++slot) bySlot_[slot] = &blocks_[slot];
}

void Heap::release() {
  for (int64_t slot = 0; slot < slots_; ++slot) release(blocks_[slot]);
  release(scratch_);
}

void Heap::swap(int64_t a, int64_t b) {
  Block* previous = bySlot_[a];
  bySlot_[a] = bySlot_[b];
  bySlot_[b] = previous;
}

bool Heap::overlaps(Extent extent) const {
  for (int64_t slot = 0; slot < slots_; ++slot) {
    if (extent.overlaps({blocks_[slot].start, blocks_[slot].bytes})) return true;
  }
  return false;
}

bool Heap::grow(Block& block, int64_t bytes, int64_t kept) {
  if (bytes <= block.bytes) return true;
  const int64_t capacity = max(alignUp(bytes, kAlignment), 2 * block.bytes);
  if (kept == 0) release(block);
  char* start = memory_.allocate(capacity);
  if (start == nullptr) return false;
  memory_.copy(start, block.start, kept);
  release(block);
  block = {start, capacity};
  return true;
}

void Heap::release(Block& block) {
  if (block.start != nullptr) memory_.release(block.start, block.bytes);
  block = {};
}

}  // namespace onnx2so::runtime
