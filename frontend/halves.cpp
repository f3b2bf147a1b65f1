#include "frontend/halves.h"

#include "ir/tensor_ops.h"

namespace onnx2so::frontend {

ir::Value Halves::widened(ir::Value value) const {
  if (isRounded(value)) return wide_.at(value->id);
  if (value == nullptr || !value->type.isTensor() || !isHalf(value->tensorType().element))
    return value;
  return cast(builder_->tensor(value), ir::DType::F32).value();
}

ir::Value Halves::rounded(ir::Value wide, ir::DType type) {
  const ir::Value narrow = cast(builder_->tensor(wide), type).value();
  wide_.emplace(narrow->id, wide);
  return narrow;
}

}  // namespace onnx2so::frontend
