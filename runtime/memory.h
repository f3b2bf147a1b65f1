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

/// Writes `tokens` positions of each row of a cache, from that row's start on. The cache is
/// [positions, rows, item], and `fresh` is [tokens, rows, item].
struct RowWrite {
  char* cache;
  const char* fresh;
  /// An int64 for each row, which is clamped to [0, after].
  const char* starts;
  /// Gets a copy of `starts`, and then, in the layout of `fresh`, the items that were written over.
  char* undo;
  /// The positions that the cache has. The new ones are zeros where nothing is written.
  int64_t before, after;
  int64_t rows, tokens, itemBytes;
  /// Whether a position past the end is taken from the start, and not dropped.
  int64_t wraps;
  /// Whether to put back what an earlier one, with the same arguments, wrote over.
  int64_t undoes;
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
  virtual void writeRows(const RowWrite& write);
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
