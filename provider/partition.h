#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "provider/subgraph.h"

namespace onnx2so::provider {

/// Why the compiler refuses a subgraph, or nothing if it takes it.
using Judge = std::function<std::optional<std::string>(const Subgraph&)>;
/// Is told of each node that is left to other providers, and why.
using OnLeftOut = std::function<void(const ort::Node*, const std::string&)>;

/// The largest groups of `candidates` that `judge` takes, and that can each become one node
/// without making a cycle.
std::vector<Nodes> partition(const ort::Graph* graph, const Nodes& candidates, const Judge& judge,
                             const OnLeftOut& onLeftOut);

}  // namespace onnx2so::provider
