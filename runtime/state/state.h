#pragma once

#include "runtime/heap.h"
#include "runtime/plan.h"
#include "runtime/tensors.h"
#include "runtime/text.h"

namespace onnx2so::runtime {

class Executor;

constexpr const char* kNothingToCut =
    "no state can be cut back, since none is a Concat of its last value and more";

/// The tensors that a context keeps from run to run, which are a plan's last inputs and outputs.
///
/// Each has two blocks. A run reads one and writes the other, and they trade places only once it
/// has succeeded, so nothing is copied and a failure changes nothing.
///
/// A cache stays in its current block, with its positions outermost. A run that appends to it
/// writes only beyond its end, and succeeding or cutting it back only moves that end. A window
/// slides by moving its start. A run that updates it keeps what it writes over in the other block.
/// A reader is shown a row-major copy on the host, as it is of any state that is on a device.
///
/// Its functions are virtual so that only Library::createState refers to them.
class State : Pinned {
 public:
  /// It is kept in `memory`. That and `host` must outlive it.
  State(Table<StateTensor> tensors, Memory& memory, Memory& host, Carver& carver);

  /// Takes the seed of the options, or else one from the system. On failure `message` says why.
  virtual onnx2so_status open(const onnx2so_options& options, const char*& message);
  virtual void release();
  /// Frees what its values do not need.
  virtual void shrink();

  // What the C API offers, in "state.cpp" and "rows.cpp".
  virtual void reset();
  virtual onnx2so_status read(size_t index, onnx2so_tensor* tensor, Text& error);
  virtual onnx2so_status set(const size_t* indices, Inputs tensors, Text& error);
  virtual onnx2so_status truncate(int64_t length, Text& error);
  struct Rows {
    Table<onnx2so_row> rows;
    /// Gives the state of a row's context, which is not null.
    const State& (*stateOf)(const onnx2so_context* context);
  };
  virtual onnx2so_status selectRows(const Rows& rows, const size_t* indices, size_t count,
                                    Text& error);

  // The steps of a run, in "runs.cpp". They work on the arrays of all the plan's tensors.
  /// Gives the inputs their shapes, and keeps the outputs out of the workspace. The caller's inputs
  /// must be there already.
  virtual onnx2so_status describe(const Plan& plan, onnx2so_tensor* inputs, Outputs outputs,
                                  Text& error);
  struct Sizes {
    /// What grows gets room for its size in `longest`.
    const int64_t *now, *longest;
  };
  /// Gives storage to the inputs, the outputs and the executor's records of updates.
  virtual onnx2so_status provide(const Plan& plan, onnx2so_tensor* inputs, Outputs outputs,
                                 Sizes sizes, Executor& executor, Text& error);
  /// Makes the outputs the state: all of them, or else none.
  virtual onnx2so_status advance(const Plan& plan, Outputs outputs, Text& error);

 private:
  /// What a tensor that is not fresh holds, in its current block.
  struct Held {
    bool exists;
    /// Whether the caller gave the value, and whether a window has dropped positions.
    bool isSet, hasSlid;
    int64_t offset, bytes;
  };
  /// The positions that a row gives: `length` from `first` on.
  struct Span {
    int64_t first, length;
  };
  static constexpr int32_t kNoProcess = 0;

  int64_t count() const { return tensors_.size; }
  static int64_t current(int64_t index) { return index; }
  int64_t next(int64_t index) const { return count() + index; }
  int64_t* shapeOf(int64_t block) const { return shapes_ + block * maxRank_; }
  const int64_t* presentShape(int64_t index) const;
  int64_t bytesOf(int64_t index, const int64_t* shape) const;
  char* blockAt(int64_t block) const { return blocks_.blockOf(block).start; }
  char* valueOf(int64_t index) const { return blockAt(current(index)) + held_[index].offset; }

  onnx2so_status checkIndex(size_t index, Text& error) const;
  onnx2so_status checkCall(size_t index, const onnx2so_tensor* tensor, Text& error) const;
  onnx2so_status checkShape(int64_t index, const int64_t* shape, Text& error) const;
  onnx2so_status checkCut(int64_t index, int64_t length, Text& error) const;
  onnx2so_status stage(size_t index, const onnx2so_tensor* tensor, Text& error);
  void commit(int64_t index, const void* data);
  void copyOut(int64_t index, void* to, int64_t bytes) const;

  onnx2so_status storeSeed(uint64_t seed, Text& error);
  onnx2so_status drawSeed(Text& error);
  onnx2so_status renewSeedAfterFork(Text& error);

  const State& sourceOf(const Rows& rows, int64_t row) const;
  Span spanOf(int64_t index, const onnx2so_row& row) const;
  onnx2so_status measureRows(int64_t index, const Rows& rows, Text& error);
  void gatherRows(int64_t index, const Rows& rows);

  bool isFresh(const StateUse& use) const;
  int64_t freshSize(const Plan& plan, int64_t which, int32_t axis,
                    const onnx2so_tensor* inputs) const;
  int64_t targetOf(const StateUse& use) const;
  void slide(int64_t index, int64_t window);

  onnx2so_status reportNoMemory(int64_t index, int64_t bytes, Text& error) const;
  onnx2so_status reserve(int64_t block, int64_t bytes, Text& error);
  onnx2so_status copyToNext(int64_t index, const void* data, int64_t bytes, Text& error);
  void adopt(int64_t index, const int64_t* shape, int64_t bytes);
  void adoptNext(int64_t index, const int64_t* shape, int64_t bytes);

  Table<StateTensor> tensors_;
  int64_t maxRank_;
  Memory& memory_;
  Heap blocks_;
  /// The copies that readers are shown.
  Heap shown_;
  Held* held_;
  /// By block. The next has the shape that a call is about to give, or that a run takes as fresh.
  int64_t* shapes_;
  /// The index of the seed, or -1, and the process to which the system gave it.
  int64_t seed_ = -1;
  int32_t seedDrawnBy_ = kNoProcess;
};

}  // namespace onnx2so::runtime

/// The Library::createState of a library that has state.
extern "C" onnx2so::runtime::State* onnx2so_create_state(const onnx2so::runtime::Library& library,
                                                         onnx2so::runtime::Memory& memory,
                                                         onnx2so::runtime::Memory& host,
                                                         onnx2so::runtime::Carver& carver);
