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
  const int64_t least = alignUp(bytes, kAlignment), doubled = 2 * block.bytes;
  if (kept == 0) release(block);
  return (doubled > least && move(block, doubled, 0, kept)) || move(block, least, 0, kept);
}

bool Heap::shrink(int64_t slot, int64_t offset, int64_t kept) {
  Block& block = *bySlot_[slot];
  if (kept == 0) release(block);
  return block.bytes == 0 || (block.bytes > 2 * kept + kAlignment &&
                              move(block, alignUp(kept, kAlignment), offset, kept));
}

bool Heap::move(Block& block, int64_t capacity, int64_t offset, int64_t kept) {
  char* start = memory_.allocate(capacity);
  if (start == nullptr) return false;
  memory_.copy(start, block.start + offset, kept);
  release(block);
  block = {start, capacity};
  return true;
}

void Heap::release(Block& block) {
  if (block.start != nullptr) memory_.release(block.start, block.bytes);
  block = {};
}

}  // namespace onnx2so::runtime
