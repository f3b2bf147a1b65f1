#pragma once

#include <llvm/IR/IRBuilder.h>

#include "codegen/loop/program.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// A Bool is i1 in a register.
llvm::Type* llvmTypeOf(llvm::LLVMContext& context, ir::DType type, int lanes);

/// Emits any computation but PairProducts, with the meaning that "ir/expr/number.h" gives it.
/// Nothing that it emits can trap or give poison, and no floating-point operation may be reordered.
llvm::Value* emitCompute(llvm::IRBuilder<>& builder, const ir::Target& target,
                         const loop::Compute& compute, llvm::ArrayRef<llvm::Value*> operands);

}  // namespace onnx2so::codegen
