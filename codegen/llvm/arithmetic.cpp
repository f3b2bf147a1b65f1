#include "codegen/llvm/arithmetic.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <cmath>

#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

using ir::Arithmetic;
using ir::DType;
using llvm::Value;
using loop::Primitive;
namespace intrinsic = llvm::Intrinsic;

class ComputeEmitter {
 public:
  ComputeEmitter(llvm::IRBuilder<>& builder, const ir::Target& target, const loop::Compute& compute,
                 llvm::ArrayRef<Value*> operands)
      : b_(builder),
        target_(target),
        result_(compute.result),
        resultType_(llvmTypeOf(builder.getContext(), result_.type, result_.lanes)),
        from_(compute.operands.empty() ? result_.type : compute.operands[0].type),
        rows_(compute.operands.empty() ? 1 : compute.operands[0].rows),
        x_(operands) {}

  Value* operator()(Arithmetic op) {
    if (op == Arithmetic::Cast) return cast(x_[0], result_.type);
    Value* second = x_.size() > 1 ? x_[1] : nullptr;
    return isFloat(from_) ? onFloats(op, x_[0], second) : onIntegers(op, x_[0], second);
  }

  Value* operator()(Primitive op) {
    switch (op) {
      case Primitive::Read: return b_.CreateLoad(resultType_, x_[0]);
      case Primitive::MulAdd: return b_.CreateIntrinsic(resultType_, intrinsic::fmuladd, x_);
      case Primitive::PairProducts: break;
      case Primitive::Select: return b_.CreateSelect(x_[0], x_[1], x_[2]);
      case Primitive::Bitcast: return b_.CreateBitCast(x_[0], resultType_);
      case Primitive::Splat: return b_.CreateVectorSplat(result_.lanes, x_[0]);
      case Primitive::LaneNumbers: return b_.CreateStepVector(resultType_);
      case Primitive::Insert: return b_.CreateInsertElement(x_[0], x_[1], x_[2]);
      case Primitive::Extract: return b_.CreateExtractElement(x_[0], x_[1]);
      case Primitive::LowHalf: return lanesFrom(0);
      case Primitive::HighHalf: return lanesFrom(result_.lanes);
      case Primitive::Concat: return llvm::concatenateVectors(b_, x_);
      case Primitive::ZipLow: return zip(0);
      case Primitive::ZipHigh: return zip(1);
      case Primitive::All: return b_.CreateAndReduce(x_[0]);
    }
    ONNX2SO_UNREACHABLE();
  }

 private:
  Value* zip(int half) {
    const int columns = result_.lanes / rows_;
    llvm::SmallVector<int, 16> mask;
    for (int lane = 0; lane < result_.lanes; ++lane) {
      const int column = (half * columns + lane % columns) / 2;
      mask.push_back(lane % 2 * result_.lanes + lane / columns * columns + column);
    }
    return b_.CreateShuffleVector(x_[0], x_[1], mask);
  }

  Value* lanesFrom(int first) {
    if (result_.lanes == 1) return b_.CreateExtractElement(x_[0], first);
    return b_.CreateShuffleVector(x_[0], llvm::createSequentialMask(first, result_.lanes, 0));
  }

  Value* cast(Value* x, DType to) {
    Value* zero = llvm::Constant::getNullValue(x->getType());
    if (to == DType::Bool)
      return isFloat(from_) ? b_.CreateFCmpUNE(x, zero) : b_.CreateIsNotNull(x);
    if (isFloat(from_) && isFloat(to)) return b_.CreateFPCast(x, resultType_);
    if (isFloat(from_)) return truncate(x, to);
    if (!isFloat(to)) return b_.CreateIntCast(x, resultType_, isSigned(from_));
    return isSigned(from_) ? b_.CreateSIToFP(x, resultType_) : b_.CreateUIToFP(x, resultType_);
  }

