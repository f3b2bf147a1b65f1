#include "driver/cli/zoo/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "driver/cli/zoo/json_file.h"
#include "driver/error.h"
#include "driver/manifest.h"

namespace onnx2so::driver::cli::zoo {

bool Summary::passed() const {
  return regressions.empty() && std::ranges::none_of(outcomes, &Outcome::failsTheRun);
}

std::string Summary::tally() const {
  std::map<Outcome::Status, int> counts{{Outcome::Status::Passed, 0}};
  for (const Outcome& outcome : outcomes) ++counts[outcome.status];
  std::vector<std::string> parts;
  for (const auto& [status, count] : counts)
    parts.push_back(fmt::format("{} {}", count, nameOf(status)));
  const auto allowed = std::ranges::count_if(
      outcomes, [](const Outcome& o) { return !o.passed() && !o.failsTheRun(); });
  if (allowed > 0) parts.back() += fmt::format(" ({} allowed)", allowed);
  if (const size_t count = regressions.size(); count > 0)
    parts.push_back(fmt::format("{} regression{}", count, count == 1 ? "" : "s"));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::vector<std::pair<std::string, std::vector<std::string>>> Summary::missingOperators() const {
  std::map<std::string, std::vector<std::string>> blocked;
  for (const Outcome& outcome : outcomes) {
    for (const std::string& name :
         std::set(outcome.missingOperators.begin(), outcome.missingOperators.end()))
      blocked[name].push_back(outcome.name);
  }
  std::vector<std::pair<std::string, std::vector<std::string>>> ranked(blocked.begin(),
                                                                       blocked.end());
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return -std::ssize(entry.second); });
  return ranked;
}

Json toJson(const Summary& summary) {
  Json json = {{"report", "zoo"},
               {"format_version", kReportVersion},
               {"onnx2so_version", version()},
               {"passed", summary.passed()},
               {"shard", {summary.shard.index, summary.shard.count}},
               {"partial", summary.isPartial},
               {"models", Json::array()},
               {"missing_operators", Json::array()},
               {"regressions", Json::array()}};
  for (const Outcome& outcome : summary.outcomes) json["models"].push_back(toJson(outcome));
  for (const auto& [name, models] : summary.missingOperators())
    json["missing_operators"].push_back({{"name", name}, {"blocks", models}});
  for (const auto& [name, how] : summary.regressions)
    json["regressions"].push_back({{"name", name}, {"message", how}});
  return json;
}

Summary readSummary(const std::filesystem::path& file) {
  Summary summary;
  try {
    explainingJson([&] {
      const Json json = readJson(file);
      if (!json.is_object() || json.value("report", "") != "zoo")
        throw CompileError("it is not a report of 'onnx2so zoo'");
      requireVersion(json, kReportVersion);
      for (const Json& model : json.at("models")) summary.outcomes.push_back(outcomeFrom(model));
      for (const Json& entry : json.value("regressions", Json::array()))
        summary.regressions.emplace_back(entry.at("name"), entry.at("message"));
      if (json.contains("shard")) summary.shard = {json["shard"].at(0), json["shard"].at(1)};
      summary.isPartial = json.value("partial", false);
    });
  } catch (const CompileError& error) {
    throw FileError(file, error.what());
  }
  return summary;
}

Summary merged(const std::vector<Summary>& parts) {
  Summary whole;
  std::set<int> present;
  const int count = parts.front().shard.count;
  for (const Summary& part : parts) {
    if (part.shard.count != count)
      throw CompileError("the reports are shards of different divisions");
    present.insert(part.shard.index);
    whole.outcomes.insert(whole.outcomes.end(), part.outcomes.begin(), part.outcomes.end());
    whole.regressions.insert(whole.regressions.end(), part.regressions.begin(),
                             part.regressions.end());
  }
  for (int index = 1; index <= count; ++index) {
    if (!present.contains(index))
      throw CompileError(fmt::format("the report of shard {}/{} is missing", index, count));
  }
  std::ranges::stable_sort(whole.outcomes, {}, &Outcome::name);
  std::ranges::sort(whole.regressions);
  if (const auto twice = std::ranges::adjacent_find(whole.outcomes, {}, &Outcome::name);
      twice != whole.outcomes.end()) {
    throw CompileError(fmt::format("the model '{}' is in two reports", twice->name));
  }
  return whole;
}

}  // namespace onnx2so::driver::cli::zoo
