#pragma once

#include "codegen/cuda/schedule/fetcher.h"
#include "ir/kernel/attention.h"

namespace onnx2so::codegen::cuda {

/// The operands of one head's two GEMMs. The lines of the values are their columns.
struct AttentionOperands {
  /// `query` and `key` are those of `attention`, perhaps without their scales.
  AttentionOperands(const ir::KernelForm& form, const ir::AttentionForm& attention,
                    ir::Scalar query, ir::Scalar key, const ir::Instruction* mma,
                    const ir::Point& head);

  MatrixReader queries, keys, values;
};

}  // namespace onnx2so::codegen::cuda
