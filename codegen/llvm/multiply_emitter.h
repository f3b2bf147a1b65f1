#pragma once

#include <llvm/IR/IRBuilder.h>

#include <vector>

#include "codegen/loop/program.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// Emits loop::Multiply: by the instruction's intrinsic if the CPU has it, and otherwise from its
/// description, so that the tests can run any machine's schedules on any other.
class MultiplyEmitter {
 public:
  MultiplyEmitter(llvm::IRBuilder<>& builder, const ir::Target& target);

  llvm::Value* emit(const loop::Multiply& multiply, llvm::Value* left, llvm::Value* right,
                    llvm::Value* sums) const;
  /// loop::Primitive::PairProducts
  llvm::Value* pairProducts(llvm::Value* unsignedBytes, llvm::Value* signedBytes) const;

 private:
  llvm::Value* callIntrinsic(const char* pattern, std::vector<llvm::Value*> arguments) const;
  llvm::Value* byDefinition(const loop::Multiply& multiply, llvm::Value* left, llvm::Value* right,
                            llvm::Value* sums) const;
  llvm::Value* extended(llvm::Value* bytes, bool isSigned, bool odd) const;
  llvm::Value* multiplyPairs(llvm::Value* a, llvm::Value* b) const;

  llvm::IRBuilder<>& builder_;
  std::vector<const ir::Instruction*> native_;
  /// The most lanes for which x86 has pmaddwd.
  unsigned pairLanes_ = 0;
};

}  // namespace onnx2so::codegen
