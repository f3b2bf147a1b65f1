#include "driver/precision/samples.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "driver/error.h"
#include "driver/tensors/compare.h"
#include "driver/tensors/tensor_files.h"

namespace onnx2so::driver {
namespace {

constexpr size_t kFewestSamples = 4;
/// A value this large is a mask, and its size would excuse any error beside it.
constexpr double kMask = 1e9;

double errorOf(const ir::PortValue& found, const ir::PortValue& expected) {
  if (!areAlike(found, expected)) return INFINITY;
  long double errors = 0, squares = 0;
  for (size_t item = 0; item < expected.items().size(); ++item) {
    const ir::Array& array = expected.items()[item];
    for (int64_t i = 0; i < array.count(); ++i) {
      const long double error = distance(found, expected, item, i);
      if (!isFloat(array.element()) && error != 0) return INFINITY;
      const long double value = isFloat(array.element()) ? array.at(i).real() : 0;
      if (std::abs(value) < kMask || error != 0) {
        errors += error * error;
        squares += std::isfinite(value) ? value * value : 0;
      }
    }
  }
  return errors == 0 ? 0 : static_cast<double>(std::sqrt(errors / squares));
}

}  // namespace

std::vector<Sample> readSamples(const std::filesystem::path& folder, Executor& reference) {
  const std::vector<std::filesystem::path> dataSets = findDataSets(folder);
  if (dataSets.size() < kFewestSamples) {
    FileError error(folder, fmt::format("too few samples: --max-error needs at least {} data sets, "
                                        "and found {}",
                                        kFewestSamples, dataSets.size()));
    error.details = {
        "help: half of them steer the choice and the others check it; put each in "
        "test_data_set_N/, as input_0.npy, input_1.npy..."};
    throw error;
  }
  std::vector<Sample> samples;
  for (const std::filesystem::path& dataSet : dataSets) {
    PortValues inputs = readInputs(dataSet, reference.signature());
    try {
      reference.resetState();
      PortValues expected = reference.run(inputs);
      samples.push_back({std::move(inputs), std::move(expected)});
    } catch (const CompileError& error) {
      throw FileError(dataSet, error.what());
    }
  }
  return samples;
}

double errorOn(std::span<const Sample> samples, Executor& executor, const PortValues& extra) {
  double worst = 0;
  for (const auto& [inputs, expected] : samples) {
    PortValues all = extra;
    all.insert(all.end(), inputs.begin(), inputs.end());
    executor.resetState();
    try {
      const PortValues found = executor.run(all);
      for (size_t k = 0; k < found.size(); ++k)
        worst = std::max(worst, errorOf(found[k], expected[k]));
    } catch (const CompileError&) {
      return INFINITY;
    }
  }
  return worst;
}

}  // namespace onnx2so::driver
