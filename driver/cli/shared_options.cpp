#include "driver/cli/shared_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "codegen/jit/jit_evaluator.h"
#include "driver/error.h"
#include "driver/gpu_choice.h"
#include "driver/manifest.h"
#include "driver/tensors/inline_values.h"
#include "driver/tensors/tensor_files.h"

namespace onnx2so::driver::cli {
namespace {

/// `source` is a file or an inline value. A map gives two inputs.
std::vector<frontend::NamedValue> readInput(const std::string& name, const std::string& source,
                                            std::span<const Port> inputs) {
  const bool isInline = !isTensorFile(source) && isInlineValue(source);
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (mapAt(inputs, input) != name) continue;
    const Port &keys = inputs[input], &values = inputs[input + 1];
    if (isInline) {
      const std::vector<ir::PortValue> parts = parseInlineMap(source, keys, values);
      return {{keys.name, parts.front()}, {values.name, parts.back()}};
    }
    const std::vector<frontend::NamedValue> parts = readMap(source);
    return {{keys.name, parts.front().value}, {values.name, parts.back().value}};
  }
  const Port& port = inputs[findInput(inputs, name)];
  return {{name, isInline ? parseInlineValue(source, port) : readValue(source, port.kind).value}};
}

std::vector<frontend::NamedValue> readInput(const std::string& text, std::span<const Port> inputs) {
  if (const size_t sign = text.find('='); sign != std::string::npos && !isInlineValue(text))
    return readInput(text.substr(0, sign), text.substr(sign + 1), inputs);
  const auto required = std::ranges::count(inputs, false, &Port::hasDefault);
  if (required == 1) return readInput(inputs.front().name, text, inputs);
  if (required == 2 && mapAt(inputs, 0)) return readInput(*mapAt(inputs, 0), text, inputs);
  if (isTensorFile(text) || !isInlineValue(text)) {
    if (frontend::NamedValue tensor = readValue(text, {}); !tensor.name.empty()) return {tensor};
  }
  throw UsageError(fmt::format("say which input '{0}' is: -i NAME={0}", text));
}

/// A command may import its model more than once.
void printNoteOnce(const std::string& note) {
  static std::set<std::string> printed;
  if (printed.insert(note).second) fmt::print(stderr, "note: {}\n", printable(note));
}

}  // namespace

CompileOptions compileOptions(const Arguments& arguments, bool statesError) {
  CompileOptions options{.import = {.onNote = printNoteOnce}};
  for (const CompileOption& row : compileOptionTable()) {
    const std::string name = row.usage.longName();
    // Other subcommands have a --data of their own.
    if (row.section == Section::Bound && !statesError) continue;
    if (arguments.has(name)) row.field.parse(options, arguments.given(name));
  }
  return options;
}

std::map<std::string, ir::PortValue> givenInputs(const Arguments& arguments,
                                                 std::span<const Port> inputs) {
  std::map<std::string, ir::PortValue> given;
  for (const std::string& text : arguments.values("input")) {
    for (const auto& [name, value] : readInput(text, inputs)) {
      findInput(inputs, name);
      if (!given.emplace(name, value).second)
        throw UsageError(fmt::format("input '{}' is given more than once", name));
    }
  }
  return given;
}

InputHints inputHints(const Arguments& arguments, std::span<const Port> inputs) {
  return {.values = givenInputs(arguments, inputs),
          .shapes = arguments.given("shape").assignments(parseShape),
          .dims = arguments.given("dim").assignments(parseSize)};
}

int threadCount(const Arguments& arguments) {
  return static_cast<int>(arguments.integer("threads", 1, 4096).value_or(0));
}

std::optional<uint64_t> givenSeed(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.value("seed");
  if (!text) return std::nullopt;
  uint64_t seed = 0;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, seed) != std::from_chars_result{end, {}})
    throw UsageError(
        fmt::format("--seed needs a whole number from 0 to 2^64 - 1, not '{}'", *text));
  return seed;
}

std::shared_ptr<const ir::Evaluator> chosenEvaluator(const Arguments& arguments) {
  if (arguments.has("no-jit")) return {&ir::referenceEvaluator(), [](const auto* /*static*/) {}};
  return std::make_shared<const codegen::JitEvaluator>();
}

std::shared_ptr<const ir::Evaluator> evaluatorForTarget(const Arguments& arguments) {
  const GpuChoice choice({.target = arguments.value("target").value_or("llvm"),
                          .precision = arguments.value("precision").value_or("f32")});
  if (choice.gpus.empty()) return chosenEvaluator(arguments);
  arguments.refuse({&kNoJitOption, 1}, "on a GPU");
  return std::make_shared<const codegen::JitEvaluator>(choice.precision);
}

std::string entryNameOf(const Library& entry) {
  const auto build = nlohmann::json::parse(entry.api().manifest(), nullptr, false);
  return build.is_object() ? build.value("entry", entry.api().name()) : entry.api().name();
}

Library chosenEntry(const Arguments& arguments, const Library& usual) {
  const std::optional<std::string> wanted = arguments.value("entry");
  if (!wanted) return usual;
  std::vector<std::string> names;
  for (const Library& entry : usual.entries()) {
    if (names.emplace_back(entryNameOf(entry)) == *wanted) return entry;
  }
  throw UsageError(
      fmt::format("the library has no entry '{}'; it has {}", *wanted, fmt::join(names, ", ")));
}

void addSelector(const Library& entry, InputHints& hints) {
  const std::optional<frontend::EntryRole> role = roleInManifest(entry.api().manifest());
  if (!role || !role->usesCache) return;
  const std::vector<Port> inputs = signatureOf(entry).inputs;
  const std::vector<int64_t> dims(inputs[findInput(inputs, frontend::kCacheSelector)].dims.size(),
                                  1);
  hints.values.emplace(frontend::kCacheSelector,
                       ir::Array(ir::DType::Bool, dims, std::vector{std::byte{*role->usesCache}}));
}

bool isLibrary(const std::filesystem::path& model) {
  return model.extension() == ".so" || isElfFile(model);
}

std::string noteOnGuesses(const SampleInputs& samples) {
  std::string sizes;
  for (const auto& [name, size] : samples.guessedDims)
    sizes += fmt::format("{}{}={}", sizes.empty() ? "" : ", ", name, size);
  if (sizes.empty()) return "";
  return fmt::format("note: assuming {}; choose sizes with --dim, --shape or -i", sizes);
}

}  // namespace onnx2so::driver::cli
