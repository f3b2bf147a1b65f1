// The constant data that tells the runtime how to run a model. The compiler writes these structs
// into the library that holds the runtime, so the two always agree, and the format is internal.
//
// A plan refers to two arrays of the context:
//
//   dims    int64 values: constants, the inputs' symbols, what instructions compute from those
//           (shapes, sizes, task counts, conditions), loop counters and sizes that a run finds
//   slots   pointers to storage: blocks of the heap, which come first, blocks of the host, and then
//           inputs, outputs, weights, the arena's buffers and rows of stacks
//
// If the plan has a device, all storage is there but for the host's blocks and some weights.
#pragma once

#include "runtime/cpu.h"
#include "runtime/onnx2so.h"
#include "runtime/support.h"

namespace onnx2so::runtime {

using DimId = int32_t;
using SlotId = int32_t;
using StepId = int32_t;

constexpr DimId kNoDim = -1;
constexpr SlotId kNoSlot = -1;
constexpr int32_t kNoAxis = -1;
/// The `most` of a symbol that nothing bounds.
constexpr int64_t kUnbounded = INT32_MAX;

/// Division and remainder round down, and give 0 for a divisor of 0. Broadcast gives `b` if `a` is
/// 1, and otherwise `a`. FloatDiv divides in float32 by a positive `b`, and then rounds down.
enum class Opcode : int32_t { Add, Mul, FloorDiv, Mod, Min, Max, Broadcast, FloatDiv };

struct Instruction {
  Opcode opcode;
  DimId result;
  DimId a;
  DimId b;
};

/// A dimension that the caller chooses. Its name is in the input's description.
struct Symbol {
  DimId dim;
  int32_t input;  ///< Where it first occurs.
  int32_t axis;
  int64_t least;
  int64_t most;
  /// Whether the shape of some state that grows depends on it.
  bool sizesState;
};

/// An input or output. An output whose size depends on data is on the heap. Its `shape` has kNoDim
/// for some sizes, and its `finalShape` and `bytes` hold only once a run has ended.
struct Port {
  onnx2so_tensor_info info;
  Table<DimId> shape;
  DimId bytes;
  SlotId slot;
  Table<DimId> finalShape;

  bool dependsOnData() const { return finalShape.size != 0; }
};

/// An input or output as the caller sees it. A sequence or an optional is several of the plan's.
struct ModelPort {
  onnx2so_tensor_info info;
  int64_t first;
  int64_t elementBytes;
};

/// A tensor that a context keeps. All the entries of a library share it.
struct StateTensor {
  enum class Kind : int32_t {
    /// A run computes it from its last value.
    Recurrent,
    /// Caches that stay in place. A run adds to the end of the first, and writes each row of the
    /// second at a position of its own.
    Appended,
    Updated,
    /// No run both reads and writes it, as with an encoder's output.
    Handed,
    /// Of the random operators: the number of runs, and a uint64 that a reset keeps.
    Runs,
    Seed,
  };

  onnx2so_tensor_info info;
  int64_t elementBytes;
  Kind kind;
  /// That of a cache's positions, which is stored outermost, and that of the batch. Or kNoAxis.
  int32_t lengthAxis;
  int32_t batchAxis;

  bool isCache() const { return kind == Kind::Appended || kind == Kind::Updated; }
};

/// What a plan does with a StateTensor, for which it has an input and an output.
struct StateUse {
  enum class Access : int32_t {
    /// The output is another block.
    Replaces,
    /// The same, and the input only stands in its place.
    Overwrites,
    /// The output is the input, which the run may add to or update.
    InPlace,
    /// The same, and the run changes nothing.
    Keeps,
    /// The same, and another entry must have given it a value.
    Needs,
  };

