#include "driver/compile.h"

#include <fmt/format.h>
#include <sys/xattr.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "codegen/compile_engine.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/library/cpu_choice.h"
#include "codegen/library/library.h"
#include "codegen/library/staging.h"
#include "codegen/llvm/cpu.h"
#include "codegen/llvm/digest.h"
#include "driver/dot.h"
#include "driver/error.h"
#include "driver/files.h"
#include "driver/gpu_choice.h"
#include "driver/manifest.h"
#include "driver/options/table.h"
#include "driver/own_files.h"
#include "driver/precision/search.h"
#include "driver/reported_footprint.h"
#include "ir/kernel/transfer.h"
#include "ir/text/print.h"
#include "optimizer/passes.h"

namespace onnx2so::driver {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr const char* kCodegenStage = "codegen";

ir::Architecture architectureNamed(const std::string& name) {
  if (name.empty()) return codegen::hostArchitecture();
  for (const auto architecture : {ir::Architecture::X86_64, ir::Architecture::AArch64})
    if (name == nameOf(architecture)) return architecture;
  throw UsageError(fmt::format("the architecture must be x86_64 or aarch64, not '{}'", name));
}

codegen::CpuChoice cpusOf(const CompileOptions& options) {
  try {
    codegen::CpuChoice cpus(architectureNamed(options.architecture), options.cpu);
    const GpuChoice choice(options);
    for (ir::Target& target : cpus.targets) target.gpus = choice.gpus;
    return cpus;
  } catch (const CompileError& error) {
    throw UsageError(error.what());
  }
}

std::string libraryName(const CompileOptions& options, const fs::path& library) {
  if (options.name.empty()) return codegen::libraryNameFrom(library.stem().string());
  if (!codegen::isLibraryName(options.name))
    throw UsageError(fmt::format("'{}' cannot be a prefix in C; '{}' can", options.name,
                                 codegen::libraryNameFrom(options.name)));
  return options.name;
}

/// Where the choices for `--max-error` go, if there is such a bound.
std::optional<fs::path> newChoicesPath(const CompileOptions& options, fs::path library) {
  if (options.maxError == 0) return std::nullopt;
  fs::path file = options.choices.empty() ? library.replace_extension(".choices.json")
                                          : fs::path(options.choices);
  refuseToReplaceOthers(file, OwnFile::Choices);
  return file;
}

/// Finds what is wrong with the outputs before any time is spent on the model.
void checkOutputs(const ModelSource& model, const fs::path& library,
                  const std::optional<fs::path>& choices) {
  if (library == headerPath(library))
    throw UsageError("the library's name may not end in .h, which is the header's");
  const auto isChoices = [&](const fs::path& output) {
    return choices && fs::weakly_canonical(fs::absolute(*choices)) ==
                          fs::weakly_canonical(fs::absolute(output));
  };
  if (isChoices(library) || isChoices(headerPath(library)))
    throw UsageError("the choices need a file of their own");
  for (const fs::path& output : {library, headerPath(library), choices.value_or(library)}) {
    if (const auto* file = std::get_if<fs::path>(&model)) refuseToOverwrite(*file, output);
    const codegen::Staging trial(output);
  }
}

/// A library's callers go by these names. ONNX always has them, but IR text need not.
void checkNames(const ir::Module& module) {
  const ir::Region& body = module.main->body;
  std::set<std::string> inputs(module.inputNames.begin(), module.inputNames.end());
  inputs.erase("");
  const auto outputs = std::ssize(module.outputNames) - std::ranges::count(module.outputNames, "");
  if (inputs.size() == body.parameters.size() && outputs == std::ssize(body.results)) return;
  CompileError error("each input needs a name of its own, and each output a name");
  error.details = {R"(help: write %0: f32[4] as "x", and return %1 as "y")"};
  throw error;
}

void finishStage(const char* stage, const ir::Module& module, Clock::time_point start,
                 const CompileOptions& options) {
  const std::chrono::duration<double> time = Clock::now() - start;
  if (options.afterStage) options.afterStage(stage, module, time.count());
}

struct Optimized {
  ir::Module module;
  std::vector<LeftOut> leftOut;
};

ir::Module importFor(const ir::Target& target, const ModelSource& model,
                     const CompileOptions& options) {
  requireTargetFor(patternsOf(options.offload), target);
  const Clock::time_point start = Clock::now();
  frontend::ImportOptions import = options.import;
  import.prefersParallelForms = !target.gpus.empty();
  // To a GPU they would have to be copied in each run.
  import.keepsDefaults = import.keepsDefaults && target.gpus.empty();
  ir::Module module = moduleOf(model, import);
  finishStage(kImportStage, module, start, options);
  return module;
}

/// Sets the precisions of the nodes, from the samples or from a file.
void choosePrecisions(const ir::Module& imported, CompileOptions& options) {
  if (options.maxError > 0) {
    options.precisionsOfNodes = searchPrecisions(imported, options);
  } else if (!options.choices.empty()) {
    options.precisionsOfNodes = readChoices(options.choices);
    checkChoices(options.precisionsOfNodes, imported);
  }
}

Optimized runPasses(const ir::Module& module, const CompileOptions& options,
                    transform::PassContext context) {
  const std::vector<ir::Pattern> patterns = patternsOf(options.offload);
  Optimized optimized;
  context.afterPass = [&](const std::string& pass, const ir::Module& result, double seconds) {
    if (pass == "MergeCompositeFunctions") optimized.leftOut = leftOutOf(result, patterns);
    if (options.afterStage) options.afterStage(pass, result, seconds);
  };
  optimized.module = transform::pipeline(patterns)(module, context);
  return optimized;
}

Optimized importAndOptimize(const ModelSource& model, CompileOptions options) {
  const ir::Module imported = importFor(passContextOf(options).target, model, options);
  choosePrecisions(imported, options);
  return runPasses(imported, options, passContextOf(options));
}

std::string kernelsAsText(const ir::Module& module, const ir::Target& target, Listing listing) {
  codegen::CompileEngine engine(target);
  ir::forEachOperation(module.main->body, [&](const ir::Operation& op) {
    const auto* call = op.as<ir::Call>();
    if (call != nullptr && call->callee->isKernel && !isTransfer(*call->callee)) engine.lower(op);
    if (op.is<ir::Loop>()) engine.lowerLoop(op);
  });
  if (listing == Listing::Cuda) return engine.printForGpu();
  const auto format =
      listing == Listing::Llvm ? codegen::CodeFormat::LlvmIr : codegen::CodeFormat::Assembly;
  return fmt::to_string(fmt::join(engine.emit(format), "\n"));
}

/// Lets Python find the model, to compile a variant. An attribute of the file is no part of its
/// bytes, so builds stay reproducible, and a copy tells nobody the path. Not every file system has
/// them, and nothing else depends on it.
void noteSource(const fs::path& library, const fs::path& model) {
  const std::string path = fs::absolute(model);
  setxattr(library.c_str(), "user.onnx2so.source", path.data(), path.size(), 0);
}

}  // namespace

