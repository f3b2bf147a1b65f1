#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// Each function here throws CompileError.

namespace onnx2so::driver {

std::string readFile(const std::filesystem::path& file);

/// A new folder that is removed, with all that it holds, when this object dies.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Throws if writing `output` would destroy `source`.
void refuseToOverwrite(const std::filesystem::path& source, const std::filesystem::path& output);

/// Replaces `file` whole or not at all.
void writeFile(const std::filesystem::path& file, std::string_view contents);

}  // namespace onnx2so::driver
