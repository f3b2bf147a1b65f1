#pragma once

#include "runtime/onnx2so.h"
#include "runtime/support.h"
#include "runtime/text.h"

namespace onnx2so::runtime {

/// `count` runs of `bytes`, whose starts are a pitch apart on either side.
struct Runs {
  int64_t count, bytes;
  int64_t toPitch, fromPitch;
};

/// Where tensors are kept. This is the host's memory, and a device overrides all of it. A device
/// may only queue a copy until `finish`, and either end of one may be on the host.
class Memory : Pinned {
 public:
  /// `options` must outlive it.
  explicit Memory(const onnx2so_options& options) : options_(options) {}

  /// What `onnx2so_tensor` calls it.
  virtual int32_t kind() const { return ONNX2SO_MEMORY_CALLER; }

  /// Aligned to kAlignment, or null if there is no room.
  virtual char* allocate(int64_t bytes);
  virtual void release(char* start, int64_t bytes);

  virtual void copy(void* to, const void* from, int64_t bytes);
  virtual void copyRuns(char* to, const char* from, const Runs& runs);
  virtual void zero(void* to, int64_t bytes);
  /// Waits for all that is queued. If any of it has failed, that replaces what `error` holds.
  virtual onnx2so_status finish(Text& /*error*/) { return ONNX2SO_OK; }

  /// A thread may use it only while it holds one of these.
  class Visit : Pinned {
   public:
    explicit Visit(Memory& memory) : memory_(memory) { memory_.enter(); }
    ~Visit() { memory_.leave(); }

   private:
    Memory& memory_;
  };

 protected:
  virtual void enter() {}
  virtual void leave() {}

  const onnx2so_options& options_;
};

}  // namespace onnx2so::runtime
