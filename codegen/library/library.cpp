#include "codegen/library/library.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "codegen/library/c_header.h"
#include "codegen/library/linker.h"
#include "codegen/library/staging.h"
#include "codegen/library/versions.h"
#include "codegen/library/weights_section.h"
#include "codegen/offload/backend.h"
#include "ir/error.h"
#include "runtime/plan.h"

namespace onnx2so::codegen {

bool isLibraryName(const std::string& name) { return name == libraryNameFrom(name); }

std::string libraryNameFrom(const std::string& text) {
  std::string name = identifierCharacters(text);
  if (name.starts_with('_')) name.erase(0, 1);
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return "model";
  const bool needsPrefix = std::isdigit(name.front()) != 0 || name.starts_with("onnx2so");
  return needsPrefix ? "model_" + name : name;
}

std::vector<ServedCpus> writeLibrary(std::span<const LibraryEntry> entries,
                                     const LibraryOptions& options,
                                     const std::filesystem::path& path) {
  if (std::ssize(entries) > runtime::kMaxEntries)
    throw CompileError(fmt::format("a library can hold at most {} models", runtime::kMaxEntries));
  std::vector<std::string> names;
  for (const LibraryEntry& entry : entries) {
    ONNX2SO_CHECK(isLibraryName(entry.name));
    if (std::ranges::count(names, entry.name) > 0)
      throw CompileError(fmt::format("two models of a library are called '{}'", entry.name));
    names.push_back(entry.name);
  }
  const ir::Target& target = options.cpus.at(0);
  const std::filesystem::path headerPath = std::filesystem::path(path).replace_extension(".h");
  // This fails before the long part. The folder is not kept, so that an interrupt leaves nothing.
  if (const Staging probe(path); headerPath == path) probe.fail("that is the name of its header");
  static_cast<void>(Staging(headerPath));

  const bool hasGpu = !target.gpus.empty();
  Weights weights;
  const auto [modules, plans, kernels, served] = compileVersions(entries, options, weights);

  const Staging staging(path);
  const auto stage = [&](std::string_view file, const DataObject& data) {
    return staging.write(file,
                         [&](std::ostream& out) { writeObject(data, target.architecture, out); });
  };
  std::vector<std::string> objects{stage("weights.o", weightsPlaceholder())};
  for (const DataObject& plan : plans) objects.push_back(stage(plan.symbol + ".o", plan));
  for (const std::string& code : kernels) {
    objects.push_back(staging.write(fmt::format("kernels{}.o", objects.size()), code));
  }
  for (const Backend* backend : backendsUsedBy(modules)) {
    const std::span<const unsigned char> code = backend->runtimeObject(target.architecture);
    objects.push_back(staging.write(fmt::format("{}_backend.o", backend->name),
                                    {reinterpret_cast<const char*>(code.data()), code.size()}));
  }
  std::string linked = linkLibrary(objects, target.architecture, names, hasGpu, staging);
  const auto writeWhole = [&](std::ostream& out) {
    writeWithWeights(std::move(linked), weights, out);
  };
  std::string header;
  for (size_t k = 0; k < entries.size(); ++k) {
    Signature signature = signatureOf(modules[k]);
    for (Signature::Port& output : signature.outputs)
      output.followsFromNames |=
          std::ranges::count(entries[k].outputsSizedByNames, output.name) > 0;
    header += cHeader(names[k], signature);
  }
  staging.publish({{staging.write("library.so", writeWhole), path},
                   {staging.write("header.h", header), headerPath}});
  return served;
}

}  // namespace onnx2so::codegen