std::vector<std::string> stageNames(const CompileOptions& options) {
  std::vector<std::string> names = transform::pipeline(patternsOf(options.offload)).names();
  names.insert(names.begin(), kImportStage);
  names.emplace_back(kCodegenStage);
  return names;
}

ir::Module moduleOf(const ModelSource& model, const frontend::ImportOptions& options) {
  const auto asItIs = [&](const ir::Module& module) {
    const auto isSet = [&](const CompileOption& row) { return row.isSetIn({.import = options}); };
    if (std::ranges::any_of(compileOptionTable(), isSet))
      throw UsageError("the options that change a model must be given when it is imported");
    return module;
  };
  const auto imported = [&](const auto& source) { return frontend::importModel(source, options); };
  return std::visit(ir::Overloaded{asItIs, imported}, model);
}

transform::PassContext passContextOf(const CompileOptions& options) {
  if (options.level < 0 || options.level > 3)
    throw UsageError(fmt::format("the optimisation level must be 0 to 3, not {}", options.level));
  const std::vector<std::string> optional = transform::pipeline().optionalNames();
  for (const std::string& name : options.disabledPasses)
    if (std::ranges::find(optional, name) == optional.end())
      throw UsageError(fmt::format("'{}' is not a pass that can be disabled; those are {}", name,
                                   fmt::join(optional, ", ")));
  checkErrorOptions(options);
  return {.level = options.level,
          .target = cpusOf(options).targets.front(),
          .disabled = options.disabledPasses,
          .afterPass = options.afterStage,
          .precision = GpuChoice(options).precision,
          .precisionsOfNodes = precisionsOfNodes(options),
          .weightBits = weightBitsOf(options)};
}

