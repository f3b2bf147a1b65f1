#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace onnx2so::ir {

/// What a model's file says of itself. No pass reads it.
struct Metadata {
  int64_t version = 0;
  std::string description{}, producer{}, domain{}, graphName{}, graphDescription{};
  std::vector<std::pair<std::string, std::string>> properties{};
};

}  // namespace onnx2so::ir
