#include "provider/provider.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "driver/cache.h"
#include "ir/expr/pool.h"
#include "provider/ep_context.h"
#include "provider/partition.h"
#include "provider/status.h"

namespace onnx2so::provider {
namespace {

/// Gives `work` the model and its options.
auto inCompiler(const SerializedModel& model, driver::CompileOptions options, const auto& work) {
  const std::scoped_lock lock(driver::compilerTurn());
  ir::ExpressionPool pool;
  const ir::ExpressionPool::Scope scope(pool);
  if (model.dataFolder != nullptr) options.import.dataFolder = model.dataFolder->path();
  return work(std::as_bytes(std::span(model.bytes)), options);
}

/// A library would take each dynamic dimension not to be 1.
bool hasRankByData(const ort::Node* node) {
  if (ort::kOperatorType(node) != std::string_view("Squeeze") || readsOf(node).size() > 1 ||
      !ort::kNodeAttributes(node).empty())
    return false;
  const auto dims = declaredDims(readsOf(node).front());
  return !dims || std::ranges::count(*dims, -1) > 0;
}

std::optional<std::string> refusalOf(const Subgraph& subgraph, const Settings& settings) try {
  if (std::ranges::any_of(subgraph.nodes, hasRankByData)) return "its rank depends on the sizes";
  const auto hasRank = [](const ort::ValueInfo* input) { return declaredDims(input).has_value(); };
  if (settings.writesContext && !std::ranges::all_of(subgraph.inputs, hasRank))
    return "an EPContext has one rank for each input, and that of one is not known";
  inCompiler(serialize(subgraph), settings.compile,
             [](auto bytes, const auto& options) { driver::moduleOf(bytes, options.import); });
  return std::nullopt;
} catch (const CompileError& error) {
  return error.what();
}

std::vector<size_t> positionsOf(const Edges& wanted, const Edges& all) {
  std::map<std::string_view, size_t> named;
  for (size_t k = 0; k < all.size(); ++k) named[ort::kValueName(all[k])] = k;
  std::vector<size_t> positions;
  for (const ort::ValueInfo* value : wanted) positions.push_back(named.at(ort::kValueName(value)));
  return positions;
}

/// The values of `graph` that have the names of `ports`, which are those of the fused node.
Edges counterparts(const Edges& ports, const Nodes& nodes) {
  Edges all;
  for (const ort::Node* node : nodes) {
    std::ranges::copy(readsOf(node), std::back_inserter(all));
    std::ranges::copy(writesOf(node), std::back_inserter(all));
  }
  // In the order of the nodes, because that of a fused node's ports varies from run to run.
  std::vector<size_t> positions = positionsOf(ports, all);
  std::ranges::sort(positions);
  Edges found;
  for (const size_t position : positions)
    if (!ort::kIsConstantInitializer(all[position])) found.push_back(all[position]);
  return found;
}

/// onnxruntime holds a model's inputs to their declared sizes, but not to the names of those. What
/// it knows of any other value is only a hint.
bool mayRefuseShapes(const driver::Library& library, const Subgraph& subgraph,
                     const std::set<std::string>& modelInputs) {
  const auto build = nlohmann::json::parse(library.api().manifest());
  return build.at("ties_dims") == true || !build.at("ranked_inputs").empty() ||
         !std::ranges::all_of(subgraph.inputs, [&](const ort::ValueInfo* input) {
           return modelInputs.contains(ort::kValueName(input));
         });
}

}  // namespace

Provider::Provider(std::string name, const ort::SessionOptions* session, const ort::Logger* logger)
    : name_(std::move(name)), settings_(session, name_), logger_(logger) {
  getName = [](const Ep* self) { return static_cast<const Provider*>(self)->name_.c_str(); };
  getCapability = [](Ep* self, const ort::Graph* graph, ort::SupportInfo* claims) {
    return statusOf([&] { static_cast<Provider*>(self)->claim(graph, claims); });
  };
  compile = [](Ep* self, const ort::Graph** graphs, const ort::Node** fused, size_t count,
               ort::NodeComputeInfo** infos, ort::Node** contextNodes) {
    return statusOf([&] {
      std::vector<std::unique_ptr<Kernel>> kernels;
      for (size_t k = 0; k < count; ++k)
        kernels.push_back(
            static_cast<Provider*>(self)->kernelOf(graphs[k], fused[k], contextNodes + k));
      for (size_t k = 0; k < count; ++k) infos[k] = kernels[k].release();
    });
  };
  releaseNodeComputeInfos = [](Ep*, ort::NodeComputeInfo** infos, size_t count) {
    for (ort::NodeComputeInfo* info : std::span(infos, count)) delete static_cast<Kernel*>(info);
  };
}

void Provider::claim(const ort::Graph* graph, ort::SupportInfo* claims) {
  // Bodies are offered before their node, which could not be compiled once they were fused.
  if (ort::kParentNode(graph) != nullptr) return;
  for (const ort::ValueInfo* input : ort::kGraphInputs(graph))
    modelInputs_.emplace(ort::kValueName(input));
  Nodes candidates;
  std::vector<Nodes> groups;
  for (const ort::Node* node : ort::kGraphNodes(graph)) {
    if (const char* owner = ort::kNodeProvider(node); owner != nullptr && *owner != '\0') continue;
    if (isOwnContextNode(node)) {
      groups.push_back({node});
    } else {
      candidates.push_back(node);
    }
  }
  const auto judge = [&](const Subgraph& subgraph) { return refusalOf(subgraph, settings_); };
  const auto log = [&](const ort::Node* node, const std::string& reason) {
    const std::string text = fmt::format("onnx2so leaves out the {} node '{}': {}",
                                         ort::kOperatorType(node), ort::kNodeName(node), reason);
    ort::call(ort::kLog, logger_, ort::kLogInfo, text.c_str(), "onnx2so", 0, "claim");
  };
  std::ranges::move(partition(graph, candidates, judge, log), std::back_inserter(groups));
  for (const Nodes& group : groups) {
    // What could be fed when an EPContext was written may be a constant now.
    const ort::FusionOptions fusion{.dropsConstantInitializers = !isOwnContextNode(group.front())};
    ort::kAddNodesToFuse(claims, group.data(), group.size(), &fusion);
  }
}

std::shared_ptr<onnx2so_pool> Provider::poolFor(const driver::Library& library) {
  if (pool_ == nullptr && settings_.threads > 0) {
    onnx2so_pool* pool = nullptr;
    if (library.api().create_pool(settings_.threads, &pool) != ONNX2SO_OK)
      throw driver::RunError(fmt::format("cannot start {} threads", settings_.threads));
    pool_ = {pool, [library](onnx2so_pool* done) { library.api().destroy_pool(done); }};
  }
  return pool_;
}

std::unique_ptr<Kernel> Provider::kernelOf(const ort::Graph* graph, const ort::Node* fused,
                                           ort::Node** contextNode) {
  const Nodes nodes = ort::kGraphNodes(graph);
  const auto kernel = [&](const driver::Library& library, const Edges& inputs, const Edges& outputs,
                          Kernel::Recompile recompile) {
    Kernel::Ports ports{positionsOf(inputs, readsOf(fused)), positionsOf(outputs, writesOf(fused))};
    return std::make_unique<Kernel>(library, std::move(ports), std::move(recompile),
                                    poolFor(library));
  };
  if (const ort::Node* node = nodes.front(); isOwnContextNode(node))
    return kernel(loadContextNode(graph, node, settings_), readsOf(node), writesOf(node), {});

  const Subgraph subgraph{graph, nodes, counterparts(readsOf(fused), nodes),
                          counterparts(writesOf(fused), nodes)};
  SerializedModel model = serialize(subgraph);
  const driver::CachedLibrary file = inCompiler(model, settings_.compile, driver::compileCached);
  if (settings_.writesContext)
    *contextNode = writeContextNode(ort::kNodeName(fused), subgraph, file.path, settings_);
  const driver::Library library(file.path);
  if (!mayRefuseShapes(library, subgraph, modelInputs_))
    return kernel(library, subgraph.inputs, subgraph.outputs, {});
  const auto recompile = [model = std::move(model),
                          options = settings_.compile](const auto& ranks) {
    return driver::Library(
        inCompiler(withOpenShapes(model, ranks), options, driver::compileCached).path);
  };
  return kernel(library, subgraph.inputs, subgraph.outputs, recompile);
}

}  // namespace onnx2so::provider
