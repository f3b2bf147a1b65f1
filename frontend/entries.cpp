#include "frontend/entries.h"

#include <algorithm>
#include <deque>
#include <set>

#include "frontend/fail.h"
#include "frontend/model_io/model_inputs.h"
#include "frontend/whole_model.h"
#include "ir/model/state.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

using NameSet = std::set<std::string>;

constexpr const char *kEncoded = "last_hidden_state", *kEncodedAsInput = "encoder_hidden_states";

/// What options can name in a model.
struct Nameables {
  explicit Nameables(const onnx::GraphProto& graph) {
    for (const auto& input : graph.input()) {
      inputs.insert(input.name());
      for (int axis = 0; const std::string& dim : declarationOf(input).dims)
        dims.insert({dim, fmt::format("{}_dim{}", input.name(), axis++), input.name() + "_" + dim});
    }
    for (const auto& output : graph.output()) outputs.insert(output.name());
    for (const auto& node : graph.node())
      tensors.insert(node.output().begin(), node.output().end());
  }

  NameSet dims, inputs, outputs, tensors;
};

/// A name that no model has stays, so that the importer reports it.
ImportOptions optionsFor(const Nameables& own, std::span<const Nameables> all,
                         ImportOptions options) {
  const auto keep = [&](auto& given, NameSet Nameables::* kind) {
    std::erase_if(given, [&](const auto& item) {
      std::string name;
      if constexpr (requires { item.first; }) {
        name = item.first;
      } else {
        name = item;
      }
      const auto has = [&](const Nameables& model) { return (model.*kind).contains(name); };
      return !has(own) && std::ranges::any_of(all, has);
    });
  };
  keep(options.dims, &Nameables::dims);
  keep(options.shapes, &Nameables::inputs);
  keep(options.ranks, &Nameables::inputs);
  keep(options.bindings, &Nameables::inputs);
  keep(options.fed, &Nameables::inputs);
  keep(options.outputs, &Nameables::tensors);
  keep(options.state, &Nameables::outputs);
  keep(options.lastPositions, &Nameables::outputs);
  return options;
}

ir::Metadata metadataOf(const onnx::ModelProto& proto) {
  ir::Metadata metadata{proto.model_version(), proto.doc_string(),   proto.producer_name(),
                        proto.domain(),        proto.graph().name(), proto.graph().doc_string()};
  for (const auto& entry : proto.metadata_props())
    metadata.properties.emplace_back(entry.key(), entry.value());
  return metadata;
}

/// Null if `module` has no tensor of that name.
ir::Value inputOf(const ir::Module& module, const std::string& name) {
  for (const auto [first, container] : inputPortsOf(module)) {
    if (container == nullptr && module.inputNames[first] == name)
      return module.main->body.parameters[first].get();
  }
  return nullptr;
}

/// Gives the entries, which have been imported without their state, their roles.
class StateLinker {
 public:
  StateLinker(std::span<ImportedEntry> entries, const std::function<void(size_t)>& onTurn)
      : entries_(entries), onTurn_(onTurn) {}

  void run() {
    for (ImportedEntry& entry : entries_) findWrites(entry);
    for (ImportedEntry& entry : entries_) findReads(entry);
    if (written_.empty()) {
      onTurn_(0);
      ir::withPairsByName(entries_.front().module, {});
    }
  }

 private:
  /// Null if no entry takes it.
  ir::Value declarationOf(const std::string& name) const {
    for (const ImportedEntry& entry : entries_) {
      if (const ir::Value input = inputOf(entry.module, name)) return input;
    }
    return nullptr;
  }

  /// The positions of a cache, or of an encoder's output, are its first open axis after the batch.
  std::optional<int> axisOf(const std::string& name) const {
    const ir::Shape& shape = declarationOf(name)->tensorType().shape;
    const auto open = std::find_if_not(shape.begin() + !shape.empty(), shape.end(),
                                       std::mem_fn(&ir::Index::isConstant));
    const bool hasPositions =
        (ir::isPastName(name) || name == kEncodedAsInput) && open != shape.end();
    return hasPositions ? std::optional<int>(open - shape.begin()) : std::nullopt;
  }

  std::optional<std::string> stateFedBy(const ImportedEntry& entry,
                                        const std::string& output) const {
    if (const auto given = entry.options.state.find(output); given != entry.options.state.end()) {
      if (declarationOf(given->second) != nullptr) return given->second;
      fail("--state names the input '{}', which no model has", given->second);
    }
    std::vector<std::string> names = ir::pastNamesOf(output);
    if (output == kEncoded && inputOf(entry.module, kEncodedAsInput) == nullptr)
      names = {kEncodedAsInput};
    const auto found = std::ranges::find_if(
        names, [&](const std::string& name) { return declarationOf(name) != nullptr; });
    return entry.options.findsState && found != names.end() ? std::optional(*found) : std::nullopt;
  }

