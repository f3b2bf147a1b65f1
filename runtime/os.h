// Everything that the runtime asks of Linux.
#pragma once

#include "runtime/support.h"

namespace onnx2so::runtime::os {

/// The default allocator, in the form of `onnx2so_options`. Large blocks ask for huge pages.
void* allocate(void* unused, size_t bytes, size_t alignment);
/// What such a block takes from the system.
size_t heldBytes(size_t bytes);
void release(void* unused, void* memory, size_t bytes);

using Thread = unsigned long;

/// Starts a thread that receives none of the program's signals.
bool startThread(Thread& thread, void* (*main)(void*), void* argument);
void joinThread(Thread thread);
void yield();

/// Sleeps until `wakeAll(word)`, unless `word` has already left `expected`. May return early.
void sleepOn(const Atomic<uint32_t>& word, uint32_t expected);
void wakeAll(const Atomic<uint32_t>& word);

using Mutex = Atomic<uint32_t>;

class Lock : Pinned {
 public:
  explicit Lock(Mutex& mutex) : mutex_(mutex) {
    while (mutex_.exchange(1) != 0) sleepOn(mutex_, 1);
  }
  ~Lock() {
    mutex_.store(0);
    wakeAll(mutex_);
  }

 private:
  Mutex& mutex_;
};

int64_t nanoseconds();
int32_t processId();
/// False if the kernel refuses.
bool randomWord(uint64_t& word);

/// The CPUs that the calling thread may run on.
struct CpuSet {
  static constexpr int kCapacity = 8192;
  uint64_t words[kCapacity / 64];

  bool contains(int64_t cpu) const { return (words[cpu / 64] >> (cpu % 64) & 1) != 0; }
  void insert(int64_t cpu) { words[cpu / 64] |= uint64_t{1} << (cpu % 64); }
};
CpuSet affinity();

/// Reads the start of a file as a C string, which is empty if the file cannot be read.
void readText(const char* path, char* text, size_t capacity);

/// Maps the whole of a file that lies beside the library which holds `address`, for reading. Gives
/// null if it cannot be read, or is empty.
Extent mapBesideLibrary(const void* address, const char* name);
void unmap(Extent mapping);

uint64_t auxiliaryValue(uint64_t type);

/// For all threads of the process, on x86-64. Linux refuses if it is older than 5.16, or if a
/// signal stack is too small to save them.
bool requestTileRegisters();

}  // namespace onnx2so::runtime::os
