// A tensor may be stored as a part of a larger one, in that one's layout, so that their concat
// moves nothing. Here are 16 channels from the 32nd on:
//
//     f32[1, 16, H, W] layout(0, i2, i3, i1 + 32) in [1, H, W, 64]
#pragma once

#include "ir/type.h"

namespace onnx2so::ir {

/// For a tensor of `shape` that lies in `whole`, from `start` on along `axis`.
Layout sublayoutOf(const TensorType& whole, const Shape& shape, int axis, Index start);

/// `type` as it would be stored alone, with its axes in the same order.
TensorType withoutGaps(const TensorType& type);

}  // namespace onnx2so::ir
