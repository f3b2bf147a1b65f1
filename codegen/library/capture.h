#pragma once

#include <functional>
#include <string>

namespace onnx2so::codegen {

/// What `writer` writes to the path that it is given, which is that of a pipe. It is for libraries
/// that can only write to a path. Throws std::system_error if no pipe can be had.
std::string captureOutput(const std::function<void(const std::string& path)>& writer);

}  // namespace onnx2so::codegen
