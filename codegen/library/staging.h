#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace onnx2so::codegen {

/// A private folder in which files are made before they take their final names. It lies beside the
/// output, so that publishing is a rename and a large model does not fill /tmp. All failures throw
/// a CompileError that names the output.
class Staging {
 public:
  struct Move {
    std::string file;
    std::filesystem::path destination;
  };

  explicit Staging(std::filesystem::path output);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  std::string pathOf(std::string_view name) const { return folder_ / name; }

  /// Both return the file's path.
  std::string write(std::string_view name, std::string_view contents) const;
  std::string write(std::string_view name, const std::function<void(std::ostream&)>& writer) const;

  /// Moves a file into place. A process that has the old one open keeps it.
  void publish(const std::string& file, const std::filesystem::path& destination) const {
    publish({{file, destination}});
  }
  /// The same for several, of which a full disk leaves either all or none.
  void publish(std::vector<Move> moves) const;

  [[noreturn]] void fail(std::string_view cause) const;

 private:
  std::filesystem::path output_;
  std::filesystem::path folder_;
  /// Tells other compilers that the folder is in use.
  int lock_ = -1;
};

}  // namespace onnx2so::codegen
