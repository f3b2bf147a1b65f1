#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/cuda/schedule/schedules.h"

namespace onnx2so::codegen::cuda {

/// What the text of any kernel must follow: "device.cuh" and "arithmetic.cuh".
std::string_view prelude();

/// A function of CUDA C++, whose arguments are as "runtime/cuda/code.h" says and end in `symbols`.
std::string printKernel(const std::string& name, const Variant& variant,
                        std::span<const ir::Index> symbols);

}  // namespace onnx2so::codegen::cuda