  void findWrites(ImportedEntry& entry) {
    onTurn_(entry.source);
    const ir::Module& module = entry.module;
    EntryRole& role = *entry.options.role;
    for (const auto& [output, input] : entry.options.state) {
      if (std::ranges::count(module.outputNames, output) == 0)
        fail("--state names the output '{}', which no model has", output);
    }
    for (const auto [first, container] : outputPortsOf(module)) {
      const std::string& output = module.outputNames[first];
      const std::optional<std::string> name =
          container == nullptr ? stateFedBy(entry, output) : std::nullopt;
      if (!name) continue;
      const ir::Value result = module.main->body.results[first], input = inputOf(module, *name);
      if (input != nullptr && (result == input || result->tensorType().elementCount() == 0)) {
        role.droppedOutputs.push_back(output);
        continue;
      }
      const bool isOverwritten = input == nullptr || entry.isFirstStep();
      if (!isOverwritten && !entry.options.state.contains(output))
        ir::requireSoundPair(module, output, *name);
      requireFit(output, result, *name);
      role.state.push_back({*name, output, {axisOf(*name), isOverwritten}});
      written_.insert(*name);
    }
  }

  void requireFit(const std::string& output, ir::Value result, const std::string& name) const {
    for (const ImportedEntry& reader : entries_) {
      const ir::Value input = inputOf(reader.module, name);
      if (input == nullptr || mayFeed(result->tensorType(), input->tensorType())) continue;
      fail("the output '{}' is {}, so it cannot feed the input '{}', which is {}", output,
           toString(result->type), name, toString(input->type));
    }
  }

  void findReads(ImportedEntry& entry) const {
    onTurn_(entry.source);
    EntryRole& role = *entry.options.role;
    for (const std::string& input : entry.module.inputNames) {
      if (written_.contains(input) &&
          std::ranges::count(role.state, input, &ir::SharedState::name) == 0)
        role.state.push_back({input, "", {axisOf(input)}});
    }
    // No entry gives these a value, so they stay as the model has them.
    std::erase_if(role.droppedOutputs, [&](const std::string& output) {
      return !written_.contains(*stateFedBy(entry, output));
    });
  }

  std::span<ImportedEntry> entries_;
  const std::function<void(size_t)>& onTurn_;
  NameSet written_;
};

bool hasHalfCache(const ImportedEntry& entry) {
  const auto& parameters = entry.module.main->body.parameters;
  return std::ranges::any_of(
      std::span(parameters).last(stateOf(entry.module).size()),
      [](const auto& state) { return state->tensorType().element == ir::DType::F16; });
}

}  // namespace

std::vector<ImportedEntry> importEntries(std::span<const EntrySource> sources,
                                         const ImportOptions& options,
                                         const std::function<void(size_t)>& onTurn) {
  std::deque<Model> models;
  std::vector<Nameables> names;
  for (const auto& [model, onSource] : sources) {
    onTurn(models.size());
    if (const auto* file = std::get_if<std::filesystem::path>(&model)) {
      models.emplace_back(*file, onSource);
    } else {
      models.emplace_back(std::get<std::span<const std::byte>>(model), onSource,
                          options.dataFolder);
    }
    names.emplace_back(models.back().graph());
  }

  std::vector<ImportedEntry> entries;
  for (size_t k = 0; k < models.size(); ++k) {
    ImportedEntry entry{
        k, {}, optionsFor(names[k], names, options), {}, metadataOf(models[k].proto())};
    const bool isMerged = options.findsState && names[k].inputs.contains(kCacheSelector) &&
                          !options.bindings.contains(kCacheSelector);
    for (const bool usesCache : isMerged ? std::vector{true, false} : std::vector<bool>()) {
      entry.options.role = {usesCache};
      entries.push_back(entry);
    }
    if (!isMerged) entries.push_back(entry);
  }
  const auto import = [&](ImportedEntry& entry, bool isFinal) {
    onTurn(entry.source);
    ImportOptions own = entry.options;
    own.onAssumptions = [&](const Assumptions& assumed) {
      entry.assumptions = assumed;
      if (isFinal && options.onAssumptions) options.onAssumptions(assumed);
    };
    if (!isFinal) own.onNote = nullptr;
    entry.module = importWhole(models[entry.source], own);
  };
  if (entries.size() > 1 && (options.findsState || !options.state.empty())) {
    for (ImportedEntry& entry : entries) {
      if (!entry.options.role) entry.options.role.emplace();
      import(entry, false);
    }
    StateLinker(entries, onTurn).run();
  }
  for (ImportedEntry& entry : entries) import(entry, true);
  if (options.cache == "f16" && std::ranges::none_of(entries, hasHalfCache))
    failWithDetails("--cache f16 found no KV cache among the state",
                    {"help: give --state auto too"});
  return entries;
}

}  // namespace onnx2so::frontend
