#include "ir/sublayout.h"

#include "ir/expr/substitution.h"

namespace onnx2so::ir {

Layout sublayoutOf(const TensorType& whole, const Shape& shape, int axis, Index start) {
  Point point = axesOf(shape);
  point[axis] = point[axis] + start;
  return {at(whole.layout.subscripts, point), whole.layout.extents};
}

TensorType withoutGaps(const TensorType& type) {
  const auto& [element, shape, layout] = type;
  if (layout.subscripts.size() != shape.size() || product(layout.extents) == product(shape))
    return type;
  return {element, shape, Layout::permuted(shape, type.storageOrder())};
}

}  // namespace onnx2so::ir
