#include "driver/cli/report.h"
#include "driver/cli/text.h"

#include <fmt/core.h>

#include <set>

namespace onnx2so::driver::cli {

Report::Report(const char* command, const std::string& model)
    : json{{"report", command}, {"format_version", kReportVersion}, {"model", model}} {}

void Report::print(const Arguments& arguments) const {
  fmt::print("{}", arguments.has("json") ? toText(json) : text);
}

std::string toText(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json toJson(const Port& port, const ir::PortValue& value) {
  Json json = {{"name", port.name}, {"type", elementName(port)}};
  if (value.kind() == ir::PortValue::Kind::Sequence) {
    Json& shapes = json["items"] = Json::array();
    for (const ir::Array& item : value.items()) shapes.push_back(item.dims());
  } else {
    json["shape"] = value.isTensor() ? Json(value.tensor().dims()) : Json();
  }
  return json;
}

std::string plansText(std::span<const Step> steps) {
  Table table("<<<");
  std::set<std::tuple<std::string, std::string, std::string>> shown;
  for (const Step& step : steps) {
    if (step.kind.empty() || !shown.emplace(step.name, step.plan, step.declined).second) continue;
    table.add({step.name, step.kind, step.plan});
    if (!step.declined.empty()) table.add({"", "declined", step.declined});
  }
  return shown.empty() ? "" : fmt::format("Kinds and plans\n{}\n", table.text());
}

Json toJson(const Step& step) {
  const auto known = [](int64_t amount) { return amount >= 0 ? Json(amount) : Json(); };
  const auto given = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json nodes = Json::array();
  for (const auto& [name, type] : step.nodes) nodes.push_back({{"name", name}, {"type", type}});
  return {{"name", step.name},
          {"kind", given(step.kind)},
          {"plan", given(step.plan)},
          {"declined", given(step.declined)},
          {"device", step.onGpu ? "gpu" : "cpu"},
          {"nodes", nodes},
          {"flops", known(step.flops)},
          {"bytes", known(step.bytes)}};
}

}  // namespace onnx2so::driver::cli
