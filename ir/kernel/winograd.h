#pragma once

#include "ir/kernel/decision.h"
#include "ir/kernel/form.h"

namespace onnx2so::ir {

/// A Winograd convolution: a batch of matmuls between two maps in blocks (see `blockOf`).
///
///     before [matrices..., rows, depth]  --matmul-->  [matrices..., rows, columns]  --after-->  y
///
/// A row is a tile of the image. A block of `before` is one element of all the matrices, and the
/// blocks of `after`, in storage order, each read the next element of all of them. So a block of
/// rows can go through all three steps in the cache.
struct WinogradForm {
  const Stage *before, *matmul;
  TiledForm after;
};

Decision<WinogradForm> winogradFormOf(const KernelForm& form);

}  // namespace onnx2so::ir
