#include <cmath>

#include "frontend/operators/table.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

Results importMatMul(OnnxNode& node) {
  node.keepHalves({1});
  return {matmul(node.input(0), node.input(1))};
}

Scalar scaled(Scalar x, double factor) {
  if (isInteger(x.type()) && factor != std::floor(factor)) {
    fail("integers cannot be scaled by {}", factor);
  }
  return factor == 1 ? x : x * factor;
}

/// alpha * A * B + beta * C
Results importGemm(OnnxNode& node) {
  if (node.opset() < 7) node.ignore("broadcast");
  node.keepHalves({1});
  const auto operand = [&](int which, std::string_view attribute) {
    const Tensor matrix = node.inputOfRank(which, 2);
    return node.flag(attribute) ? transposed(matrix) : matrix;
  };
  const Tensor a = operand(0, "transA"), b = operand(1, "transB");
  const double alpha = node.real("alpha"), beta = node.real("beta");
  std::vector<Tensor> terms = {matmul(a, b)};
  if (node.hasInput(2) && beta != 0) terms.push_back(node.input(2));
  const Tensor sum = elementwise(terms, [&](Elements e) {
    const Scalar first = scaled(e[0], alpha);
    return e.size() > 1 ? first + scaled(e[1], beta) : first;
  });
  const std::string error = fmt::format("'C' must broadcast to {}, but its shape is {}",
                                        toString(terms[0].shape()), toString(terms.back().shape()));
  return {requireShape(sum, terms[0].shape(), error)};
}

constexpr Operator kOperators[] = {
    {"Gemm", Since{1}, importGemm},
    {"MatMul", Since{1}, importMatMul},
};

}  // namespace

std::span<const Operator> matmulOperators() { return kOperators; }

}  // namespace onnx2so::frontend
