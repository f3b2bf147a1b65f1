#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "driver/signature.h"

namespace onnx2so::driver {

/// What the user has said of a model's inputs, by name.
struct InputHints {
  std::map<std::string, ir::PortValue> values{};
  std::map<std::string, std::vector<int64_t>> shapes{};
  std::map<std::string, int64_t> dims{};
};

struct SampleInputs {
  std::vector<ir::PortValue> values;
  /// The open dimensions whose size no hint gave.
  std::map<std::string, int64_t> guessedDims;
};

/// Whether an input has a dynamic dimension, or a length, of that name.
bool hasDimension(std::span<const Port> inputs, const std::string& name);

/// The sizes that the hints give to dynamic dimensions. The model checks that they agree. Throws
/// CompileError for a name that the inputs lack.
std::map<std::string, int64_t> hintedSizes(std::span<const Port> inputs, const InputHints& hints);

/// Makes a tensor for the input at that position, or an item for it.
using Inventor = std::function<ir::Array(size_t input, std::vector<int64_t> dims, uint64_t seed)>;

/// A value for each input: the user's, or an invented one that is the same on every call. Without
/// `invent`, floats are uniform in [-1, 1], and integers and Bools are 1, which suits most indices,
/// lengths and masks. A dynamic dimension that no hint sizes is as near to `usualSize` as its
/// bounds allow. So is the length of a sequence. Optionals are present.
SampleInputs sampleInputs(std::span<const Port> inputs, const InputHints& hints, int64_t usualSize,
                          const Inventor& invent = {});

}  // namespace onnx2so::driver
