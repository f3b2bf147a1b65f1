#include "driver/cli/zoo/outcome.h"

#include <algorithm>
#include <string_view>

#include "ir/error.h"

namespace onnx2so::driver::cli::zoo {
namespace {

/// In the order of the enumeration.
constexpr std::string_view kStatusNames[] = {"passed", "wrong", "refused", "crashed", "timed_out"};

constexpr std::pair<const char*, std::string Outcome::*> kTexts[] = {
    {"message", &Outcome::message},
    {"known_failure", &Outcome::knownFailure},
    {"reference", &Outcome::reference}};

constexpr std::pair<const char*, std::optional<double> Outcome::*> kFigures[] = {
    {"library_bytes", &Outcome::libraryBytes},
    {"compile_seconds", &Outcome::compileSeconds},
    {"latency_ms", &Outcome::latencyMs},
    {"largest_error", &Outcome::largestError},
    {"error_in_norm", &Outcome::errorInNorm},
    {"cosine", &Outcome::cosine},
    {"top_1", &Outcome::top1},
    {"top_5", &Outcome::top5},
    {"onnxruntime_latency_ms", &Outcome::onnxruntimeLatencyMs}};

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
               {"input_shapes", outcome.inputShapes}};
  for (const auto& [key, field] : kTexts)
    json[key] = (outcome.*field).empty() ? Json() : Json(outcome.*field);
  for (const auto& [key, field] : kFigures)
    json[key] = outcome.*field ? Json(*(outcome.*field)) : Json();
  if (outcome.libraryBytes) json["library_bytes"] = static_cast<int64_t>(*outcome.libraryBytes);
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
  if (has("dims")) json["dims"].get_to(outcome.dims);
  if (has("input_shapes")) json["input_shapes"].get_to(outcome.inputShapes);
  for (const auto& [key, field] : kTexts) {
    if (has(key)) outcome.*field = json[key];
  }
  for (const auto& [key, field] : kFigures) {
    if (has(key)) outcome.*field = json[key].get<double>();
  }
  return outcome;
}

}  // namespace onnx2so::driver::cli::zoo
