// The options of a compilation, each stated once. The command line and its help, Python's keywords,
// the flags of a zoo's manifest and a library's build record all come from this table.
//
// To add one, give CompileOptions or ImportOptions a field, and table.cpp a row.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

#include "driver/compile.h"
#include "driver/options/values.h"

namespace onnx2so::driver {

/// How a command line spells an option, and what its help says.
struct Option {
  /// The long name, and perhaps a comma and a letter: "output,o".
  const char* names;
  /// What the help calls the value; null for a flag.
  const char* value;
  const char* help;

  std::string longName() const { return split(names, ",").front(); }
};

/// The subcommands take the options by these groups. The last two are the importer's.
enum class Section : uint8_t { Output, Bound, Code, Shapes, Graph };

struct CompileOption {
  /// How the option's value gets into a CompileOptions, and out of one.
  struct Field {
    std::function<void(CompileOptions&, const Given&)> parse;
    /// Throws std::invalid_argument for a value that does not fit.
    std::function<void(CompileOptions&, const nlohmann::json&)> set;
    std::function<nlohmann::json(const CompileOptions&)> get;
  };

  Section section;
  Option usage;
  /// In Python.
  const char* keyword;
  /// In the build record, or null if that leaves it out.
  const char* key;
  Field field;

  bool isOfImporter() const { return section >= Section::Shapes; }
  bool isSetIn(const CompileOptions& options) const;
};

std::span<const CompileOption> compileOptionTable();

/// `longName` must be in the table.
const Option& usageOf(std::string_view longName);

/// Sets each option that `keywords`, a JSON object, has. A string is read as on a command line.
/// Throws UsageError for a value that does not fit.
void setByKeywords(CompileOptions& options, std::string_view keywords);

}  // namespace onnx2so::driver
