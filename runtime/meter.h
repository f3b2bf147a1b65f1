#pragma once

#include "runtime/onnx2so.h"
#include "runtime/os.h"
#include "runtime/support.h"

namespace onnx2so::runtime {

/// The bytes that are held, and the most that ever were.
struct Meter {
  int64_t held = 0, peak = 0;
  /// Whether `limit` has been in the way since this was last cleared.
  bool hasRefused = false;

  /// A `limit` of 0 is none.
  bool admits(int64_t bytes, uint64_t limit) {
    const bool fits = limit == 0 || static_cast<uint64_t>(held + bytes) <= limit;
    hasRefused |= !fits;
    return fits;
  }

  /// Negative for a release.
  void add(int64_t bytes) {
    held += bytes;
    peak = max(peak, held);
  }
};

/// Stands between a context and its allocator, so that what outside back ends take counts too.
class MeteredAllocator : Pinned {
 public:
  explicit MeteredAllocator(const onnx2so_options& given) : given_(given) {}

  const onnx2so_options& given() const { return given_; }
  Meter& meter() { return meter_; }
  const Meter& meter() const { return meter_; }

  /// The given options, with this as their allocator.
  onnx2so_options options() {
    onnx2so_options options = given_;
    options.allocate = allocate;
    options.release = release;
    options.allocator_data = this;
    return options;
  }

 private:
  int64_t heldBytes(size_t bytes) const {
    return static_cast<int64_t>(given_.allocate == os::allocate ? os::heldBytes(bytes) : bytes);
  }

  static void* allocate(void* data, size_t bytes, size_t alignment) {
    auto& self = *static_cast<MeteredAllocator*>(data);
    if (!self.meter_.admits(self.heldBytes(bytes), self.given_.max_bytes)) return nullptr;
    void* memory = self.given_.allocate(self.given_.allocator_data, bytes, alignment);
    if (memory != nullptr) self.meter_.add(self.heldBytes(bytes));
    return memory;
  }

  static void release(void* data, void* memory, size_t bytes) {
    auto& self = *static_cast<MeteredAllocator*>(data);
    self.meter_.add(-self.heldBytes(bytes));
    self.given_.release(self.given_.allocator_data, memory, bytes);
  }

  const onnx2so_options given_;
  Meter meter_;
};

}  // namespace onnx2so::runtime
