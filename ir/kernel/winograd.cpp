#include "ir/kernel/winograd.h"

#include <algorithm>

namespace onnx2so::ir {
namespace {

/// `reads` are the loads of the matmul in `after`.
bool goesRowByRow(const Stage& before, const TensorType& product, const Stage& after,
                  std::span<const Scalar> reads) {
  const auto first = blockOf(before.type.shape, before.body);
  const auto last = blockOf(after.type.shape, after.body);
  const int rank = product.rank();
  if (!first || !last || before.type.rank() != rank || !before.type.layout.isRowMajor())
    return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (Index((*first)[axis]) != (axis < rank - 2 ? product.shape[axis] : 1)) return false;
  }

  std::vector<int> order = after.type.storageOrder();
  const int inner = order.back();
  order.pop_back();
  const Point axes = axesOf(after.type.shape);
  Point line;
  Shape lines;
  for (const int axis : order) {
    line.push_back(floorDiv(axes[axis], (*last)[axis]));
    lines.push_back(ceilDiv(after.type.shape[axis], (*last)[axis]));
  }
  const auto readsItsRow = [&](Scalar load) {
    const Point& place = load.subscripts();
    return std::all_of(place.begin(), place.end() - 2, std::mem_fn(&Index::isConstant)) &&
           place[rank - 2] == linearize(line, lines) && place.back() == axes[inner];
  };
  return (*last)[inner] == 1 && ir::product(lines) == product.shape[rank - 2] &&
         std::ranges::all_of(reads, readsItsRow);
}

}  // namespace

Decision<WinogradForm> winogradFormOf(const KernelForm& form) {
  const std::optional<TiledForm> output = lastStageOf(form);
  const std::vector<const Stage*> anchors = form.anchors();
  if (!output || anchors.size() != 3 || anchors[0]->anchor != Anchor::Block ||
      anchors[1]->anchor != Anchor::Contraction || !anchors[1]->body.is(Arithmetic::Mul) ||
      anchors[2]->anchor != Anchor::Block) {
    return Declined{"it is not a matmul between two transforms"};
  }
  const Stage &before = *anchors[0], &matmul = *anchors[1], &after = *anchors[2];
  Scalar input = matmul.body.argument(0);
  if (input.is(Arithmetic::Cast)) input = input.argument(0);
  std::vector<Scalar> reads = loadsOf(withoutFallback(after.body));
  std::erase_if(reads, [&](Scalar load) { return form.stageOf(load) == nullptr; });
  const auto isOfMatmul = [&](Scalar load) { return form.stageOf(load) == &matmul; };
  if (form.stageOf(input) != &before || isSmallFloat(before.type.element) ||
      !std::ranges::all_of(reads, isOfMatmul) || !goesRowByRow(before, matmul.type, after, reads)) {
    return Declined{"its transforms do not go through the matmul's rows in order"};
  }
  return WinogradForm{&before, &matmul, *output};
}

}  // namespace onnx2so::ir
