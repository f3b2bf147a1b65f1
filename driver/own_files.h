// Some files get a name that the user did not give, such as the header beside a library. One of
// those may replace only a file of the same kind that onnx2so wrote, which its contents tell.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace onnx2so::driver {

enum class OwnFile : uint8_t {
  Library,
  Header,
  /// An output of `run`, as .npy or .pb.
  Tensor,
  /// What `zoo` records beside a library, or a report of `zoo` or `merge` in any of its forms.
  ZooResult,
  /// What `--max-error` chose.
  Choices,
  Weights,
};

/// Ends the dictionary of an .npy file. Every reader skips the spaces, and NumPy writes only one.
inline constexpr std::string_view kNpyMark = ",    }";

/// Appends to a .pb file a field that ONNX does not define, which every reader skips.
void markProtobuf(const std::filesystem::path& file);

/// Throws FileError, which says how to choose another name, if something else has the name `file`.
void refuseToReplaceOthers(const std::filesystem::path& file, OwnFile kind);

}  // namespace onnx2so::driver
