#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "driver/compile.h"
#include "driver/offload.h"
#include "ir/target/target.h"
#include "optimizer/memory/footprint.h"

namespace onnx2so::driver {

/// The version of onnx2so.
const char* version();

/// The program or shared library that holds this build of the compiler.
std::filesystem::path compilerFile();

/// "x86_64" or "aarch64".
std::string_view nameOf(ir::Architecture architecture);

/// The hash of a model's file and of its data files, the locations of those, and what the importer
/// has settled about it.
struct Provenance {
  std::string hash;
  std::vector<std::string> dataFiles;
  frontend::Assumptions assumptions;
  /// Whether it was no ONNX model, and so has none of those.
  bool isOfModule = false;
};

/// The JSON object in a library that says how it was built, and what it demands of its dimensions.
/// Later versions only add fields. It holds no path or time, so that builds are reproducible.
std::string manifestOf(const std::string& entry, const Provenance& provenance,
                       const CompileOptions& options, const std::string& cpus,
                       const ir::Target& tunedFor, const ir::Module& module,
                       const analysis::Footprint& footprint, std::span<const LeftOut> leftOut);

/// Null unless the entry shares state with others.
std::optional<frontend::EntryRole> roleInManifest(std::string_view manifest);

/// The options that repeat the passes of a library that runs on this machine. The values of bound
/// inputs come from `given`. Throws CompileError if one is missing, or if another version or a
/// user's own passes had a hand in the library.
CompileOptions optionsInManifest(std::string_view manifest, const frontend::ImportOptions& given);

}  // namespace onnx2so::driver
