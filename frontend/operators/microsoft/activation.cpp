#include "frontend/operators/microsoft/families.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

/// The first input, plus the second along its last axis if there is one.
Tensor biasedInput(OnnxNode& node) {
  if (!node.hasInput(1)) return node.input(0);
  const Tensor x = node.inputOfRankAtLeast(0, 1);
  return x + node.inputOfShape(1, {x.shape().back()});
}

template <Scalar (*kFormula)(Scalar)>
Results importBiased(OnnxNode& node) {
  return {mapElements(biasedInput(node), kFormula)};
}

Results importQuickGelu(OnnxNode& node) {
  const double alpha = node.real("alpha");
  return {mapElements(node.input(0), [&](Scalar x) { return swish(x, alpha); })};
}

/// The two halves of the last axis.
std::vector<Tensor> halvesOf(Tensor x) {
  const Index half = floorDiv(x.shape().back(), 2);
  x.builder().requireEqual(half * 2, x.shape().back(),
                           fmt::format("the last size of {} must be even", toString(x.shape())));
  return split(x, x.rank() - 1, {half, half});
}

Results importBiasSplitGelu(OnnxNode& node) {
  return {elementwise(halvesOf(biasedInput(node)), [&](Elements e) { return e[0] * gelu(e[1]); })};
}

Results importSwiGlu(OnnxNode& node) {
  const Tensor first = node.inputOfRankAtLeast(0, 1);
  const std::vector<Tensor> gateAndUp =
      node.hasInput(1) ? std::vector{first, node.inputOfShape(1, first.shape())} : halvesOf(first);
  const double alpha = node.real("activation_alpha"), beta = node.real("activation_beta");
  const double limit = node.real("limit");
  const DType between = node.flag("round_activation") ? node.declaredElement(0) : first.element();
  return {elementwise(gateAndUp, [&](Elements e) {
    const Scalar gate = limit > 0 ? min(e[0], like(e[0], limit)) : e[0];
    const Scalar up = limit > 0 ? clamp(e[1], -limit, limit) : e[1];
    return widen(cast(swish(gate, alpha), between)) * (beta == 0 ? up : up + beta);
  })};
}

Results importBiasAdd(OnnxNode& node) {
  const Tensor x = node.input(0);
  return {biasedInput(node) + node.inputOfShape(2, x.shape())};
}

constexpr Operator kOperators[] = {
    {"com.microsoft.BiasAdd", Since{1}, importBiasAdd, {"X: T=float, bias: T, skip: T"}},
    {"com.microsoft.BiasGelu", Since{1}, importBiased<gelu>, {"A: T=float, B: T"}},
    {"com.microsoft.BiasSplitGelu", Since{1}, importBiasSplitGelu, {"X: T=float, bias: T"}},
    {"com.microsoft.FastGelu", Since{1}, importBiased<geluByTanh>, {"X: T=float, bias?: T"}},
    {"com.microsoft.Gelu", Since{1}, importFormula<gelu>, {"X: T=float"}},
    {"com.microsoft.QuickGelu", Since{1}, importQuickGelu, {"X: T=float", "alpha = 1.702"}},
    {"com.microsoft.SwiGLU",
     Since{1},
     importSwiGlu,
     {"gate: T=float, up?: T", "activation_alpha = 1.0, activation_beta = 0.0, limit = 0.0"}},
};

}  // namespace

std::span<const Operator> microsoftActivationOperators() { return kOperators; }

}  // namespace onnx2so::frontend
