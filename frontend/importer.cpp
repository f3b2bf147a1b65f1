#include "frontend/importer.h"

#include <algorithm>
#include <unordered_set>

#include "frontend/containers/ports.h"
#include "frontend/fail.h"
#include "frontend/graph_importer.h"
#include "frontend/model_io/declared_outputs.h"
#include "frontend/model_io/equal_dims.h"
#include "frontend/model_io/initialized_inputs.h"
#include "frontend/model_io/model_inputs.h"
#include "frontend/operator_census.h"
#include "frontend/whole_model.h"
#include "ir/model/cache.h"
#include "ir/model/last_position.h"
#include "ir/model/size_names.h"
#include "ir/model/state.h"
#include "ir/symbols.h"
#include "ir/tensor_ops.h"
#include "support/suggestion.h"

namespace onnx2so::frontend {
namespace {

/// Gives `scope` the value of each input, and `main` the parameters for those that are not bound.
void addInputs(GraphImporter& importer, Model& model, std::span<const ModelInput> inputs,
               const InitializedInputs& initialized, Scope& scope, std::vector<std::string>& names,
               ir::Interface& interface) {
  ir::Builder& builder = importer.builder();
  std::map<const ModelInput*, std::vector<ir::Value>> containers;
  for (const ModelInput& input : inputs) {
    if (scope.values.contains(input.name)) fail("the model has two inputs named '{}'", input.name);
    ir::Value& value = scope.values[input.name];
    if (input.value) {
      value = builder.constant(*input.value).value();
    } else if (input.map != nullptr) {
      value = addMapInput(builder, input, names, interface);
    } else if (input.container) {
      for (const ir::TensorType& part : partTypesOf(input))
        containers[&input].push_back(builder.parameter(part));
      std::ranges::copy(partNamesOf(*input.container), std::back_inserter(names));
      interface.inputContainers.push_back(*input.container);
    } else {
      value = builder.parameter(input.type);
      importer.nameInput(value, names.emplace_back(input.name));
    }
  }
  for (const auto& [input, value] : initialized.defaults) {
    scope.values[input->name()] =
        addInputWithDefault(builder.constant(model.read(*value)), input->name(), names, interface);
  }
  for (const auto& [input, parameters] : containers)
    scope.values[input->name] =
        containerInput(builder, importer.sizes(), *input, parameters, inputs);
}

/// Null for a value that is no output of the model.
const onnx::ValueInfoProto* outputNamed(const onnx::GraphProto& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.output(), name, &onnx::ValueInfoProto::name);
  return found == graph.output().end() ? nullptr : &*found;
}

void requireTensorsNamed(const Names& wanted, const onnx::GraphProto& graph) {
  Names known;
  for (const auto& input : graph.input()) known.emplace_back(input.name());
  for (const auto& tensor : graph.initializer()) known.emplace_back(tensor.name());
  for (const auto& sparse : graph.sparse_initializer()) known.emplace_back(sparse.values().name());
  for (const auto& node : graph.node())
    known.insert(known.end(), node.output().begin(), node.output().end());
  for (const std::string_view name : wanted) {
    if (std::ranges::count(known, name) > 0) continue;
    fail("--outputs names the tensor '{}', which the model lacks{}", name, didYouMean(name, known));
  }
}

bool willBeState(const std::string& input, const ImportOptions& options) {
  const auto feeds = [&](const auto& pair) { return pair.second == input; };
  return (options.findsState && ir::isPastName(input)) || std::ranges::any_of(options.state, feeds);
}

ir::Value assumed(ir::Tensor selector, bool truth) {
  if (selector.element() != ir::DType::Bool || ir::product(selector.shape()) != 1)
    fail("'{}' must be one bool", kCacheSelector);
  return full(selector.builder(), selector.shape(), ir::Scalar::boolean(truth)).value();
}

/// One import of a model, which may be given up for another.
struct Draft {
  ir::Module module;
  std::set<std::string> notes;
};

/// With null for `equalDims`, dimensions of one name are one symbol.
Draft importOnce(Model& model, const ImportOptions& options, EqualDims* equalDims,
                 Progress& progress, RandomState randomState = RandomState::None) {
  const onnx::GraphProto& graph = model.graph();
  Names wanted = options.outputs.empty() ? outputNamesOf(graph)
                                         : Names(options.outputs.begin(), options.outputs.end());
  const EntryRole role = options.role.value_or(EntryRole());
  std::erase_if(wanted, [&](std::string_view name) {
    return std::ranges::count(role.droppedOutputs, name) > 0;
  });
  if (wanted.empty()) fail("the model has no outputs");
  if (!options.outputs.empty()) requireTensorsNamed(wanted, graph);
  Causes causes;
  std::set<std::string> unsupported;
  if (!causes.attempt([&] { requireSupportedOperators(model, wanted); })) {
    for (const OperatorUse& use : operatorsOf(model, wanted)) {
      if (!use.supported) unsupported.insert(use.name);
    }
  }
  std::vector<ModelInput> inputs;
  if (!causes.attempt([&] { inputs = resolveInputs(graph, options); })) causes.report();

  ir::Builder builder;
  if (equalDims != nullptr) equalDims->start(inputs, builder);
  EqualDims none;
  GraphImporter importer(model, builder, equalDims != nullptr ? *equalDims : none, progress);
  importer.prefersParallelForms = options.prefersParallelForms;
  const Frame frame{model.opsets()};
  Scope scope{&frame};
  ir::Module module;
  ir::Interface interface;
  addInputs(importer, model, inputs, initializedInputsOf(model, options), scope, module.inputNames,
            interface);
  for (const auto& [name, value] : scope.values) {
    if (willBeState(std::string(name), options)) importer.stateInputs.insert(value);
  }
  if (role.usesCache) {
    ir::Value& selector = scope.values.at(kCacheSelector);
    selector = assumed(builder.tensor(selector), *role.usesCache);
  }
  importer.random().addParameters(randomState, builder, module.inputNames);

  const std::vector<ir::Value> outputs =
      importer.importMainGraph(std::move(scope), wanted, unsupported, causes);
  // Whether a node draws can depend on its inputs, so it is known only now.
  if (const RandomState needed = importer.random().neededState(); needed > randomState)
    return importOnce(model, options, equalDims, progress, needed);
  progress.isComplete = progress.fitsOutputs = true;
  std::vector<ir::Value> results;
  builder.setOrigin(nullptr);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name(wanted[i]);
    const onnx::ValueInfoProto* declared = outputNamed(graph, name);
    if (auto note = declared != nullptr ? contradictionOf(*declared, outputs[i]) : std::nullopt) {
      importer.addNote(std::move(*note));
      progress.fitsOutputs = false;
    }
    const auto [parts, container] = modelOutput(builder, importer.sizes(), name, outputs[i],
                                                declared != nullptr ? &declared->type() : nullptr);
    results.insert(results.end(), parts.begin(), parts.end());
    std::ranges::copy(container ? partNamesOf(*container) : std::vector{name},
                      std::back_inserter(module.outputNames));
    if (container &&
        std::ranges::count(interface.outputContainers, name, &ir::Container::name) == 0)
      interface.outputContainers.push_back(*container);
    if (auto classes = classLabelsOf(graph, name)) interface.classes.push_back(std::move(*classes));
  }
  std::map<std::string, std::string> state;
  if (!options.role) state = options.state;
  for (const auto& [name, next] : importer.random().nextState()) {
    results.push_back(next);
    state.emplace(module.outputNames.emplace_back(name), name);
  }
  if (!interface.empty())
    module.interface = std::make_shared<const ir::Interface>(std::move(interface));
  module.main = std::make_shared<ir::Function>(builder.finish("main", std::move(results)));
  if (equalDims != nullptr) equalDims->weighFusion(*module.main);
  for (const auto& [output, axis] : options.lastPositions)
    module = withLastPosition(module, output, axis);
  if (options.findsState && !options.role) state = withPairsByName(module, state);
  module = options.exposesSharedState ? withSharedStateExposed(module, role.state, state)
                                      : withSharedState(module, role.state, state);
  return {options.cache == "f16" ? withHalfCaches(module) : module, importer.notes()};
}

