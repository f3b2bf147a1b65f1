#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onnx2so::codegen::cuda {

/// Machine code for one generation of GPUs, or PTX for that and all later ones.
struct Binary {
  /// 90 for sm_90.
  int capability;
  bool isPtx;
  std::string bytes;
};

/// An entry point, and what each of its blocks needs.
struct Function {
  std::string name;
  int threads;
  int64_t sharedBytes;
};

/// Some functions that were compiled together.
struct Module {
  std::vector<Function> functions;
  std::vector<Binary> binaries;
};

}  // namespace onnx2so::codegen::cuda
