#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "codegen/cuda/code.h"
#include "codegen/llvm/effort.h"
#include "ir/operation.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// What a caller must know of a compiled kernel. The sizes are expressions in symbols.
struct Kernel {
  /// One way to run it: all its `tasks` once for each of its `phases`, which pass values through a
  /// common workspace. On a GPU a task is a block, and its scratch is shared memory.
  struct Variant {
    std::string plan;
    /// For the CPU, its symbol in the object files, where it is global and hidden.
    std::string symbol{};
    /// For the GPU, one of the engine's functions, and its place among `cuda::chipsFor` the target.
    int function = -1, chip = 0;
    ir::Index tasks{}, phases = 1, scratchBytes{}, commonBytes{};
  };

  std::string name;
  /// See ir::Classification.
  std::string kind, declined{};
  /// The sizes that it takes in `dims`, in order. Most are single symbols.
  std::vector<ir::Index> symbols{};
  /// At any sizes, at most one for each chip has any tasks.
  std::vector<Variant> variants{};
  /// The arithmetic that it does, and the bytes of its operands and results.
  ir::Index flops{}, bytes{};
};

/// What the cost model expects one execution of a kernel to take, and the least that the machine's
/// arithmetic and memory allow. They are cycles of one core, or of the whole GPU.
struct Estimate {
  double cycles, limit;
};

/// A kernel on the GPU that runs one call of a loop's body for all the iterations. It has no
/// blocks at the sizes for which the loop should launch its body instead.
struct PersistentKernel {
  Kernel kernel;
  ir::Value call;
  /// Its buffers: values from before the loop, or constants, and then fields of the loop's result.
  std::vector<ir::Value> operands;
  std::vector<int> fields;
};

enum class CodeFormat : uint8_t { Object, Assembly, LlvmIr };

/// Turns fused functions into machine code. Functions of equal structure share one kernel.
class CompileEngine {
 public:
  /// `suffix` ends the kernels' names, so that those of several engines can be linked together.
  explicit CompileEngine(ir::Target target, std::string suffix = "");
  ~CompileEngine();
  CompileEngine(const CompileEngine&) = delete;
  CompileEngine& operator=(const CompileEngine&) = delete;

  /// Schedules a function that FuseOps made, for the device that it is placed on.
  /// `constants` numbers, in order, the parameters that will be constants.
  Kernel lower(const ir::Function& function, std::vector<int> constants = {});
  /// The same for the callee of a call.
  Kernel lower(const ir::Operation& call);
  /// Kernels that together do all that a loop does and may run side by side, or else none.
  std::vector<PersistentKernel> lowerLoop(const ir::Operation& loop);

  /// For a kernel that `lower` has given.
  Estimate estimate(const Kernel& kernel,
                    const std::function<int64_t(const ir::Atom&)>& sizeOf) const;

  /// Compiles all the CPU's kernels lowered so far, on every core, into the contents of a few
  /// files. The code is position-independent, and may call memcpy, memset, memmove and functions of
  /// libm.
  std::vector<std::string> emit(CodeFormat format, Effort effort = Effort::Full) const;
  /// The same for the variants of one of them, as one object file.
  std::string emitObject(const Kernel& kernel) const;

  /// The GPU's kernels as CUDA C++.
  std::string printForGpu() const;
  /// Compiles those for the target's GPUs, on every core.
  std::vector<cuda::Module> emitForGpu() const;
  cuda::Module emitForGpu(int function) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onnx2so::codegen
