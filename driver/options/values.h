// The values of options, from the text of a command line. Mistakes throw UsageError.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/importer.h"

namespace onnx2so::driver {

/// What a command line gives for one option, which may be repeated.
struct Given {
  /// The option's long name.
  std::string option;
  std::vector<std::string> values;

  /// Refuses an option that is repeated.
  std::string single() const;
  /// All the values, each split at its commas.
  std::vector<std::string> list() const;
  /// The values of the form NAME=VALUE, by their names.
  std::map<std::string, std::string> assignments() const;

  template <class Value>
  std::map<std::string, Value> assignments(Value (*parse)(const std::string&)) const {
    std::map<std::string, Value> parsed;
    for (const auto& [name, text] : assignments()) parsed.emplace(name, parse(text));
    return parsed;
  }
};

/// The pieces of `text` between separators.
std::vector<std::string> split(std::string_view text, std::string_view separator);

/// A whole number within bounds. The error names `option`.
int64_t parseInteger(std::string_view text, std::string_view option, int64_t least, int64_t most);

/// A finite number of 0 or more.
double parseAmount(const std::string& text, std::string_view option);

/// "128"
int64_t parseSize(const std::string& text);
/// "128" or "1..512"
ir::Interval parseBounds(const std::string& text);
/// "1x3x224x224", or "" for a scalar
std::vector<int64_t> parseShape(const std::string& text);
int parseRank(const std::string& text);
/// "1,2,3", or the name of a tensor's file
frontend::Binding parseBinding(const std::string& text);

}  // namespace onnx2so::driver
