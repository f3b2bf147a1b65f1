#include "driver/verify/provenance.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "codegen/llvm/digest.h"
#include "driver/manifest.h"
#include "driver/options/table.h"
#include "driver/precision/choices.h"
#include "driver/tensors/sample_inputs.h"

namespace onnx2so::driver {
namespace {

namespace fs = std::filesystem;

/// `given`, with what it leaves open taken from `recorded`. State is given whole.
frontend::ImportOptions completed(const frontend::ImportOptions& given,
                                  const CompileOptions& recorded) {
  CompileOptions options{.import = given};
  for (const CompileOption& row : compileOptionTable()) {
    if (!row.isOfImporter()) continue;
    nlohmann::json value = row.field.get(recorded);
    if (row.isSetIn(options)) {
      if (!value.is_object() || row.usage.longName() == "state") continue;
      value.update(row.field.get(options));
    }
    row.field.set(options, value);
  }
  return options.import;
}

void requireSameNames(const char* what, std::span<const Port> a, std::span<const Port> b) {
  if (std::ranges::equal(a, b, {}, &Port::name, &Port::name)) return;
  CompileError error(fmt::format("the library has other {} than the model", what));
  error.details = {
      "help: repeat the --bind, --feed, --outputs and --state that it was compiled with"};
  throw error;
}

}  // namespace

std::string hashOfFiles(std::span<const fs::path> files) {
  codegen::Digest digest;
  std::vector<char> block(1 << 18);
  for (const fs::path& file : files) {
    std::error_code absent;
    if (!fs::is_regular_file(file, absent)) continue;
    for (std::ifstream in(file, std::ios::binary);
         in.read(block.data(), std::ssize(block)).gcount() > 0;) {
      digest.add(std::as_bytes(std::span(block).first(in.gcount())));
    }
  }
  return digest.text();
}

std::string hashOfModel(const fs::path& model, std::span<const std::string> locations) {
  std::vector<fs::path> files{model};
  for (const std::string& location : locations) files.push_back(model.parent_path() / location);
  return hashOfFiles(files);
}

std::optional<bool> isCompiledFrom(const Library& library, const fs::path& model) {
  const auto build = nlohmann::json::parse(library.api().manifest(), nullptr, false);
  if (!build.is_object() || !build.value("source_blake3", nlohmann::json()).is_string())
    return std::nullopt;
  return build["source_blake3"] ==
         hashOfModel(model, build.value("data_files", std::vector<std::string>()));
}

/// Half a step of an integer is a share of its block's peak, which is about three typical weights.
Rounding roundingOf(const Library& library) {
  const auto build = nlohmann::json::parse(library.api().manifest(), nullptr, false);
  if (!build.is_object()) return {};
  const CompileOptions options{.precisionsOfNodes = build.value("precisions", Choices()),
                               .weights = build.value("weights", "f32")};
  const int bits = weightBitsOf(options);
  ir::Precision precision =
      ir::precisionNamed(build.value("precision", "")).value_or(ir::Precision::F32);
  if (build.value("cache", "") == "f16") precision = std::max(precision, ir::Precision::F16);
  return {precision, precisionsOfNodes(options),
          bits == 32   ? 0
          : bits == 16 ? unitRoundoffOf(ir::Precision::F16)
                       : std::ldexp(3, -bits)};
}

std::map<std::string, frontend::Vocabulary> vocabulariesOf(const ImportedModel& model) {
  const std::vector<Port> inputs = signatureOf(model.module).inputs;
  for (size_t input = 0; input < inputs.size(); ++input)
    if (takesWords(inputs, input)) return frontend::vocabulariesOf(model.file);
  return {};
}

ImportedModel importLike(const Library& library, const fs::path& model,
                         frontend::ImportOptions given) {
  given.keepsDefaults = !library.defaults().empty();
  given.role = roleInManifest(library.api().manifest());
  given.exposesSharedState = given.role.has_value();
  ImportedModel imported{.file = model};
  try {
    imported.options = completed(given, optionsInManifest(library.api().manifest(), given));
    imported.module = frontend::importModel(model, imported.options);
  } catch (const CompileError&) {
    imported = {model, given, frontend::importModel(model, given)};
  }
  const Signature ours = exposedSignatureOf(library), theirs = signatureOf(imported.module);
  requireSameNames("outputs", ours.outputs, theirs.outputs);
  requireSameNames("inputs", ours.inputs, theirs.inputs);
  return imported;
}

}  // namespace onnx2so::driver
