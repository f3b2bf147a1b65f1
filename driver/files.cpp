#include "driver/files.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "codegen/library/staging.h"
#include "driver/error.h"

namespace onnx2so::driver {
namespace {

namespace fs = std::filesystem;

std::string because(const char* what) { return std::string(what) + ": " + std::strerror(errno); }

}  // namespace

std::string readFile(const fs::path& file) {
  std::error_code error;
  const size_t size = fs::file_size(file, error);
  if (error) throw FileError(file, "cannot read the file: " + error.message());
  std::string contents(size, '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream.read(contents.data(), std::ssize(contents)))
    throw FileError(file, because("cannot read the file"));
  return contents;
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string name = parent / "onnx2so-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw FileError(parent, because("cannot write in this folder"));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void refuseToOverwrite(const fs::path& source, const fs::path& output) {
  std::error_code absent;
  if (fs::equivalent(source, output, absent))
    throw FileError(output, "the output would overwrite the model");
}

void writeFile(const fs::path& file, std::string_view contents) {
  const codegen::Staging staging(file);
  staging.publish(staging.write("contents", contents), file);
}

}  // namespace onnx2so::driver
