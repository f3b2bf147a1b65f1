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

}  // namespace onnx2so::runtime
