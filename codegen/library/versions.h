// A library holds a version of its models for each of several CPUs: kernels, and a plan for each
// entry, over one store of weights. The runtime takes the first whose instructions the machine has.
#pragma once

#include <string>
#include <vector>

#include "codegen/library/elf_object.h"
#include "codegen/library/library.h"
#include "codegen/library/plan_writer.h"

namespace onnx2so::codegen {

struct Versions {
  /// By entry, the module of the first CPU.
  std::vector<ir::Module> modules;
  /// The entries' plans, and the GPU's code if there is any.
  std::vector<DataObject> data;
  /// Object files.
  std::vector<std::string> kernels;
  std::vector<ServedCpus> served;
};

std::string planSymbol(size_t entry, size_t version);

/// A CPU that has every instruction of an earlier version gets none, since it would never reach its
/// own. Any other has the passes run for it too. If it then wants weights that the store lacks, the
/// cost model decides whether it gets them, or schedules an earlier CPU's module instead.
Versions compileVersions(std::span<const LibraryEntry> entries, const LibraryOptions& options,
                         Stores& shared);

}  // namespace onnx2so::codegen
