// Prints docs/options.md from the tables that the command line is parsed by.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <regex>

#include "driver/cli/command.h"

namespace onnx2so::driver::cli {
namespace {

constexpr const char* kIntroduction =
    R"(<!-- `./dev pages` writes this page from the tables of options. -->

# Options

`onnx2so SUBCOMMAND --help` prints the same. `compile` is the default, so you may leave its name out.
An option that would have no effect is an error. The last column of `compile`'s tables has the keyword
for [Python](python.md).
)";

std::string usageCell(const Option& option) {
  const std::vector<std::string> names = split(option.names, ",");
  std::string text = names.size() > 1 ? fmt::format("-{}`, `", names[1]) : "";
  text += "--" + names[0] + (option.value != nullptr ? std::string(" ") + option.value : "");
  return "`" + std::regex_replace(text, std::regex("\\|"), "\\|") + "`";
}

std::string meaningCell(const Option& option) {
  std::string text =
      std::regex_replace(option.help, std::regex("(^| )(-[a-z-]+|\\S*\\*)"), "$1`$2`");
  text[0] = static_cast<char>(std::toupper(text[0]));
  return text;
}

std::string keywordCell(const Option& option) {
  const auto row = std::ranges::find_if(compileOptionTable(), [&](const CompileOption& other) {
    return other.usage.longName() == option.longName();
  });
  return row != compileOptionTable().end() ? fmt::format("`{}`", row->keyword) : "";
}

std::string rowsOf(const OptionGroup& group, bool hasKeywords) {
  std::string rows;
  for (const Option& option : group.options()) {
    rows += fmt::format("| {} | {} |", usageCell(option), meaningCell(option));
    rows += hasKeywords ? fmt::format(" {} |\n", keywordCell(option)) : "\n";
  }
  return rows;
}

/// A group is shown once. `owners` has the command that showed it, by its rows.
void printCommand(const Command& command, std::map<std::string, std::string>& owners) {
  const bool isCompile = owners.empty();
  fmt::print("\n## {0}\n\n`onnx2so {0} {1}`\n\n{2}.\n", command.name, command.operands,
             command.summary);
  std::vector<std::string> borrowed;
  for (const OptionGroup& group : command.options) {
    const auto [owner, isNew] = owners.emplace(rowsOf(group, false), command.name);
    if (!isNew) {
      borrowed.push_back(fmt::format("\"{0}\" of [`{1}`](#{1})", group.title, owner->second));
    } else if (isCompile) {
      fmt::print("\n| {} | Meaning | In Python |\n|---|---|---|\n{}", group.title,
                 rowsOf(group, true));
    } else {
      fmt::print("\n| {} | Meaning |\n|---|---|\n{}", group.title, owner->first);
    }
  }
  if (!borrowed.empty())
    fmt::print("\nIt takes the options under {}.\n", fmt::join(borrowed, ", "));
}

}  // namespace
}  // namespace onnx2so::driver::cli

int main() try {
  namespace cli = onnx2so::driver::cli;
  fmt::print("{}", cli::kIntroduction);
  std::map<std::string, std::string> owners;
  for (const cli::Command& command : cli::commands()) cli::printCommand(command, owners);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
