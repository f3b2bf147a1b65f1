#include "codegen/cuda/schedule/mma.h"

#include <algorithm>

#include "codegen/loop/small_floats.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

bool checksAnIndex(const Stage& stage) {
  bool found = false;
  forEachPart(stage.body, [&](Scalar part) {
    const Scalar::Kind kind = part.kind();
    if (kind == Scalar::Kind::Load)
      found |= std::ranges::any_of(part.subscripts(), &Index::readsData);
    if (kind == Scalar::Kind::Index || kind == Scalar::Kind::NonNegative)
      found |= part.index().readsData();
  });
  return found;
}

bool isHalf(DType type) { return type == DType::F16 || type == DType::BF16; }
bool isByte(DType type) { return type == DType::U8 || type == DType::I8; }

}  // namespace

Scalar beforeWidening(Scalar factor) {
  if (!factor.is(Arithmetic::Cast)) return factor;
  const DType from = factor.argument(0).type(), to = factor.type();
  const bool isWidened = (to == DType::F32 && isHalf(from)) || (to == DType::I32 && isByte(from));
  return isWidened ? factor.argument(0) : factor;
}

const Instruction* mmaFor(const KernelForm& form, Scalar left, Scalar right, Index depth) {
  // A thread that meets a bad index ends, and an mma needs the whole warp.
  if (provablyLessEqual(depth, kLeastDepthToRound - 1) ||
      std::ranges::any_of(form.stages, checksAnIndex))
    return plainInstruction();
  Multiplication wanted{beforeWidening(left).type(),
                        beforeWidening(right).type(),
                        loop::registerTypeOf(left.type()),
                        depth,
                        form.precision(),
                        /*mayPad=*/true};
  if (wanted.sum == DType::F32 && !(isHalf(wanted.left) && wanted.left == wanted.right))
    wanted.left = wanted.right = storageTypeOf(wanted.precision);
  const Instruction& fastest = fastestOf(gpuInstructions(), wanted);
  return fastest.isPlain() ? plainInstruction() : &fastest;
}

DType operandTypeOf(const Instruction* mma, Scalar factor) {
  if (isByte(mma->left)) return beforeWidening(factor).type();
  return isHalf(mma->left) ? mma->left : loop::registerTypeOf(factor.type());
}

}  // namespace onnx2so::codegen::cuda
