#pragma once

#include <span>
#include <vector>

#include "codegen/cuda/schedule/thread_block.h"

namespace onnx2so::codegen::cuda {

/// Loads of stages that have the same extents and do not need each other, so one loop serves all.
using Round = std::vector<ir::Scalar>;

/// The reductions that `roots` need and that no axis of a body moves. Each round needs only those
/// before it.
std::vector<Round> roundsOf(const KernelForm& form, std::span<const ir::Scalar> roots);

/// What the reduction that `load` reads takes in at `along`.
ir::Scalar stepOf(const KernelForm& form, ir::Scalar load, const ir::Point& along);

/// Has a team compute a round, and the emitter know its values.
void reduceTogether(ThreadBlock& block, Team team, const Round& round);

}  // namespace onnx2so::codegen::cuda
