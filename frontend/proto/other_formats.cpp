#include "frontend/proto/other_formats.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "frontend/fail.h"

namespace onnx2so::frontend {
namespace {

struct Format {
  /// What the file has at `offset`, in lower case.
  std::string_view magic;
  size_t offset;
  std::string_view name;
  std::string_view help;
};

constexpr std::string_view kDownloadAgain = "download the file itself, not the page that shows it";
constexpr std::string_view kExport = "export the model to ONNX from its framework";

constexpr Format kFormats[] = {
    {"version https://git-lfs", 0, "a Git LFS pointer", "fetch it with 'git lfs pull'"},
    {"<!doctype html", 0, "an HTML page", kDownloadAgain},
    {"<html", 0, "an HTML page", kDownloadAgain},
    {"<?xml", 0, "an XML document", kDownloadAgain},
    {"pk\3\4", 0, "a zip archive",
     "if it is a PyTorch checkpoint, export it with torch.onnx.export"},
    {"\x80\2", 0, "a Python pickle",
     "if it is a PyTorch checkpoint, export it with torch.onnx.export"},
    {"\x1f\x8b", 0, "compressed with gzip", "unpack it first"},
    {"ortm", 4, "in onnxruntime's .ort format", "compile the .onnx file that it was made from"},
    {"tfl3", 4, "a TensorFlow Lite model", kExport},
    {"\x89hdf", 0, "an HDF5 file", kExport},
    {"\177elf", 0, "a compiled library or program", "in Python, open a library with onnx2so.load"},
    {"gguf", 0, "a GGUF file", kExport},
    {std::string_view("\0\0\0\0{\"", 6), 4, "a safetensors file", kExport},
};

}  // namespace

void refuseOtherFormats(std::span<const std::byte> bytes, const std::string& subject,
                        const std::string& wanted) {
  std::string start;
  for (const std::byte byte : bytes.first(std::min<size_t>(bytes.size(), 256))) {
    start += static_cast<char>(std::tolower(static_cast<int>(byte)));
  }
  const std::string_view text = std::string_view(start).substr(
      std::min(start.find_first_not_of(" \t\r\n\xef\xbb\xbf"), start.size()));
  for (const auto& [magic, offset, name, help] : kFormats) {
    const bool matches = offset == 0 ? text.starts_with(magic) : start.find(magic) == offset;
    if (matches)
      failWithDetails(fmt::format("{} is {}, not {}", subject, name, wanted),
                      {fmt::format("help: {}", help)});
  }
}

}  // namespace onnx2so::frontend
