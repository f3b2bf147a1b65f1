// A matmul whose columns are several gates of one width, interleaved by panels. A kernel then has
// the same columns of all gates at hand together, and can combine them in its epilogue.
//
//     3 gates of 40:   | a 0..15 | b 0..15 | c 0..15 | a 16..31 | b 16..31 | c 16..31 |a|b|c|
//
// The last, narrower parts lie side by side, so nothing is padded.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/expr/index.h"

namespace onnx2so::ir {

struct Gates {
  static constexpr int64_t kMaxCount = 8;

  int64_t count = 1;
  int64_t width = 0;

  /// The gates of `whole` that each have the shape `part`, if it has from 2 to kMaxCount.
  static std::optional<Gates> between(const Shape& whole, const Shape& part);

  /// The matmul's column for `column` of a gate.
  Index columnOf(int64_t gate, Index column) const;
  /// `point`, which is in a gate, as a point of the matmul.
  Point pointOf(int64_t gate, Point point) const;
  /// The gate whose element at `point` lies at `subscripts` of the matmul, if there is one.
  std::optional<int64_t> gateAt(const Point& subscripts, const Point& point) const;

  bool operator==(const Gates&) const = default;
};

}  // namespace onnx2so::ir
