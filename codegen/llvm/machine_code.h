#pragma once

#include <span>
#include <string>

#include "codegen/compile_engine.h"
#include "codegen/loop/program.h"

namespace onnx2so::codegen {

struct NamedProgram {
  std::string name;
  const loop::Program* program;
  /// The sizes that it is passed, in order.
  std::span<const ir::Index> symbols;
};

/// Compiles kernels as one LLVM module. It may be called on several threads at once.
std::string compilePrograms(std::span<const NamedProgram> programs, const ir::Target& target,
                            CodeFormat format, Effort effort = Effort::Full);

}  // namespace onnx2so::codegen
