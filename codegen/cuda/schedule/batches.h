// A thread that loads, computes and stores one item after another waits for memory each time. So
// the schedules that only move data give it a batch of items, all of whose loads come first.
#pragma once

#include <functional>
#include <span>

#include "codegen/cuda/schedule/thread_block.h"

namespace onnx2so::codegen::cuda {

/// The lanes that make an access of the narrowest tensor, other than a constant, fill a vector.
int widestLanesOf(const ir::KernelForm& form);

/// The most lanes, up to `widest`, in which all of `parts` can be computed along `axis` with one
/// access to each buffer.
int lanesAlong(const ir::KernelForm& form, std::span<const ir::Scalar> parts, ir::Index axis,
               int widest);

/// The size of a block, up to `most`, that spreads `threads` evenly over the multiprocessors.
int threadsPerBlock(ir::Index threads, int most, const Chip& gpu);
/// A block takes about a nanosecond to start, so a multiprocessor should get few.
inline constexpr int kBlocksPerMultiprocessor = 2;

/// A number that is always in range, so that it can be loaded from without a branch.
struct Item {
  ir::Index number;
  /// Unless this is >= 0 the item only fills up a batch, and must have no effect.
  ir::Index exists;
};

/// Item k goes to member k % members.
struct Deal {
  ir::Index member, members;
  /// How many elements a member takes at a time.
  int batch;
  /// Whether the caller knows that there are items, and at most one batch for each member.
  bool isOneBatch = false;
};

/// This thread's items of `vectors`, if they are one batch. Equal deals of equal vectors give equal
/// indices, so the emitter loads a row only once for all its passes.
std::optional<std::vector<Item>> onlyBatchOf(const Deal& deal, const Vectors& vectors);
void forEachBatch(ThreadBlock& block, const Deal& deal, const Vectors& vectors,
                  const std::function<void(std::span<const Item>)>& body);

/// A place in the results, and whether it is this thread's to store.
struct Place {
  ir::Point point;
  ir::Index exists;
};

/// The elements of all results at `places`.
std::vector<ir::Scalar> resultsAt(const ir::KernelForm& form, std::span<const Place> places);
void storeBatch(ThreadBlock& block, std::span<const Place> places);

/// Does all that `scalars` need before the kernel's inputs, and waits for those.
void prepareAndAwait(ThreadBlock& block, std::span<const ir::Scalar> scalars);

}  // namespace onnx2so::codegen::cuda
