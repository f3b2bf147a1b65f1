#pragma once

#include <string>

#include "codegen/loop/program.h"
#include "ir/target/target.h"

namespace llvm {
class Module;
}

namespace onnx2so::codegen {

/// Adds `program` to `module` as the function
///
///     int32_t name(void* const* buffers, const int64_t* dims, void* scratch,
///                  int64_t firstTask, int64_t endTask, int64_t isResumed)
///
/// where `dims` holds the values of `symbols`; see runtime::KernelFunction.
void emitKernel(const loop::Program& program, const std::string& name,
                std::span<const ir::Index> symbols, const ir::Target& target, llvm::Module& module);

}  // namespace onnx2so::codegen
