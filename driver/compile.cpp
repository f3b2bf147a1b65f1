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
#include "driver/dot.h"
#include "driver/entries.h"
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
void checkOutputs(std::span<const NamedModel> models, const fs::path& library,
                  const std::optional<fs::path>& choices, bool hasExternalWeights) {
  const fs::path weights = hasExternalWeights ? codegen::weightsPath(library) : library;
  if (hasExternalWeights && weights == library)
    throw UsageError("the library's name may not end in .weights, which is that of its weights");
  if (hasExternalWeights) refuseToReplaceOthers(weights, OwnFile::Weights);
  if (library == headerPath(library))
    throw UsageError("the library's name may not end in .h, which is the header's");
  const auto isChoices = [&](const fs::path& output) {
    return choices && fs::weakly_canonical(fs::absolute(*choices)) ==
                          fs::weakly_canonical(fs::absolute(output));
  };
  if (isChoices(library) || isChoices(headerPath(library)) || isChoices(weights))
    throw UsageError("the choices need a file of their own");
  for (const fs::path& output :
       {library, headerPath(library), choices.value_or(library), weights}) {
    for (const NamedModel& model : models) {
      if (const auto* file = std::get_if<fs::path>(&model.source)) refuseToOverwrite(*file, output);
    }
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

/// Sets the precisions of the nodes, from the samples or from a file.
void choosePrecisions(std::span<const Entry> entries, CompileOptions& options) {
  if (options.maxError == 0 && options.choices.empty()) return;
  if (entries.size() > 1)
    throw UsageError("--max-error and --choices take one model, which is no merged decoder");
  const ir::Module& imported = entries.front().imported.module;
  if (options.maxError > 0) {
    options.precisionsOfNodes = searchPrecisions(imported, options);
  } else {
    options.precisionsOfNodes = readChoices(options.choices);
    checkChoices(options.precisionsOfNodes, imported);
  }
}

std::vector<Entry> importFor(const ir::Target& target, std::span<const NamedModel> models,
                             const CompileOptions& options) {
  requireTargetFor(patternsOf(options.offload), target);
  Clock::time_point start = Clock::now();
  frontend::ImportOptions import = options.import;
  import.prefersParallelForms = !target.gpus.empty();
  // To a GPU they would have to be copied in each run.
  import.keepsDefaults = import.keepsDefaults && target.gpus.empty();
  std::vector<Entry> entries = importEntries(models, import);
  for (const Entry& entry : entries)
    finishStage(kImportStage, entry.imported.module, std::exchange(start, Clock::now()), options);
  return entries;
}

/// For a merged decoder, that of its later steps.
Optimized importAndOptimize(const ModelSource& model, CompileOptions options) {
  const NamedModel lone{"", model};
  const std::vector<Entry> entries = importFor(passContextOf(options).target, {&lone, 1}, options);
  choosePrecisions(entries, options);
  return optimizeEntries({entries.data(), 1}, options, passContextOf(options)).front();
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

std::mutex& compilerTurn() {
  static std::mutex turn;
  return turn;
}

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
  if (options.import.cache != "f32" && options.import.cache != "f16")
    throw UsageError(fmt::format("a cache must be f32 or f16, not '{}'", options.import.cache));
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
  const NamedModel lone{"", model};
  return compile({&lone, 1}, library, options);
}

std::vector<codegen::ServedCpus> compile(std::span<const NamedModel> models,
                                         const fs::path& library, const CompileOptions& options) {
  transform::PassContext context = passContextOf(options);
  const std::string name = libraryName(options, library);
  const std::optional<fs::path> newChoices = newChoicesPath(options, library);
  checkOutputs(models, library, newChoices, options.hasExternalWeights);
  if (!context.target.gpus.empty()) codegen::cuda::requireToolkit(context.target.gpus);
  if (const auto* given = std::get_if<ir::Module>(&models.front().source)) checkNames(*given);
  CompileOptions watched = options;
  // A model that is at fault is reported first, since it would replace nothing.
  watched.afterStage = [&](const std::string& stage, const ir::Module& result, double seconds) {
    if (stage == kImportStage) refuseToReplaceOthers(headerPath(library), OwnFile::Header);
    if (options.afterStage) options.afterStage(stage, result, seconds);
  };
  const codegen::CpuChoice cpus = cpusOf(options);
  std::vector<Entry> entries = importFor(context.target, models, watched);
  choosePrecisions(entries, watched);
  context.precisionsOfNodes = precisionsOfNodes(watched);
  std::vector<Optimized> optimized = optimizeEntries(entries, watched, context);
  const ir::Module first = optimized.front().module;
  // They may hold much memory that the optimised modules do not share.
  for (Entry& entry : entries) {
    if (cpus.isAuto || cpus.targets.size() == 1) entry.imported.module = {};
  }

  const Clock::time_point start = Clock::now();
  const auto optimizeFor = [&](size_t k, const ir::Target& cpu) -> codegen::OptimizedModel {
    if (cpu.cpu != context.target.cpu || cpu.features != context.target.features) {
      context.target = cpu;
      optimized = optimizeEntries(entries, {.offload = options.offload}, context);
    }
    const auto& [module, leftOut] = optimized[k];
    const analysis::Footprint footprint = reportedFootprint(module);
    watched.import = entries[k].imported.options;
    return {module,
            manifestOf(entries[k].name, entries[k].provenance, watched, cpus.names(), cpu, module,
                       footprint, leftOut),
            footprint.dims};
  };
  std::vector<codegen::LibraryEntry> named;
  for (const auto& [own, imported, provenance] : entries) {
    named.push_back({entryPrefix(name, own), std::bind_front(optimizeFor, named.size()),
                     provenance.assumptions.outputsSizedByNames, imported.metadata});
    if (imported.isFirstStep()) named.rbegin()[1].selector = frontend::kCacheSelector;
  }
  std::vector<codegen::ServedCpus> served = codegen::writeLibrary(
      named, {cpus.targets, cpus.isAuto, options.import.onNote, options.hasExternalWeights},
      library);
  if (newChoices) writeChoices(*newChoices, watched.precisionsOfNodes);
  const auto* file = std::get_if<fs::path>(&models.front().source);
  if (file != nullptr && entries.size() == 1 && !entries.front().provenance.assumptions.empty())
    noteSource(library, *file);
  finishStage(kCodegenStage, first, start, options);
  return served;
}

std::string entryPrefix(const std::string& library, const std::string& entry) {
  return entry.empty() ? library : codegen::libraryNameFrom(library + "_" + entry);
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
