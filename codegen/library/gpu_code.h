#pragma once

#include <span>

#include "codegen/cuda/code.h"
#include "codegen/library/elf_object.h"

namespace onnx2so::codegen {

inline constexpr const char* kGpuCodeSymbol = "onnx2so_gpu_code";

/// The runtime::cuda::Code of a library. Its functions are those of `modules`, in their order.
DataObject writeGpuCode(std::span<const cuda::Module> modules, int64_t weightBytes);

}  // namespace onnx2so::codegen
