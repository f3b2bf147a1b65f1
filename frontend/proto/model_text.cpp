#include "frontend/proto/model_text.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

#include "frontend/fail.h"

namespace onnx2so::frontend {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
/// ONNX's parser recurses on brackets, and has no limit of its own.
constexpr int kMaxNesting = 100;

std::string_view afterBlanksAndComments(std::string_view text) {
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with('#')) return text;
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
}

void requireShallowNesting(std::string_view text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
    } else if (text[at] == '(' || text[at] == '{' || text[at] == '[' || text[at] == '<') {
      if (++depth > kMaxNesting) fail("the text nests over {} deep", kMaxNesting);
    } else if (text[at] == ')' || text[at] == '}' || text[at] == ']' ||
               (text[at] == '>' && text[at - 1] != '=')) {
      depth = std::max(depth - 1, 0);
    }
  }
}

void parseJson(std::string_view text, onnx::ModelProto& model) {
  model.Clear();
  const auto status = google::protobuf::util::JsonStringToMessage(std::string(text), &model);
  if (!status.ok())
    fail("the file is JSON, but not an ONNX model: {:.200}", std::string(status.message()));
}

/// Protocol Buffers' own text form.
void parseTextProto(std::string_view text, onnx::ModelProto& model) {
  struct FirstError : google::protobuf::io::ErrorCollector {
    void AddError(int line, int /*column*/, const std::string& message) override {
      if (complaint.empty()) complaint = fmt::format("line {}: {:.200}", line + 1, message);
    }
    std::string complaint;
  } errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.SetRecursionLimit(kMaxNesting);
  if (!parser.ParseFromString(std::string(text), &model))
    fail("the model's text does not parse: {}", errors.complaint);
}

}  // namespace

bool parseModelText(std::span<const std::byte> bytes, onnx::ModelProto& model) {
  std::string_view given(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (given.starts_with(kByteOrderMark)) given.remove_prefix(kByteOrderMark.size());
  const std::string_view start = afterBlanksAndComments(given);
  const std::string firstWord(start.substr(0, std::min<size_t>(start.find_first_of(": {"), 64)));
  if (start.starts_with('{')) {
    parseJson(given, model);
    return true;
  }
  if (onnx::ModelProto::descriptor()->FindFieldByName(firstWord) != nullptr) {
    parseTextProto(given, model);
    return true;
  }
  // The header of ONNX's own form, which lists the operator sets.
  if (!start.starts_with('<')) return false;
  requireShallowNesting(given);
  std::string text(given);
  std::erase(text, '\r');
  model.Clear();
  std::string complaint;
  try {
    onnx::OnnxParser parser(text);
    const auto status = parser.Parse(model);
    if (status.IsOK() && parser.EndOfInput()) return true;
    complaint = status.IsOK() ? "there is more after the model" : status.ErrorMessage();
  } catch (const std::logic_error&) {
    complaint = "a number is malformed or out of range";
  } catch (const std::runtime_error& error) {
    complaint = error.what();
  }
  std::ranges::replace(complaint, '\n', ' ');
  fail("the model's text does not parse: {}", complaint);
}

}  // namespace onnx2so::frontend
