// The entries of a library: one for each model, and two for a merged decoder whose cache is state.
// They share state by name:
//
//     encoder            last_hidden_state ---> encoder_hidden_states
//     decoder, first     present.0.encoder.key ---> past_key_values.0.encoder.key
//                        present.0.decoder.key ---> past_key_values.0.decoder.key
//     decoder, later     reads both, and adds to the second
#pragma once

#include "frontend/importer.h"
#include "ir/model/metadata.h"

namespace onnx2so::frontend {

struct EntrySource {
  std::variant<std::filesystem::path, std::span<const std::byte>> model;
  /// In place of ImportOptions::onSource.
  std::function<void(const std::string& location, std::span<const std::byte>)> onSource{};
};

struct ImportedEntry {
  size_t source;
  ir::Module module;
  /// Those with which `importModel` gives the same module. They name only what the model has.
  ImportOptions options;
  Assumptions assumptions;
  ir::Metadata metadata;

  /// Whether it is for a merged decoder's first step. The entry for the later ones precedes it.
  bool isFirstStep() const { return options.role && options.role->usesCache == false; }
};

/// An option may name what only some of the models have. `onTurn` is told which source is worked on
/// from then on, and so is at fault for an error.
std::vector<ImportedEntry> importEntries(std::span<const EntrySource> sources,
                                         const ImportOptions& options,
                                         const std::function<void(size_t source)>& onTurn);

}  // namespace onnx2so::frontend
