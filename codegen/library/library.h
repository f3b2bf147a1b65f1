#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codegen/library/served_cpus.h"
#include "ir/model/metadata.h"
#include "ir/module.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// What the passes have made of a model for one CPU.
struct OptimizedModel {
  /// FuseOps and PlanMemory have been run on it.
  ir::Module module;
  /// A JSON object that says how it was built. It is embedded as it is, so for reproducible output
  /// it should hold no path or time.
  std::string manifest = "{}";
  /// Sizes that the model accepts, for the cost model. Any other symbol has its nominal one.
  std::map<std::string, int64_t> typicalSizes{};
};

/// A model of a library, which has an entry point of its own.
struct LibraryEntry {
  /// The prefix in the header and of the entry symbol. See `isLibraryName`.
  std::string name;
  /// It is asked for the first CPU, and perhaps for others.
  std::function<OptimizedModel(const ir::Target&)> optimize;
  /// The outputs for which NAME_run takes a buffer, even if their shapes depend on data.
  std::vector<std::string> outputsSizedByNames{};
  ir::Metadata metadata{};
  /// If a call's input of that name, a Bool, is false, the next entry runs in this one's place.
  std::optional<std::string> selector{};
};

struct LibraryOptions {
  /// In the order in which a machine tries them. All have the same architecture and GPUs.
  std::vector<ir::Target> cpus;
  /// Whether the others are only there in case the first cannot run. They then add no weights, and
  /// are compiled with less effort.
  bool favoursFirstCpu = false;
  /// Is told of each kernel that is expected to spoil the model's speed.
  std::function<void(const std::string&)> onWarning{};
  /// Whether the weights go to `weightsPath`.
  bool hasExternalWeights = false;
};

/// Whether `name` is a C identifier whose use as a prefix cannot clash with the C API.
bool isLibraryName(const std::string& name);
/// The valid name that is nearest to `text`, such as a file's stem.
std::string libraryNameFrom(const std::string& text);

std::filesystem::path weightsPath(std::filesystem::path library);

/// Compiles the entries into the shared library at `path`, over one store of weights, and writes
/// its C header beside it, with the extension ".h". Each file appears whole or not at all, and the
/// same arguments give the same bytes. Throws CompileError if one cannot be written.
///
/// An entry's kernel steps are the calls of its `main` but for transfers, in the order of
/// `ir::forEachOperation`.
std::vector<ServedCpus> writeLibrary(std::span<const LibraryEntry> entries,
                                     const LibraryOptions& options,
                                     const std::filesystem::path& path);

}  // namespace onnx2so::codegen