  /// For x86, LLVM takes the vectors of its saturating conversions apart, so they are spelt out.
  Value* truncate(Value* x, DType to) {
    const bool sign = isSigned(to);
    if (target_.architecture == ir::Architecture::AArch64) {
      const auto saturating = sign ? intrinsic::fptosi_sat : intrinsic::fptoui_sat;
      return b_.CreateIntrinsic(resultType_, saturating, {x});
    }
    const auto real = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
    const double beyond = std::ldexp(1.0, bitWidth(to) - (sign ? 1 : 0));
    Value* least = real(sign ? -beyond : 0);
    Value* raised = b_.CreateSelect(b_.CreateFCmpOGT(x, least), x, least);
    Value* whole = nullptr;
    if (bitWidth(to) < 32) {
      Value* most = real(beyond - 1);
      Value* inside = b_.CreateSelect(b_.CreateFCmpOLT(raised, most), raised, most);
      whole =
          b_.CreateTrunc(b_.CreateFPToSI(inside, resultType_->getWithNewBitWidth(32)), resultType_);
    } else {
      Value* most = llvm::ConstantInt::get(resultType_, ir::Number::highest(to).bits);
      whole = b_.CreateSelect(
          b_.CreateFCmpOLT(raised, real(beyond)),
          sign ? b_.CreateFPToSI(raised, resultType_) : b_.CreateFPToUI(raised, resultType_), most);
    }
    if (!sign) return whole;
    return b_.CreateSelect(b_.CreateFCmpUNO(x, x), llvm::Constant::getNullValue(resultType_),
                           whole);
  }

  Value* callLibm(std::string name) {
    llvm::Type* element = resultType_->getScalarType();
    const llvm::SmallVector<llvm::Type*> parameters(x_.size(), element);
    const llvm::FunctionCallee callee = b_.GetInsertBlock()->getModule()->getOrInsertFunction(
        from_ == DType::F32 ? name.append("f") : name,
        llvm::FunctionType::get(element, parameters, false));
    if (result_.lanes == 1) return b_.CreateCall(callee, x_);
    Value* result = llvm::PoisonValue::get(resultType_);
    for (int lane = 0; lane < result_.lanes; ++lane) {
      llvm::SmallVector<Value*> arguments;
      for (Value* operand : x_) arguments.push_back(b_.CreateExtractElement(operand, lane));
      result = b_.CreateInsertElement(result, b_.CreateCall(callee, arguments), lane);
    }
    return result;
  }

  Value* extreme(bool greatest, Value* a, Value* b) {
    if (target_.architecture == ir::Architecture::AArch64) {
      return greatest ? b_.CreateMaximum(a, b) : b_.CreateMinimum(a, b);
    }
    // The first select is one x86 instruction, and the second vanishes if `b` is a constant.
    Value* better = greatest ? b_.CreateFCmpOGT(b, a) : b_.CreateFCmpOLT(b, a);
    Value* unlessNan = b_.CreateSelect(better, b, a);
    return b_.CreateSelect(b_.CreateFCmpUNO(b, b), b, unlessNan);
  }

  Value* onFloats(Arithmetic op, Value* a, Value* b) {
    switch (op) {
      case Arithmetic::Neg: return b_.CreateFNeg(a);
      case Arithmetic::Abs: return b_.CreateUnaryIntrinsic(intrinsic::fabs, a);
      case Arithmetic::Floor: return b_.CreateUnaryIntrinsic(intrinsic::floor, a);
      case Arithmetic::Ceil: return b_.CreateUnaryIntrinsic(intrinsic::ceil, a);
      case Arithmetic::Round: return b_.CreateUnaryIntrinsic(intrinsic::rint, a);
      case Arithmetic::Sqrt: return b_.CreateUnaryIntrinsic(intrinsic::sqrt, a);
      case Arithmetic::Exp:
      case Arithmetic::Log:
      case Arithmetic::Tanh:
      case Arithmetic::Erf:
      case Arithmetic::Sin:
      case Arithmetic::Cos:
      case Arithmetic::Pow: return callLibm(std::string(nameOf(op)));
      case Arithmetic::Rem: return callLibm("fmod");
      case Arithmetic::Add: return b_.CreateFAdd(a, b);
      case Arithmetic::Sub: return b_.CreateFSub(a, b);
      case Arithmetic::Mul: return b_.CreateFMul(a, b);
      case Arithmetic::Div: return b_.CreateFDiv(a, b);
      case Arithmetic::Min: return extreme(false, a, b);
      case Arithmetic::Max: return extreme(true, a, b);
      case Arithmetic::Eq: return b_.CreateFCmpOEQ(a, b);
      case Arithmetic::Lt: return b_.CreateFCmpOLT(a, b);
      case Arithmetic::Le: return b_.CreateFCmpOLE(a, b);
      default: ONNX2SO_UNREACHABLE();
    }
  }

  Value* integer(int64_t value) { return llvm::ConstantInt::getSigned(x_[0]->getType(), value); }

