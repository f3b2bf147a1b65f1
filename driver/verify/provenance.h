// What a library's manifest says of the model that it came from.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "driver/signature.h"
#include "driver/verify/rounding.h"
#include "frontend/importer.h"

namespace onnx2so::driver {

/// The hash of the files' bytes, one after another. One that cannot be read counts as empty.
std::string hashOfFiles(std::span<const std::filesystem::path> files);

/// The hash that a manifest has of a model whose external data lies at `locations`.
std::string hashOfModel(const std::filesystem::path& model, std::span<const std::string> locations);

/// Whether the bytes of `model` and of its external data are those that `library` was compiled
/// from. Gives nothing for a library that was compiled from a module.
std::optional<bool> isCompiledFrom(const Library& library, const std::filesystem::path& model);

Rounding roundingOf(const Library& library);

/// Whether it is state that the importer adds for the random operators.
inline bool drivesRandomOperators(const Port& state) { return state.name.starts_with("onnx2so."); }

struct ImportedModel {
  std::filesystem::path file;
  frontend::ImportOptions options;
  ir::Module module;
};

/// Empty, without reading the model again, if no input of it takes words.
std::map<std::string, frontend::Vocabulary> vocabulariesOf(const ImportedModel& model);

/// Imports `model` with the options that `library` records, so that the two have the same inputs,
/// outputs and bounds. `given` overrides them, and is all that counts if they do not fit the model.
/// Throws CompileError if their inputs or outputs still have other names.
ImportedModel importLike(const Library& library, const std::filesystem::path& model,
                         frontend::ImportOptions given);

}  // namespace onnx2so::driver
