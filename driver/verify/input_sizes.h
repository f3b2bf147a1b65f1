// Sizes for a model's dynamic dimensions at which it computes something.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/module.h"

namespace onnx2so::driver {

/// The size of each dynamic dimension, by name.
using Sizes = std::map<std::string, int64_t>;

/// The value of an index at `sizes`. A symbol that a run binds is taken to be small.
int64_t valueAt(ir::Index index, const Sizes& sizes);

/// Searches for sizes of a module's inputs that meet, in this order of importance:
///
///     its checks                              total_seq == past_seq + seq
///     that no tensor is empty                 (samples - 10) / 5 + 1 >= 1
///     that no dynamic dimension is 1          so that softmax and normalisation are not constant
class SizeSolver {
 public:
  explicit SizeSolver(const ir::Module& module);

  /// `given`, and for each other dimension the first size that will do from `usual` up. Failing
  /// that, those that break the fewest conditions. With a `usual` of 1, dimensions of 1 are fine.
  /// A dimension that only state has keeps its least size, as fresh state does.
  /// If it `staggers`, a few dimensions start up to 2 apart, so that taking one for another shows.
  Sizes solve(const Sizes& given, int64_t usual, bool staggers = false) const;

  /// The sizes that a run at `sizes` leaves the state with.
  Sizes stateAfter(const Sizes& sizes) const;

  /// Whether the sizes meet the checks.
  bool admits(const Sizes& sizes) const;
  /// About how many multiply-adds, or elements of other operations, a run takes.
  double work(const Sizes& sizes) const;

 private:
  void scan(const ir::Region& region, const ir::Shape& repeats, bool alwaysRuns);

  /// Those of the inputs, and those that only state has.
  std::vector<ir::Index> symbols_, stateSymbols_;
  /// Each of the first must not be negative, and each of the second is a dimension of a tensor.
  std::vector<ir::Index> checks_, dims_;
  /// Each symbol in the shape of state, and its value in the next run.
  std::vector<std::pair<ir::Index, ir::Index>> carried_;
  /// The loops of each operation.
  std::vector<ir::Shape> nests_;
};

}  // namespace onnx2so::driver
