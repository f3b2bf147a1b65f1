// A KV cache is state whose output is its input with more positions:
//
//     %all = concat (%past, %fresh) axis 2          or an `update`
//     %present = %all                               or its last positions, for a sliding window
#pragma once

#include <optional>
#include <vector>

#include "ir/module.h"

namespace onnx2so::ir {

struct CacheForm {
  int axis;
  /// The concats by which the input grows, last first, or one update.
  std::vector<Value> steps;
  /// If it is positive, the output is a view of up to so many of the last positions.
  int64_t window = 0;
};

/// That of state number `which`, if it has one.
std::optional<CacheForm> cacheFormOf(const Module& module, int which);

/// `module` with its caches of F32 stored as F16. Shared state counts as one by its name.
Module withHalfCaches(const Module& module);

}  // namespace onnx2so::ir
