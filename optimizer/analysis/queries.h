#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/module.h"

/// What a user of the passes may ask of a module.
namespace onnx2so::analysis {

/// How many operations of each kind are written in the module: in every function and region, and
/// once however often they run.
std::map<std::string, int64_t> operationCounts(const ir::Module& module);

/// The size of the constants as their layouts store them, with any padding.
int64_t constantBytes(const ir::Module& module);

/// For each call of a kernel in `main`, the names of the model's nodes that it computes.
std::vector<std::vector<std::string>> kernelNodes(const ir::Module& module);

}  // namespace onnx2so::analysis
