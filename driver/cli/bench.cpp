#include <fmt/core.h>

#include <algorithm>

#include "codegen/llvm/digest.h"
#include "driver/cli/bench_profile.h"
#include "driver/cli/command.h"
#include "driver/cli/comparison_options.h"
#include "driver/cli/report.h"
#include "driver/cli/shared_options.h"
#include "driver/error.h"
#include "driver/files.h"
#include "driver/onnxruntime/executor.h"
#include "driver/tensors/sketch.h"
#include "driver/tensors/tensor_files.h"
#include "driver/verify/input_sizes.h"

namespace onnx2so::driver::cli {
namespace {

constexpr Option kSecondsOption{"seconds", "S", "measure for about this long (default: 2)"};

constexpr Option kOptions[] = {
    kEntryOption,
    kThreadsOption,
    kSecondsOption,
    {"runs", "N", "measure this many runs instead"},
    {"profile", nullptr, "also time each kernel, against the limits of this machine"},
    {"guard", nullptr, "add to --json what zoo compares with a baseline"},
    {"trace", "FILE", "write one run's kernels as a Chrome trace"},
    kJsonOption,
};

constexpr Option kInputOptions[] = {
    {"data", "FOLDER", "take all inputs from a data set, or the first of several"},
    kInputOption,
    {"dim", "NAME=N", "the size of a dynamic dimension (default: 1), or the length of a cache"},
    {"shape", "INPUT=1x3x224x224", "the shape of an input"},
};

constexpr Option kModelOptions[] = {
    {"model", "MODEL.onnx", "the library's model; sizes not given are then the least that suit it"},
    {"against", "onnxruntime", "also time that, on the same inputs and threads"},
    {"bind", "INPUT=VALUES|FILE", "as when the library was compiled"},
};

constexpr std::pair<const char*, double> kPercentiles[] = {
    {"min", 0}, {"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

Effort effortOf(const Arguments& arguments) {
  if (arguments.has("runs")) arguments.refuse({&kSecondsOption, 1}, "with --runs");
  return {.runs = arguments.integer("runs", 1, 100'000'000).value_or(0),
          .seconds = arguments.amount("seconds").value_or(2)};
}

void addInputs(Report& report, std::span<const Port> ports, std::span<const ir::PortValue> inputs) {
  Table table("<<");
  report.json["inputs"] = Json::array();
  report.json["dims"] = Json::object();
  for (size_t i = 0; i < ports.size(); ++i) {
    report.json["inputs"].push_back(toJson(ports[i], inputs[i]));
    table.add({ports[i].name, typeText(inputs[i])});
    for (size_t axis = 0; inputs[i].isTensor() && axis < ports[i].dims.size(); ++axis) {
      if (const Dimension& dim = ports[i].dims[axis]; !dim.isFixed())
        report.json["dims"][dim.name] = inputs[i].tensor().dims().at(axis);
    }
  }
  report.text += "Inputs\n" + table.text();
}

void addPercentiles(Json& json, std::string& text, const Distribution& latency) {
  const auto add = [&](const char* name, double seconds) {
    json["latency_ms"][name] = seconds * 1e3;
    text += fmt::format("  {} {}", name, durationText(seconds));
  };
  for (const auto& [name, percent] : kPercentiles) add(name, latency.percentile(percent));
  add("mean", latency.mean());
  text += "\n";
}

void addLatency(Report& report, const LibraryCall& call, const Distribution& latency) {
  const int threads = call.context().threads();
  report.json["threads"] = threads;
  report.json["runs"] = latency.count();
  report.text += fmt::format("\nLatency of {} runs on {} thread{}\n", latency.count(), threads,
                             threads == 1 ? "" : "s");
  addPercentiles(report.json, report.text, latency);
}

/// The peak is known only after the runs, since they find the sizes that depend on data.
void addMemory(Report& report, const LibraryCall& call) {
  Table table("<<<");
  report.json["workspace_bytes"] = call.workspaceBytes();
  table.add({"workspace", sizeText(call.workspaceBytes()), "planned from the inputs' shapes"});
  const auto addPeak = [&](const char* key, const char* title, int32_t memory) {
    const std::optional<size_t> bytes = call.context().peakBytes(memory);
    report.json[key] = bytes ? Json(*bytes) : Json();
    if (bytes && *bytes > 0)
      table.add({title, sizeText(*bytes), "all but the weights and the caller's buffers"});
  };
  addPeak("peak_bytes", "peak", ONNX2SO_MEMORY_CONTEXT);
  addPeak("peak_gpu_bytes", "peak on the GPU", ONNX2SO_MEMORY_CUDA);
  report.text += "\nMemory\n" + table.text();
}

void addGuard(Report& report, LibraryCall& call, const Signature& signature,
              std::span<const ir::PortValue> inputs, const Effort& effort) {
  Json given = Json::array(), outputs = Json::object();
  for (const ir::PortValue& input : inputs) given.push_back({typeText(input), sketchOf(input)});
  codegen::Digest digest;
  const std::string text = given.dump();
  digest.add(std::as_bytes(std::span(text)));
  call.rewind();
  call.run();
  for (size_t k = 0; const ir::PortValue& result : call.results())
    outputs[signature.outputs[k++].name] = sketchOf(result);
  report.json["sketches"][digest.text().substr(0, 16)] = outputs;
  const auto steps = stepsOf(call.context().library(), nullptr);
  if (call.context().threads() == 1 && std::ranges::none_of(steps, &Step::onGpu))
    report.json["yardsticks"] = measureInYardsticks(call, effort);
}

/// What each run starts from.
struct Workload {
  std::vector<ir::PortValue> inputs;
  /// By index. The rest is fresh.
  std::map<size_t, ir::Array> state{};
};

/// State is invented only if --dim sizes a dimension of it that no input has, as a cache's length.
Workload inventWorkload(const Arguments& arguments, const Library& library,
                        const std::optional<ImportedModel>& model) {
  const Signature signature = exposedSignatureOf(library);
  InputHints hints = inputHints(arguments, signature.inputs);
  addSelector(library, hints);
  const auto needsWords = [&](const Port& input) {
    return input.holdsStrings && !hints.values.contains(input.name);
  };
  if (model) {
    hints.vocabularies = vocabulariesOf(*model);
  } else if (std::ranges::any_of(signature.inputs, needsWords)) {
    fmt::print(
        stderr,
        "note: the strings are made up; for ones that the model knows, give --model or -i\n");
  }
  const auto isSizedByHintAlone = [&](const Dimension& dim) {
    return hints.dims.contains(dim.name) &&
           std::ranges::none_of(signature.inputs, [&](const Port& input) {
             return std::ranges::count(input.dims, dim.name, &Dimension::name) > 0;
           });
  };
  std::vector<Port> ports = signature.inputs;
  std::vector<size_t> invented;
  for (size_t index = 0; index < signature.state.size(); ++index) {
    if (std::ranges::none_of(signature.state[index].dims, isSizedByHintAlone)) continue;
    ports.push_back(signature.state[index]);
    invented.push_back(index);
  }
  SampleInputs samples = sampleInputs(ports, hints, 1);
  if (model) {
    const Sizes solved = SizeSolver(model->module).solve(hintedSizes(ports, hints), 1);
    for (auto& [name, size] : samples.guessedDims)
      if (solved.contains(name)) hints.dims[name] = size = solved.at(name);
    samples.values = sampleInputs(ports, hints, 1).values;
  }
  if (!samples.guessedDims.empty()) fmt::print(stderr, "{}\n", printable(noteOnGuesses(samples)));
  auto value = samples.values.begin() + std::ssize(signature.inputs);
  Workload workload{{samples.values.begin(), value}};
  for (const size_t index : invented) workload.state.emplace(index, value++->tensor());
  return workload;
}

std::optional<ImportedModel> modelOf(const Arguments& arguments, const Library& library) {
  if (const std::optional<std::string> file = arguments.value("model"))
    return importLike(library, *file, {.bindings = importOptions(arguments).bindings});
  arguments.refuse(kModelOptions, "without --model");
  return std::nullopt;
}

void addOnnxruntime(Report& report, const ImportedModel& model, const Workload& workload,
                    const Context& context, const Effort& effort) {
  const ort::Executor engine(model, context.threads(), /*optimises=*/true);
  // The library's list of state may be longer than the model's.
  const std::vector<Port> own = signatureOf(model.module).state;
  std::map<size_t, ir::Array> state;
  for (const auto& [index, value] : workload.state)
    state.emplace(
        std::ranges::find(own, context.library().state()[index]->name, &Port::name) - own.begin(),
        value);
  ort::Call call = engine.callWith(workload.inputs, state);
  const Distribution latency = measureLatency([] {}, [&] { call.run(); }, effort);
  Json& json =
      report.json["onnxruntime"] = {{"version", ort::version()}, {"runs", latency.count()}};
  report.text +=
      fmt::format("\nLatency of {} runs of onnxruntime {}\n", latency.count(), ort::version());
  addPercentiles(json, report.text, latency);
  const auto median = [](const Json& times) { return times["latency_ms"]["p50"].get<double>(); };
  report.text +=
      fmt::format("  onnx2so has {:.2f} times its speed\n", median(json) / median(report.json));
}

std::filesystem::path firstDataSet(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::path> found = findDataSets(folder);
  return found.empty() ? folder : found.front();
}

ExitStatus run(const Arguments& arguments) {
  const std::string& model = arguments.operands().front();
  if (!isLibrary(model) && std::filesystem::exists(model))
    throw UsageError(fmt::format("bench takes a library; make one with 'onnx2so {}'", model));
  const Effort effort = effortOf(arguments);
  const Library library = chosenEntry(arguments, Library(model));
  const Signature signature = exposedSignatureOf(library);
  const std::optional<ImportedModel> source = modelOf(arguments, library);
  const bool races = isAgainstOnnxruntime(arguments);
  const std::optional<std::string> dataSet = arguments.value("data");
  if (dataSet) arguments.refuse(std::span(kInputOptions).subspan(1), "with --data");
  const Workload workload = dataSet ? Workload{readInputs(firstDataSet(*dataSet), signature)}
                                    : inventWorkload(arguments, library, source);
  Context context(library, threadCount(arguments), {.seed = 0});
  LibraryCall call(context, workload.inputs, workload.state);

  Report report("bench", model);
  addInputs(report, signature.inputs, workload.inputs);
  addLatency(report, call, measureLatency(call, effort));
  if (races) addOnnxruntime(report, *source, workload, context, effort);
  addMemory(report, call);
  if (arguments.has("guard")) addGuard(report, call, signature, workload.inputs, effort);
  if (arguments.has("profile") || arguments.has("trace")) {
    const Profile profile = measureSteps(call, effort);
    const std::vector<Step> steps = stepsOf(library, &context);
    if (arguments.has("profile"))
      addProfile(report, steps, profile, measureLimits(context.threads()));
    if (const std::optional<std::string> file = arguments.value("trace")) {
      refuseToOverwrite(model, *file);
      writeFile(*file, toText(chromeTrace(steps, profile)));
    }
  }
  report.print(arguments);
  return ExitStatus::Done;
}

}  // namespace

Command benchCommand() {
  return {
      .name = "bench",
      .operands = "MODEL.so",
      .mostOperands = 1,
      .summary = "Time a library, and each of its kernels",
      .examples = "  onnx2so bench bert.so --dim batch=1 --dim seq=128 --threads 2 --profile\n",
      .options = {{"Measuring", kOptions},
                  {"Inputs (invented where not given)", kInputOptions},
                  {"With the model", kModelOptions}},
      .run = run,
  };
}

}  // namespace onnx2so::driver::cli
