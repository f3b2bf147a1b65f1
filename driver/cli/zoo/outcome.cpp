#include "driver/cli/zoo/outcome.h"

#include <algorithm>
#include <string_view>

#include "ir/error.h"

namespace onnx2so::driver::cli::zoo {
namespace {

/// In the order of the enumeration.
constexpr std::string_view kStatusNames[] = {"passed", "wrong", "refused", "crashed", "timed_out"};

constexpr std::pair<const char*, std::string Outcome::*> kTexts[] = {
    {"message", &Outcome::message},          {"known_failure", &Outcome::knownFailure},
    {"reference", &Outcome::reference},      {"cpu", &Outcome::cpu},
    {"model_blake3", &Outcome::modelDigest}, {"library_blake3", &Outcome::libraryDigest}};

constexpr std::pair<const char*, std::optional<double> Outcome::*> kFigures[] = {
    {"library_bytes", &Outcome::libraryBytes},
    {"compile_seconds", &Outcome::compileSeconds},
    {"latency_ms", &Outcome::latencyMs},
    {"largest_error", &Outcome::largestError},
    {"error_in_norm", &Outcome::errorInNorm},
    {"cosine", &Outcome::cosine},
    {"top_1", &Outcome::top1},
    {"top_5", &Outcome::top5},
    {"onnxruntime_latency_ms", &Outcome::onnxruntimeLatencyMs},
    {"yardsticks", &Outcome::yardsticks},
    {"size_ratio", &Outcome::sizeRatio},
    {"latency_ratio", &Outcome::latencyRatio},
    {"output_change", &Outcome::outputChange}};

}  // namespace

std::string nameOf(Outcome::Status status) {
  return std::string(kStatusNames[static_cast<int>(status)]);
}

Json toJson(const Outcome& outcome) {
  Json json = {{"name", outcome.name},
               {"status", nameOf(outcome.status)},
               {"flags", outcome.flags},
               {"missing_operators", outcome.missingOperators},
               {"reused", outcome.reused},
               {"dims", outcome.dims},
               {"input_shapes", outcome.inputShapes},
               {"slow_kernels", outcome.slowKernels},
               {"inputs", outcome.inputs},
               {"outputs", outcome.outputs}};
  for (const auto& [key, field] : kTexts)
    json[key] = (outcome.*field).empty() ? Json() : Json(outcome.*field);
  for (const auto& [key, field] : kFigures)
    json[key] = outcome.*field ? Json(*(outcome.*field)) : Json();
  if (outcome.libraryBytes) json["library_bytes"] = static_cast<int64_t>(*outcome.libraryBytes);
  json["sketches"] = outcome.sketches;
  return json;
}

Outcome outcomeFrom(const Json& json) {
  const auto* status = std::ranges::find(kStatusNames, json.at("status").get<std::string>());
  if (status == std::end(kStatusNames))
    throw CompileError("there is no status " + json["status"].dump());
  Outcome outcome{.name = json.at("name"),
                  .status = static_cast<Outcome::Status>(status - kStatusNames),
                  .flags = json.value("flags", std::vector<std::string>()),
                  .missingOperators = json.value("missing_operators", std::vector<std::string>()),
                  .reused = json.value("reused", false)};
  const auto has = [&](const char* key) { return json.contains(key) && !json[key].is_null(); };
  const auto read = [&](const char* key, auto& field) {
    if (has(key)) json[key].get_to(field);
  };
  read("dims", outcome.dims);
  read("input_shapes", outcome.inputShapes);
  read("slow_kernels", outcome.slowKernels);
  read("inputs", outcome.inputs);
  read("outputs", outcome.outputs);
  read("sketches", outcome.sketches);
  for (const auto& [key, field] : kTexts) {
    if (has(key)) outcome.*field = json[key];
  }
  for (const auto& [key, field] : kFigures) {
    if (has(key)) outcome.*field = json[key].get<double>();
  }
  return outcome;
}

}  // namespace onnx2so::driver::cli::zoo
