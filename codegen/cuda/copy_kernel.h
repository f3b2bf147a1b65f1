#pragma once

#include <span>
#include <vector>

#include "codegen/cuda/chip.h"
#include "codegen/cuda/code.h"

namespace onnx2so::codegen::cuda {

/// For each chip, a module with the kernels by which the runtime copies within the GPU. The
/// functions are numbered from `firstFunction`. "runtime/cuda/code.h" lists the arguments.
std::vector<Module> compileCopyKernels(std::span<const Chip> chips, int firstFunction);

}  // namespace onnx2so::codegen::cuda
