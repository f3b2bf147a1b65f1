#include <algorithm>
#include <cmath>

#include "frontend/operators/convolution.h"
#include "frontend/operators/microsoft/families.h"

namespace onnx2so::frontend {
namespace {

using Parameters = std::span<const double>;

/// An operator that onnxruntime fuses into the one before it.
struct Activation {
  std::string_view name;
  Scalar (*formula)(Scalar x, Parameters p);
  /// Its attributes, with their defaults.
  std::vector<std::pair<std::string_view, double>> parameters{};
};

const std::vector<Activation>& activations() {
  static const std::vector<Activation> table = {
      {"", [](Scalar x, Parameters) { return x; }},
      {"Clip",
       [](Scalar x, Parameters p) { return clamp(x, p[0], p[1]); },
       {{"min", -INFINITY}, {"max", INFINITY}}},
      {"Elu", [](Scalar x, Parameters p) { return elu(x, p[0]); }, {{"alpha", 1}}},
      {"HardSigmoid",
       [](Scalar x, Parameters p) { return hardSigmoid(x, p[0], p[1]); },
       {{"alpha", 0.2}, {"beta", 0.5}}},
      {"HardSwish", [](Scalar x, Parameters) { return x * hardSigmoid(x, 1.0 / 6, 0.5); }},
      {"LeakyRelu", [](Scalar x, Parameters p) { return leakyRelu(x, p[0]); }, {{"alpha", 0.01}}},
      {"Relu", [](Scalar x, Parameters) { return relu(x); }},
      {"Selu",
       [](Scalar x, Parameters p) { return elu(x, p[0]) * p[1]; },
       {{"alpha", 1.67326319217681884765625}, {"gamma", 1.05070102214813232421875}}},
      {"Sigmoid", [](Scalar x, Parameters) { return sigmoid(x); }},
      {"Softplus", [](Scalar x, Parameters) { return softplus(x); }},
      {"Softsign", [](Scalar x, Parameters) { return softsign(x); }},
      {"Tanh", [](Scalar x, Parameters) { return tanh(x); }},
      {"ThresholdedRelu",
       [](Scalar x, Parameters p) { return thresholdedRelu(x, p[0]); },
       {{"alpha", 1}}},
  };
  return table;
}

/// The parameters are the list `activation_params`, or attributes such as `activation_alpha`.
Tensor activated(OnnxNode& node, Tensor x) {
  const std::string name = node.has("activation") ? node.text("activation") : "";
  const auto activation = std::ranges::find(activations(), name, &Activation::name);
  if (activation == activations().end()) fail("the activation '{}' is not supported", name);
  std::vector<double> values = node.reals("activation_params");
  if (values.empty()) {
    for (const auto& [parameter, fallback] : activation->parameters) {
      const std::string attribute = fmt::format("activation_{}", parameter);
      values.push_back(node.has(attribute) ? node.real(attribute) : fallback);
    }
  } else if (values.size() < activation->parameters.size()) {
    fail("'activation_params' must have {} elements for {}", activation->parameters.size(), name);
  }
  return mapElements(x, [&](Scalar element) { return activation->formula(element, values); });
}

/// What ONNX's operator `name` gives for the node's first inputs and its attributes.
Tensor importAs(std::string_view name, OnnxNode& node) {
  constexpr int kOpset = 13;
  return node.builder().tensor(findOperator(name, kOpset)->import(node).values.front());
}

Results importFusedConv(OnnxNode& node) {
  const Tensor y = importAs("Conv", node);
  return {activated(node, node.hasInput(3) ? y + node.inputOfShape(3, y.shape()) : y)};
}

Results importFusedGemm(OnnxNode& node) { return {activated(node, importAs("Gemm", node))}; }

/// With `transBatch`, the rows come before the axes of the batch. A vector is never transposed.
Tensor operandOf(OnnxNode& node, int which, std::string_view letter) {
  Tensor x = node.input(which);
  if (node.flag(fmt::format("transBatch{}", letter))) {
    Axes order = axesBetween(0, node.inputOfRankAtLeast(which, 3).rank());
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    x = transpose(x, order);
  }
  return node.flag(fmt::format("trans{}", letter)) && x.rank() > 1 ? transposed(x) : x;
}

Results importFusedMatMul(OnnxNode& node) {
  node.keepHalves({1});
  const Tensor a = operandOf(node, 0, "A"), b = operandOf(node, 1, "B");
  const double alpha = node.real("alpha");
  return {mapElements(matmul(a, b), [&](Scalar x) { return alpha == 1 ? x : x * alpha; })};
}

Results importGemmFastGelu(OnnxNode& node) {
  node.keepHalves({1});
  const Tensor weights = node.inputOfRank(1, 2);
  const Tensor y = matmul(node.input(0), weights);
  return {
      mapElements(node.hasInput(2) ? y + node.inputOfShape(2, {weights.dim(1)}) : y, geluByTanh)};
}

/// Conv, with the channels last in the input, the filters and the result.
Results importNhwcConv(OnnxNode& node) {
  node.keepHalves({1});
  const auto planes = [&](int which) {
    return transpose(node.inputOfRank(which, 4), {0, 3, 1, 2});
  };
  const Tensor y = transpose(convolve(node, planes(0), planes(1)), {0, 2, 3, 1});
  return {node.hasInput(2) ? y + node.inputOfShape(2, {y.dim(3)}) : y};
}

/// The distance from each row of A to each row of B. Unlike |a|² - 2ab + |b|², differences do not
/// cancel.
Results importCDist(OnnxNode& node) {
  const Tensor a = node.inputOfRank(0, 2);
  const Tensor b = node.inputOfShape(1, {node.inputOfRank(1, 2).dim(0), a.dim(1)});
  const bool takesRoot = node.choice<bool>("metric", {{"sqeuclidean", false}, {"euclidean", true}});
  const Tensor squares = node.builder().reduce(
      {a.dim(0), b.dim(0)}, Arithmetic::Add, {a.dim(1)}, [&](const Point& out, const Point& k) {
        return power(a({out[0], k[0]}) - b({out[1], k[0]}), 2);
      });
  return {takesRoot ? apply(Arithmetic::Sqrt, squares) : squares};
}

constexpr Prototype kFusedMatMul = {"A: T=float, B: T", "alpha = 1.0"};

constexpr Operator kOperators[] = {
    {"com.microsoft.CDist", Since{1}, importCDist, {"A: T=f32|f64, B: T"}},
    {"com.microsoft.FusedConv",
     Since{1},
     importFusedConv,
     {"X: T=float, W: T, B?: T, Z?: T", "group = 1"}},
    {"com.microsoft.FusedGemm",
     Since{1},
     importFusedGemm,
     {"A: T=float, B: T, C?: T", "alpha = 1.0, beta = 1.0"}},
    {"com.microsoft.FusedMatMul", Since{1}, importFusedMatMul, kFusedMatMul},
    {"com.microsoft.GemmFastGelu", Since{1}, importGemmFastGelu, {"X: T=float, W: T, bias?: T"}},
    {"com.microsoft.NhwcConv", Since{1}, importNhwcConv, {"X: T=float, W: T, B?: T", "group = 1"}},
    {"com.microsoft.TransposeMatMul", Since{1}, importFusedMatMul, kFusedMatMul},
};

}  // namespace

std::span<const Operator> microsoftFusedOperators() { return kOperators; }

}  // namespace onnx2so::frontend
