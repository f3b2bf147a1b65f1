#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/target/target.h"
#include "runtime/cpu.h"

namespace onnx2so::codegen {

/// An extension of the instruction set, and how the runtime can tell that a machine has it.
struct CpuFeature {
  /// LLVM's name.
  std::string_view name;
  runtime::FeatureWord word;
  uint64_t bits;
  /// A regular expression that matches LLVM's name for each of its instructions. It may match more.
  const char* opcodes;
};

/// The extensions that code made for `target` may use, the oldest first.
std::vector<CpuFeature> requiredFeatures(const ir::Target& target);
/// Those of them that these object files do use.
std::vector<CpuFeature> requiredFeatures(const ir::Target& target,
                                         std::span<const std::string> objects);

bool hasAll(const ir::Target& target, std::span<const CpuFeature> features);

}  // namespace onnx2so::codegen
