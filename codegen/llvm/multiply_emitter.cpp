// Without an instruction for bytes, the even and the odd ones are each extended to 16 bits where
// they lie, and multiplied in pairs.

#include "codegen/llvm/multiply_emitter.h"

#include <fmt/format.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/llvm/cpu.h"
#include "ir/error.h"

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

MultiplyEmitter::MultiplyEmitter(llvm::IRBuilder<>& builder, const ir::Target& target)
    : builder_(builder), native_(nativeInstructions(target)) {
  if (target.architecture != ir::Architecture::X86_64) return;
  pairLanes_ = hasFeatures(target, "+avx512bw") ? 16 : hasFeatures(target, "+avx2") ? 8 : 4;
}

Value* MultiplyEmitter::emit(const loop::Multiply& multiply, Value* left, Value* right,
                             Value* sums) const {
  const ir::Instruction& row = *multiply.instruction;
  const bool isNative = row.intrinsic != nullptr && llvm::is_contained(native_, &row);
  if (!isNative && (row.tile.rows > 1 || isFloat(row.sum)))
    return byDefinition(multiply, left, right, sums);
  if (row.tile.rows == 1) {
    // Each lane has its own copy of the row.
    Value* word = builder_.CreateBitCast(left, builder_.getInt32Ty());
    left =
        builder_.CreateBitCast(builder_.CreateVectorSplat(lanesOf(sums), word), right->getType());
  }
  // x86 takes the unsigned bytes first.
  const bool isSwapped = isSigned(row.left) && !isSigned(row.right);
  if (isSwapped) std::swap(left, right);
  if (isNative) return callIntrinsic(row.intrinsic, {sums, left, right});
  if (row.tile.depth == 2) return builder_.CreateAdd(sums, multiplyPairs(left, right));
  if (row.method == ir::Instruction::Method::Saturating) {
    Value* pairs = pairProducts(left, right);
    return builder_.CreateAdd(sums,
                              multiplyPairs(pairs, llvm::ConstantInt::get(pairs->getType(), 1)));
  }
  for (const bool odd : {false, true}) {
    Value* wide = extended(left, isSigned(row.left) && !isSwapped, odd);
    sums = builder_.CreateAdd(sums, multiplyPairs(wide, extended(right, true, odd)));
  }
  return sums;
}

Value* MultiplyEmitter::callIntrinsic(const char* pattern, std::vector<Value*> arguments) const {
  llvm::Type* type = arguments[0]->getType();
  const uint64_t bits = type->getPrimitiveSizeInBits().getFixedValue();
  const intrinsic::ID id = intrinsic::lookupIntrinsicID(fmt::format(fmt::runtime(pattern), bits));
  ONNX2SO_CHECK(id != intrinsic::not_intrinsic);
  return builder_.CreateIntrinsic(type, id, arguments);
}

Value* MultiplyEmitter::byDefinition(const loop::Multiply& multiply, Value* left, Value* right,
                                     Value* sums) const {
  const int columns = multiply.right.rows, depth = multiply.instruction->tile.depth;
  const bool isReal = isFloat(multiply.sum.type);
  for (int k = 0; k < depth; ++k) {
    llvm::SmallVector<int, 16> ofRow, ofColumn;
    for (int lane = 0; lane < multiply.sum.lanes; ++lane) {
      ofRow.push_back(lane / columns * depth + k);
      ofColumn.push_back(lane % columns * depth + k);
    }
    const auto widened = [&](Value* tile, ir::DType type, llvm::ArrayRef<int> lanes) {
      Value* narrow = builder_.CreateShuffleVector(tile, lanes);
      return isReal ? builder_.CreateFPExt(narrow, sums->getType())
                    : builder_.CreateIntCast(narrow, sums->getType(), isSigned(type));
    };
    Value* a = widened(left, multiply.left.type, ofRow);
    Value* b = widened(right, multiply.right.type, ofColumn);
    sums = isReal ? builder_.CreateFAdd(sums, builder_.CreateFMul(a, b))
                  : builder_.CreateAdd(sums, builder_.CreateMul(a, b));
  }
  return sums;
}

Value* MultiplyEmitter::pairProducts(Value* unsignedBytes, Value* signedBytes) const {
  const unsigned words = lanesOf(signedBytes) / 4;
  if (pairLanes_ >= 8 && words <= pairLanes_) {
    return builder_.CreateIntrinsic(
        llvm::FixedVectorType::get(builder_.getInt16Ty(), 2 * words),
        byLanes(words, intrinsic::x86_ssse3_pmadd_ub_sw_128, intrinsic::x86_avx2_pmadd_ub_sw,
                intrinsic::x86_avx512_pmaddubs_w_512),
        {unsignedBytes, signedBytes});
  }
  const auto products = [&](bool odd) {
    Value* left = extended(unsignedBytes, false, odd);
    return builder_.CreateMul(left, extended(signedBytes, true, odd));
  };
  Value* even = products(false);
  return builder_.CreateBinaryIntrinsic(intrinsic::sadd_sat, even, products(true));
}

Value* MultiplyEmitter::extended(Value* bytes, bool isSigned, bool odd) const {
  auto* type = llvm::FixedVectorType::get(builder_.getInt16Ty(), lanesOf(bytes) / 2);
  Value* pairs = builder_.CreateBitCast(bytes, type);
  if (isSigned) return builder_.CreateAShr(odd ? pairs : builder_.CreateShl(pairs, 8), 8);
  return odd ? builder_.CreateLShr(pairs, 8) : builder_.CreateAnd(pairs, 0xff);
}

/// The I32 sums of the products of neighbouring lanes.
Value* MultiplyEmitter::multiplyPairs(Value* a, Value* b) const {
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
