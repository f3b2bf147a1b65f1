#pragma once

#include <map>
#include <string>

#include "ir/operation.h"

namespace onnx2so::driver {

/// What a library's options let it round, besides what each operation allows.
struct Rounding {
  ir::Precision products = ir::Precision::F32;
  /// By a node's name, in place of that.
  std::map<std::string, ir::Precision> ofNodes{};
  /// How far a compressed weight may be off, as a share of a typical one.
  double weights = 0;

  ir::Precision precisionOf(const ir::Operation& op) const {
    const auto own = op.origin ? ofNodes.find(op.origin->name) : ofNodes.end();
    return ir::precisionOf(allowing(own != ofNodes.end() ? own->second : products, op.attributes));
  }
  /// Whether `op` may have been compressed.
  bool movesWeights(const ir::Operation& op) const {
    return weights > 0 && op.is<ir::Constant>() && isFloat(op.tensorType().element) &&
           op.tensorType().rank() > 1 && op.tensorType().elementCount().value() >= kFewestWeights;
  }

  /// Gates are joined before they are compressed, so this is less than a compressed matrix has.
  static constexpr int64_t kFewestWeights = 2048;
};

}  // namespace onnx2so::driver
