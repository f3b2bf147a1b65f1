#pragma once

#include <string>
#include <vector>

#include "codegen/compile_engine.h"
#include "codegen/library/library.h"

namespace onnx2so::codegen {

/// What the cost model expects of one run of a model, at its typical sizes. Both sides of a branch
/// count.
class RunEstimate {
 public:
  RunEstimate(const OptimizedModel& model, CompileEngine& engine);

  double cycles() const { return cycles_; }
  /// A sentence on each kernel that takes over a tenth of the run, at under a tenth of the
  /// machine's limit. A serial program has no such limit, and a kernel of under a million cycles
  /// does no harm.
  std::vector<std::string> slowKernels() const;

 private:
  /// All the calls of one kernel.
  struct Total {
    Kernel kernel;
    const ir::Function* callee;
    Estimate estimate{};
  };

  std::vector<Total> totals_;
  double cycles_ = 0;
};

}  // namespace onnx2so::codegen