  /// The divisors that could trap, 0 and -1, are replaced by 1, and the result is then put right.
  Value* divide(bool remainder, Value* a, Value* b) {
    Value* byZero = b_.CreateIsNull(b);
    if (!isSigned(from_)) {
      Value* safe = b_.CreateSelect(byZero, integer(1), b);
      if (remainder) return b_.CreateURem(a, safe);
      return b_.CreateSelect(byZero, integer(0), b_.CreateUDiv(a, safe));
    }
    Value* special = b_.CreateOr(byZero, b_.CreateICmpEQ(b, integer(-1)));
    Value* safe = b_.CreateSelect(special, integer(1), b);
    if (remainder) return b_.CreateSRem(a, safe);
    Value* quotient = b_.CreateSDiv(a, safe);
    return b_.CreateSelect(special, b_.CreateMul(a, b), quotient);
  }

  Value* shift(bool left, Value* a, Value* amount) {
    Value* last = integer(8 * byteSize(from_) - 1);
    Value* clamped = b_.CreateBinaryIntrinsic(intrinsic::umin, amount, last);
    if (!left && isSigned(from_)) return b_.CreateAShr(a, clamped);
    Value* shifted = left ? b_.CreateShl(a, clamped) : b_.CreateLShr(a, clamped);
    return b_.CreateSelect(b_.CreateICmpULE(amount, last), shifted, integer(0));
  }

  Value* onIntegers(Arithmetic op, Value* a, Value* b) {
    const bool sign = isSigned(from_);
    switch (op) {
      case Arithmetic::Neg: return b_.CreateNeg(a);
      case Arithmetic::Abs:
        return sign ? b_.CreateBinaryIntrinsic(intrinsic::abs, a, b_.getFalse()) : a;
      case Arithmetic::Not: return b_.CreateNot(a);
      case Arithmetic::Add: return b_.CreateAdd(a, b);
      case Arithmetic::Sub: return b_.CreateSub(a, b);
      case Arithmetic::Mul: return b_.CreateMul(a, b);
      case Arithmetic::Div: return divide(false, a, b);
      case Arithmetic::Rem: return divide(true, a, b);
      case Arithmetic::Min:
        return b_.CreateBinaryIntrinsic(sign ? intrinsic::smin : intrinsic::umin, a, b);
      case Arithmetic::Max:
        return b_.CreateBinaryIntrinsic(sign ? intrinsic::smax : intrinsic::umax, a, b);
      case Arithmetic::And: return b_.CreateAnd(a, b);
      case Arithmetic::Or: return b_.CreateOr(a, b);
      case Arithmetic::Xor: return b_.CreateXor(a, b);
      case Arithmetic::Shl: return shift(true, a, b);
      case Arithmetic::Shr: return shift(false, a, b);
      case Arithmetic::Eq: return b_.CreateICmpEQ(a, b);
      case Arithmetic::Lt: return sign ? b_.CreateICmpSLT(a, b) : b_.CreateICmpULT(a, b);
      case Arithmetic::Le: return sign ? b_.CreateICmpSLE(a, b) : b_.CreateICmpULE(a, b);
      default: ONNX2SO_UNREACHABLE();
    }
  }

  llvm::IRBuilder<>& b_;
  const ir::Target& target_;
  loop::Register result_;
  llvm::Type* resultType_;
  DType from_;
  int rows_;
  llvm::ArrayRef<Value*> x_;
};

}  // namespace

llvm::Type* llvmTypeOf(llvm::LLVMContext& context, DType type, int lanes) {
  ONNX2SO_CHECK(!isSmallFloat(type) || type == DType::F16 || type == DType::BF16);
  llvm::Type* element =
      llvm::Type::getIntNTy(context, type == DType::Bool ? 1 : 8 * byteSize(type));
  if (type == DType::F16) element = llvm::Type::getHalfTy(context);
  if (type == DType::BF16) element = llvm::Type::getBFloatTy(context);
  if (type == DType::F32) element = llvm::Type::getFloatTy(context);
  if (type == DType::F64) element = llvm::Type::getDoubleTy(context);
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

Value* emitCompute(llvm::IRBuilder<>& builder, const ir::Target& target,
                   const loop::Compute& compute, llvm::ArrayRef<Value*> operands) {
  return std::visit(ComputeEmitter(builder, target, compute, operands), compute.op);
}

}  // namespace onnx2so::codegen
