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
#include "runtime/weights_file.h"

namespace onnx2so::codegen {
namespace {

/// Weights that lie beside the library.
struct ExternalWeights {
  std::string name, digest;
};

void describeFile(const ExternalWeights& source, int64_t bytes, Image& image,
                  runtime::WeightsFile& file) {
  const auto setComplaint = [&](const char*& message, std::string_view cause) {
    image.setString(message,
                    fmt::format("the file of weights '{}', which must lie beside the library, {}",
                                source.name, cause));
  };
  image.setSymbol(file.join, "onnx2so_join_weights");
  image.setSymbol(file.quit, "onnx2so_quit_weights");
  image.setString(file.name, source.name);
  file.weightBytes = bytes;
  image.setString(file.digest, source.digest);
  setComplaint(file.whenMissing, "is missing, empty or unreadable");
  setComplaint(file.whenTruncated, "is truncated");
  setComplaint(file.whenForeign, "was not written with this library");
}

int32_t selectorOf(const LibraryEntry& entry, const ir::Module& module) {
  const std::vector<ir::ModelPort> ports = inputPortsOf(module);
  for (int32_t k = 0; k < std::ssize(ports); ++k) {
    if (module.inputNames[ports[k].first] == entry.selector) return k;
  }
  return runtime::kNoSelector;
}

/// The runtime::Library.
DataObject writeRoot(std::span<const LibraryEntry> entries, std::span<const ir::Module> modules,
                     const Stores& stores, const std::optional<ExternalWeights>& external) {
  Image image;
  auto& library = image.root<runtime::Library>();
  for (size_t k = 0; k < entries.size(); ++k) {
    runtime::Entry& entry = image.append(library.entries);
    image.setSymbol(entry.plan, planSymbol(k, 0));
    image.setSymbol(entry.api, fmt::format("onnx2so_entry{}", k));
    entry.selector = selectorOf(entries[k], modules[k]);
    entry.otherwise = static_cast<int32_t>(k + 1);
  }
  stores.state.write(image, library.state);
  if (library.state.size != 0) image.setSymbol(library.createState, "onnx2so_create_state");
  // The placeholder is kept in any case, since its section shows whose the library is.
  image.setSymbol(library.weights, kWeightsSymbol);
  if (external)
    describeFile(*external, stores.weights.bytes(), image, image.append(library.weightsFile));
  return image.toObject("onnx2so_library");
}

}  // namespace

std::filesystem::path weightsPath(std::filesystem::path library) {
  return library.replace_extension(".weights");
}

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
  Stores stores;
  const auto [modules, plans, kernels, served] = compileVersions(entries, options, stores);

  const Staging staging(path);
  std::vector<Staging::Move> moves;
  std::optional<ExternalWeights> external;
  if (options.hasExternalWeights) {
    const auto writeWeights = [&](std::ostream& out) {
      Digest digest;
      stores.weights.write(out, &digest);
      external = {weightsPath(path).filename(), digest.text()};
      out << external->digest;
    };
    moves.push_back({staging.write("weights", writeWeights), weightsPath(path)});
  }
  const auto stage = [&](std::string_view file, const DataObject& data) {
    return staging.write(file,
                         [&](std::ostream& out) { writeObject(data, target.architecture, out); });
  };
  std::vector<std::string> objects{stage("weights.o", weightsPlaceholder()),
                                   stage("root.o", writeRoot(entries, modules, stores, external))};
  for (const DataObject& plan : plans) objects.push_back(stage(plan.symbol + ".o", plan));
  for (const std::string& code : kernels) {
    objects.push_back(staging.write(fmt::format("kernels{}.o", objects.size()), code));
  }
  for (const Backend* backend : backendsUsedBy(modules)) {
    const std::span<const unsigned char> code = backend->runtimeObject(target.architecture);
    objects.push_back(staging.write(fmt::format("{}_backend.o", backend->name),
                                    {reinterpret_cast<const char*>(code.data()), code.size()}));
  }
  std::string linked =
      linkLibrary(objects, target.architecture, names, hasGpu || external, staging);
  if (external) stores.weights = {};
  const auto writeWhole = [&](std::ostream& out) {
    writeWithWeights(std::move(linked), stores.weights, out);
  };
  std::vector<std::pair<std::string, Signature>> signatures;
  for (size_t k = 0; k < entries.size(); ++k) {
    Signature& signature = signatures.emplace_back(names[k], signatureOf(modules[k])).second;
    for (Signature::Port& output : signature.outputs)
      output.followsFromNames |=
          std::ranges::count(entries[k].outputsSizedByNames, output.name) > 0;
  }
  moves.push_back({staging.write("library.so", writeWhole), path});
  moves.push_back({staging.write("header.h", cHeader(signatures, stores.state)), headerPath});
  staging.publish(std::move(moves));
  return served;
}

}  // namespace onnx2so::codegen
