#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "driver/run/executor.h"

namespace onnx2so::driver {

/// A user's inputs, and what the model gives for them in float32.
struct Sample {
  PortValues inputs, expected;
};

/// The data sets in `folder`, run by `reference`. Throws FileError if they are too few to both
/// choose by and check on.
std::vector<Sample> readSamples(const std::filesystem::path& folder, Executor& reference);

/// The largest relative error, in the Euclidean norm, of any output on any of `samples`. It is
/// infinite if a run fails, or if a shape, an integer, a string, a NaN or an infinity differs.
/// `extra` go before each sample's inputs.
double errorOn(std::span<const Sample> samples, Executor& executor, const PortValues& extra = {});

}  // namespace onnx2so::driver
