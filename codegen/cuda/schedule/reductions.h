#pragma once

#include <span>
#include <vector>

#include "codegen/cuda/schedule/batches.h"

namespace onnx2so::codegen::cuda {

/// Loads of stages that have the same extents and do not need each other, so one loop serves all.
using Round = std::vector<ir::Scalar>;

/// The reductions that `roots` need and that no axis of a body moves. Each round needs only those
/// before it.
std::vector<Round> roundsOf(const ir::KernelForm& form, std::span<const ir::Scalar> roots);

/// Whether the steps of a stage load at subscripts of their own that come from data. Each check of
/// those is a branch, so one thread's steps wait for each other.
bool gathersAtEachStep(const ir::Stage& stage);

/// The steps of a stage, in the order in which neighbouring members read neighbouring elements, and
/// in vectors of up to `widest`.
Vectors stepsOf(const ir::KernelForm& form, const ir::Stage& stage, int widest);
/// Those of a round. The lanes go along them unless they are already in use along the result.
Vectors stepsOf(const ir::KernelForm& form, const Round& round);
/// What each reduction of a round takes in, item by item.
std::vector<ir::Scalar> stepsAt(const ir::KernelForm& form, const Round& round,
                                const Vectors& steps, std::span<const Item> items);

/// Gives each member, for each reduction of a round, the total of the steps dealt to its team.
std::vector<loop::Value> totalsOf(ThreadBlock& block, Team team, const Round& round,
                                  const Deal& deal);
/// Has a team compute a round, and the emitter know its values.
void reduceTogether(ThreadBlock& block, Team team, const Round& round,
                    std::optional<Deal> deal = std::nullopt);

}  // namespace onnx2so::codegen::cuda
