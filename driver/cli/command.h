#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "driver/cli/arguments.h"

namespace onnx2so::driver::cli {

enum class ExitStatus : uint8_t {
  Done = 0,
  /// The model, its data or the comparison.
  Failed = 1,
  WrongUsage = 2,
  Bug = 70,
};

/// A subcommand. Its first operand is the model, which errors name unless they name another file.
struct Command {
  const char* name;
  const char* operands;
  size_t mostOperands;
  const char* summary;
  const char* examples;
  std::vector<OptionGroup> options;
  ExitStatus (*run)(const Arguments&);
};

Command compileCommand();
Command runCommand();
Command verifyCommand();
Command benchCommand();
Command inspectCommand();
Command zooCommand();
Command mergeCommand();
Command acceptCommand();
Command optCommand();

/// The first is the default.
inline std::vector<Command> commands() {
  return {compileCommand(), runCommand(),   verifyCommand(), benchCommand(), inspectCommand(),
          zooCommand(),     mergeCommand(), acceptCommand(), optCommand()};
}

}  // namespace onnx2so::driver::cli