/// The outputs whose shapes follow from those of the inputs.
std::set<std::string> outputsSizedByInputs(const ir::Module& module) {
  const ir::Region& body = module.main->body;
  std::unordered_set<ir::Index> given;
  for (const auto& parameter : body.parameters)
    forEachSymbol(parameter->type, [&](ir::Index symbol) { given.insert(symbol); });
  std::set<std::string> names;
  for (size_t k = 0; k < body.results.size(); ++k) {
    bool follows = true;
    forEachSymbol(body.results[k]->type, [&](ir::Index size) { follows &= given.contains(size); });
    if (follows) names.insert(module.outputNames[k]);
  }
  return names;
}

/// The outputs of `module` whose shapes only trusting the names of dimensions makes known.
std::vector<std::string> outputsSizedByNames(const ir::Module& module, Model& model,
                                             const ImportOptions& options) {
  const std::set<std::string> known = outputsSizedByInputs(module);
  std::vector<std::string> names;
  if (known.size() == module.outputNames.size()) return names;
  Progress progress;
  Causes().attempt([&] {
    const Draft trusting = importOnce(model, options, nullptr, progress);
    std::ranges::set_difference(outputsSizedByInputs(trusting.module), known,
                                std::back_inserter(names));
  });
  return names;
}

/// Imports until the graph has told which dimensions are equal.
Draft importWithDims(Model& model, const ImportOptions& options, Progress& progress,
                     Assumptions& assumed) {
  // State takes its sizes from the inputs by their names.
  if (!options.state.empty() || options.findsState || options.role)
    return importOnce(model, options, nullptr, progress);
  EqualDims equalDims;
  try {
    Draft draft = importOnce(model, options, &equalDims, progress);
    while (equalDims.hasLearnt()) draft = importOnce(model, options, &equalDims, progress);
    assumed.tiesDims = equalDims.tiesMoreThanNeeded();
    if (equalDims.hasNamesakes())
      assumed.outputsSizedByNames = outputsSizedByNames(draft.module, model, options);
    return draft;
  } catch (const CompileError&) {
    if (!equalDims.hasNamesakes()) throw;
  }
  // A rank, for one, may depend on two sizes being known to be equal.
  assumed.tiesDims = true;
  return importOnce(model, options, nullptr, progress);
}

