#include "provider/ep_context.h"

#include <fmt/core.h>

#include <climits>

#include "codegen/llvm/digest.h"
#include "driver/error.h"

namespace onnx2so::provider {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOperator = "EPContext";
constexpr const char* kDomain = "com.microsoft";
constexpr const char* kSource = "onnx2so";

std::string attributeOf(const ort::Node* node, std::string_view name) {
  for (const ort::Attribute* attribute : ort::kNodeAttributes(node))
    if (ort::kAttributeName(attribute) == name) return contentsOf(attribute);
  return {};
}

ort::Attribute* text(const char* name, std::string_view value) {
  return ort::get<ort::Attribute*>(ort::kCreateAttribute, name, value.data(),
                                   static_cast<int>(value.size()), ort::AttributeType::String);
}

ort::Attribute* integer(const char* name, int64_t value) {
  return ort::get<ort::Attribute*>(ort::kCreateAttribute, name, &value, 1, ort::AttributeType::Int);
}

std::vector<const char*> namesOf(const Edges& values) {
  std::vector<const char*> names;
  for (const ort::ValueInfo* value : values) names.push_back(ort::kValueName(value));
  return names;
}

}  // namespace

bool isOwnContextNode(const ort::Node* node) {
  return ort::kOperatorType(node) == std::string_view(kOperator) &&
         ort::kDomain(node) == std::string_view(kDomain) && attributeOf(node, "source") == kSource;
}

ort::Node* writeContextNode(const std::string& name, const Subgraph& subgraph,
                            const fs::path& library, const Settings& settings) {
  std::string context = driver::readFile(library);
  const fs::path model =
      settings.contextFile.empty() ? ort::kModelPath(subgraph.graph) : settings.contextFile;
  const bool embeds = settings.embedsContext || model.empty();
  if (embeds && context.size() > INT_MAX)
    throw driver::UsageError("a model cannot embed 2 GB; set ep.context_embed_mode to 0");
  if (!embeds) {
    // So the library of one model never replaces that of another.
    codegen::Digest digest;
    digest.add(std::as_bytes(std::span(context)));
    const std::string file = fmt::format("{}_{:.16}.so", model.stem().string(), digest.text());
    driver::writeFile(model.parent_path() / file, context);
    context = file;
  }
  std::array attributes{text("source", kSource), text("partition_name", name),
                        integer("main_context", 1), integer("embed_mode", embeds ? 1 : 0),
                        text("ep_cache_context", context)};
  const auto inputs = namesOf(subgraph.inputs), outputs = namesOf(subgraph.outputs);
  ort::Node* node = nullptr;
  ort::kCreateNode(kOperator, kDomain, name.c_str(), inputs.data(), inputs.size(), outputs.data(),
                   outputs.size(), attributes.data(), attributes.size(), &node);
  return node;
}

driver::Library loadContextNode(const ort::Graph* graph, const ort::Node* node,
                                const Settings& settings) {
  const std::string context = attributeOf(node, "ep_cache_context");
  if (attributeOf(node, "embed_mode") != std::string(sizeof(int64_t), '\0')) {
    const driver::TemporaryFolder folder;
    driver::writeFile(folder.path() / "embedded.so", context);
    return driver::Library(folder.path() / "embedded.so");
  }
  fs::path model = ort::kModelPath(graph);
  if (model.empty()) model = settings.contextFile;
  if (model.empty())
    throw driver::UsageError("the model names a library beside it; set ep.context_file_path");
  if (fs::path(context).filename() != context)
    throw CompileError(fmt::format("the library '{}' must lie beside the model", context));
  return driver::Library(model.parent_path() / context);
}

}  // namespace onnx2so::provider
