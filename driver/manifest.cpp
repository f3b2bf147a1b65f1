#include "driver/manifest.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codegen/llvm/cpu.h"
#include "driver/options/table.h"
#include "ir/error.h"
#include "ir/kernel/memory_plan.h"
#include "ir/model/interface.h"
#include "ir/model/size_names.h"

namespace onnx2so::driver {
namespace {

using Json = nlohmann::ordered_json;

Json toJson(std::span<const ir::SizeNames::Named> invented) {
  Json dims = Json::object();
  for (const auto& [name, meaning, formula] : invented)
    dims[name] = {{"meaning", meaning}, {"formula", formula.empty() ? Json() : Json(formula)}};
  return dims;
}

/// The sizes of the arena and of what it must hold, at the dimensions that it was planned for.
Json arenaOf(const ir::Module& module, const analysis::Footprint& footprint) {
  return {{"bytes", footprint.arena},
          {"peak_live_bytes", footprint.peakLive},
          {"dims", footprint.dims},
          {"omits_data_dependent", module.memory->heapBlocks > 0}};
}

Json regionsOf(const ir::Module& module) {
  Json regions = Json::array();
  for (const ir::FunctionPtr& region : module.functions()) {
    if (region->backend.empty()) continue;
    Json composites = Json::array();
    for (const auto& op : region->body.operations) {
      const ir::Function& composite = *op->as<ir::Call>()->callee;
      Json nodes = Json::array();
      for (const ir::OriginPtr& node : originsIn(composite))
        nodes.push_back({{"name", node->name}, {"type", node->kind}});
      composites.push_back({{"pattern", composite.composite}, {"nodes", nodes}});
    }
    regions.push_back(
        {{"symbol", region->name}, {"backend", region->backend}, {"composites", composites}});
  }
  return regions;
}

Json toJson(std::span<const LeftOut> leftOut) {
  Json nodes = Json::array();
  for (const auto& [node, reason] : leftOut)
    nodes.push_back({{"name", node->name}, {"type", node->kind}, {"reason", reason}});
  return nodes;
}

Json toJson(const frontend::EntryRole& role) {
  Json state = Json::array();
  for (const auto& [name, output, sharing] : role.state) {
    state.push_back({{"name", name}, {"output", output}, {"overwritten", sharing.isOverwritten}});
    if (sharing.axis) state.back()["axis"] = *sharing.axis;
  }
  Json json = {{"state", state}, {"dropped_outputs", role.droppedOutputs}};
  if (role.usesCache) json[frontend::kCacheSelector] = *role.usesCache;
  return json;
}

}  // namespace

const char* version() { return ONNX2SO_VERSION; }

std::filesystem::path compilerFile() {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(&compilerFile), &found);
  return found.dli_fname;
}

std::string_view nameOf(ir::Architecture architecture) {
  switch (architecture) {
    case ir::Architecture::X86_64: return "x86_64";
    case ir::Architecture::AArch64: return "aarch64";
  }
  ONNX2SO_UNREACHABLE();
}

std::string manifestOf(const std::string& entry, const Provenance& provenance,
                       const CompileOptions& options, const std::string& cpus,
                       const ir::Target& tunedFor, const ir::Module& module,
                       const analysis::Footprint& footprint, std::span<const LeftOut> leftOut) {
  Json state = Json::object();
  for (const ir::State& pair : stateOf(module)) state[pair.output] = pair.input;

  const ir::SizeNames sizeNames(module);
  const bool isModule = provenance.isOfModule;
  Json manifest = {
      {"format_version", 1},
      {"onnx2so_version", version()},
      {"source", isModule ? "module" : "onnx"},
      {"source_blake3", isModule ? Json() : Json(provenance.hash)},
      {"data_files", provenance.dataFiles},
  };
  for (const CompileOption& row : compileOptionTable())
    if (row.key != nullptr) manifest[row.key] = row.field.get(options);
  // These stand as the compiler has resolved them.
  manifest.update({
      {"arch", nameOf(tunedFor.architecture)},
      {"cpu", cpus},
      {"tuned_for", tunedFor.cpu},
      {"gpus", tunedFor.gpus},
      {"state", state},
      {"constant_inputs", provenance.assumptions.constantInputs},
      {"ranked_inputs", provenance.assumptions.rankedInputs},
      {"ties_dims", provenance.assumptions.tiesDims},
      {"constraints", sizeNames.constraints()},
      {"output_dims", toJson(sizeNames.invented())},
      {"arena", arenaOf(module, footprint)},
      {"regions", regionsOf(module)},
      {"left_out", toJson(leftOut)},
  });
  if (!entry.empty()) manifest["entry"] = entry;
  if (options.import.role) manifest["role"] = toJson(*options.import.role);
  if (!options.precisionsOfNodes.empty()) manifest["precisions"] = options.precisionsOfNodes;
  for (const auto& [output, integers, strings] : classLabelsOf(module))
    manifest["classes"][output] = strings.empty() ? Json(integers) : Json(strings);
  return manifest.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<frontend::EntryRole> roleInManifest(std::string_view manifest) {
  const Json build = Json::parse(manifest, nullptr, false);
  if (!build.is_object() || !build.contains("role")) return std::nullopt;
  const Json& json = build["role"];
  frontend::EntryRole role{.droppedOutputs = json.at("dropped_outputs")};
  if (json.contains(frontend::kCacheSelector))
    role.usesCache = json[frontend::kCacheSelector].get<bool>();
  for (const Json& state : json.at("state")) {
    role.state.push_back(
        {state.at("name"), state.at("output"), {.isOverwritten = state.at("overwritten")}});
    if (state.contains("axis")) role.state.back().sharing.axis = state["axis"].get<int>();
  }
  return role;
}

CompileOptions optionsInManifest(std::string_view manifest, const frontend::ImportOptions& given) {
  const Json build = Json::parse(manifest, nullptr, false);
  if (!build.is_object() || build.value("onnx2so_version", Json()) != version())
    throw CompileError("another version of onnx2so compiled the library");
  if (build.value("source", "onnx") != "onnx")
    throw CompileError("the library was compiled from a module, which passes may have changed");
  CompileOptions options{.import = {.bindings = given.bindings}};
  for (const CompileOption& row : compileOptionTable())
    if (row.key != nullptr && build.contains(row.key)) row.field.set(options, build[row.key]);
  options.import.role = roleInManifest(manifest);
  options.precisionsOfNodes = build.value("precisions", options.precisionsOfNodes);
  // The manifest has the name that "native" stood for, without the features that the host hid.
  const std::string cpu = build.value("tuned_for", build.at("cpu"));
  const bool isNative = cpu == codegen::targetForCpu(codegen::hostArchitecture(), "native").cpu;
  options.cpu = isNative ? CompileOptions().cpu : cpu;
  return options;
}

}  // namespace onnx2so::driver
