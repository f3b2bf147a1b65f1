#include "driver/precision/choices.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "driver/error.h"

namespace onnx2so::driver {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kVersionKey = "onnx2so_choices";

ir::Precision precisionOfNode(const std::string& node, const std::string& name) {
  const std::optional<ir::Precision> precision = ir::precisionNamed(name);
  if (precision && *precision != ir::Precision::Int16) return *precision;
  throw CompileError(fmt::format(
      "the precision of node '{}' must be f32, tf32, f16, bf16 or int8, not '{}'", node, name));
}

}  // namespace

int weightBitsOf(const CompileOptions& options) {
  const std::map<std::string, int> bits{{"f32", 32}, {"f16", 16}, {"int8", 8}, {"int4", 4}};
  if (bits.contains(options.weights)) return bits.at(options.weights);
  throw UsageError(
      fmt::format("the weights must be f32, f16, int8 or int4, not '{}'", options.weights));
}

std::map<std::string, ir::Precision> precisionsOfNodes(const CompileOptions& options) {
  std::map<std::string, ir::Precision> precisions;
  for (const auto& [node, name] : options.precisionsOfNodes)
    precisions[node] = precisionOfNode(node, name);
  return precisions;
}

void checkErrorOptions(const CompileOptions& options) {
  if (options.maxError == 0 && options.data.empty()) return;
  if (options.data.empty()) throw UsageError("--max-error needs samples, from --data");
  if (!(options.maxError > 0 && options.maxError < 1))
    throw UsageError("--data needs a --max-error between 0 and 1");
  if (options.target != "llvm") throw UsageError("--max-error needs the target 'llvm'");
  if (options.precision != "f32" || options.weights != "f32")
    throw UsageError("--max-error chooses for itself, and takes no --precision or --weights");
}

Choices readChoices(const std::filesystem::path& file) {
  try {
    const Json json = Json::parse(readFile(file));
    if (!json.is_object() || json.value(kVersionKey, 0) != 1 || !json.contains("precisions"))
      throw CompileError(fmt::format(R"(it needs "{}": 1, and "precisions")", kVersionKey));
    const auto choices = json["precisions"].get<Choices>();
    for (const auto& [node, name] : choices) precisionOfNode(node, name);
    return choices;
  } catch (const Json::exception& error) {
    throw FileError(file, fmt::format("this is not a file of choices: {}", error.what()));
  } catch (const CompileError& error) {
    throw FileError(file, error.what());
  }
}

void writeChoices(const std::filesystem::path& file, const Choices& choices) {
  const Json json{{kVersionKey, 1}, {"precisions", choices}};
  try {
    writeFile(file, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  } catch (const CompileError& error) {
    throw FileError(file, error.what());
  }
}

void checkChoices(const Choices& choices, const ir::Module& module) {
  Choices unmatched = choices;
  for (const ir::FunctionPtr& function : module.functions()) {
    ir::forEachOperation(function->body, [&](const ir::Operation& op) {
      if (op.origin && (op.is<ir::Matmul>() || op.is<ir::Conv>())) unmatched.erase(op.origin->name);
    });
  }
  if (unmatched.empty()) return;
  CompileError error(fmt::format("the choices name '{}', which is no layer of this model",
                                 unmatched.begin()->first));
  error.details = {"help: choose again with --max-error and --data"};
  throw error;
}

}  // namespace onnx2so::driver