  int32_t index;
  Access access;
  int32_t lengthAxis;
  /// If it is positive, only so many of the output's last positions are kept.
  int32_t window;
  /// For the record of an Update, or kNoSlot.
  SlotId undo;
  DimId undoBytes;
};

class Runner;
template <typename Tensor>
struct TensorArray;

/// What the caller sees of a model that takes or gives strings; see "runtime/string_ports.h".
struct StringPorts {
  /// Only this refers to these, so that other libraries lack their code.
  onnx2so_status (*prepare)(Runner& runner, TensorArray<const onnx2so_tensor> inputs,
                            TensorArray<onnx2so_tensor> outputs, size_t* workspace);
  onnx2so_status (*run)(Runner& runner, TensorArray<const onnx2so_tensor> inputs,
                        TensorArray<onnx2so_tensor> outputs);
  /// Here `first` counts the plan's model ports.
  Table<ModelPort> inputs;
  Table<ModelPort> outputs;
};

/// A part of the arena. It starts where the highest of the buffers below it ends.
struct Buffer {
  Table<int32_t> below;  ///< Earlier entries of `Plan::buffers`.
  DimId bytes;
  SlotId slot;
};

struct Weight {
  int64_t offset;  ///< From the start of the library's weights.
  SlotId slot;
  bool isOnHost;
};

/// Runs the tasks [firstTask, endTask) of one phase, which are independent of each other and of how
/// they are grouped. `buffers` holds the operands, the results, and an area that all threads and
/// phases have in common. `dims` ends with the phase. `scratch` is the calling thread's. If
/// `isResumed` is 1 it is as that thread's last call left it, which was for the same phase. Both
/// areas are aligned to kAlignment. Returns nonzero if an index computed from data was out of
/// range.
using KernelFunction = int32_t (*)(void* const* buffers, const int64_t* dims, void* scratch,
                                   int64_t firstTask, int64_t endTask, int64_t isResumed);

constexpr int64_t kMaxTasks = INT32_MAX;

struct Backend;
struct DeviceCode;

/// One way to run a kernel: all its `tasks` once for each of its `phases`. On a device a task is a
/// block, and `function` stands for `kernel`.
struct Variant {
  KernelFunction kernel;
  int32_t function;
  DimId tasks;
  DimId phases;
  DimId scratchBytes;
  DimId commonBytes;
  /// For profilers.
  const char* plan;
};

/// Runs the variant that has tasks at the present sizes and, on a device, is for its chip. Or has
/// `backend` run `region` in its place; see "runtime/offload.h".
struct KernelCall {
  Table<Variant> variants;
  Table<SlotId> buffers;
  Table<DimId> dims;
  Table<DimId> resultBytes;
  /// Whether the tasks or the size of an area are known only during the run.
  bool isSizedLate;
  bool isOnDevice;
  /// Its place in its wave. Unless that is 0, it may run beside the wave's earlier calls.
  int32_t position;
  const Backend* backend;
  const void* region;
};

struct Copy {
  SlotId from;
  SlotId to;
  DimId bytes;
};

/// Copies to `offset` in `to`. A block of the heap grows for it, and keeps what lies before that.
struct Append {
  SlotId from;
  SlotId to;
  DimId offset;
  DimId bytes;
  /// Whether, on a device, it may run beside the earlier steps of the present wave.
  int32_t joinsWave;
};

/// Writes into a cache in place; see RowWrite in "runtime/memory.h".
struct Update {
  SlotId cache, fresh, starts, undo;
  DimId before, after, rows, tokens, itemBytes;
  int32_t wraps;
};

/// Throughout a run, `slot` points `offset` bytes into `state`.
struct Tail {
  SlotId slot;
  SlotId state;
  DimId offset;
};

/// Fails the run if its condition is negative.
struct Check {
  const char* message;
  DimId condition;
};

/// Makes a block of the heap or of the host large enough. What it held is lost.
struct Reserve {
  SlotId slot;
  DimId bytes;
};

/// Gives `symbol` the int64 in `slot` or, with kNoSlot, that of `value`. Fails the run if that is
/// out of range.
struct Binding {
  const char* message;
  int64_t least;
  int64_t most;
  SlotId slot;
  DimId value;
  DimId symbol;
};

/// Goes to `otherwise` if the Bool in `condition` is false.
struct Branch {
  SlotId condition;
  StepId otherwise;
};

/// Goes to `target` if each of some consecutive calls has a variant that can run.
struct Shortcut {
  int32_t firstCall;
  int32_t callCount;
  StepId target;
};

/// An iteration reads `current` and writes `next`, and then the two slots swap. When the loop ends,
/// the last value is in `current`, and slots that are not on the heap have their own storage back.
/// For a value that stays where it is, the two are one slot.
struct Carried {
  SlotId current;
  SlotId next;
  DimId bytes;
};

/// During iteration i, `row` points at the i-th row of `whole`, which grows if it is on the heap.
struct Stack {
  SlotId whole;
  SlotId row;
  DimId rowBytes;
};

/// A carried value that is stacked too. `current` points at `first`, and after each iteration at
/// the `row` that the iteration has written.
struct Chained {
  SlotId first;
  SlotId current;
  SlotId row;
};

struct Loop {
  Table<Carried> carried;
  Table<Chained> chained;
  Table<Stack> stacks;
  DimId counter;
  DimId trips;
  SlotId condition;  ///< A Bool that ends the loop when it is false, or kNoSlot.
  StepId body;
  StepId exit;
};

enum class StepKind : int32_t {
  Kernel,
  Copy,
  Append,
  Update,
  Compute,  ///< Evaluates instructions that depend on more than the inputs' shapes.
  Check,
  Reserve,
  Bind,
  Branch,
  Jump,
  Shortcut,
  EnterLoop,
  NextIteration,
};

struct Step {
  StepKind kind;
  int32_t index;  ///< Into the plan's table for the kind. For a jump, the step to go to.
};

/// What only profilers and error messages need of a step.
struct StepNotes {
  const char* name;
  Table<const char*> nodeNames;
  Table<const char*> nodeTypes;
  /// What it means if a kernel fails.
  const char* fault;
  DimId flops;
  DimId bytes;
  /// As onnx2so_step_info has them. `plan` covers all the variants.
  const char* kernelKind;
  const char* plan;
  const char* declined;
};

/// The kernels may run only if the processor's `word` has all of `bits`.
struct CpuRequirement {
  const char* message;
  uint64_t bits;
  FeatureWord word;
};

struct Plan {
  const char* name;
  const char* manifest;
  onnx2so_metadata metadata;
  Table<CpuRequirement> cpuRequirements;
  /// The plan of the same model and weights for a lesser CPU, or null.
  const Plan* fallback;
  Table<Port> inputs;
  Table<Port> outputs;
  // All are empty if the model has only tensors and no state, and so has the ports above.
  Table<ModelPort> modelInputs;
  Table<ModelPort> modelOutputs;
  Table<StateUse> state;  ///< For the last of the inputs, and the last of the outputs.
  /// How many of the model's inputs, the last ones, a call may leave out.
  int64_t defaultCount;
  /// Null if no input or output holds strings.
  const StringPorts* strings;

