#pragma once

#include <string>
#include <vector>

#include "ir/target.h"

namespace onnx2so::codegen {

/// The CPUs that a library holds code for, in the order in which it tries them.
struct CpuChoice {
  /// `names` has one or more of these, with commas between. Throws CompileError for an unknown one.
  ///
  ///     portable    each level of the architecture
  ///     auto        "native", and each level that it has reached
  ///     any other   what `targetForCpu` takes
  CpuChoice(ir::Architecture architecture, const std::string& names);

  /// The one whose costs the passes weigh, since all share one plan of weights: for "auto" the
  /// first, which then runs just as it would alone, and otherwise the middle one.
  const ir::Target& typical() const { return targets[isAuto ? 0 : targets.size() / 2]; }
  /// LLVM's names, with commas between.
  std::string names() const;

  /// The most capable first.
  std::vector<ir::Target> targets;
  /// Whether `names` was just "auto".
  bool isAuto;
};

}  // namespace onnx2so::codegen
