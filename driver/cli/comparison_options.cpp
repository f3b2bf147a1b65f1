#include "driver/cli/comparison_options.h"

#include <fmt/format.h>

#include "driver/error.h"

namespace onnx2so::driver::cli {

bool isAgainstOnnxruntime(const Arguments& arguments) {
  const std::optional<std::string> engine = arguments.value("against");
  if (engine && engine != "onnxruntime")
    throw UsageError(fmt::format("--against takes onnxruntime, not '{}'", *engine));
  return engine.has_value();
}

Sizes parseSizes(const std::vector<std::string>& assignments) {
  Sizes sizes;
  for (const std::string& text : assignments) {
    const size_t sign = text.rfind('=');
    if (sign == std::string::npos)
      throw UsageError(fmt::format("--size needs NAME=N, not '{}'", text));
    sizes[text.substr(0, sign)] = parseInteger(text.substr(sign + 1), "size", 0, ir::kMaxDimension);
  }
  return sizes;
}

std::string textOf(const Sizes& sizes) {
  std::vector<std::string> assignments;
  for (const auto& [name, size] : sizes) assignments.push_back(fmt::format("{}={}", name, size));
  return fmt::to_string(fmt::join(assignments, ", "));
}

}  // namespace onnx2so::driver::cli
