// Float weights as integer codes, with a scale for each block of a column:
//
//     weight[k, column] = (code[k, column] - zero) * scale[k / block, column] * balance[k]
//
// The rounding error of a block is a share of its norm, so where the input is rounded too, a large
// input that meets small weights would swamp its neighbours. Each row of the weights may therefore
// give its size, the balance, to the input. The error of a sum is then a share of the size of its
// terms, as it is in floats.
#pragma once

#include <optional>

#include "ir/builder.h"
#include "ir/interpreter/evaluator.h"

namespace onnx2so::transform {

/// Weights, as matrices with a row for each step of a sum.
struct Matrices {
  /// Filters are [columns, channels, taps...], and others [batch..., depth, columns].
  Matrices(ir::Shape shape, bool areFilters);
  /// Those of a matmul or a convolution.
  explicit Matrices(const ir::Operation& op)
      : Matrices(op.operands[1]->tensorType().shape, op.is<ir::Conv>()) {}

  /// The extents of the longest block that divides the sum, in a multiple of `step`.
  ir::Shape blockUpTo(int64_t longest, int64_t step) const;

  bool areFilters;
  ir::Shape shape, batch, sum;
  int64_t columns = 0, depth = 0;
};

/// The elements of `weights` in F32, if they are a constant of floats, perhaps behind views.
std::optional<ir::Array> floatsOf(ir::Value weights, const ir::Evaluator& evaluator);

class EncodedWeights {
 public:
  struct Format {
    /// F16 or BF16, which have no scales; I16, whose blocks have a limited norm; U8 or U4.
    ir::DType codes;
    ir::Shape block{};
    bool isBalanced = false;
  };

  /// Gives nothing if the format lacks the range.
  static std::optional<EncodedWeights> of(const Matrices& matrices, const ir::Array& weights,
                                          const Format& format);

  /// A map of constants that gives the weights in F32.
  ir::Value addTo(ir::Builder& builder) const;

 private:
  EncodedWeights(Matrices matrices, Format format, std::vector<ir::Array> parts)
      : matrices_(std::move(matrices)), format_(std::move(format)), parts_(std::move(parts)) {}

  Matrices matrices_;
  Format format_;
  /// The codes; the scales, which are [batch..., blocks..., columns]; and the balance, which is
  /// [batch..., sum...].
  std::vector<ir::Array> parts_;
};

}  // namespace onnx2so::transform
