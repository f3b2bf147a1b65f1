#pragma once

#include <string>
#include <vector>

#include "ir/target/target.h"

namespace onnx2so::codegen {

/// Ends the features of the twin that a choice adds for each CPU with AMX.
inline constexpr std::string_view kWithoutTiles = "-amx-int8,-amx-bf16,-amx-tile";

/// The CPUs that a library holds code for, in the order in which it tries them.
struct CpuChoice {
  /// `names` has one or more of these, with commas between. Throws CompileError for an unknown one.
  ///
  ///     portable    each level of the architecture
  ///     auto        "native", and each level that it has reached
  ///     any other   what `targetForCpu` takes
  CpuChoice(ir::Architecture architecture, const std::string& names);

  /// LLVM's names, with commas between.
  std::string names() const;

  /// The most capable first.
  std::vector<ir::Target> targets;
  /// Whether `names` was just "auto".
  bool isAuto;
};

}  // namespace onnx2so::codegen
