#include "driver/cli/zoo/json_file.h"

#include <fmt/format.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>

#include "driver/files.h"
#include "ir/error.h"

namespace onnx2so::driver::cli::zoo {

/// RapidJSON takes what people type, and writes it out as strict JSON.
Json readJson(const std::filesystem::path& file) {
  using namespace rapidjson;
  constexpr unsigned kLenient =
      kParseCommentsFlag | kParseTrailingCommasFlag | kParseFullPrecisionFlag | kParseIterativeFlag;
  const std::string text = readFile(file);
  MemoryStream bytes(text.data(), text.size());
  AutoUTFInputStream<unsigned, MemoryStream> characters(bytes);
  StringBuffer strict;
  Writer<StringBuffer> writer(strict);
  const ParseResult result =
      GenericReader<AutoUTF<unsigned>, UTF8<>>().Parse<kLenient>(characters, writer);
  if (result.IsError()) {
    CompileError error(fmt::format("line {}: {}",
                                   std::ranges::count(text.substr(0, result.Offset()), '\n') + 1,
                                   GetParseError_En(result.Code())));
    error.details = {"help: the file must be JSON, saved as UTF-8"};
    throw error;
  }
  return Json::parse(strict.GetString());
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
