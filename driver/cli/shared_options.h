#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "driver/cli/arguments.h"
#include "driver/compile.h"
#include "driver/tensors/sample_inputs.h"
#include "ir/interpreter/evaluator.h"

// The options that several subcommands take, and what they mean.

namespace onnx2so::driver::cli {

inline constexpr Option kToleranceOptions[] = {
    {"rtol", "R", "the error allowed, as a share of an element or of the terms behind it"},
    {"atol", "A", "the error allowed besides (default: at most 1e-5)"},
};

inline constexpr OptionGroup kShapeGroup{"Shapes", {}, Section::Shapes};
inline constexpr OptionGroup kGraphGroup{"Changing the model", {}, Section::Graph};
inline constexpr OptionGroup kCodeGroup{"Generating code", {}, Section::Code};
inline constexpr OptionGroup kBoundGroup{"Stating the error", {}, Section::Bound};
inline constexpr OptionGroup kToleranceGroup{"Tolerances", kToleranceOptions};

inline constexpr Option kInputOption{"input,i", "NAME=FILE|JSON",
                                     "an input, from a .npy or .pb file, or written out"};
inline constexpr Option kThreadsOption{"threads", "N",
                                       "threads for a library (default: all cores)"};
inline constexpr Option kSeedOption{"seed", "N", "the seed of random operators that have none"};
inline constexpr Option kNoJitOption{
    "no-jit", nullptr, "interpret without generated code: slow, but independent of it"};
inline constexpr Option kEntryOption{"entry", "NAME",
                                     "which of a library's models (default: the first)"};
inline constexpr Option kJsonOption{"json", nullptr, "print the report as JSON"};

/// From those of the table of options that the subcommand takes.
CompileOptions compileOptions(const Arguments& arguments, bool statesError = false);
inline frontend::ImportOptions importOptions(const Arguments& arguments) {
  return compileOptions(arguments).import;
}

/// From kInputOption. The name may be left out if the file holds it or there is only one input.
std::map<std::string, ir::PortValue> givenInputs(const Arguments& arguments,
                                                 std::span<const Port> inputs);
/// From kInputOption and kShapeGroup, for a model that is compiled already.
InputHints inputHints(const Arguments& arguments, std::span<const Port> inputs);

/// From kThreadsOption; 0 leaves the choice to the library.
int threadCount(const Arguments& arguments);

/// From kSeedOption.
std::optional<uint64_t> givenSeed(const Arguments& arguments);

/// From kNoJitOption.
std::shared_ptr<const ir::Evaluator> chosenEvaluator(const Arguments& arguments);
/// From that, --target and --precision.
std::shared_ptr<const ir::Evaluator> evaluatorForTarget(const Arguments& arguments);

/// From kEntryOption, or else `usual`.
Library chosenEntry(const Arguments& arguments, const Library& usual);
/// The name that kEntryOption knows it by.
std::string entryNameOf(const Library& entry);
/// Gives the selector of a merged decoder, unless `hints` have it, the value that leads to `entry`.
void addSelector(const Library& entry, InputHints& hints);

/// Whether the model's file is meant as a compiled library and not as ONNX.
bool isLibrary(const std::filesystem::path& model);

/// Says which sizes were guessed and how to choose them; empty if none was.
std::string noteOnGuesses(const SampleInputs& samples);

}  // namespace onnx2so::driver::cli
