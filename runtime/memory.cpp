#include "runtime/memory.h"

namespace onnx2so::runtime {

char* Memory::allocate(int64_t bytes) {
  return static_cast<char*>(options_.allocate(options_.allocator_data, bytes, kAlignment));
}

void Memory::release(char* start, int64_t bytes) {
  options_.release(options_.allocator_data, start, bytes);
}

// glibc's oldest memcpy, which is the one that would be bound, is not tuned for each CPU.
void Memory::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) __builtin_memmove(to, from, bytes);
}

void Memory::copyRuns(char* to, const char* from, const Runs& runs) {
  for (int64_t k = 0; k < runs.count; ++k)
    __builtin_memmove(to + k * runs.toPitch, from + k * runs.fromPitch, runs.bytes);
}

void Memory::zero(void* to, int64_t bytes) {
  if (bytes > 0) __builtin_memset(to, 0, bytes);
}

void Memory::writeRows(const RowWrite& write) {
  const auto& [cache, fresh, starts, undo, before, after, rows, tokens, item, wraps, undoes] =
      write;
  char* displaced = undo + rows * sizeof(int64_t);
  if (undoes == 0) {
    copy(undo, starts, displaced - undo);
    zero(cache + before * rows * item, (after - before) * rows * item);
  }
  for (int64_t k = 0; k < tokens * rows; ++k) {
    const int64_t row = k % rows, start = reinterpret_cast<const int64_t*>(undo)[row];
    int64_t position = min(max<int64_t>(start, 0), after) + k / rows;
    if (position >= after && wraps != 0) position -= after;
    if (position >= after) continue;
    char *place = cache + (position * rows + row) * item, *saved = displaced + k * item;
    if (position < before) undoes != 0 ? copy(place, saved, item) : copy(saved, place, item);
    if (undoes == 0) copy(place, fresh + k * item, item);
  }
}

}  // namespace onnx2so::runtime
