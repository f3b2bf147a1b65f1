// Winograd's transforms mix all the pixels of a tile, and those outside an output's window cancel
// only as well as floats allow. So one pixel that is huge, infinite or NaN would spoil outputs that
// do not depend on it. Such a tile is noticed, and is computed by the direct method.
//
// An energy is a sum of squares over the channels, each weighted as the filters weigh it. The
// tile's is taken from its transformed values. Every window holds one of a few probe pixels, so a
// tile is safe if no probe's energy is tiny beside the tile's:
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

class RangeTest {
 public:
  /// Whether it can tell for a convolution with these F32 filters and this window.
  static bool suits(const ir::Array& filters, std::span<const ir::WindowAxis> window);

  /// [N, row, column]: where a tile starts in the input, which may be in the padding.
  using TileCorner = std::function<ir::Point(const ir::Point& tile)>;

  /// Adds the energies for `tiles` of `x`, whose transform is `transformed`: [n, n, tile, C].
  RangeTest(ir::Tensor x, ir::Tensor transformed, const ir::Array& filters, const Method& method,
            const ir::Shape& tiles, const TileCorner& cornerOf);

  /// Whether `tile` needs the direct method.
  ir::Scalar isTooWide(const ir::Point& tile) const;

 private:
  ir::Index pixels_;
  /// What the energy of a tile of equally large pixels is beside that of one of them.
  double gain_;
  /// That of the tile, and then that of each probe.
  std::vector<ir::Tensor> energies_;
};

}  // namespace onnx2so::transform::winograd
