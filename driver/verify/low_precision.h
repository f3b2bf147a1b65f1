// Where a model works in so few bits that two correct engines may round differently.
#pragma once

#include <unordered_set>
#include <vector>

#include "driver/verify/rounding.h"
#include "ir/module.h"

namespace onnx2so::driver {

/// What an output is computed from.
struct LowPrecision {
  bool hasQuantisedActivations = false;
  /// One unit in the last place of the coarsest 16-bit float, as a share of a value; 0 for none.
  double halfEpsilon = 0;
  /// Whether a matmul or a convolution may round its operands.
  bool roundsProducts = false;

  bool any() const { return hasQuantisedActivations || halfEpsilon > 0 || roundsProducts; }
};

/// The operations of `main` that round what they compute from its inputs to whole steps, or to a
/// float of 8 bits or fewer. Those that quantise weights are not among them.
std::unordered_set<ir::Value> activationQuantisers(const ir::Module& module);

/// For each output of the model, as a library computes it.
std::vector<LowPrecision> lowPrecisionOf(const ir::Module& module, const Rounding& rounding = {});

}  // namespace onnx2so::driver
