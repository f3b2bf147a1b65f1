#pragma once

#include <functional>
#include <vector>

#include "ir/definition.h"

namespace onnx2so::driver {

/// Calls `visit` with each index in the subscripts of `body` that is computed from data, and
/// checked when the model runs.
void forEachCheckedIndex(ir::Scalar body, const std::function<void(const ir::Atom&)>& visit);

/// Conditions on sizes, each not negative, that an operation's checked indices need although no
/// `check` states them. They come from following the last element's indices back to a Range:
///
///     %positions = map i64[past + seq] (i) -> i
///     %seen = map ... %mask[checked(%positions[i], total)]     ==>     total - past - seq
std::vector<ir::Index> impliedChecks(const ir::Operation& op);

}  // namespace onnx2so::driver
