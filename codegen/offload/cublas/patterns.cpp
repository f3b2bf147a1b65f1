// "cublas.matmul" takes any matmul of float32, float16 or bfloat16: batched or not, with constant
// or computed operands, and with fixed or dynamic dimensions. That includes the two of an
// attention, which is then no longer one kernel. It takes any of these with it, in this order, and
// adds their words to its name:
//
//     scale, bias    a multiplication by one constant, and a constant added to each column
//     sum            a residual of the same shape
//     relu, gelu     cuBLASLt's GELU is the approximation by tanh, so the exact one stays a kernel
//     f16, bf16      rounding to the operands' type; the bias is then rounded too
//
// Sums are float32. Two operands that are stored in the same 16-bit type are multiplied in it, and
// for any others the matmul's precision decides. A 16-bit model keeps its intermediate results in
// float32, so without `--precision f16` or `bf16` most of its weights are widened to float32 too.

#include <fmt/core.h>

#include <cmath>

#include "codegen/offload/cublas/activations.h"
#include "codegen/offload/cublas/cublas.h"
#include "codegen/offload/links.h"
#include "ir/kernel/anchor.h"

namespace onnx2so::codegen::cublas {
namespace {

using namespace ir;
using Word = std::optional<std::string>;
using Reason = std::optional<std::string>;

bool isHalf(DType type) { return type == DType::F16 || type == DType::BF16; }
DType elementOf(Value tensor) { return tensor->tensorType().element; }

/// One scale for all columns, and a constant bias. With a scale of 0, BLAS may drop a NaN.
Word takeAffine(const Operation& anchor, const Link& link) {
  const int columns = columnAxisOf(anchor);
  const std::optional<Affine> affine = affineOf(link, columns);
  if (!affine || !affine->scale.isConstant() || !std::isnormal(affine->scale.number().real()))
    return std::nullopt;
  if (isExactly(affine->shift, 0)) return "scale";
  if (!anchor.tensorType().shape[columns].isConstant()) return std::nullopt;
  return affine->scales() ? "scale_bias" : "bias";
}

Word takeResidual(const Operation& /*anchor*/, const Link& link) {
  return residualOf(link) != nullptr ? Word("sum") : std::nullopt;
}

Word takeActivation(const Operation& /*anchor*/, const Link& link) {
  if (isRelu(link)) return "relu";
  return isGeluByTanh(link) ? Word("gelu") : std::nullopt;
}

/// A result is float32, or has the type of the operands.
Word takeRounding(const Operation& anchor, const Link& link) {
  const DType type = elementOf(anchor.operands[0]);
  const bool rounds = isHalf(type) && link.formula == cast(link.subject(), type);
  return rounds ? Word(nameOf(type)) : std::nullopt;
}

Word takeNothing(const Operation& /*anchor*/, const Link& /*link*/) { return std::nullopt; }

Reason decline(const Match& match) {
  const Operation& op = match.anchor();
  for (const Value tensor : {op.operands[0], op.operands[1], &op, match.operations.back()}) {
    const DType type = elementOf(tensor);
    if (type != DType::F32 && (tensor == &op || !isHalf(type)))
      return fmt::format("it works on {}", nameOf(type));
    if (!tensor->tensorType().layout.isRowMajor()) return "it has been given a layout already";
  }
  return std::nullopt;
}

Reason declineUnlessRounded(const Match& match) {
  if (const Reason reason = decline(match)) return reason;
  return match.links[kRounding] ? std::nullopt : Reason("its result is not rounded");
}

/// The two operands of a GEMM have one type.
DType operandType(const Operation& anchor) {
  const DType left = elementOf(anchor.operands[0]);
  if (isHalf(left) && left == elementOf(anchor.operands[1])) return left;
  return storageTypeOf(precisionOf(anchor.attributes));
}

bool isMatmul(const Operation& op) { return op.is<Matmul>(); }

}  // namespace

/// A residual is float32 and must have the type of the result, so no GEMM both adds one and rounds.
std::vector<Pattern> patterns() {
  const std::vector<Pattern::Step> rounded{takeAffine, takeNothing, takeActivation, takeRounding};
  const std::vector<Pattern::Step> unrounded{takeAffine, takeResidual, takeActivation};
  return {
      {"cublas.matmul", isMatmul, rounded, declineUnlessRounded, operandType, /*onGpu=*/true},
      {"cublas.matmul", isMatmul, unrounded, decline, operandType, /*onGpu=*/true},
  };
}

}  // namespace onnx2so::codegen::cublas
