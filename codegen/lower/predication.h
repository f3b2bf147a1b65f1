// A GPU's thread issues its instructions in order, and stops at the first that needs a load which
// has not arrived. Loads behind separate branches therefore wait for each other. Predicated loads
// need no branch, so any number of them can be in flight.
#pragma once

#include <functional>
#include <optional>

#include "codegen/lower/element_emitter.h"

namespace onnx2so::codegen {

/// Whether `scalar` is `guard(condition, load, 0)`, which a GPU does with one instruction.
bool isPredicatedLoad(const ir::KernelForm& form, ir::Scalar scalar);

/// `guard` as arithmetic that is always done, on predicated loads. Gives nothing if that would be
/// much work, or if a side may fail or computes a reduction.
std::optional<ir::Scalar> predicated(const ir::KernelForm& form, ir::Scalar guard);

/// Visits the loads of buffers, plain or predicated, that `scalar` makes whichever branches it
/// takes. One whose subscripts read data comes after the loads of those.
void forEachEagerLoad(const ir::KernelForm& form, ir::Scalar scalar,
                      const std::function<void(ir::Scalar)>& visit);

/// Emits those loads, unless they need an axis of a body. A check of a subscript is a branch, so
/// the checks all come together: after the loads that need none, and before the others.
void requestLoads(ElementEmitter& emitter, std::span<const ir::Scalar> scalars);

}  // namespace onnx2so::codegen
