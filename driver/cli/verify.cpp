#include <fmt/core.h>

#include "driver/cli/command.h"
#include "driver/cli/report.h"
#include "driver/cli/shared_options.h"
#include "driver/divergence.h"
#include "driver/error.h"
#include "driver/executor.h"
#include "driver/tensors/compare.h"
#include "driver/tensors/tensor_files.h"
#include "optimizer/analysis/queries.h"

namespace onnx2so::driver::cli {
namespace {

namespace fs = std::filesystem;

constexpr Option kOptions[] = {
    {"data", "FOLDER", "a data set, or a folder of test_data_set_* (default: beside the model)"},
    kInputOption,
    kThreadsOption,
    kNoJitOption,
    kJsonOption,
};

/// Above 1, so that a dimension that was mixed up or broadcast by mistake shows.
constexpr int64_t kInventedSize = 3;

Library libraryToVerify(const Arguments& arguments) {
  if (arguments.operands().size() > 1) {
    arguments.refuse(kCodeOptions, "on a compiled library");
    return Library(arguments.operands()[1]);
  }
  const fs::path model = arguments.operands().front();
  return Library(TemporaryLibrary(model, compileOptions(arguments)).path());
}

/// Empty if the inputs are to be taken from the command line or invented.
std::vector<fs::path> dataSetsToUse(const Arguments& arguments) {
  if (const std::optional<std::string> folder = arguments.value("data")) {
    arguments.refuse({&kInputOption, 1}, "with --data");
    std::vector<fs::path> dataSets = findDataSets(*folder);
    if (dataSets.empty()) throw FileError(*folder, "found neither input_0.pb nor test_data_set_*");
    return dataSets;
  }
  // Those beside the model have files for what has become state, and outputs for all positions.
  if (arguments.has("input") || arguments.has("state") || arguments.has("last-position")) return {};
  return findDataSets(fs::path(arguments.operands().front()).parent_path());
}

Json jsonOf(const Divergence& divergence) {
  return {{"index", divergence.index},
          {"kernel", toJson(divergence.kernel)},
          {"difference", divergence.difference}};
}

std::string textOf(const Divergence& divergence) {
  std::string text = fmt::format("the first kernel that diverges is number {}, {}: {}\n",
                                 divergence.index, divergence.kernel.name, divergence.difference);
  for (const auto& [name, type] : divergence.kernel.nodes)
    text += printable(fmt::format("  in node '{}' ({})", name, type)) + "\n";
  return text;
}

/// Runs a library beside what it should agree with, and keeps the results.
class Verifier {
 public:
  explicit Verifier(const Arguments& arguments)
      : arguments_(arguments), model_(arguments.operands().front()), report_("verify", model_) {
    tolerance_.relative = arguments.amount("rtol");
    tolerance_.absolute = arguments.amount("atol").value_or(tolerance_.absolute);
    loaded_ = libraryToVerify(arguments);
    library_ = libraryExecutor(*loaded_, threadCount(arguments));
  }

  void checkDataSet(const fs::path& dataSet) {
    const Signature& signature = library_->signature();
    check(dataSet.string(), readInputs(dataSet, signature), readOutputs(dataSet, signature));
  }

  void checkSamples() {
    // The imported model has the sizes that --dim and --shape gave.
    const std::vector<Port>& ports = interpreter().signature().inputs;
    const SampleInputs samples =
        sampleInputs(ports, {.values = givenInputs(arguments_, ports)}, kInventedSize);
    if (!samples.guessedDims.empty()) fmt::print(stderr, "{}\n", printable(noteOnGuesses(samples)));
    const std::string source = arguments_.has("input") ? "given inputs" : "invented inputs";
    check(source, samples.values, {});
    if (!library_->signature().state.empty())
      check(source + " again, on the state that they left", samples.values, {});
  }

  ExitStatus finish() {
    report_.json["passed"] = passed_;
    report_.text += passed_ ? "passed\n" : "FAILED\n";
    report_.print(arguments_);
    return passed_ ? ExitStatus::Done : ExitStatus::Failed;
  }

 private:
  const ir::Module& imported() {
    if (!imported_) imported_ = frontend::importModel(model_, importOptions(arguments_));
    return *imported_;
  }

  /// The user's, or the default. Only where that is not met is the model asked for a wider one.
  Tolerance toleranceFor(std::span<const ir::PortValue> found,
                         std::span<const ir::PortValue> expected) {
    const auto agree = [&](const ir::PortValue& a, const ir::PortValue& b) {
      return compare(a, b, tolerance_).agrees();
    };
    if (tolerance_.relative || std::ranges::equal(found, expected, agree)) return tolerance_;
    try {
      if (analysis::quantisesActivations(imported()))
        return {kQuantisedTolerance, tolerance_.absolute, /*isByRow=*/false};
    } catch (const CompileError&) {
      // With stored outputs, the user need not repeat the options that importing takes.
      return tolerance_;
    }
    return tolerance_;
  }

