#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/target/target.h"

namespace onnx2so::codegen {

/// LLVM's names, as in "VPDPBUSDZrr", for the distinct instructions in object files for `target`.
std::vector<std::string> opcodesIn(std::span<const std::string> objects, const ir::Target& target);

}  // namespace onnx2so::codegen
