#include "provider/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "driver/error.h"
#include "driver/options/table.h"

namespace onnx2so::provider {
namespace {

std::map<std::string, std::string> entriesOf(const ort::SessionOptions* session) {
  const auto pairs = ort::create<ort::KeyValuePairs>(ort::kGetConfigEntries, session);
  ort::Names keys = nullptr, values = nullptr;
  size_t count = 0;
  ort::kGetKeyValuePairs(pairs.get(), &keys, &values, &count);
  std::map<std::string, std::string> entries;
  for (size_t k = 0; k < count; ++k) entries[keys[k]] = values[k];
  return entries;
}

/// The others speak of the inputs, outputs or nodes of a whole model.
std::vector<std::string> keywords() {
  std::vector<std::string> taken{"threads"};
  for (const driver::CompileOption& row : driver::compileOptionTable())
    if (row.section == driver::Section::Code && row.key != nullptr) taken.emplace_back(row.keyword);
  return taken;
}

int parseThreads(const std::string& text) {
  uint16_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0')
    throw driver::UsageError(fmt::format("threads must be a whole number, not '{}'", text));
  return count;
}

}  // namespace

Settings::Settings(const ort::SessionOptions* session, const std::string& name) {
  std::map<std::string, std::string> entries = entriesOf(session);
  writesContext = entries["ep.context_enable"] == "1";
  embedsContext = entries["ep.context_embed_mode"] == "1";
  contextFile = entries["ep.context_file_path"];
  // Only a library that is written out may leave this machine.
  if (!writesContext) compile.cpu = "native";

  std::string prefix = fmt::format("ep.{}.", name);
  std::ranges::transform(prefix, prefix.begin(), [](unsigned char c) { return std::tolower(c); });
  for (const auto& [key, value] : entries) {
    if (!key.starts_with(prefix)) continue;
    const std::string keyword = key.substr(prefix.size());
    if (std::ranges::count(keywords(), keyword) == 0)
      throw driver::UsageError(fmt::format("the provider has no option '{}'; it has {}", keyword,
                                           fmt::join(keywords(), ", ")));
    if (keyword == "threads") {
      threads = parseThreads(value);
    } else {
      driver::setByKeywords(compile, nlohmann::json{{keyword, value}}.dump());
    }
  }
  driver::passContextOf(compile);  // It refuses an unknown target or CPU.
}

}  // namespace onnx2so::provider