std::vector<codegen::ServedCpus> compile(const ModelSource& model, const fs::path& library,
                                         const CompileOptions& options) {
  transform::PassContext context = passContextOf(options);
  const std::string name = libraryName(options, library);
  const std::optional<fs::path> newChoices = newChoicesPath(options, library);
  checkOutputs(model, library, newChoices);
  if (!context.target.gpus.empty()) codegen::cuda::requireToolkit(context.target.gpus);
  if (const auto* given = std::get_if<ir::Module>(&model)) checkNames(*given);
  codegen::Digest digest;
  Provenance provenance;
  CompileOptions watched = options;
  watched.import.onSource = [&](const std::string& location, std::span<const std::byte> bytes) {
    digest.add(bytes);
    if (!location.empty()) provenance.dataFiles.push_back(location);
  };
  watched.import.onAssumptions = [&](const auto& assumed) {
    provenance.assumptions = assumed;
    if (options.import.onAssumptions) options.import.onAssumptions(assumed);
  };
  // A model that is at fault is reported first, since it would replace nothing.
  watched.afterStage = [&](const std::string& stage, const ir::Module& result, double seconds) {
    if (stage == kImportStage) refuseToReplaceOthers(headerPath(library), OwnFile::Header);
    if (options.afterStage) options.afterStage(stage, result, seconds);
  };
  const codegen::CpuChoice cpus = cpusOf(options);
  std::optional<ir::Module> imported = importFor(context.target, model, watched);
  provenance.hash = digest.text();
  choosePrecisions(*imported, watched);
  context.precisionsOfNodes = precisionsOfNodes(watched);
  const Optimized first = runPasses(*imported, watched, context);
  // It may hold much memory that the first module does not share.
  if (cpus.isAuto || cpus.targets.size() == 1) imported.reset();

  const Clock::time_point start = Clock::now();
  const auto optimizeFor = [&](const ir::Target& cpu) -> codegen::OptimizedModel {
    transform::PassContext own = context;
    own.target = cpu;
    const bool isFirst = cpu.cpu == context.target.cpu && cpu.features == context.target.features;
    const auto [module, leftOut] =
        isFirst ? first : runPasses(imported.value(), {.offload = options.offload}, own);
    const analysis::Footprint footprint = reportedFootprint(module);
    return {module,
            manifestOf(model, provenance, watched, cpus.names(), cpu, module, footprint, leftOut),
            footprint.dims};
  };
  const codegen::LibraryEntry entry{name, optimizeFor, provenance.assumptions.outputsSizedByNames};
  std::vector<codegen::ServedCpus> served = codegen::writeLibrary(
      {&entry, 1}, {cpus.targets, cpus.isAuto, options.import.onNote}, library);
  if (newChoices) writeChoices(*newChoices, watched.precisionsOfNodes);
  const auto* file = std::get_if<fs::path>(&model);
  if (file != nullptr && !provenance.assumptions.empty()) noteSource(library, *file);
  finishStage(kCodegenStage, first.module, start, options);
  return served;
}

fs::path headerPath(fs::path library) { return library.replace_extension(".h"); }

ir::Module optimize(const ModelSource& model, const CompileOptions& options) {
  return importAndOptimize(model, options).module;
}

std::string emit(const ModelSource& model, Listing listing, const CompileOptions& options) {
  const transform::PassContext context = passContextOf(options);
  if (listing == Listing::Cuda && context.target.gpus.empty())
    throw UsageError("only the target 'cuda' has kernels in CUDA C++");
  const auto [module, leftOut] = importAndOptimize(model, options);
  if (listing == Listing::Dot) return toDot(module, leftOut);
  if (listing == Listing::Ir || listing == Listing::IrOutline)
    return ir::toString(module, {.elideConstants = listing == Listing::IrOutline});
  const Clock::time_point start = Clock::now();
  std::string text = kernelsAsText(module, context.target, listing);
  finishStage(kCodegenStage, module, start, options);
  return text;
}

}  // namespace onnx2so::driver
