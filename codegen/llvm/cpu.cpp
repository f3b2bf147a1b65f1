#include "codegen/llvm/cpu.h"

#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <mutex>

#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

using ir::Architecture;

llvm::Triple tripleOf(Architecture architecture) {
  return llvm::Triple(architecture == Architecture::X86_64 ? "x86_64-unknown-linux-gnu"
                                                           : "aarch64-unknown-linux-gnu");
}

const llvm::Target& backEndOf(Architecture architecture) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeX86Disassembler();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeAArch64AsmParser();
    LLVMInitializeAArch64Disassembler();
  });
  std::string error;
  const llvm::Target* backEnd = llvm::TargetRegistry::lookupTarget(tripleOf(architecture), error);
  if (backEnd == nullptr) throw InternalError(error);
  return *backEnd;
}

/// A virtual machine may hide features that its CPU's name implies, so each is stated.
std::string hostFeatures() {
  std::vector<std::string> features;
  for (const auto& [name, present] : llvm::sys::getHostCPUFeatures()) {
    features.push_back((present ? "+" : "-") + name.str());
  }
  std::ranges::sort(features);
  return llvm::join(features, ",");
}

std::unique_ptr<llvm::MCSubtargetInfo> describe(const ir::Target& target) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      backEndOf(target.architecture)
          .createMCSubtargetInfo(tripleOf(target.architecture), target.cpu, target.features));
}

struct CoreFamily {
  std::string_view names;
  /// In KiB. L3 is that of a server's chip, over its cores.
  int64_t l1, l2, l3;
};

/// A CPU that is not here, such as a level of x86-64, has the defaults of ir::Caches.
constexpr CoreFamily kCoreFamilies[] = {
    {"sandybridge ivybridge haswell broadwell skylake", 32, 256, 2560},
    {"skx skylake-avx512 cascadelake cooperlake", 32, 1024, 1408},
    {"x86-64-v4", 32, 1024, 3072},
    {"icelake-client rocketlake", 48, 512, 2048},
    {"icelake-server", 48, 1280, 1536},
    {"tigerlake alderlake", 48, 1280, 3072},
    {"raptorlake meteorlake sapphirerapids", 48, 2048, 1920},
    {"emeraldrapids graniterapids", 48, 2048, 4096},
    {"znver1", 32, 512, 2048},
    {"znver2 znver3", 32, 512, 4096},
    {"znver4", 32, 1024, 4096},
    {"znver5", 48, 1024, 4096},
    {"neoverse-n1 neoverse-n2 neoverse-v1", 64, 1024, 512},
    {"neoverse-v2 grace", 64, 1024, 1536},
};

ir::Caches cachesOf(const std::string& cpu) {
  for (const auto& [names, l1, l2, l3] : kCoreFamilies) {
    if (llvm::is_contained(llvm::split(names, ' '), cpu)) return {l1 << 10, l2 << 10, l3 << 10};
  }
  return {};
}

}  // namespace

std::string llvmVersion() {
  unsigned major = 0, minor = 0, patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  return llvm::VersionTuple(major, minor, patch).getAsString();
}

Architecture hostArchitecture() {
  const bool isArm = llvm::Triple(llvm::sys::getProcessTriple()).isAArch64();
  return isArm ? Architecture::AArch64 : Architecture::X86_64;
}

ir::Target targetForCpu(Architecture architecture, const std::string& name) {
  const bool isX86 = architecture == Architecture::X86_64;
  ir::Target target{.architecture = architecture, .cpu = isX86 ? "x86-64" : "generic"};
  if (name != "native") {
    const bool isKnown = describe(target)->isCPUStringValid(name);
    if (isKnown) target.cpu = name;
    if (!isKnown || (isX86 && !describe(target)->checkFeatures("+64bit"))) {
      throw CompileError("'" + name + "' is not a CPU of " +
                         tripleOf(architecture).getArchName().str());
    }
  } else if (architecture == hostArchitecture()) {
    if (llvm::sys::getHostCPUName() != "generic") target.cpu = llvm::sys::getHostCPUName();
    target.features = hostFeatures();
  }

  const auto cpu = describe(target);
  const bool hasAvx512 = isX86 && cpu->checkFeatures("+avx512f,+avx512vl,+avx512bw,+avx512dq");
  target.vectors = {.bytes = hasAvx512                             ? 64
                             : isX86 && cpu->checkFeatures("+avx") ? 32
                                                                   : 16,
                    .registers = hasAvx512 || !isX86 ? 32 : 16,
                    .isSplit = target.cpu == "znver1" || (hasAvx512 && target.cpu == "znver4"),
                    .convertsHalves = !isX86 || cpu->checkFeatures("+f16c")};
  target.caches = cachesOf(target.cpu);
  target.instructions = nativeInstructions(target);
  return target;
}

std::vector<const ir::Instruction*> nativeInstructions(const ir::Target& target) {
  const auto cpu = describe(target);
  std::vector<const ir::Instruction*> rows;
  for (const ir::Instruction* row : instructionsOf(target.architecture)) {
    const llvm::StringRef features = row->features;
    // Of x86's extensions for multiplying, only AVX-512's own have forms of 512 bits.
    const bool isTooNarrow = target.vectors.bytes == 64 && features.starts_with("+avxvnni");
    if (features.empty() || (cpu->checkFeatures(features) && !isTooNarrow)) rows.push_back(row);
  }
  return rows;
}

bool hasFeatures(const ir::Target& target, const char* features) {
  return describe(target)->checkFeatures(features);
}

std::unique_ptr<llvm::TargetMachine> createTargetMachine(const ir::Target& target) {
  llvm::TargetOptions options;
  options.FunctionSections = true;
  return std::unique_ptr<llvm::TargetMachine>(
      backEndOf(target.architecture)
          .createTargetMachine(tripleOf(target.architecture), target.cpu, target.features, options,
                               llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

}  // namespace onnx2so::codegen
