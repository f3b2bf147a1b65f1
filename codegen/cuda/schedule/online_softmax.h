// What the schedules that compute a softmax online have in common; see ir::SoftmaxForm.
#pragma once

#include "codegen/cuda/schedule/thread_block.h"
#include "ir/kernel/attention.h"

namespace onnx2so::codegen::cuda {

/// A point in the axes of an attention. `rest` is the query, the column, and perhaps the key and
/// the step of its score.
ir::Point pointOfHead(ir::Point head, std::initializer_list<ir::Index> rest);

/// What is known of some of a row's keys. `peak` is their greatest reduced logit, or the lowest
/// finite float. `total` is the sum of their terms, and `weighted` that of terms times values, both
/// relative to the peak.
struct PartialRow {
  loop::Value peak, total, weighted;
};

/// Unlike Arithmetic::Max, it ignores a NaN, which then shows in the total.
loop::Value greaterOf(loop::Value a, loop::Value b);
/// exp(slope * (reduced - peak)) * 2^bias
loop::Value termOf(const ir::SoftmaxForm& softmax, loop::Value reduced, loop::Value peak,
                   int bias = 0);
PartialRow merged(const ir::SoftmaxForm& softmax, std::span<const PartialRow> parts);
/// The product of the weights and the values, from all the keys of the row at `point`.
loop::Value normalised(ThreadBlock& block, const ir::SoftmaxForm& softmax, const ir::Point& point,
                       const PartialRow& row);

/// The same by the model's own formulas, in one thread and in little code.
loop::Value recomputed(ThreadBlock& block, const ir::SoftmaxForm& softmax, const ir::Point& point);

/// Whether the heads have fixed sizes that a team of threads can hold.
bool suitsOneQuery(const ir::SoftmaxForm& softmax);
Variant scheduleOneQuery(const ir::KernelForm& form, const ir::SoftmaxForm& softmax,
                         const Chip& gpu);
/// Offers nothing if the heads are too large, or may be.
void offerFlashAttention(Choice& choice, const ir::KernelForm& form, const ir::SoftmaxForm& softmax,
                         const Chip& gpu);

}  // namespace onnx2so::codegen::cuda
