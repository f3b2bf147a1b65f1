// Pads, concats and rolls read in order but for a few edges, at which a subscript wraps, reflects
// or stops. Between those edges the subscript is linear, and whole vectors can be loaded.
#pragma once

#include <optional>
#include <vector>

#include "ir/expr/substitution.h"

namespace onnx2so::codegen {

/// Rewrites indices as they are where `axis` is clear of the edges.
class Straightener {
 public:
  /// For the lane axis, a remainder may also be in any period that holds the whole vector.
  Straightener(ir::Index axis, bool isLane) : axis_(axis), isLane_(isLane) {}

  std::optional<ir::Index> operator()(ir::Index index);
  /// For all that has been rewritten so far.
  ir::Substitution substitution() const;

  /// The rewriting is right where each of these is >= 0. They are linear in the axis.
  std::vector<ir::Index> conditions;

 private:
  std::optional<ir::Index> combine(ir::Atom::Kind kind, ir::Index a, ir::Index b);

  ir::Index axis_;
  bool isLane_;
  std::vector<std::pair<ir::Index, ir::Index>> atoms_;
};

/// The part of a row that is clear of all edges and guards, and what a map's body is there.
struct Interior {
  ir::Index begin, end;
  ir::Scalar value;
};

/// Gives nothing unless `value` has edges along `axis`, and those leave only short borders.
std::optional<Interior> interiorOf(ir::Scalar value, ir::Index axis);

}  // namespace onnx2so::codegen
