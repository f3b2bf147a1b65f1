// The sizes of a model's interface, as a person would write them.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/module.h"

namespace onnx2so::ir {

/// For a message: a number, a name or a short formula, or else words such as "<data-dependent>".
std::string describeSize(Index size);

/// Ranges for the dimensions of the inputs, by name, in which no convolution has an empty result.
/// onnxruntime refuses shorter inputs too. There are none unless they would shorten a long formula.
std::map<std::string, Interval> rangesThatFillFilters(const Module& module);

/// A formula is exact for all sizes, even those that the model refuses, which makes it long:
///
///     broadcast((n + 240) // 320 - 1, max((n + 240) // 320 - 1, 0))
///
/// So it is simplified for the sizes that pass the model's checks, here `n >= 80`. An output's size
/// that is still long, or that depends on data, is named after its first place, as in "boxes_dim0".
class SizeNames {
 public:
  struct Named {
    std::string name;
    /// As in "depends on the data, at node 'nms' (NonMaxSuppression)".
    std::string meaning;
    /// In the dimensions of the inputs. Empty if it depends on data.
    std::string formula;
  };

  explicit SizeNames(const Module& module);

  /// A number, a name or a short formula, for any size of an input or an output.
  std::string of(Index size) const;
  /// The names that `of` gives and that are not the model's.
  const std::vector<Named>& invented() const { return invented_; }
  /// What the sizes of the inputs must meet beyond their bounds, as in "seq <= 512".
  const std::vector<std::string>& constraints() const { return constraints_; }

 private:
  std::unordered_map<Index, std::string> texts_;
  std::vector<Named> invented_;
  std::vector<std::string> constraints_;
};

}  // namespace onnx2so::ir
