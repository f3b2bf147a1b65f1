#pragma once

#include <optional>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::ir {

/// The kind of loop nest that an operation needs. A kernel is built around one, which decides what
/// may be fused with it and which schedule it gets.
enum class Anchor : uint8_t {
  /// Each element stands alone.
  None,
  /// A reduction over whole axes. Several over the same rows can share a kernel.
  Row,
  /// A map whose elements share their work within small blocks; see `blockOf`.
  Block,
  /// A reduction over a sliding window within each channel: pooling and depthwise convolution.
  Window,
  /// A sum of products in which each operand is reused across the other's axes.
  Contraction,
};

Anchor anchorOf(const Operation& op);

/// Whether the anchor sets the order of the kernel's loops, so that nothing but an epilogue can be
/// computed with it.
constexpr bool isTiled(Anchor anchor) { return anchor >= Anchor::Block; }

/// A body `guard(condition, slow, fast)` whose condition comes from data and is seldom true. `slow`
/// is a load. In a map in blocks, what it loads is computed only for the blocks that need it.
struct Fallback {
  Scalar condition, slow, fast;
};

std::optional<Fallback> fallbackOf(Scalar body);
/// The fast side of a body that has a fallback, and otherwise all of it.
Scalar withoutFallback(Scalar body);

/// The extent along each axis of the blocks of a map, if it has any. It does if its body selects by
/// the place within a block, and loads the same elements at every place, as a fast transform does.
/// It may have a fallback, whose condition is the same for a whole block.
std::optional<std::vector<int64_t>> blockOf(const Shape& shape, Scalar body);

/// The axis of a contraction's result that only its second operand runs along.
int columnAxisOf(const Operation& contraction);

}  // namespace onnx2so::ir
