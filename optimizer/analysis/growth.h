// A loop that makes what it carries longer on each iteration would copy all of it on each
// iteration:
//
//     loop (%all = %none) ... open(n = [0, 0]) {
//       %more = concat (%all, %row) axis 0
//       yield %more
//     }
//
// But `%all` is the start of `%more`, so they can share one block of the heap, to which an
// iteration only adds `%row`. Whatever reads the shorter tensor afterwards still finds it there.
// State that a run makes longer, such as a KV cache, grows in the same way from one run to the
// next.
#pragma once

#include <unordered_set>
#include <vector>

#include "ir/model/cache.h"

namespace onnx2so::analysis {

/// The tensors in the body of `loop`, at any depth, through which a carried value grows into its
/// next one: concats that add to its end, and the branches and loops that hand it on. There are
/// none if an iteration does anything else to it, or nothing.
std::vector<ir::Value> growthOf(const ir::Operation& loop, int carried);

/// The form of state number `which`, if it is a cache that can stay in place.
std::optional<ir::CacheForm> growthOfState(const ir::Module& module, int which);

/// Whether `op` is a concat of so many operands that a kernel would take long to compile.
bool isLongConcat(const ir::Operation& op);

/// The concats that the runtime does by copying one operand after another, and so are no part of
/// any kernel: those by which loops and state grow, and those with so many operands that a kernel
/// would take long to compile. The updates of state are among them.
std::unordered_set<ir::Value> appendsOf(const ir::Module& module);

}  // namespace onnx2so::analysis
