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
  target.vectorBytes = hasAvx512 ? 64 : isX86 && cpu->checkFeatures("+avx") ? 32 : 16;
  target.vectorRegisters = hasAvx512 || !isX86 ? 32 : 16;
  target.splitsVectors = target.cpu == "znver1" || (hasAvx512 && target.cpu == "znver4");
  target.hasFusedMultiplyAdd = !isX86 || cpu->checkFeatures("+fma");
  target.widensHalves = !isX86 || cpu->checkFeatures("+f16c");
  if (isX86 && cpu->checkFeatures(hasAvx512 ? "+avx512vnni" : "+avxvnni")) {
    target.byteDot = ir::ByteDot::UnsignedBySigned;
  } else if (isX86 && cpu->checkFeatures("+avx2")) {
    target.byteDot = ir::ByteDot::SaturatingPairs;
  } else if (!isX86 && cpu->checkFeatures("+dotprod")) {
    target.byteDot = ir::ByteDot::SignedBySigned;
  }
  if (hasAvx512) target.l2Bytes = int64_t{1024} * 1024;
  return target;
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
