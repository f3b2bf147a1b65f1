#include "driver/own_files.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <regex>
#include <string>

#include "codegen/library/weights_section.h"
#include "driver/error.h"

namespace onnx2so::driver {
namespace {

namespace fs = std::filesystem;

/// Field 2047, of 7 bytes.
constexpr std::string_view kProtobufMark = "\xfa\x7f\x07onnx2so";

/// The headers of earlier releases must go on matching.
constexpr const char* kHeaderStart = R"(^/\* Calls the model "\w+"\. Written by onnx2so;)";

/// A record, and a report as JSON, JUnit, Markdown and HTML.
constexpr const char* kZooResultStart =
    R"(^\{\s*"key": "[0-9a-f]{64}",\s*"blake3")"
    R"(|^\{\s*"report": "zoo",)"
    R"(|<testsuite name="onnx2so zoo")"
    R"(|^# \d+ passed(, \d+ \w+)*( \(\d+ allowed\))?\n(\n## |$))"
    R"(|<title>onnx2so zoo: )";

/// Up to `count` bytes from `offset`, which counts from the end if it is negative.
std::string bytesIn(const fs::path& file, std::streamoff offset, size_t count) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes(count, '\0');
  stream.seekg(offset, offset < 0 ? std::ios::end : std::ios::beg);
  bytes.resize(stream.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

bool isOurs(const fs::path& file, OwnFile kind) {
  constexpr size_t kLongestStart = 1024;
  const std::string start = bytesIn(file, 0, kLongestStart);
  switch (kind) {
    case OwnFile::Library: return codegen::hasWeightsSection(file);
    case OwnFile::Header: return std::regex_search(start, std::regex(kHeaderStart));
    case OwnFile::ZooResult: return std::regex_search(start, std::regex(kZooResultStart));
    case OwnFile::Choices:
      return std::regex_search(start, std::regex(R"(^\{\s*"onnx2so_choices")"));
    case OwnFile::Weights:
      return std::regex_match(bytesIn(file, -64, 64), std::regex("[0-9a-f]{64}"));
    case OwnFile::Tensor:
      if (file.extension() == ".npy")
        return start.substr(0, start.find('}') + 1).ends_with(kNpyMark);
      return bytesIn(file, -std::ssize(kProtobufMark), kProtobufMark.size()) == kProtobufMark;
  }
  ONNX2SO_UNREACHABLE();
}

const char* otherNameFor(OwnFile kind) {
  switch (kind) {
    case OwnFile::Library: return "choose another name with -o";
    case OwnFile::Weights: return "choose another name for the library, which it is named after";
    case OwnFile::Header:
      return "choose another name for the library, which the header is named after, with -o or "
             "in onnx2so.compile";
    case OwnFile::Choices: return "choose another name with --choices";
    case OwnFile::ZooResult:
    case OwnFile::Tensor: return "choose another folder with -o";
  }
  ONNX2SO_UNREACHABLE();
}

}  // namespace

void markProtobuf(const fs::path& file) {
  std::ofstream out(file, std::ios::binary | std::ios::app);
  if (!(out << kProtobufMark).flush())
    throw CompileError(std::string("cannot write the file: ") + std::strerror(errno));
}

void refuseToReplaceOthers(const fs::path& file, OwnFile kind) {
  std::error_code absent;
  if (!fs::exists(fs::symlink_status(file, absent))) return;
  if (fs::is_regular_file(file, absent) && isOurs(file, kind)) return;
  FileError error(file, "onnx2so did not write this file, and will not replace it");
  error.details = {std::string("help: move it away, or else ") + otherNameFor(kind)};
  throw error;
}

}  // namespace onnx2so::driver
