#include "codegen/schedule/attention_form.h"

#include <algorithm>

#include "ir/expr/substitution.h"

namespace onnx2so::codegen {

using namespace ir;

std::optional<AttentionForm> attentionFormOf(const KernelForm& form) {
  const auto isMatmul = [](const Stage& stage) {
    return stage.anchor == Anchor::Contraction && stage.extents.size() == 1 &&
           stage.body.is(Arithmetic::Mul);
  };
  if (form.stages.size() < 2) return std::nullopt;
  const Stage &first = form.stages.front(), &last = form.stages.back();
  const std::optional<TiledForm> output = lastStageOf(form);
  if (!output || !isMatmul(first) || !isMatmul(last) || output->gates.count != 1 ||
      first.type.element != last.type.element) {
    return std::nullopt;
  }
  const std::vector<Scalar> loads = loadsOf(output->input);
  const auto score =
      std::ranges::find(loads, &first, [&](Scalar load) { return form.stageOf(load); });
  const int rank = last.type.rank();
  const Index key = Index::axis(rank, last.extents[0]), k = Index::axis(rank + 1, first.extents[0]);
  if (score == loads.end() || key.isConstant()) return std::nullopt;

  Point point = score->subscripts();
  point.push_back(k);
  const Scalar query = at(first.body.argument(0), point);
  const Scalar keyElement = at(first.body.argument(1), point);
  if (query.dependsOn(key) || keyElement.dependsOn(axesOf(last.type.shape)[rank - 2])) {
    return std::nullopt;
  }
  AttentionForm attention{*output, *score,          query, keyElement,
                          key,     last.extents[0], k,     first.extents[0]};
  // The weights may be padded, but the schedule does not skip padding.
  attention.output.input = last.body.argument(0);
  attention.output.conditions.clear();
  return attention;
}

}  // namespace onnx2so::codegen
