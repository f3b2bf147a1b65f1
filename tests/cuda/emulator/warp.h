#pragma once

#include <array>

#include "tests/cuda/emulator/machine.h"

namespace emulator {

constexpr int kWarp = 32;

/// Carries out what the threads of a warp have met for. One that has ended is null, which only a
/// shuffle allows. The rows of an ldmatrix are addresses of the host.
void complete(Collective kind, const std::array<Exchange*, kWarp>& lanes);

}  // namespace emulator
