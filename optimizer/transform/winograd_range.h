// Winograd's transforms mix all the pixels of a tile, and those outside an output's window cancel
// only as well as floats allow. So one pixel that is huge, infinite or NaN would spoil outputs that
// do not depend on it. Such a tile is found beforehand, and is computed by the direct method.
//
// A pixel's energy is the sum of the squares of its channels, each weighted as the filters weigh
// it. Every window holds one of a few probes, so a tile is safe if no probe is tiny beside the
// whole:
//
//     . . . . . .
//     . . . . . .
//     . . p p . .        the 6 x 6 pixels of 4 x 4 outputs
//     . . p p . .
//     . . . . . .
//     . . . . . .
#pragma once

#include "ir/builder.h"
#include "optimizer/transform/winograd_methods.h"

namespace onnx2so::transform::winograd {

/// Whether `isTooWide` can tell for a convolution with these F32 filters and this window.
bool hasRangeTest(const ir::Array& filters, std::span<const ir::WindowAxis> window);

/// [N, H, W], from `x` of [N, C, H, W].
ir::Tensor energiesOf(ir::Tensor x, const ir::Array& filters);

/// Whether the tile whose first pixel is at `corner` of `energies` needs the direct method. The
/// corner may lie in the padding.
ir::Scalar isTooWide(ir::Tensor energies, const ir::Point& corner, const Method& method);

}  // namespace onnx2so::transform::winograd
