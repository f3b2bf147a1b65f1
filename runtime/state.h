#pragma once

#include "runtime/heap.h"
#include "runtime/plan.h"
#include "runtime/tensors.h"
#include "runtime/text.h"

namespace onnx2so::runtime {

/// The tensors that a context keeps from run to run, which are the plan's last inputs and outputs.
///
/// Each has two blocks. A run reads one and writes the other, and they trade places only once it
/// has succeeded, so nothing is copied and a failure changes nothing.
///
/// One that grows stays in its current block, with the axis that it grows along outermost. A run
/// writes only beyond its end, and succeeding or cutting it back only moves that end. A reader is
/// shown a row-major copy on the host, as it is of any state that is on a device.
class State {
 public:
  /// It is kept in `memory`. That and `host` must outlive it.
  State(const Plan& plan, Memory& memory, Memory& host, Carver& carver);
  /// Needs a carver that had a block.
  void initialize();
  void release();

  /// Keeps the seed.
  void reset();
  onnx2so_status read(size_t index, onnx2so_tensor* tensor, Text& error);
  /// Gives the state `indices[k]` the value `tensors[k]`: for every k, or else for none.
  onnx2so_status set(const size_t* indices, Inputs tensors, Text& error);
  onnx2so_status truncate(int64_t length, Text& error);

  // The steps of a run, on the arrays of all the plan's tensors.
  /// Gives the inputs their shapes, and keeps the outputs out of the workspace. The caller's inputs
  /// must be there already.
  void describe(onnx2so_tensor* inputs, Outputs outputs);
  /// Gives storage to the inputs and the outputs, whose sizes `dims` has. What grows gets room for
  /// its size in `longest`.
  onnx2so_status provide(onnx2so_tensor* inputs, Outputs outputs, const int64_t* dims,
                         const int64_t* longest, Text& error);
  /// Makes the outputs the state: all of them, or else none.
  onnx2so_status advance(Outputs outputs, Text& error);

 private:
  /// What a tensor that is not fresh holds, in its current block.
  struct Held {
    bool exists;
    int64_t bytes;
  };

  int64_t count() const { return plan_.state.size; }
  int64_t current(int64_t index) const { return index; }
  int64_t next(int64_t index) const { return count() + index; }
  int64_t* shapeOf(int64_t block) const { return shapes_ + block * maxRank_; }
  const int64_t* presentShape(int64_t index) const;
  char* dataOf(int64_t block) const { return blocks_.blockOf(block).start; }

  onnx2so_status checkCall(size_t index, const onnx2so_tensor* tensor, Text& error) const;
  onnx2so_status stage(size_t index, const onnx2so_tensor* tensor, Text& error);
  void commit(int64_t index, const void* data);
  int64_t freshSize(int64_t index, int32_t axis, const onnx2so_tensor* inputs) const;
  onnx2so_status reportNoMemory(int64_t index, int64_t bytes, Text& error) const;
  onnx2so_status reserve(int64_t block, int64_t bytes, Text& error);
  onnx2so_status fillWithZeros(int64_t block, int64_t bytes, Text& error);
  void copyOut(int64_t index, void* to, int64_t bytes) const;
  onnx2so_status copyToNext(int64_t index, const void* data, int64_t bytes, Text& error);
  void adopt(int64_t index, const int64_t* shape, int64_t bytes);
  void adoptNext(int64_t index, const int64_t* shape, int64_t bytes);

  const Plan& plan_;
  int64_t maxRank_;
  Memory& memory_;
  Heap blocks_;
  /// The copies that readers are shown.
  Heap shown_;
  Held* held_;
  /// By block. For state that is fresh, the shape that was last asked of it.
  int64_t* shapes_;
};

}  // namespace onnx2so::runtime
