#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "driver/cli/arguments.h"
#include "driver/cli/text.h"
#include "driver/run/measure.h"
#include "driver/signature.h"

namespace onnx2so::driver::cli {

using Json = nlohmann::ordered_json;

/// Reports only ever gain fields, and this rises when they do.
inline constexpr int kReportVersion = 1;

/// What a subcommand found, in both of its forms.
struct Report {
  Report(const char* command, const std::string& model);

  /// Prints the form that was asked for.
  void print(const Arguments& arguments) const;

  Json json;
  std::string text;
};

/// Bytes that are not UTF-8, which names in a model may hold, are replaced.
std::string toText(const Json& json);

/// `name`, `type` and `shape`; for a sequence `items` with a shape for each instead of `shape`; for
/// an optional that is absent a `shape` of null.
Json toJson(const Port& port, const ir::PortValue& value);
/// `name`, `nodes`, `flops` and `bytes`.
Json toJson(const Step& step);
/// A section with the kind and the plan of each distinct kernel, and why a faster kind declined.
std::string plansText(std::span<const Step> steps);

}  // namespace onnx2so::driver::cli
