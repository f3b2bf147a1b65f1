#include "codegen/llvm/machine_code.h"

#include <llvm/Analysis/CGSCCPassManager.h>
#include <llvm/Analysis/LoopAnalysisManager.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include "codegen/llvm/cpu.h"
#include "codegen/llvm/kernel_emitter.h"
#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

/// Schedules have done the vectorising, unrolling and hoisting, so only tidying is left.
constexpr const char* kPasses = "function(mem2reg,early-cse,instsimplify,simplifycfg,adce)";

void optimize(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kPasses));
  passes.run(module, modules);
}

/// What Effort::Quick leaves out, by LLVM's names. The first two take nearly a third of LLVM's
/// time, and schedules have done most of the work of all. The instruction scheduler is worth its
/// time.
constexpr llvm::StringRef kCostlyPasses[] = {"loop-reduce",
                                             "canon-freeze",
                                             "consthoist",
                                             "codegenprepare",
                                             "machine-cse",
                                             "machine-sink",
                                             "peephole-opt",
                                             "lrshrink",
                                             "machine-cp",
                                             "machinelicm",
                                             "x86-execution-domain-fix",
                                             "break-false-deps"};

/// LLVM has only options of the whole process to turn these passes off, so they are dropped here.
class CodeGenerator final : public llvm::legacy::PassManager {
 public:
  explicit CodeGenerator(Effort effort) : effort_(effort) {}

  void add(llvm::Pass* given) override {
    std::unique_ptr<llvm::Pass> pass(given);
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (effort_ == Effort::Quick && info != nullptr &&
        llvm::is_contained(kCostlyPasses, info->getPassArgument()))
      return;
    PassManager::add(pass.release());
  }

 private:
  Effort effort_;
};

}  // namespace

std::string compilePrograms(std::span<const NamedProgram> programs, const ir::Target& target,
                            CodeFormat format, Effort effort) {
  const std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(target);
  llvm::LLVMContext context;
  llvm::Module module("kernels", context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  for (const auto& [name, program, symbols] : programs)
    emitKernel(*program, name, symbols, target, module);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (llvm::verifyModule(module, &stream)) throw InternalError(text.str().str());
  optimize(module, *machine);
  if (format == CodeFormat::LlvmIr) {
    stream << module;
  } else {
    CodeGenerator passes(effort);
    const auto kind = format == CodeFormat::Object ? llvm::CodeGenFileType::ObjectFile
                                                   : llvm::CodeGenFileType::AssemblyFile;
    const bool unsupported = machine->addPassesToEmitFile(passes, stream, nullptr, kind);
    ONNX2SO_CHECK(!unsupported);
    passes.run(module);
  }
  return text.str().str();
}

}  // namespace onnx2so::codegen
