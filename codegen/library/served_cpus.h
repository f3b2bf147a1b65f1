#pragma once

#include <string>
#include <vector>

namespace onnx2so::codegen {

/// The machines that one version of a library's code runs on.
struct ServedCpus {
  /// The CPU that it is tuned for, and any others that were asked for and can run it.
  std::vector<std::string> names;
  /// The extensions of the instruction set that it needs.
  std::vector<std::string> features{};
};

}  // namespace onnx2so::codegen
