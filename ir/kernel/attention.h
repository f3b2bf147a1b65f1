// Attention is recognised by how its stages read each other, not by how an exporter spells it:
//
//     matmul -> maps and reductions, each within one row of the scores -> matmul
//
// One kernel can then work through a few rows at a time, and never stores all the scores.
#pragma once

#include "ir/kernel/decision.h"
#include "ir/kernel/form.h"

namespace onnx2so::ir {

/// The two matmuls:
///
///     score[batch..., row, key]     = sum over k of query * keyElement
///     result[batch..., row, column] = sum over key of output.input * output.weight
///
/// So `output.input` is an attention weight, and `output.weight` a value. Every expression is in
/// the axes of the last stage, followed by `key` and `k`.
struct AttentionForm {
  TiledForm output;
  /// The load of the first stage.
  Scalar score;
  Scalar query, keyElement;
  Index key, keys;
  /// The axis is 0 if the depth is 1.
  Index k, depth;

  const Shape& resultShape() const { return output.stage->type.shape; }
  Shape heads() const { return {resultShape().begin(), resultShape().end() - 2}; }
  Index queries() const { return resultShape().rbegin()[1]; }
  Index columns() const { return resultShape().back(); }
};

Decision<AttentionForm> attentionFormOf(const KernelForm& form);

/// An attention whose weights are a softmax, which one pass over the keys can compute online:
///
///     logit  = any function of the score, the query and the key
///     term   = exp(logit - a function of the row's maximum logit)
///     weight = term * a function of that maximum and of the row's sum of terms
///
/// The two functions are the model's own, so each spelling keeps its sinks, and what it gives for a
/// row that is wholly masked.
struct SoftmaxForm {
  AttentionForm attention;
  Scalar logit, term;
  /// Loads of the two reductions.
  Scalar maximum, sum;

  /// The operands without their constant scales, so that they can be copied as they are stored.
  Scalar query, key;
  /// `logit` is `slope` times this, where the score stands for the product of those operands.
  Scalar reducedLogit;
  double slope;
  /// Whether the logit is -inf, whatever the score. It does not read that.
  Scalar isMasked;
  /// The same for a mask that is below kNegligibleLogit, as the lowest finite float is. The term is
  /// then 0 unless the row's maximum is almost as low.
  Scalar isNegligible;
  static constexpr double kNegligibleLogit = -1e30;
};

std::optional<SoftmaxForm> softmaxFormOf(const KernelForm& form, const AttentionForm& attention);

}  // namespace onnx2so::ir
