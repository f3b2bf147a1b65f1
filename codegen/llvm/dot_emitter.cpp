// Without an instruction for it, the even and the odd bytes are each extended to 16 bits where they
// lie, and multiplied in pairs. x86 can multiply pairs of bytes directly (pmaddubsw), but that
// saturates, so it is a primitive of its own.

#include "codegen/llvm/dot_emitter.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/llvm/cpu.h"

namespace onnx2so::codegen {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

unsigned lanesOf(Value* vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

intrinsic::ID byLanes(unsigned lanes, intrinsic::ID four, intrinsic::ID eight,
                      intrinsic::ID sixteen) {
  if (lanes == 4) return four;
  return lanes == 8 ? eight : sixteen;
}

}  // namespace

DotEmitter::DotEmitter(llvm::IRBuilder<>& builder, const ir::Target& target) : builder_(builder) {
  const auto has = [&](const char* features) { return hasFeatures(target, features); };
  if (target.architecture == ir::Architecture::AArch64) {
    hasArmDot_ = has("+dotprod");
    return;
  }
  pairLanes_ = has("+avx512bw") ? 16 : has("+avx2") ? 8 : 4;
  byteLanes_ = has("+avx512vnni,+avx512vl") ? 16 : has("+avxvnni") ? 8 : 0;
}

Value* DotEmitter::emit(Factor a, Factor b, Value* sums) const {
  if (lanesOf(a.vector) == 2 * lanesOf(sums))
    return builder_.CreateAdd(sums, multiplyPairs(a.vector, b.vector));
  if (a.isSigned) std::swap(a, b);
  const intrinsic::ID dot = byteDotFor(a.isSigned, b.isSigned, lanesOf(sums));
  if (dot != intrinsic::not_intrinsic)
    return builder_.CreateIntrinsic(sums->getType(), dot, {sums, a.vector, b.vector});
  for (const bool odd : {false, true}) {
    Value* left = extended(a, odd);
    sums = builder_.CreateAdd(sums, multiplyPairs(left, extended(b, odd)));
  }
  return sums;
}

Value* DotEmitter::pairProducts(Value* unsignedBytes, Value* signedBytes) const {
  const unsigned words = lanesOf(signedBytes) / 4;
  if (pairLanes_ >= 8 && words <= pairLanes_) {
    return builder_.CreateIntrinsic(
        llvm::FixedVectorType::get(builder_.getInt16Ty(), 2 * words),
        byLanes(words, intrinsic::x86_ssse3_pmadd_ub_sw_128, intrinsic::x86_avx2_pmadd_ub_sw,
                intrinsic::x86_avx512_pmaddubs_w_512),
        {unsignedBytes, signedBytes});
  }
  const auto products = [&](bool odd) {
    Value* left = extended({unsignedBytes, false}, odd);
    return builder_.CreateMul(left, extended({signedBytes, true}, odd));
  };
  Value* even = products(false);
  return builder_.CreateBinaryIntrinsic(intrinsic::sadd_sat, even, products(true));
}

intrinsic::ID DotEmitter::byteDotFor(bool aIsSigned, bool bIsSigned, unsigned lanes) const {
  if (hasArmDot_ && lanes == 4 && aIsSigned == bIsSigned)
    return aIsSigned ? intrinsic::aarch64_neon_sdot : intrinsic::aarch64_neon_udot;
  if (lanes > byteLanes_ || aIsSigned == bIsSigned) return intrinsic::not_intrinsic;
  return byLanes(lanes, intrinsic::x86_avx512_vpdpbusd_128, intrinsic::x86_avx512_vpdpbusd_256,
                 intrinsic::x86_avx512_vpdpbusd_512);
}

Value* DotEmitter::extended(Factor bytes, bool odd) const {
  auto* type = llvm::FixedVectorType::get(builder_.getInt16Ty(), lanesOf(bytes.vector) / 2);
  Value* pairs = builder_.CreateBitCast(bytes.vector, type);
  if (bytes.isSigned) return builder_.CreateAShr(odd ? pairs : builder_.CreateShl(pairs, 8), 8);
  return odd ? builder_.CreateLShr(pairs, 8) : builder_.CreateAnd(pairs, 0xff);
}

/// The I32 sums of the products of neighbouring lanes.
Value* DotEmitter::multiplyPairs(Value* a, Value* b) const {
  const unsigned lanes = lanesOf(a) / 2;
  if (lanes <= pairLanes_) {
    return builder_.CreateIntrinsic(
        llvm::FixedVectorType::get(builder_.getInt32Ty(), lanes),
        byLanes(lanes, intrinsic::x86_sse2_pmadd_wd, intrinsic::x86_avx2_pmadd_wd,
                intrinsic::x86_avx512_pmaddw_d_512),
        {a, b});
  }
  llvm::Type* wide = a->getType()->getWithNewBitWidth(32);
  Value* left = builder_.CreateSExt(a, wide);
  Value* products = builder_.CreateMul(left, builder_.CreateSExt(b, wide));
  Value* even = builder_.CreateShuffleVector(products, llvm::createStrideMask(0, 2, lanes));
  Value* odd = builder_.CreateShuffleVector(products, llvm::createStrideMask(1, 2, lanes));
  return builder_.CreateAdd(even, odd);
}

}  // namespace onnx2so::codegen