/// `options` with a rank for each input that has none.
ImportOptions withRanks(Model& model, ImportOptions options, Assumptions& assumed) {
  assumed.rankedInputs = unrankedInputsOf(model.graph(), options);
  if (assumed.rankedInputs.empty()) return options;
  const Ranks given = options.ranks;
  const auto adopt = [&](const Ranks& ranks) {
    options.ranks = given;
    options.ranks.insert(ranks.begin(), ranks.end());
  };
  int usual = 2;
  for (const auto* input : requiredInputsOf(model.graph()))
    usual = std::max(usual, static_cast<int>(declarationOf(*input).dims.size()));
  adopt(inferRanks(assumed.rankedInputs, usual, [&](const Ranks& ranks) {
    adopt(ranks);
    Progress progress;
    Causes().attempt([&] { importOnce(model, options, nullptr, progress); });
    return progress;
  }));
  return options;
}

}  // namespace

ir::Module importWhole(Model& model, const ImportOptions& given) {
  Assumptions assumed{.constantInputs = initializedInputsOf(model, given).constants};
  ImportOptions options = withRanks(model, given, assumed);
  Progress progress;
  Draft draft = importWithDims(model, options, progress, assumed);
  // Knowing that sizes are positive, the importer can simplify the model's own arithmetic on them.
  auto ranges = rangesThatFillFilters(draft.module);
  for (const auto& [name, size] : sizesFixedByState(draft.module)) ranges[name] = {size, size};
  if (!ranges.empty()) {
    for (const auto& [name, range] : ranges) options.dims[name] = range;
    draft = importWithDims(model, options, progress, assumed);
  }
  auto& [module, notes] = draft;
  for (const std::string& input : assumed.rankedInputs) {
    notes.insert(fmt::format(
        "the input '{0}' declares no rank, and gets rank {1}; --rank {0}=N gives it another", input,
        options.ranks.at(input)));
  }
  std::ranges::copy(scalarInputsOf(model.graph(), options),
                    std::back_inserter(assumed.rankedInputs));
  if (options.onNote) std::ranges::for_each(notes, options.onNote);
  if (options.onAssumptions) options.onAssumptions(assumed);
  return module;
}

ir::Module importModel(const std::filesystem::path& file, const ImportOptions& options) {
  Model model(file, options.onSource);
  return importWhole(model, options);
}

ir::Module importModel(std::span<const std::byte> bytes, const ImportOptions& options) {
  Model model(bytes, options.onSource, options.dataFolder);
  return importWhole(model, options);
}

ModelSummary summarizeModel(const std::filesystem::path& file) {
  const Model model(file);
  const onnx::ModelProto& proto = model.proto();
  ModelSummary summary{.producer = proto.producer_name(),
                       .irVersion = static_cast<int>(proto.ir_version()),
                       .opset = model.opsets().of(""),
                       .operators = operatorsOf(model, outputNamesOf(model.graph()))};
  if (!proto.producer_version().empty()) summary.producer += " " + proto.producer_version();
  for (const auto* input : requiredInputsOf(model.graph())) {
    summary.inputs.push_back(declarationOf(*input));
  }
  for (const auto& output : model.graph().output()) {
    summary.outputs.push_back(declarationOf(output));
  }
  return summary;
}

}  // namespace onnx2so::frontend
