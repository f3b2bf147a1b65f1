#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "codegen/loop/builder.h"
#include "ir/kernel/form.h"
#include "ir/kernel/work.h"
#include "ir/target/target.h"

/// A schedule vectorises by substituting `width * q + laneAxis(width)` for an axis. An expression
/// in the lane axis is a vector, and the simplifier tells whether its lanes lie side by side.
namespace onnx2so::codegen {

ir::Index laneAxis(int width);

/// The lane axis among `variables`, or 0 if there is none, and its width, which is then 1.
ir::Index laneAmong(std::span<const ir::Atom* const> variables);
int widthOf(ir::Index lane);

/// `index` for one lane.
ir::Index atLane(ir::Index index, ir::Index which);

/// Whether `condition` holds in every lane, if its first and its last lane decide that.
std::optional<ir::Scalar> inAllLanes(ir::Scalar condition);

/// An offset that equals another, and whose lanes lie side by side, where `condition` holds.
struct Contiguous {
  ir::Index offset;
  ir::Scalar condition;
};

/// For an offset that cannot be proved contiguous, but usually is: its stride may be 0 for a
/// broadcast, or it wraps, reflects or stops at an edge that few vectors cross.
std::optional<Contiguous> whereContiguous(ir::Index offset);

/// What `scalar` is in a vector that crosses no such edge, and whether a vector is one.
struct Straightened {
  ir::Scalar value, condition;
};
std::optional<Straightened> straightened(ir::Scalar scalar);

bool hasGuard(ir::Scalar scalar);

/// Whether an axis of a body is among `variables`, as opposed to those of the loops built so far.
bool hasBodyAxis(std::span<const ir::Atom* const> variables);

/// Whether, in vectors of `width` along `axis`, each load of a buffer in `scalar` is one access to
/// memory: contiguous, or the same for all lanes.
bool loadsWhole(const ir::KernelForm& form, ir::Scalar scalar, ir::Index axis, int width);

/// Makes one axis of the last two of `axes`, and so on, while each load of `scalar` runs straight
/// through both. Vectors then need not stop at the end of a short line.
void mergeLastAxes(const ir::KernelForm& form, ir::Scalar& scalar, ir::Point& axes);

/// The widths, widest first and ending in 1, with which to compute `scalar` along `axis`. A width
/// of several registers gives the machine independent work to overlap.
std::vector<int> widthsFor(const ir::KernelForm& form, const ir::VectorUnit& vectors,
                           ir::Scalar scalar, ir::Index axis);

/// `native`, those of its halves and quarters that what is left of a known `extent` needs, and 1.
std::vector<int> widthsToCover(ir::Index extent, int native);

/// Covers [begin, end) within [0, extent) with as many of the widest vectors as fit, then the next,
/// and so on. `begin` is a multiple of the widest, and so is `end` unless it is `extent`.
void forEachVector(loop::Builder& builder, ir::Index begin, ir::Index end, ir::Index extent,
                   const std::vector<int>& widths,
                   const std::function<void(ir::Index subscript, int width)>& body);

}  // namespace onnx2so::codegen
