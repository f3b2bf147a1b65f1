#include "optimizer/transform/merge_groups.h"

#include <numeric>

#include "ir/target/target.h"
#include "ir/tensor_ops.h"
#include "optimizer/analysis/decoding.h"

namespace onnx2so::transform {

using namespace ir;

int64_t groupsPerPanel(const Operation& conv) {
  constexpr int64_t kMostMerged = 4, kLongestStep = 8;
  const Shape& filters = conv.operands[1]->tensorType().shape;
  const int64_t groups = conv.as<Conv>()->groups;
  if (groups == 1 || !staticDims(filters)) return 1;
  const int64_t count =
      Target::kPanelWidth / std::gcd(filters[0].value() / groups, Target::kPanelWidth);
  return count <= kMostMerged && mod(filters[1] * count, kLongestStep) == 0 ? count : 1;
}

Tensor convolveMergingGroups(Conv conv, Tensor x, Tensor filters, int64_t count,
                             const Evaluator& evaluator) {
  Builder& builder = x.builder();
  const Index outputs = floorDiv(filters.dim(0), conv.groups), inputs = filters.dim(1);
  conv.groups = (conv.groups + count - 1) / count;

  Shape shape = filters.shape();
  shape[0] = outputs * count * conv.groups;
  shape[1] = inputs * count;
  Tensor diagonal = builder.map(shape, [&](Point point) {
    point[1] = point[1] - mod(floorDiv(point[0], outputs), count) * inputs;
    return guard(within(point[0], filters.dim(0)) & within(point[1], inputs), filters(point),
                 Scalar::integer(filters.element(), 0));
  });
  // It is too much larger than its source for FoldConstant.
  if (const std::optional<Definition> decoding = analysis::decodingOf(diagonal.value())) {
    std::vector<Array> constants;
    for (const Value input : decoding->inputs) constants.push_back(input->as<Constant>()->value);
    diagonal = builder.constant(evaluator.evaluate(*decoding, shape, constants));
  }

  shape = x.shape();
  shape[1] = inputs * count * conv.groups;
  const Tensor padded = builder.map(shape, [&](const Point& point) {
    return guard(within(point[1], x.dim(1)), x(point), Scalar::integer(x.element(), 0));
  });
  const Tensor all = builder.tensor(builder.add(conv, {padded.value(), diagonal.value()}));
  shape = all.shape();
  shape[1] = filters.dim(0);
  return view(all, shape, [](const Point& point) { return point; });
}

}  // namespace onnx2so::transform
