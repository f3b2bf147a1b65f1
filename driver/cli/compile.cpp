#include "driver/compile.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "codegen/library/library.h"
#include "driver/cli/command.h"
#include "driver/cli/shared_options.h"
#include "driver/cli/text.h"
#include "driver/error.h"
#include "driver/files.h"
#include "driver/own_files.h"
#include "driver/reported_footprint.h"
#include "ir/kernel/memory_plan.h"
#include "ir/model/size_names.h"
#include "ir/text/print.h"

namespace onnx2so::driver::cli {
namespace {

namespace fs = std::filesystem;

constexpr Option kOutputOptions[] = {
    {"output,o", "FILE", "the library (default: MODEL.so here); the header goes beside it"},
};

constexpr Option kInsightOptions[] = {
    {"emit", "ir|llvm|asm|cuda|dot", "print this instead of making a library, or write it to -o"},
    {"print-after", "PASS", "print the IR to standard error after this pass, or after 'all'"},
    {"time-passes", nullptr, "print the time of each pass to standard error"},
};

Listing listingOf(const Arguments& arguments) {
  const std::string name = *arguments.value("emit");
  if (name == "ir") return arguments.has("output") ? Listing::Ir : Listing::IrOutline;
  if (name == "llvm") return Listing::Llvm;
  if (name == "asm") return Listing::Assembly;
  if (name == "cuda") return Listing::Cuda;
  if (name == "dot") return Listing::Dot;
  throw UsageError(fmt::format("--emit takes ir, llvm, asm, cuda or dot, not '{}'", name));
}

std::vector<std::string> stagesToPrint(const Arguments& arguments, const CompileOptions& options) {
  std::vector<std::string> known = stageNames(options);
  std::vector<std::string> wanted = arguments.list("print-after");
  for (const std::string& name : wanted) {
    if (name == "all") return known;
    if (std::ranges::find(known, name) == known.end())
      throw UsageError(
          fmt::format("there is no pass '{}'; there are {}", name, fmt::join(known, ", ")));
  }
  return wanted;
}

void writeListing(const Arguments& arguments, const fs::path& model,
                  const CompileOptions& options) {
  arguments.refuse(std::array{usageOf("name"), usageOf("external-weights")}, "with --emit");
  if (arguments.operands().size() > 1) throw UsageError("--emit takes one model");
  const std::string text = emit(model, listingOf(arguments), options);
  if (const std::optional<std::string> file = arguments.value("output")) {
    refuseToOverwrite(model, *file);
    writeFile(*file, text);
  } else {
    fmt::print("{}", text);
  }
}

/// A line of a terminal that is written over, and in the end erased.
class StatusLine {
 public:
  explicit StatusLine(bool isShown) : isShown_(isShown) {}
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { show(""); }

  /// The cursor goes back to the start, so that a note takes the line's place.
  void show(const char* text) const {
    if (isShown_) std::fprintf(stderr, "\x1b[K%s\r", text);
  }

