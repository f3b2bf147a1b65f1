#include "runtime/os.h"

// Declared here so that no C library's headers are needed. The linker's stand-in for libc
// (codegen/library/linker.cpp) lists the same functions. They are bound without symbol versions,
// so add only functions whose oldest version in glibc behaves as today's does.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int clock_gettime(int clock, void* time);
int close(int descriptor);
int dladdr1(const void* address, void* info, void** extra, int flags);
int dlinfo(void* handle, int request, void* answer);
void free(void* memory);
unsigned long getauxval(unsigned long type);
int getpid();
long lseek(int descriptor, long offset, int whence);
int madvise(void* start, size_t bytes, int advice);
void* mmap(void* start, size_t bytes, int protection, int flags, int descriptor, long offset);
int munmap(void* start, size_t bytes);
int open(const char* path, int flags, ...);
int openat(int folder, const char* path, int flags, ...);
int posix_memalign(void** memory, size_t alignment, size_t bytes);
int pthread_create(unsigned long* thread, const void* attributes, void* (*main)(void*), void* data);
int pthread_join(unsigned long thread, void** result);
int pthread_sigmask(int how, const void* signals, void* previous);
long read(int descriptor, void* data, size_t bytes);
int sched_yield();
int sigfillset(void* signals);
long syscall(long number, ...);
}
// NOLINTEND(readability-identifier-naming)

namespace onnx2so::runtime::os {
namespace {

#if defined(__x86_64__)
constexpr long kSysFutex = 202;
constexpr long kSysGetAffinity = 204;
constexpr long kSysGetRandom = 318;
#elif defined(__aarch64__)
constexpr long kSysFutex = 98;
constexpr long kSysGetAffinity = 123;
constexpr long kSysGetRandom = 278;
#else
#error "The runtime supports x86-64 and AArch64"
#endif

constexpr int kClockMonotonic = 1;
constexpr long kFutexWaitPrivate = 128;
constexpr long kFutexWakePrivate = 129;
constexpr int kMadviseHugePage = 14;
constexpr int kMapPrivateAnonymous = 0x22;
constexpr int kOpenReadOnlyCloseOnExec = 0x80000;
constexpr int kProtectReadWrite = 3;
constexpr int kSetSignalMask = 2;

struct SignalSet {
  uint64_t words[16];
};

constexpr size_t kHugePage = size_t{2} << 20;

bool deservesHugePages(size_t bytes) { return bytes >= kHugePage / 2; }

/// Huge pages need aligned addresses, so this maps too much and trims both ends.
void* mapHugePages(size_t bytes) {
  void* mapping = mmap(nullptr, bytes + kHugePage, kProtectReadWrite, kMapPrivateAnonymous, -1, 0);
  if (reinterpret_cast<intptr_t>(mapping) == -1) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t head = alignUp(address, kHugePage) - address;
  char* memory = static_cast<char*>(mapping) + head;
  if (head != 0) munmap(mapping, head);
  munmap(memory + bytes, kHugePage - head);
  madvise(memory, bytes, kMadviseHugePage);
  return memory;
}

}  // namespace

size_t heldBytes(size_t bytes) {
  return deservesHugePages(bytes) ? alignUp(bytes, kHugePage) : bytes;
}

void* allocate(void* /*unused*/, size_t bytes, size_t alignment) {
  if (deservesHugePages(bytes)) return mapHugePages(heldBytes(bytes));
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

void release(void* /*unused*/, void* memory, size_t bytes) {
  if (deservesHugePages(bytes)) {
    munmap(memory, heldBytes(bytes));
  } else {
    free(memory);
  }
}

bool startThread(Thread& thread, void* (*main)(void*), void* argument) {
  SignalSet all;
  SignalSet previous;
  sigfillset(&all);
  pthread_sigmask(kSetSignalMask, &all, &previous);
  const bool started = pthread_create(&thread, nullptr, main, argument) == 0;
  pthread_sigmask(kSetSignalMask, &previous, nullptr);
  return started;
}

void joinThread(Thread thread) { pthread_join(thread, nullptr); }

void yield() { sched_yield(); }

void sleepOn(const Atomic<uint32_t>& word, uint32_t expected) {
  syscall(kSysFutex, &word, kFutexWaitPrivate, long{expected}, nullptr);
}

void wakeAll(const Atomic<uint32_t>& word) {
  syscall(kSysFutex, &word, kFutexWakePrivate, long{INT32_MAX});
}

int64_t nanoseconds() {
  struct {
    int64_t seconds;
    int64_t nanoseconds;
  } time;
  clock_gettime(kClockMonotonic, &time);
  return time.seconds * 1'000'000'000 + time.nanoseconds;
}

int32_t processId() { return getpid(); }

bool randomWord(uint64_t& word) {
  return syscall(kSysGetRandom, &word, sizeof word, 0L) == sizeof word;
}

CpuSet affinity() {
  CpuSet cpus{};
  syscall(kSysGetAffinity, 0L, sizeof cpus, &cpus);
  return cpus;
}

void readText(const char* path, char* text, size_t capacity) {
  long length = 0;
  if (const int descriptor = open(path, kOpenReadOnlyCloseOnExec); descriptor >= 0) {
    length = max(read(descriptor, text, capacity - 1), 0L);
    close(descriptor);
  }
  text[length] = '\0';
}

/// The loader has made the library's folder absolute, so a later chdir does no harm.
Extent mapBesideLibrary(const void* address, const char* name) {
  constexpr int kLinkMap = 2, kOrigin = 6, kOpenPath = 0x200000, kFromEnd = 2, kRead = 1,
                kShared = 1;
  constexpr size_t kTwoPaths = 8192;
  void *info[4], *library = nullptr;
  char origin[kTwoPaths];
  if (dladdr1(address, static_cast<void*>(info), &library, kLinkMap) == 0 ||
      dlinfo(library, kOrigin, origin) != 0)
    return {};
  const int folder = open(origin, kOpenReadOnlyCloseOnExec | kOpenPath);
  const int file = openat(folder, name, kOpenReadOnlyCloseOnExec);
  const long bytes = lseek(file, 0, kFromEnd);
  void* start = mmap(nullptr, bytes, kRead, kShared, file, 0);
  close(file);
  close(folder);
  return reinterpret_cast<intptr_t>(start) == -1 ? Extent{} : Extent{start, bytes};
}

void unmap(Extent mapping) { munmap(const_cast<void*>(mapping.start), mapping.bytes); }

uint64_t auxiliaryValue(uint64_t type) { return getauxval(type); }

#if defined(__x86_64__)
bool requestTileRegisters() {
  constexpr long kSysArchPrctl = 158, kRequestComponent = 0x1023, kTileData = 18;
  return syscall(kSysArchPrctl, kRequestComponent, kTileData) == 0;
}
#endif

}  // namespace onnx2so::runtime::os
