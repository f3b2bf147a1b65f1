// From a library's models to the modules of its entries.
#pragma once

#include <span>
#include <vector>

#include "driver/compile.h"
#include "driver/manifest.h"
#include "frontend/entries.h"

namespace onnx2so::driver {

struct Entry {
  /// That of its model, with "_first" for a merged decoder's first step. It may be empty.
  std::string name;
  frontend::ImportedEntry imported;
  Provenance provenance;
};

std::vector<Entry> importEntries(std::span<const NamedModel> models,
                                 const frontend::ImportOptions& options);

struct Optimized {
  ir::Module module;
  std::vector<LeftOut> leftOut;
};

/// Runs the passes on each, and has a table read the packed weights of another where they are
/// equal.
std::vector<Optimized> optimizeEntries(std::span<const Entry> entries,
                                       const CompileOptions& options,
                                       transform::PassContext context);

}  // namespace onnx2so::driver
