// Picks the subcommand, and turns what it throws into a message and an exit status.

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <new>
#include <system_error>

#include "driver/cli/command.h"
#include "driver/cli/text.h"
#include "driver/error.h"
#include "driver/manifest.h"
#include "support/suggestion.h"

namespace onnx2so::driver::cli {
namespace {

constexpr Option kGeneralOptions[] = {
    {"help,h", nullptr, "print this help"},
    {"version", nullptr, "print the version of onnx2so"},
};

void printHelp(const Command& command, bool isNamed) {
  fmt::print("usage: onnx2so {}{} [OPTIONS]\n\n{}.\n{}\nExamples:\n{}",
             isNamed ? command.name + std::string(" ") : "", command.operands, command.summary,
             describeOptions(command.options), command.examples);
  if (isNamed) return;
  Table table("<<");
  for (const Command& other : commands()) table.add({other.name, other.summary});
  fmt::print("\nSubcommands, each with its own --help:\n{}", table.text());
}

ExitStatus fail(ExitStatus status, const std::string& message) {
  std::fflush(stdout);
  std::fputs((message + "\n").c_str(), stderr);
  return status;
}

ExitStatus runOnModel(const Command& command, const Arguments& arguments) {
  const std::vector<std::string>& operands = arguments.operands();
  if (operands.empty()) throw UsageError("no model is given");
  // Without a name for their library, several models are more likely a mistyped command.
  const bool lacksName = std::string_view(command.name) == "compile" && !arguments.has("output");
  const size_t most = lacksName ? 1 : command.mostOperands;
  if (operands.size() > most) {
    std::vector<std::string_view> names;
    for (const Command& other : commands()) names.emplace_back(other.name);
    const std::string hint = didYouMean(operands.front(), names);
    throw UsageError(fmt::format("unexpected '{}' after '{}'{}", operands[most], operands[most - 1],
                                 hint.empty() && lacksName ? "; several models need -o" : hint));
  }

  const auto failed = [&](const CompileError& error) {
    return fail(ExitStatus::Failed, describe(error, operands.front()));
  };
  try {
    const ExitStatus status = command.run(arguments);
    if (std::fflush(stdout) != 0) return failed(CompileError("cannot write to standard output"));
    return status;
  } catch (const CompileError& error) {
    return failed(error);
  } catch (const LoadError& error) {
    return fail(ExitStatus::Failed, printable(error.what()));
  } catch (const RunError& error) {
    return failed(CompileError(error.what()));
  } catch (const std::system_error& error) {
    return failed(CompileError(error.what()));
  } catch (const std::bad_alloc&) {
    return failed(CompileError("out of memory"));
  }
}

ExitStatus dispatch(std::vector<std::string> words) {
  const std::vector<Command> all = commands();
  const auto named =
      std::ranges::find(all, words.empty() ? std::string() : words.front(), &Command::name);
  const bool isNamed = named != all.end();
  Command command = isNamed ? *named : all.front();
  if (isNamed) words.erase(words.begin());
  command.options.push_back({"General", kGeneralOptions});

  try {
    const Arguments arguments(words, command.options);
    if (arguments.has("help")) {
      printHelp(command, isNamed);
    } else if (arguments.has("version")) {
      fmt::print("onnx2so {}\n", version());
    } else {
      return runOnModel(command, arguments);
    }
    return ExitStatus::Done;
  } catch (const UsageError& error) {
    return fail(
        ExitStatus::WrongUsage,
        fmt::format("onnx2so: error: {}\n  help: see 'onnx2so {}--help'", printable(error.what()),
                    isNamed ? command.name + std::string(" ") : ""));
  }
}

}  // namespace
}  // namespace onnx2so::driver::cli

int main(int argc, char** argv) {
  using onnx2so::driver::cli::ExitStatus;
  // A write beyond `ulimit -f` then fails as one to a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return static_cast<int>(onnx2so::driver::cli::dispatch({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "onnx2so: internal error: %s\n  note: this is a bug in onnx2so\n",
                 error.what());
    return static_cast<int>(ExitStatus::Bug);
  }
}
