#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/array.h"
#include "ir/error.h"
#include "ir/model/port_value.h"
#include "ir/model/shared_state.h"
#include "ir/module.h"

/// ONNX to IR. Each function here throws CompileError for a model or an option that is at fault.
/// The message does not name the model's file, which the caller knows.
namespace onnx2so::frontend {

/// A value for an input: an array, or numbers written as text ("1,2,3"), which take the type and
/// the shape that the model declares. A single number fills a shape of any fixed size.
using Binding = std::variant<std::string, ir::Array>;

/// What the importer has settled where the model would take more than one library can.
struct Assumptions {
  /// The inputs that declare no rank and were given one, and those that are declared as scalars.
  std::vector<std::string> rankedInputs{};
  /// The inputs whose initializers are compiled in.
  std::vector<std::string> constantInputs{};
  /// Whether dimensions of one name must be equal although the model may also run if they differ.
  bool tiesDims = false;
  /// The outputs whose shapes depend on data only if dimensions of one name differ.
  std::vector<std::string> outputsSizedByNames{};

  bool empty() const { return rankedInputs.empty() && constantInputs.empty() && !tiesDims; }
};

/// What an entry of a library does with the state that it shares with others.
struct EntryRole {
  /// For a merged decoder, the value of kCacheSelector that this entry is for.
  std::optional<bool> usesCache{};
  std::vector<ir::SharedState> state{};
  /// Those that stand for state which it only keeps.
  std::vector<std::string> droppedOutputs{};
};

/// The input by which Optimum's merged decoders choose between a first step and a later one.
inline constexpr const char* kCacheSelector = "use_cache_branch";

/// What the user settles that the model leaves open. A name that the model lacks is an error.
struct ImportOptions {
  /// --dim: the bounds of a dimension, by name. Equal bounds fix it.
  std::map<std::string, ir::Interval> dims{};
  /// --shape: the sizes of an input, or of each of its items. They also fix the other dimensions of
  /// the same names.
  std::map<std::string, std::vector<int64_t>> shapes{};
  /// --rank: the rank of an input that declares none, in place of the one that its readers suggest,
  /// or of one that is declared as a scalar.
  std::map<std::string, int> ranks{};
  /// --bind: inputs that become constants.
  std::map<std::string, Binding> bindings{};
  /// --feed: inputs that have initializers, and are to be ordinary inputs all the same.
  std::vector<std::string> fed{};
  /// Whether the others of those stay inputs, with defaults, where that costs nothing.
  bool keepsDefaults = true;
  /// --outputs: the tensors of the main graph to give instead of the model's outputs.
  std::vector<std::string> outputs{};
  /// --independent-dims: each dynamic dimension of each input is a symbol of its own.
  bool independentDims = false;
  /// --state: by the name of an output, the input that it feeds in the next run.
  std::map<std::string, std::string> state{};
  /// --state auto: the pairs that go by their names are state too.
  bool findsState = false;
  /// --cache: "f16" to store caches of float32 so, or "f32".
  std::string cache = "f32";
  /// In place of the pairs above. "frontend/entries.h" finds it.
  std::optional<EntryRole> role{};
  /// Whether to give the module of `ir::withSharedStateExposed`.
  bool exposesSharedState = false;
  /// --last-position: by the name of an output, the axis of which only the last index is wanted.
  std::map<std::string, int> lastPositions{};
  /// Whether sorts, scatters and running sums are written with a thread for each element, as a GPU
  /// needs them. Compiling sets it from the target.
  bool prefersParallelForms = false;
  /// Where the external data of a model that is given as bytes lies.
  std::optional<std::filesystem::path> dataFolder{};
  /// Is shown the model, with no location, and then each data file when it is first read.
  std::function<void(const std::string& location, std::span<const std::byte>)> onSource{};
  /// Told, once each, of the ways in which the module differs from what the model seems to promise.
  std::function<void(const std::string&)> onNote{};
  std::function<void(const Assumptions&)> onAssumptions{};
};

/// A value that decides a rank, an axis or the like is not known at compile time.
struct NotConstantError : CompileError {
  using CompileError::CompileError;

  /// The model's inputs that the value is computed from. With none, it depends on open sizes.
  std::vector<std::string> inputs;
};

/// Imports the model in a file, which is binary or in ONNX's text form. The module's constants keep
/// its weights alive, mapped where they are external data.
ir::Module importModel(const std::filesystem::path& file, const ImportOptions& options = {});

/// Imports a serialised ModelProto. The module does not refer to `bytes`.
ir::Module importModel(std::span<const std::byte> bytes, const ImportOptions& options = {});

/// An input or an output as the model declares it.
struct Declaration {
  std::string name;
  /// "f32", "optional sequence of i64"..., or what ONNX calls a type that the IR lacks ("string").
  std::string type;
  /// Each is a number, a name, or "?". There are none if the rank is not declared.
  std::vector<std::string> dims;
  bool hasRank = true;
};

struct OperatorUse {
  /// With its domain unless that is ONNX's own: "Conv", "com.microsoft.Gelu".
  std::string name;
  int opset = 0;
  /// How many nodes, in all graphs and in the functions that are called.
  int count = 0;
  std::string firstNode;
  bool supported = false;
};

/// What can be said of a model without importing it.
struct ModelSummary {
  std::string producer;
  int irVersion = 0;
  /// Of ONNX's own domain.
  int opset = 0;
  /// Without those that have an initializer, which are constants.
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  /// Sorted by name.
  std::vector<OperatorUse> operators;
};

ModelSummary summarizeModel(const std::filesystem::path& file);

struct NamedValue {
  std::string name;
  ir::PortValue value;
};

/// A `.pb` file holds a TensorProto, an OptionalProto or a SequenceProto, which only `kind` can
/// tell apart.
NamedValue readValueFile(const std::filesystem::path& file, ir::PortKind kind);
void writeValueFile(const std::filesystem::path& file, ir::PortKind kind, const NamedValue& named);
/// The keys and the values in a MapProto, with the names that the two have as inputs.
std::vector<NamedValue> readMapFile(const std::filesystem::path& file);

/// What a model compares the strings of one input with, or the keys of a map.
struct Vocabulary {
  /// In the model's order. Keys that are integers are written in decimal.
  std::vector<std::string> words;
  /// Whether the model first cuts each string into tokens.
  bool isText = false;
};

/// By the name that the library has for the input.
std::map<std::string, Vocabulary> vocabulariesOf(const std::filesystem::path& file);

}  // namespace onnx2so::frontend
