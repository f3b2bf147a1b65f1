#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "driver/cli/command.h"
#include "driver/cli/report.h"
#include "driver/cli/shared_options.h"
#include "driver/error.h"

namespace onnx2so::driver::cli {
namespace {

namespace fs = std::filesystem;

constexpr Option kOptions[] = {kEntryOption, kJsonOption};

void addOperators(Report& report, const frontend::ModelSummary& summary) {
  report.json["producer"] = summary.producer;
  report.json["ir_version"] = summary.irVersion;
  report.json["opset"] = summary.opset;
  report.json["operators"] = Json::array();
  Table table("><<");
  for (const frontend::OperatorUse& use : summary.operators) {
    report.json["operators"].push_back({{"name", use.name},
                                        {"opset", use.opset},
                                        {"count", use.count},
                                        {"first_node", use.firstNode},
                                        {"supported", use.supported}});
    table.add({std::to_string(use.count), use.name, use.supported ? "" : "NOT SUPPORTED"});
  }
  report.text += fmt::format("Operators (opset {}, written by '{}')\n{}\n", summary.opset,
                             printable(summary.producer), table.text());
}

/// For a model that does not compile, and so has no signature but the one that it declares.
void addDeclarations(Report& report, const char* key, const char* title,
                     std::span<const frontend::Declaration> declarations) {
  Table table("<<");
  report.json[key] = Json::array();
  for (const auto& [name, type, dims, hasRank] : declarations) {
    report.json[key].push_back(
        {{"name", name}, {"type", type}, {"shape", hasRank ? Json(dims) : Json()}});
    table.add({name, hasRank ? fmt::format("{}[{}]", type, fmt::join(dims, ", ")) : type});
  }
  report.text += fmt::format("{}\n{}\n", title, table.text());
}

void addPorts(Report& report, const char* key, const char* title, std::span<const Port> ports) {
  Table table("<<");
  report.json[key] = Json::array();
  for (const Port& port : ports) {
    Json shape = Json::array();
    for (const Dimension& dim : port.dims)
      shape.push_back(dim.isFixed() ? Json(dim.bounds.low) : Json(dim.name));
    report.json[key].push_back(
        {{"name", port.name}, {"type", elementName(port)}, {"shape", shape}});
    if (!port.kind.isTensor()) report.json[key].back()["kind"] = kindText(port.kind);
    if (port.hasDefault) report.json[key].back()["has_default"] = true;
    table.add({port.name, typeText(port)});
  }
  report.text += fmt::format("{}\n{}\n", title, table.text());
}

void addDimensions(Report& report, std::span<const Port> inputs) {
  Table table("<<");
  Json& dims = report.json["dims"] = Json::object();
  for (const Port& input : inputs) {
    for (const auto& [name, bounds] : input.dims) {
      if (name.empty() || dims.contains(name)) continue;
      const bool isBounded = bounds.high < ir::kMaxDimension;
      dims[name] = {{"min", bounds.low}, {"max", isBounded ? Json(bounds.high) : Json()}};
      table.add({name, isBounded ? fmt::format("{} to {}", bounds.low, bounds.high)
                                 : fmt::format("{} or more", bounds.low)});
    }
  }
  if (!dims.empty()) report.text += fmt::format("Dynamic dimensions\n{}\n", table.text());
}

void addOutputDimensions(Report& report) {
  Table table("<<");
  const Json& dims = report.json["output_dims"];
  for (const auto& dim : dims.items()) table.add({dim.key(), dim.value().value("meaning", "")});
  if (!dims.empty()) report.text += fmt::format("Dimensions of the outputs\n{}\n", table.text());
}

void addConstraints(Report& report, const std::vector<std::string>& constraints) {
  constexpr size_t kLongestShown = 96;
  report.json["constraints"] = constraints;
  Table table("<");
  int hidden = 0;
  for (const std::string& constraint : constraints) {
    if (constraint.size() > kLongestShown) {
      ++hidden;
    } else {
      table.add({constraint});
    }
  }
  if (hidden > 0) table.add({fmt::format("({} too long to read, which --json gives)", hidden)});
  if (!constraints.empty()) report.text += fmt::format("Constraints\n{}\n", table.text());
}

void addManifest(Report& report, const Library& library) {
  Json build = Json::parse(library.api().manifest(), nullptr, false);
  if (!build.is_object()) throw CompileError("the library's manifest is damaged");
  const auto constraints = build.value("constraints", std::vector<std::string>());
  build.erase("constraints");
  report.json["output_dims"] = build.value("output_dims", Json::object());
  build.erase("output_dims");
  for (const char* key : {"arena", "regions", "left_out"}) {
    report.json[key] = build.value(key, Json());
    build.erase(key);
  }
  addOutputDimensions(report);
  addConstraints(report, constraints);

  report.json["name"] = library.api().name();
  report.json["abi_version"] = library.api().abi_version;
  report.json["build"] = build;
  Table table("<<");
  table.add({"name", library.api().name()});
  for (const auto& field : build.items()) {
    const Json& value = field.value();
    if (value.empty() || value == false || field.key() == "format_version") continue;
    table.add({field.key(), value.is_string() ? value.get<std::string>() : value.dump()});
  }
  report.text += fmt::format("Build\n{}\n", table.text());
}

void addOffloading(Report& report) {
  const auto textOf = [](const Json& node) {
    return fmt::format("{} ({})", node.value("name", ""), node.value("type", ""));
  };
  for (const Json& region : report.json["regions"]) {
    Table table("<<");
    for (const Json& composite : region.at("composites")) {
      const Json& nodes = composite.at("nodes");
      table.add({composite.value("pattern", ""), nodes.empty() ? "" : textOf(nodes.front())});
    }
    report.text +=
        fmt::format("Region {}, offloaded to {}\n{}\n", printable(region.value("symbol", "")),
                    printable(region.value("backend", "")), table.text());
  }
  Table table("<<");
  const Json& leftOut = report.json["left_out"];
  for (const Json& node : leftOut) table.add({textOf(node), node.value("reason", "")});
  if (!leftOut.empty()) report.text += fmt::format("Not offloaded\n{}\n", table.text());
}

void addKernels(Report& report, const std::vector<Step>& steps) {
  Table table(">><<<");
  table.add({"MFLOP", "bytes", "on", "kernel", "ONNX nodes"});
  Json& kernels = report.json["kernels"] = Json::array();
  std::set<std::string> distinct;
  for (const Step& step : steps) {
    if (!step.isKernel) continue;
    kernels.push_back(toJson(step));
    distinct.insert(step.name);
    table.add({step.flops < 0 ? "" : fmt::format("{:.2f}", static_cast<double>(step.flops) / 1e6),
               step.bytes < 0 ? "" : sizeText(step.bytes), step.onGpu ? "GPU" : "CPU", step.name,
               nodesText(step)});
  }
  report.text += fmt::format("Kernels ({} launches of {})\n{}\n", kernels.size(), distinct.size(),
                             table.text());
  report.text += plansText(steps);
}

void addMemory(Report& report, uintmax_t libraryBytes, std::optional<size_t> workspaceBytes,
               const std::string& whyUnknown) {
  report.json["library_bytes"] = libraryBytes;
  report.json["workspace_bytes"] = workspaceBytes ? Json(*workspaceBytes) : Json();
  Table table("<<");
  table.add({"library", sizeText(libraryBytes) + ", shared between processes"});
  table.add({"workspace", workspaceBytes ? sizeText(*workspaceBytes) + " for a one-thread context"
                                         : whyUnknown});
  if (const Json& arena = report.json["arena"]; arena.is_object()) {
    std::string where;
    for (const auto& dim : arena.at("dims").items())
      where += fmt::format("{} {}={}", where.empty() ? " at" : ",", dim.key(), dim.value().dump());
    table.add({"arena", sizeText(arena.at("bytes")) + " of the workspace" + where});
    table.add({"live at once", sizeText(arena.at("peak_live_bytes")) + " of the arena, at most"});
    if (arena.value("omits_data_dependent", false))
      table.add(
          {"not counted", "tensors whose size depends on data; 'onnx2so bench' gives the peak"});
  }
  report.text += "Memory\n" + table.text();
}

void addEntries(Report& report, const Library& library) {
  const std::vector<Library> entries = library.entries();
  if (entries.size() == 1) return;
  Table table("<<");
  for (const Library& entry : entries) {
    report.json["entries"].push_back(entryNameOf(entry));
    table.add({entryNameOf(entry), &entry.api() == &library.api() ? "described below" : ""});
  }
  report.text += fmt::format("Entries\n{}\n", table.text());
}

void addMetadata(Report& report, const Library& library) {
  if (library.api().abi_version < 6) return;
  const onnx2so_metadata& metadata = *library.api().metadata();
  Json& json = report.json["metadata"] = {{"version", metadata.version},
                                          {"description", metadata.description},
                                          {"properties", Json::object()}};
  for (size_t k = 0; k < metadata.count; ++k)
    json["properties"][metadata.keys[k]] = metadata.values[k];
}

void addLibrary(Report& report, const fs::path& file, const Arguments& arguments,
                const Arguments* sizes) {
  const Library library = chosenEntry(arguments, Library(file));
  addEntries(report, library);
  addMetadata(report, library);
  const Signature signature = signatureOf(library);
  addPorts(report, "inputs", "Inputs", signature.inputs);
  addPorts(report, "outputs", "Outputs", signature.outputs);
  if (!signature.state.empty()) addPorts(report, "state", "State", signature.state);
  std::vector<Port> sized = signature.inputs;
  sized.insert(sized.end(), signature.state.begin(), signature.state.end());
  addDimensions(report, sized);
  addManifest(report, library);
  addOffloading(report);

  const std::vector<Port> inputs = exposedSignatureOf(library).inputs;
  InputHints hints = sizes != nullptr ? inputHints(*sizes, inputs) : InputHints();
  addSelector(library, hints);
  const SampleInputs samples = sampleInputs(inputs, hints, 0);
  std::optional<Context> context;
  std::optional<size_t> workspaceBytes;
  std::string whyUnknown = "depends on the dynamic dimensions; size them with --dim";
  try {
    if (samples.guessedDims.empty())
      workspaceBytes = LibraryCall(context.emplace(library, 1), samples.values).workspaceBytes();
  } catch (const LoadError&) {
    whyUnknown = "unknown, since this machine cannot run the library";
  }
  addKernels(report, stepsOf(library, context ? &*context : nullptr));
  addMemory(report, fs::file_size(file), workspaceBytes, whyUnknown);
}

/// A model that does not compile still gets a report, before its error.
void addModel(Report& report, const fs::path& model, const Arguments& arguments) {
  const frontend::ModelSummary summary = frontend::summarizeModel(model);
  addOperators(report, summary);
  try {
    const TemporaryLibrary library(model, compileOptions(arguments));
    addLibrary(report, library.path(), arguments, nullptr);
  } catch (const CompileError& error) {
    addDeclarations(report, "declared_inputs", "Declared inputs", summary.inputs);
    addDeclarations(report, "declared_outputs", "Declared outputs", summary.outputs);
    report.json["error"] = describe(error, model);
    report.print(arguments);
    throw;
  }
}

ExitStatus run(const Arguments& arguments) {
  const std::string& model = arguments.operands().front();
  Report report("inspect", model);
  if (isLibrary(model)) {
    arguments.refuse(kCodeGroup.options(), "on a compiled library");
    arguments.refuse(kGraphGroup.options(), "on a compiled library");
    addLibrary(report, model, arguments, &arguments);
  } else {
    addModel(report, model, arguments);
  }
  report.print(arguments);
  return ExitStatus::Done;
}

}  // namespace

Command inspectCommand() {
  return {
      .name = "inspect",
      .operands = "MODEL",
      .mostOperands = 1,
      .summary = "Describe a library, or an ONNX model and the library that it would give",
      .examples =
          "  onnx2so inspect model.onnx\n"
          "  onnx2so inspect bert.so --dim batch=1 --dim seq=128 --json\n",
      .options = {{"Reporting", kOptions}, kCodeGroup, kShapeGroup, kGraphGroup},
      .run = run,
  };
}

}  // namespace onnx2so::driver::cli
