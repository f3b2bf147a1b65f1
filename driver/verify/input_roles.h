// What a model does with the values of its inputs, as far as inventing them has to know.
#pragma once

#include <vector>

#include "ir/module.h"

namespace onnx2so::driver {

struct InputRole {
  /// The lengths of the axes that its values select from: a table's rows, a one-hot's classes.
  std::vector<ir::Index> indexes{};
  /// Whether its values decide the size of a tensor or the trip count of a loop.
  bool isSize = false;
  /// Whether a size comes from a sum of them, as the length of speech does from its pace.
  bool scalesASize = false;
  /// Whether its values are compared with positions, as the lengths of padded sequences are.
  bool isLength = false;
  /// Whether it is named a mask, tested for zero, or taken from 1.
  bool isMask = false;
};

/// For each input of the model. Values are not followed through comparisons or subscripts.
std::vector<InputRole> inputRolesOf(const ir::Module& module);

}  // namespace onnx2so::driver
