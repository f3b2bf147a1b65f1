#include "driver/options/values.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "driver/error.h"
#include "driver/tensors/tensor_files.h"

namespace onnx2so::driver {

std::string Given::single() const {
  if (values.size() > 1) throw UsageError(fmt::format("--{} is given more than once", option));
  return values.at(0);
}

std::vector<std::string> Given::list() const {
  std::vector<std::string> items;
  for (const std::string& value : values)
    for (std::string& item : split(value, ",")) items.push_back(std::move(item));
  return items;
}

std::map<std::string, std::string> Given::assignments() const {
  std::map<std::string, std::string> texts;
  for (const std::string& text : values) {
    const size_t sign = text.find('=');
    if (sign == std::string::npos || sign == 0)
      throw UsageError(fmt::format("--{} needs NAME=VALUE, not '{}'", option, text));
    const std::string name = text.substr(0, sign);
    if (!texts.emplace(name, text.substr(sign + 1)).second)
      throw UsageError(fmt::format("--{} is given more than once for '{}'", option, name));
  }
  return texts;
}

std::vector<std::string> split(std::string_view text, std::string_view separator) {
  std::vector<std::string> pieces;
  for (size_t end = text.find(separator); end != text.npos; end = text.find(separator)) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  pieces.emplace_back(text);
  return pieces;
}

int64_t parseInteger(std::string_view text, std::string_view option, int64_t least, int64_t most) {
  int64_t number = 0;
  const std::from_chars_result whole{text.end(), {}};
  if (std::from_chars(text.begin(), text.end(), number) != whole || number < least || number > most)
    throw UsageError(fmt::format("--{} needs a whole number from {} to {}, not '{}'", option, least,
                                 most, text));
  return number;
}

double parseAmount(const std::string& text, std::string_view option) {
  double number = 0;
  const std::from_chars_result whole{text.data() + text.size(), {}};
  if (std::from_chars(text.data(), whole.ptr, number) != whole || !std::isfinite(number) ||
      number < 0)
    throw UsageError(fmt::format("--{} needs a number of 0 or more, not '{}'", option, text));
  return number;
}

int64_t parseSize(const std::string& text) {
  return parseInteger(text, "dim", 0, ir::kMaxDimension);
}

int parseRank(const std::string& text) {
  return static_cast<int>(parseInteger(text, "rank", 0, 64));
}

ir::Interval parseBounds(const std::string& text) {
  const size_t dots = text.find("..");
  if (dots == std::string::npos) return {parseSize(text), parseSize(text)};
  const ir::Interval bounds{parseSize(text.substr(0, dots)), parseSize(text.substr(dots + 2))};
  if (bounds.low > bounds.high) throw UsageError(fmt::format("the range {} is empty", text));
  return bounds;
}

std::vector<int64_t> parseShape(const std::string& text) {
  std::vector<int64_t> shape;
  if (text.empty()) return shape;
  for (const std::string& size : split(text, "x"))
    shape.push_back(parseInteger(size, "shape", 0, ir::kMaxDimension));
  return shape;
}

frontend::Binding parseBinding(const std::string& text) {
  if (!isTensorFile(text)) return text;
  const ir::PortValue value = readValue(text, {}).value;
  if (value.holdsStrings()) throw FileError(text, "--bind takes only numbers");
  return value.tensor();
}

}  // namespace onnx2so::driver
