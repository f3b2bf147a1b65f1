// A few numbers that stand for a value of any size, so that a report can tell how far it has moved.
#pragma once

#include <span>
#include <vector>

#include "ir/model/port_value.h"

namespace onnx2so::driver {

/// A count sketch: each element is added to one of the numbers or taken from it, as its position
/// decides. That keeps Euclidean distances to within about a quarter. Integers, strings and what is
/// not finite count by a hash, so only whether they are equal matters. Reports store the result, so
/// it must stay as it is.
std::vector<double> sketchOf(const ir::PortValue& value);

/// An estimate of the distance between two values, as a share of the larger norm.
double relativeChange(std::span<const double> before, std::span<const double> after);

}  // namespace onnx2so::driver
