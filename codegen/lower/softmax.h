#pragma once

#include "codegen/lower/element_emitter.h"
#include "ir/kernel/attention.h"

namespace onnx2so::codegen {

/// Ends an online softmax for the row at `point`. `peak` is its greatest logit, and `total` the sum
/// of exp(logit - peak). Gives the factor that turns those terms into the model's own weights.
loop::Value weightOfPeak(ElementEmitter& emitter, const ir::SoftmaxForm& softmax,
                         const ir::Point& point, loop::Value peak, loop::Value total);

/// The sum of terms times values, as the sum of weights times values.
loop::Value normalised(ElementEmitter& emitter, const ir::SoftmaxForm& softmax,
                       loop::Value weighted, loop::Value weightOfPeak);

}  // namespace onnx2so::codegen
