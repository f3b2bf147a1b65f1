#include "driver/cli/arguments.h"

#include <fmt/core.h>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <sstream>

#include "driver/error.h"
#include "support/suggestion.h"

namespace onnx2so::driver::cli {
namespace {

namespace po = boost::program_options;

po::options_description toBoost(std::span<const OptionGroup> groups) {
  constexpr unsigned kWidth = 100;
  po::options_description all(kWidth);
  for (const OptionGroup& group : groups) {
    po::options_description described(group.title, kWidth);
    for (const auto& [names, value, help] : group.options()) {
      if (value == nullptr) {
        described.add_options()(names, help);
      } else {
        described.add_options()(names, po::value<std::string>()->value_name(value), help);
      }
    }
    all.add(described);
  }
  return all;
}

}  // namespace

std::vector<Option> OptionGroup::options() const {
  std::vector<Option> all(own.begin(), own.end());
  for (const CompileOption& row : compileOptionTable())
    if (row.section == section) all.push_back(row.usage);
  return all;
}

Arguments::Arguments(const std::vector<std::string>& words, std::span<const OptionGroup> groups) {
  // An abbreviation that works today would become ambiguous when an option is added.
  constexpr int kStyle =
      po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
  const po::options_description described = toBoost(groups);
  try {
    const po::parsed_options parsed =
        po::command_line_parser(words).options(described).style(kStyle).run();
    for (const po::option& option : parsed.options) {
      auto& values = option.string_key.empty() ? operands_ : values_[option.string_key];
      values.insert(values.end(), option.value.begin(), option.value.end());
    }
  } catch (const po::unknown_option& error) {
    std::vector<std::string> known;
    for (const auto& option : described.options()) known.push_back("--" + option->long_name());
    throw UsageError(error.what() + didYouMean(split(error.get_option_name(), "=").front(),
                                               {known.begin(), known.end()}));
  } catch (const po::error& error) {
    throw UsageError(error.what());
  }
}

std::vector<std::string> Arguments::values(const std::string& option) const {
  return has(option) ? values_.at(option) : std::vector<std::string>();
}

std::optional<std::string> Arguments::value(const std::string& option) const {
  return has(option) ? std::optional(given(option).single()) : std::nullopt;
}

std::optional<int64_t> Arguments::integer(const std::string& option, int64_t least,
                                          int64_t most) const {
  const std::optional<std::string> text = value(option);
  return text ? std::optional(parseInteger(*text, option, least, most)) : std::nullopt;
}

std::optional<double> Arguments::amount(const std::string& option) const {
  const std::optional<std::string> text = value(option);
  return text ? std::optional(parseAmount(*text, option)) : std::nullopt;
}

void Arguments::refuse(std::span<const Option> options, std::string_view when) const {
  for (const Option& option : options)
    if (const std::string name = option.longName(); has(name))
      throw UsageError(fmt::format("--{} has no effect {}", name, when));
}

std::string describeOptions(std::span<const OptionGroup> groups) {
  std::ostringstream text;
  text << toBoost(groups);
  return text.str();
}

}  // namespace onnx2so::driver::cli
