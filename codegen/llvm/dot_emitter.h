#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/target.h"

namespace onnx2so::codegen {

/// Emits loop::Primitive::Dot with the best instructions that a CPU has. All give the same bits.
class DotEmitter {
 public:
  /// A vector of bytes or of I16, and how to extend them.
  struct Factor {
    llvm::Value* vector;
    bool isSigned;
  };

  DotEmitter(llvm::IRBuilder<>& builder, const ir::Target& target);

  llvm::Value* emit(Factor a, Factor b, llvm::Value* sums) const;
  /// loop::Primitive::PairProducts
  llvm::Value* pairProducts(llvm::Value* unsignedBytes, llvm::Value* signedBytes) const;

 private:
  llvm::Intrinsic::ID byteDotFor(bool aIsSigned, bool bIsSigned, unsigned lanes) const;
  llvm::Value* extended(Factor bytes, bool odd) const;
  llvm::Value* multiplyPairs(llvm::Value* a, llvm::Value* b) const;

  llvm::IRBuilder<>& builder_;
  /// The most lanes for which x86 has vpdpbusd and pmaddwd.
  unsigned byteLanes_ = 0, pairLanes_ = 0;
  bool hasArmDot_ = false;
};

}  // namespace onnx2so::codegen
