// A library holds a variant of the model for each of several CPUs: a plan and its kernels, over
// weights that all share. The runtime takes the first whose instructions the machine has.
#pragma once

#include <string>
#include <vector>

#include "codegen/library/elf_object.h"
#include "codegen/library/library.h"
#include "codegen/library/weights.h"

namespace onnx2so::codegen {

struct Variants {
  /// The plans, and the GPU's code if there is any.
  std::vector<DataObject> data;
  /// Object files.
  std::vector<std::string> kernels;
  std::vector<ServedCpus> served;
};

/// Those for `target` and the options' fallbacks. A fallback that has every instruction of an
/// earlier variant gets none, since it would never reach its own.
Variants compileVariants(const ir::Module& module, const ir::Target& target,
                         const LibraryOptions& options, Weights& weights);

}  // namespace onnx2so::codegen
