#include <fmt/core.h>

#include <algorithm>

#include "driver/cli/command.h"
#include "driver/cli/comparison_options.h"
#include "driver/cli/shared_options.h"
#include "driver/cli/verify_report.h"
#include "driver/error.h"
#include "driver/tensors/tensor_files.h"

namespace onnx2so::driver::cli {
namespace {

namespace fs = std::filesystem;

constexpr Option kOptions[] = {
    {"data", "FOLDER", "a data set, or a folder of test_data_set_* (default: beside the model)"},
    kInputOption,
    kSizeOption,
    {"entry", "NAME", "which of a library's entries (default: the first of this model)"},
    kAgainstOption,
    {"max-error", "E", "also fail if an output is off by more than this share of its norm"},
    kThreadsOption,
    kNoJitOption,
    kJsonOption,
};

/// Above 1, so that a dimension that was mixed up or broadcast by mistake shows.
constexpr int64_t kInventedSize = 3;

Library libraryToVerify(const Arguments& arguments) {
  const fs::path model = arguments.operands().front();
  if (arguments.operands().size() == 1)
    return chosenEntry(arguments,
                       Library(TemporaryLibrary(model, compileOptions(arguments)).path()));
  arguments.refuse(kCodeGroup.options(), "on a compiled library");
  const std::vector<Library> entries = Library(arguments.operands()[1]).entries();
  const auto own = std::ranges::find_if(entries, [&](const Library& entry) {
    return entries.size() == 1 || isCompiledFrom(entry, model) == true;
  });
  return chosenEntry(arguments, own != entries.end() ? *own : entries.front());
}

/// The options by which the library's arithmetic is coarser than float32's.
std::vector<std::string> roundingOptionsOf(const Library& library) {
  const Json build = Json::parse(library.api().manifest());
  std::vector<std::string> options;
  for (const char* name : {"precision", "weights", "cache"}) {
    if (const std::string value = build.value(name, "f32"); value != "f32")
      options.push_back(fmt::format("--{} {}", name, value));
  }
  if (build.contains("precisions")) options.emplace_back("a precision for each layer");
  return options;
}

/// Empty if the inputs are to be taken from the command line or invented.
std::vector<fs::path> dataSetsToUse(const Arguments& arguments) {
  if (const std::optional<std::string> folder = arguments.value("data")) {
    arguments.refuse({&kInputOption, 1}, "with --data");
    arguments.refuse({&kSizeOption, 1}, "with --data");
    std::vector<fs::path> dataSets = findDataSets(*folder);
    if (dataSets.empty()) throw FileError(*folder, "found neither input_0.pb nor test_data_set_*");
    return dataSets;
  }
  if (arguments.has("input") || arguments.has("size")) return {};
  // Those beside the model have files for what has become state, and outputs for all positions.
  if (arguments.has("state") || arguments.has("last-position")) return {};
  return findDataSets(fs::path(arguments.operands().front()).parent_path());
}

void checkInvented(Verifier& verifier, const Library& library, const Arguments& arguments) {
  // The imported model has the sizes that --dim and --shape gave.
  const ir::Module& module = verifier.imported().module;
  const std::vector<Port> ports = signatureOf(module).inputs;
  InputHints hints{.values = givenInputs(arguments, ports),
                   .dims = parseSizes(arguments.values("size")),
                   .vocabularies = vocabulariesOf(verifier.imported())};
  addSelector(library, hints);
  const InputInventor inventor(module, hints, kInventedSize);
  if (const Sizes guessed = inventor.guessedSizes(0); !guessed.empty()) {
    fmt::print(stderr, "note: starting from {}; choose sizes with --size or -i\n",
               printable(textOf(guessed)));
  }
  verifier.checkTrials(inventor, arguments.has("input") ? "given inputs" : "invented inputs",
                       hints.values.size() == ports.size());
}

ExitStatus run(const Arguments& arguments) {
  const fs::path model = arguments.operands().front();
  if (isLibrary(model)) throw UsageError("verify takes the ONNX model first, and then the library");
  const std::vector<fs::path> dataSets = dataSetsToUse(arguments);
  const Verifier::Options options{.model = model,
                                  .import = importOptions(arguments),
                                  .tolerance = {arguments.amount("rtol"), arguments.amount("atol")},
                                  .evaluator = chosenEvaluator(arguments),
                                  .threads = threadCount(arguments),
                                  .isAgainstOnnxruntime = isAgainstOnnxruntime(arguments)};
  const Library library = libraryToVerify(arguments);
  const std::optional<bool> isOwnModel =
      arguments.operands().size() > 1 ? isCompiledFrom(library, model) : true;

  Verifier verifier(library, options);
  try {
    for (const fs::path& dataSet : dataSets) verifier.checkDataSet(dataSet);
    if (dataSets.empty()) checkInvented(verifier, library, arguments);
  } catch (CompileError& error) {
    if (isOwnModel == false)
      error.details.emplace_back("note: the library was not compiled from this model");
    throw;
  }
  Report report("verify", model);
  const bool passed = addFindings(
      report, verifier, {isOwnModel, roundingOptionsOf(library), arguments.amount("max-error")});
  report.print(arguments);
  return passed ? ExitStatus::Done : ExitStatus::Failed;
}

}  // namespace

Command verifyCommand() {
  return {
      .name = "verify",
      .operands = "MODEL.onnx [MODEL.so]",
      .mostOperands = 2,
      .summary = "Compare a library with stored outputs, the interpreter or onnxruntime",
      .examples =
          "  onnx2so verify model.onnx model.so --data test_data_set_0\n"
          "  onnx2so verify model.onnx -O1 --size seq=16\n"
          "  onnx2so verify model.onnx model.so --against onnxruntime\n",
      .options = {{"Comparing", kOptions}, kToleranceGroup, kCodeGroup, kShapeGroup, kGraphGroup},
      .run = run,
  };
}

}  // namespace onnx2so::driver::cli