 private:
  bool isShown_;
};

/// The first few inputs and outputs of a planned module, and its workspace.
std::string describe(const ir::Module& module) {
  constexpr size_t kMostPorts = 4;
  Table table("<<<");
  const auto addPorts = [&](const char* role, std::span<const Port> ports) {
    for (const Port& port : ports.first(std::min(ports.size(), kMostPorts)))
      table.add({role, port.name, typeText(port)});
    if (ports.size() > kMostPorts)
      table.add({role, fmt::format("({} more)", ports.size() - kMostPorts), ""});
  };
  const Signature signature = signatureOf(module);
  addPorts("input", signature.inputs);
  addPorts("output", signature.outputs);
  const ir::SizeNames sizeNames(module);
  for (const auto& named : sizeNames.invented() | std::views::take(kMostPorts))
    table.add({"where", named.name, named.meaning});
  const analysis::Footprint footprint = reportedFootprint(module);
  std::vector<std::string> sizes;
  for (const auto& [name, size] : footprint.dims) sizes.push_back(fmt::format("{}={}", name, size));
  table.add({"workspace", sizeText(footprint.arena),
             sizes.empty() ? "" : fmt::format("at {}", fmt::join(sizes, ", "))});
  std::vector<std::string_view> omitted;
  if (!signature.state.empty()) omitted.emplace_back("state");
  if (module.memory->heapBlocks > 0) omitted.emplace_back("tensors whose size depends on data");
  if (omitted.empty()) return table.text();
  return fmt::format("{}The workspace leaves out {}; 'onnx2so bench' measures the peak.\n",
                     table.text(), fmt::join(omitted, " and "));
}

/// A line for each variant of the code, from the one that asks least of a machine.
std::string describe(std::span<const codegen::ServedCpus> variants) {
  std::string text;
  for (const auto& [names, features] : variants | std::views::reverse) {
    text += fmt::format("{} on any CPU {}{}, with code for {}.\n",
                        text.empty() ? "It runs" : "It is faster",
                        features.empty() ? "of the architecture" : "that has ",
                        fmt::join(features, ", "), fmt::join(names, " and "));
  }
  return text;
}

/// Several are named after their files.
std::vector<NamedModel> modelsOf(const Arguments& arguments) {
  std::vector<NamedModel> models;
  for (const fs::path file : arguments.operands())
    models.push_back({arguments.operands().size() > 1 ? file.stem().string() : "", file});
  return models;
}

void writeLibrary(const Arguments& arguments, CompileOptions options) {
  const std::vector<NamedModel> models = modelsOf(arguments);
  const fs::path library = arguments.value("output").value_or(
      fs::path(arguments.operands().front()).stem().string() + ".so");
  std::string description, choice;
  {
    const StatusLine status(isatty(STDERR_FILENO) != 0 && !arguments.has("print-after"));
    status.show("importing");
    options.onProgress = [&](const std::string& text) { status.show(text.c_str()); };
    options.onChosen = [&](const std::string& text) { choice = text; };
    options.afterStage = [&, next = options.afterStage](const std::string& stage,
                                                        const ir::Module& module, double seconds) {
      if (stage == kImportStage && !arguments.has("output"))
        refuseToReplaceOthers(library, OwnFile::Library);
      next(stage, module, seconds);
      status.show(module.memory ? "generating code" : "optimising");
      if (module.memory && models.size() == 1) description = describe(module);
    };
    const std::vector<codegen::ServedCpus> served = compile(models, library, options);
    description += describe(served) + choice;
  }
  const auto withSize = [](const fs::path& file) {
    return fmt::format("{} ({})", printable(file.string()), sizeText(fs::file_size(file)));
  };
  fmt::print("wrote {}{} and {}\n", withSize(library),
             options.hasExternalWeights ? ", " + withSize(codegen::weightsPath(library)) : "",
             printable(headerPath(library).string()));
  const std::string name =
      options.name.empty() ? codegen::libraryNameFrom(library.stem()) : options.name;
  std::vector<std::string> runs;
  for (const NamedModel& model : models) runs.push_back(entryPrefix(name, model.name) + "_run");
  fmt::print("{}From C, call {}_create and {}; from Python, onnx2so.load.\n", description,
             entryPrefix(name, models.front().name), fmt::join(runs, ", "));
}

ExitStatus run(const Arguments& arguments) {
  CompileOptions options = compileOptions(arguments, /*statesError=*/true);
  const std::vector<std::string> printed = stagesToPrint(arguments, options);
  Table times("><");
  double total = 0;
  options.afterStage = [&](const std::string& stage, const ir::Module& module, double seconds) {
    if (std::ranges::find(printed, stage) != printed.end())
      fmt::print(stderr, "// After {}\n{}\n", stage,
                 ir::toString(module, {.elideConstants = true}));
    times.add({durationText(seconds), stage});
    total += seconds;
  };

  const fs::path model = arguments.operands().front();
  if (arguments.has("emit")) {
    writeListing(arguments, model, options);
  } else {
    writeLibrary(arguments, options);
  }
  times.add({durationText(total), "total"});
  if (arguments.has("time-passes")) fmt::print(stderr, "{}", times.text());
  return ExitStatus::Done;
}

}  // namespace

Command compileCommand() {
  return {
      .name = "compile",
      .operands = "MODEL.onnx...",
      .mostOperands = SIZE_MAX,
      .summary = "Compile a model into a shared library and a C header",
      .examples =
          "  onnx2so model.onnx\n"
          "  onnx2so bert.onnx -o lib/bert.so --dim batch=1 --dim seq=1..512 --cpu x86-64-v3\n"
          "  onnx2so encoder.onnx decoder.onnx -o whisper.so --state auto\n",
      .options = {{"Output", kOutputOptions, Section::Output},
                  kCodeGroup,
                  kBoundGroup,
                  kShapeGroup,
                  kGraphGroup,
                  {"Looking inside", kInsightOptions}},
      .run = run,
  };
}

}  // namespace onnx2so::driver::cli
