// Gives each layer the cheapest precision that keeps the outputs within a bound.
//
//  1. The model is compiled in each precision, which shows what time each layer takes in it.
//  2. A Probe shows what error each layer causes alone.
//  3. At some price for the squared error, each layer takes the precision that costs least in all.
//     The lowest price at which the bound holds on the steering samples is found by bisection.
//  4. That choice is compiled, and checked on the other samples too. The price rises until it
//  holds.
#pragma once

#include "driver/precision/choices.h"

namespace onnx2so::driver {

/// For `options.maxError`, on the samples in `options.data`, by running libraries on this machine.
Choices searchPrecisions(const ir::Module& imported, const CompileOptions& options);

}  // namespace onnx2so::driver
