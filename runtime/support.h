// The little of the standard library that the runtime needs. It is compiled freestanding, so that
// a model's library needs only libc and can be built for another architecture with no sysroot.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace onnx2so::runtime {

/// Of the arena's buffers, the weights and each thread's scratch.
constexpr int64_t kAlignment = 64;

/// No buffer is this large, and with a few thousand threads or outputs no sum of such overflows.
constexpr int64_t kMaxBytes = int64_t{1} << 47;

/// Data of different threads is kept this far apart, since CPUs fetch cache lines in pairs.
constexpr size_t kFalseSharingRange = 128;

template <typename T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
constexpr T alignUp(T value, T alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// A constant array.
template <typename T>
struct Table {
  const T* data;
  int64_t size;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
  const T& operator[](int64_t index) const { return data[index]; }
};

/// A range of addresses.
struct Extent {
  const void* start;
  int64_t bytes;

  bool overlaps(Extent other) const {
    const intptr_t distance =
        reinterpret_cast<intptr_t>(other.start) - reinterpret_cast<intptr_t>(start);
    return distance < bytes && -distance < other.bytes && bytes != 0 && other.bytes != 0;
  }
};

/// Loads acquire and stores release.
template <typename T>
class Atomic {
 public:
  T load() const { return __atomic_load_n(&value_, __ATOMIC_ACQUIRE); }
  void store(T value) { __atomic_store_n(&value_, value, __ATOMIC_RELEASE); }
  T exchange(T value) { return __atomic_exchange_n(&value_, value, __ATOMIC_ACQ_REL); }
  T add(T amount) { return __atomic_fetch_add(&value_, amount, __ATOMIC_ACQ_REL); }

  /// On failure, `expected` becomes the value found.
  bool replace(T& expected, T desired) {
    return __atomic_compare_exchange_n(&value_, &expected, desired, /*weak=*/true, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
  }

 private:
  T value_{};
};

/// A base for what others point into.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

/// `new (At{memory}) T` is placement new without <new>.
struct At {
  void* memory;
};

}  // namespace onnx2so::runtime

inline void* operator new(size_t /*bytes*/, onnx2so::runtime::At place) { return place.memory; }

namespace onnx2so::runtime {

/// Cuts zeroed arrays out of one block. Without a block it only measures, so that the same code
/// sizes an allocation and divides it.
class Carver {
 public:
  explicit Carver(void* block = nullptr) : block_(static_cast<char*>(block)) {}

  template <typename T>
  T* take(int64_t count) {
    const size_t start = alignUp(used_, alignof(T));
    used_ = start + sizeof(T) * count;
    if (block_ == nullptr) return nullptr;
    return static_cast<T*>(__builtin_memset(block_ + start, 0, used_ - start));
  }

  /// An object whose constructor may take more. To measure that, one is built and thrown away.
  template <typename T>
  T* make(auto&&... arguments) {
    if (T* place = take<T>(1)) return new (At{place}) T(arguments...);
    [[maybe_unused]] const T dummy(arguments...);
    return nullptr;
  }

  size_t used() const { return used_; }

 private:
  char* block_;
  size_t used_ = 0;
};

}  // namespace onnx2so::runtime
