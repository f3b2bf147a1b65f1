#include "driver/cli/zoo/json_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/files.h"
#include "ir/error.h"

namespace onnx2so::driver::cli::zoo {

Json readJson(const std::filesystem::path& file) {
  const std::string text = readFile(file);
  Json json;
  try {
    explainingJson([&] {
      json = Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    });
  } catch (CompileError& error) {
    error.details = {"help: the file must be JSON, saved as UTF-8"};
    throw;
  }
  return json;
}

void requireOnlyKeys(const Json& object, std::initializer_list<std::string_view> keys) {
  if (!object.is_object())
    throw CompileError(fmt::format("an object is needed, not {}", object.type_name()));
  for (const auto& field : object.items()) {
    if (std::ranges::count(keys, field.key()) > 0) continue;
    throw CompileError(
        fmt::format("there is no key '{}'; there are {}", field.key(), fmt::join(keys, ", ")));
  }
}

void requireVersion(const Json& object, int newest) {
  const Json& version = object.at("format_version");
  if (!version.is_number_integer() || version < 1 || version > newest) {
    throw CompileError(
        fmt::format("the file has format_version {}, and this onnx2so reads the numbers up to {}",
                    version.dump(), newest));
  }
}

void explainingJson(const std::function<void()>& read) {
  try {
    read();
  } catch (const Json::exception& error) {
    // It begins as "[json.exception.type_error.302] ".
    const std::string message = error.what();
    throw CompileError(message.substr(message.find(']') + 2));
  }
}

}  // namespace onnx2so::driver::cli::zoo
