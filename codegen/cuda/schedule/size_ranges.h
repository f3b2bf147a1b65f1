// Which plan is best depends on sizes that may be known only when a kernel runs. So its sizes are
// cut into a few ranges, each of which gets a variant with the plan that suits it best.
#pragma once

#include <functional>
#include <vector>

#include "codegen/cuda/schedule/schedules.h"

namespace onnx2so::codegen::cuda {

/// The value of `size` with each symbol at `value`, or as near to that as its range allows.
int64_t valueWithSymbolsAt(ir::Index size, int64_t value);

struct SizeRange {
  size_t plan;
  int64_t least;
  /// The last range has no end.
  std::optional<int64_t> most;

  /// For Choice::offer.
  ir::Index conditionOn(ir::Index size) const { return most ? *most - size : 0; }
};

/// Covers the values of `size` from `least` up, in order, with as few ranges as come near the best
/// of `plans` everywhere. `cycles` is a cost model, and at any size finite for some plan.
///
/// If $ONNX2SO_EXPLORE is set, it seeds noise that is added to the costs. That gives the other
/// plausible plans a turn, for tuning the models and for tests.
std::vector<SizeRange> rangesFor(ir::Index size, int64_t least, size_t plans, const Chip& gpu,
                                 const std::function<double(size_t plan, int64_t size)>& cycles);

}  // namespace onnx2so::codegen::cuda