  Table<int64_t> initialDims;
  Table<Symbol> symbols;
  // These run whenever the inputs' shapes change.
  Table<Instruction> shapeProgram;
  Table<Check> shapeChecks;

  int64_t slotCount;
  int64_t heapSlots;
  Table<Buffer> buffers;
  Table<Tail> tails;
  Table<Weight> weights;

  Table<Step> steps;
  Table<StepNotes> notes;  ///< One for each step.
  Table<KernelCall> calls;
  Table<Copy> copies;
  Table<Append> appends;
  Table<Update> updates;
  Table<Table<Instruction>> computations;
  Table<Check> checks;
  Table<Reserve> reserves;
  Table<Binding> bindings;
  Table<Branch> branches;
  Table<Shortcut> shortcuts;
  Table<Loop> loops;

  /// Null if all runs on the CPU.
  const DeviceCode* device;
  int64_t hostSlots;

  /// Whether its copies and appends are the device's kernels, as none has an end on the host.
  bool copiesByKernels() const {
    return hostSlots == 0 && copies.size + appends.size + loops.size != 0;
  }
  bool hasModelPorts() const { return modelInputs.size + modelOutputs.size + state.size != 0; }
  bool isState(int64_t input) const { return input >= inputs.size - state.size; }
  /// The input and the output of `state[index]`.
  int64_t inputOfState(int64_t index) const { return inputs.size - state.size + index; }
  int64_t outputOfState(int64_t index) const { return outputs.size - state.size + index; }
  bool isOnHeap(SlotId slot) const { return slot < heapSlots; }
  bool isHostBlock(SlotId slot) const { return !isOnHeap(slot) && slot < heapSlots + hostSlots; }
};

/// A model of the library.
struct Entry {
  /// That of the first CPU.
  const Plan* plan;
  onnx2so_entry_fn api;
  /// If the call's input `selector`, a Bool, is false, the entry `otherwise` runs in its place. The
  /// two take and give the same tensors.
  int32_t selector;
  int32_t otherwise;
};

constexpr int32_t kNoSelector = -1;

constexpr int64_t kMaxEntries = 16;

class Memory;
class State;
struct WeightsFile;

/// Only this refers to the code for state and for a file of weights, so other libraries lack it.
struct Library {
  Table<Entry> entries;
  Table<StateTensor> state;
  /// Null if there is no state. Gives null if `carver` only measures.
  State* (*createState)(const Library& library, Memory& memory, Memory& host, Carver& carver);
  const char* weights;
  /// Unless it is null, the weights are there instead.
  const WeightsFile* weightsFile;
};

}  // namespace onnx2so::runtime

/// The library that this runtime is part of.
extern "C" __attribute__((visibility("hidden"))) const onnx2so::runtime::Library onnx2so_library;
