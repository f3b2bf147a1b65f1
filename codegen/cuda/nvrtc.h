#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/cuda/code.h"

/// The CUDA Toolkit's compiler, which is loaded when it is first needed. It needs no GPU.
namespace onnx2so::codegen::cuda {

/// 90 for "sm_90". Throws CompileError unless that is how a GPU of sm_80 or later is named.
int capabilityOf(const std::string& gpu);

/// Throws CompileError, which says what to install, unless NVRTC is there and knows `gpus`.
void requireToolkit(std::span<const std::string> gpus);

/// Machine code for each of `gpus`, and PTX for the oldest. Several threads may call it at once.
std::vector<Binary> compileSource(const std::string& source, std::span<const std::string> gpus);

}  // namespace onnx2so::codegen::cuda
