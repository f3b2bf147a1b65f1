// EPContext nodes, by which a model carries or names the libraries that were compiled for it.
#pragma once

#include <filesystem>

#include "driver/loader/library.h"
#include "provider/settings.h"
#include "provider/subgraph.h"

namespace onnx2so::provider {

bool isOwnContextNode(const ort::Node* node);

/// A node that stands for `library`, which computes `subgraph`.
ort::Node* writeContextNode(const std::string& name, const Subgraph& subgraph,
                            const std::filesystem::path& library, const Settings& settings);

/// The node has the library's inputs and outputs, in its order.
driver::Library loadContextNode(const ort::Graph* graph, const ort::Node* node,
                                const Settings& settings);

}  // namespace onnx2so::provider
