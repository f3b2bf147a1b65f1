#include "codegen/library/cpu_choice.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include "codegen/library/cpu_requirements.h"
#include "codegen/llvm/cpu.h"

namespace onnx2so::codegen {
namespace {

/// x86-64-v2 is left to the baseline's code, whose vectors and schedules it has. Cascade Lake is
/// x86-64-v4 with VNNI.
std::vector<std::string> levelsOf(ir::Architecture architecture) {
  if (architecture == ir::Architecture::AArch64) return {"generic", "neoverse-n1"};
  return {"x86-64", "x86-64-v3", "x86-64-v4", "cascadelake"};
}

std::vector<ir::Target> expanded(ir::Architecture architecture, const std::string& name) {
  if (name != "portable" && name != "auto") return {targetForCpu(architecture, name)};
  std::vector<ir::Target> targets;
  if (name == "auto") targets.push_back(targetForCpu(architecture, "native"));
  for (const std::string& cpu : levelsOf(architecture)) {
    ir::Target level = targetForCpu(architecture, cpu);
    if (name == "portable" || hasAll(targets.front(), requiredFeatures(level)))
      targets.push_back(std::move(level));
  }
  return targets;
}

/// A host that LLVM does not know has the baseline's name, and features of its own.
auto identityOf(const ir::Target& target) { return std::tie(target.cpu, target.features); }

std::pair<int, size_t> capabilityOf(const ir::Target& target) {
  return {target.vectors.bytes, requiredFeatures(target).size()};
}

}  // namespace

CpuChoice::CpuChoice(ir::Architecture architecture, const std::string& names)
    : isAuto(names == "auto") {
  for (const llvm::StringRef name : llvm::split(names, ',')) {
    for (ir::Target& target : expanded(architecture, name.str())) {
      if (std::ranges::count(targets, identityOf(target), identityOf) == 0)
        targets.push_back(std::move(target));
    }
  }
  if (targets.empty()) targets.push_back(targetForCpu(architecture, names));
  // Linux may refuse a process the tile registers, on any CPU that has them.
  for (ir::Target target : std::vector(targets)) {
    if (target.architecture != ir::Architecture::X86_64 || !hasFeatures(target, "+amx-tile"))
      continue;
    target.features += (target.features.empty() ? "" : ",") + std::string(kWithoutTiles);
    target.instructions = nativeInstructions(target);
    targets.push_back(std::move(target));
  }
  std::ranges::stable_sort(targets, std::greater(), capabilityOf);
}

std::string CpuChoice::names() const {
  std::vector<std::string> all;
  for (const ir::Target& target : targets) {
    if (!target.features.ends_with(kWithoutTiles)) all.push_back(target.cpu);
  }
  return llvm::join(all, ",");
}

}  // namespace onnx2so::codegen
