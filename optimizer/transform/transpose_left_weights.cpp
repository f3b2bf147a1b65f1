#include <algorithm>

#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"
#include "optimizer/analysis/decoding.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// Smaller ones are decoded at compile time.
constexpr int64_t kFewestElements = int64_t{1} << 12;

Tensor turned(Tensor x) {
  const auto swapped = [](Point point) {
    std::swap(point.back(), point.rbegin()[1]);
    return point;
  };
  return view(x, swapped(x.shape()), swapped);
}

Value transpose(Rewriter& rewriter, const Operation& op) {
  if (!op.is<Matmul>() || analysis::decodingOf(op.operands[1])) return nullptr;
  const TensorType& type = op.operands[0]->tensorType();
  const std::optional<Definition> decoding = analysis::decodingOf(op.operands[0]);
  const auto isNarrow = [&](Value stored) {
    return byteSize(stored->tensorType().element) < byteSize(type.element);
  };
  const Point axes = axesOf(type.shape);
  const Shape matrix{type.shape.back(), type.shape.rbegin()[1]};
  if (!decoding || std::ranges::none_of(decoding->inputs, isNarrow) ||
      product(matrix).constant().value_or(0) < kFewestElements ||
      std::any_of(axes.begin(), axes.end() - 2,
                  [&](Index axis) { return decoding->body.dependsOn(axis); }) ||
      op.operands[1]->tensorType().rank() != type.rank())
    return nullptr;
  Point point(axes.size() - 2);
  point.insert(point.end(), {axesOf(matrix)[1], axesOf(matrix)[0]});
  std::vector<Value> inputs;
  for (const Value input : decoding->inputs) inputs.push_back(rewriter[input]);
  Builder& builder = rewriter.builder();
  const Value weights = builder.add(Map{matrix, at(decoding->body, point)}, inputs);
  return turned(builder.tensor(builder.add(
                    op.attributes, {turned(rewriter.tensor(op.operands[1])).value(), weights})))
      .value();
}

}  // namespace

Pass transposeLeftWeights() {
  return {"TransposeLeftWeights", [](const Module& module, const PassContext&) {
            return module.withMain(rewrite(*module.main, transpose));
          }};
}

}  // namespace onnx2so::transform