  Executor& interpreter() {
    if (interpreter_) return *interpreter_;
    interpreter_ = interpreterExecutor(imported(), evaluator_);
    if (!std::ranges::equal(interpreter_->signature().outputs, library_->signature().outputs, {},
                            &Port::name, &Port::name)) {
      CompileError error("the library has other outputs than the model");
      error.details = {"help: repeat the --outputs and --state that the library was compiled with"};
      throw error;
    }
    return *interpreter_;
  }

  void check(const std::string& source, const std::vector<ir::PortValue>& inputs,
             const std::optional<std::vector<ir::PortValue>>& stored) {
    const std::vector<ir::PortValue> found = library_->run(inputs);
    const std::vector<ir::PortValue> expected = stored ? *stored : interpreter().run(inputs);
    const Tolerance tolerance = toleranceFor(found, expected);
    const bool isWidened = tolerance.relative != tolerance_.relative;
    Json outputs = Json::array();
    Table table("<<<<");
    bool agrees = true;
    for (size_t i = 0; i < found.size(); ++i) {
      const Port& port = library_->signature().outputs[i];
      const Comparison result = compare(found[i], expected[i], tolerance);
      agrees = agrees && result.agrees();
      Json& entry = outputs.emplace_back(toJson(port, found[i]));
      entry["passed"] = result.agrees();
      entry["mismatches"] = result.mismatches;
      entry["largest_error"] = result.largestError;
      entry["difference"] = result.agrees() ? Json() : Json(result.difference);
      table.add({result.agrees() ? "ok" : "FAILED", port.name, typeText(found[i]),
                 result.agrees() ? fmt::format("largest error {:.2g}", result.largestError)
                                 : result.difference});
    }
    report_.json["checks"].push_back({{"inputs", source},
                                      {"reference", stored ? "stored" : "interpreter"},
                                      {"outputs", outputs},
                                      {"quantised_tolerance", isWidened},
                                      {"divergence", nullptr},
                                      {"note", nullptr}});
    report_.text += fmt::format("{}, against {}:\n{}", printable(source),
                                stored ? "the stored outputs" : "the interpreter", table.text());
    if (isWidened) {
      report_.text += fmt::format(
          "note: the model quantises its activations, so a float may be off by {:g}% of its "
          "tensor's peak; --rtol sets another bound\n",
          100 * kQuantisedTolerance);
    }
    // Looking inside is slow, and once is enough.
    // It starts from fresh state, as only the first check does.
    const bool isRepeatable =
        library_->signature().state.empty() || report_.json["checks"].size() == 1;
    if (passed_ && !agrees && isRepeatable) lookInside(inputs, report_.json["checks"].back());
    passed_ = passed_ && agrees;
  }

  /// Adds to a failed check the first kernel that diverges, or why none can be named.
  void lookInside(const std::vector<ir::PortValue>& inputs, Json& entry) {
    std::string note =
        "no kernel diverges from the optimised IR, which leaves the passes (try -O0), the "
        "importer, the reference, and rounding errors that add up";
    try {
      const ir::Module module = moduleBehind(*loaded_, model_, importOptions(arguments_));
      if (const std::optional<Divergence> divergence = findDivergence(
              *loaded_, module, inputs, *evaluator_, tolerance_, threadCount(arguments_))) {
        entry["divergence"] = jsonOf(*divergence);
        report_.text += textOf(*divergence);
        return;
      }
    } catch (const CompileError& error) {
      note = fmt::format("cannot look for the kernel at fault: {}", error.what());
    }
    entry["note"] = note;
    report_.text += fmt::format("note: {}\n", printable(note));
  }

  const Arguments& arguments_;
  fs::path model_;
  Tolerance tolerance_;
  std::shared_ptr<const ir::Evaluator> evaluator_ = chosenEvaluator(arguments_);
  std::optional<ir::Module> imported_;
  std::optional<Library> loaded_;
  std::unique_ptr<Executor> library_;
  std::unique_ptr<Executor> interpreter_;

  bool passed_ = true;
  Report report_;
};

ExitStatus run(const Arguments& arguments) {
  if (isLibrary(arguments.operands().front()))
    throw UsageError("verify takes the ONNX model first, and then the library");
  const std::vector<fs::path> dataSets = dataSetsToUse(arguments);
  Verifier verifier(arguments);
  for (const fs::path& dataSet : dataSets) verifier.checkDataSet(dataSet);
  if (dataSets.empty()) verifier.checkSamples();
  return verifier.finish();
}

}  // namespace

Command verifyCommand() {
  return {
      .name = "verify",
      .operands = "MODEL.onnx [MODEL.so]",
      .mostOperands = 2,
      .summary = "Compare a library with stored outputs, or else with the interpreter",
      .examples =
          "  onnx2so verify model.onnx model.so --data test_data_set_0\n"
          "  onnx2so verify model.onnx -O1 --dim seq=16\n",
      .options = {{"Comparing", kOptions}, kToleranceGroup, kCodeGroup, kShapeGroup, kGraphGroup},
      .run = run,
  };
}

}  // namespace onnx2so::driver::cli
