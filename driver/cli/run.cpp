#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "driver/cli/command.h"
#include "driver/cli/report.h"
#include "driver/cli/shared_options.h"
#include "driver/error.h"
#include "driver/own_files.h"
#include "driver/run/executor.h"
#include "driver/tensors/compare.h"
#include "driver/tensors/tensor_files.h"

namespace onnx2so::driver::cli {
namespace {

namespace fs = std::filesystem;

constexpr Option kFormatOption{"format", "npy|pb", "the format of those files (default: npy)"};

constexpr Option kOptions[] = {
    kInputOption,
    {"output,o", "FOLDER", "write the outputs there as output_0.npy, output_1.npy..."},
    kFormatOption,
    kEntryOption,
    kThreadsOption,
    kSeedOption,
    kJsonOption,
};

std::span<const Option> interpreterOptions() {
  static const Option kAll[] = {usageOf("target"), usageOf("precision"), kNoJitOption};
  return kAll;
}

std::unique_ptr<Executor> makeExecutor(const fs::path& model, const Arguments& arguments) {
  if (isLibrary(model)) {
    arguments.refuse(kShapeGroup.options(), "on a compiled library");
    arguments.refuse(kGraphGroup.options(), "on a compiled library");
    arguments.refuse(interpreterOptions(), "on a compiled library");
    return libraryExecutor(chosenEntry(arguments, Library(model)), threadCount(arguments),
                           givenSeed(arguments));
  }
  arguments.refuse(std::array{kThreadsOption, kEntryOption}, "on the interpreter");
  return interpreterExecutor(frontend::importModel(model, importOptions(arguments)),
                             evaluatorForTarget(arguments), givenSeed(arguments));
}

std::vector<ir::PortValue> allInputs(const Arguments& arguments, std::span<const Port> ports) {
  const std::map<std::string, ir::PortValue> given = givenInputs(arguments, ports);
  std::vector<ir::PortValue> inputs;
  for (const Port& port : ports) {
    if (!given.contains(port.name) && !port.kind.isOptional && !port.hasDefault) {
      CompileError error(fmt::format("input '{}' is missing", port.name));
      error.details = {fmt::format("help: give a {} with -i {}=FILE", typeText(port), port.name)};
      throw error;
    }
    inputs.push_back(given.contains(port.name) ? given.at(port.name) : ir::PortValue::none());
  }
  return inputs;
}

std::string fileFormat(const Arguments& arguments) {
  if (!arguments.has("output")) arguments.refuse({&kFormatOption, 1}, "without -o");
  std::string format = arguments.value("format").value_or("npy");
  if (!isTensorFile("output." + format))
    throw UsageError(fmt::format("--format takes npy or pb, not '{}'", format));
  return format;
}

std::string firstElements(const ir::PortValue& tensor) {
  constexpr int64_t kMostShown = 10;
  const int64_t count = tensor.tensor().count();
  std::string text;
  for (int64_t i = 0; i < std::min(count, kMostShown); ++i) text += elementText(tensor, i) + " ";
  return text + (count > kMostShown ? "..." : "");
}

/// A row for a value, with its file or else its first elements, and one for each item that it has.
void addRows(Table& table, const std::string& name, const ir::PortValue& value,
             const std::optional<fs::path>& file) {
  if (file) return table.add({name, typeText(value), file->string()});
  table.add({name, typeText(value), value.isTensor() ? firstElements(value) : ""});
  if (value.isTensor()) return;
  for (size_t k = 0; k < value.items().size(); ++k)
    table.add(
        {fmt::format("{}[{}]", name, k), typeText(value.item(k)), firstElements(value.item(k))});
}

ExitStatus run(const Arguments& arguments) {
  const std::string& model = arguments.operands().front();
  const std::string format = fileFormat(arguments);
  const std::optional<fs::path> folder = arguments.value("output");
  const std::unique_ptr<Executor> executor = makeExecutor(model, arguments);
  const Signature& signature = executor->signature();
  const auto fileOf = [&](size_t i) {
    const bool isTensor = signature.outputs[i].kind.isTensor();
    return *folder / fmt::format("output_{}.{}", i, isTensor ? format : "pb");
  };
  for (size_t i = 0; folder && i < signature.outputs.size(); ++i)
    refuseToReplaceOthers(fileOf(i), OwnFile::Tensor);
  const std::vector<ir::PortValue> outputs = executor->run(allInputs(arguments, signature.inputs));

  if (folder) fs::create_directories(*folder);
  Report report("run", model);
  report.json["outputs"] = Json::array();
  Table table("<<<");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = signature.outputs[i];
    Json& entry = report.json["outputs"].emplace_back(toJson(port, outputs[i]));
    std::optional<fs::path> file;
    if (folder) {
      file = fileOf(i);
      writeValue(*file, port, outputs[i]);
      entry["file"] = file->string();
    }
    addRows(table, port.name, outputs[i], file);
  }
  report.text = table.text();
  report.print(arguments);
  return ExitStatus::Done;
}

}  // namespace

Command runCommand() {
  return {
      .name = "run",
      .operands = "MODEL",
      .mostOperands = 1,
      .summary = "Run a library, or an ONNX model through the interpreter",
      .examples = "  onnx2so run model.so -i input=image.npy -o results\n",
      .options = {{"Running", kOptions},
                  {"Interpreting", interpreterOptions()},
                  kShapeGroup,
                  kGraphGroup},
      .run = run,
  };
}

}  // namespace onnx2so::driver::cli
