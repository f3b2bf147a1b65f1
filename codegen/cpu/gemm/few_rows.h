#pragma once

#include "codegen/cpu/gemm/plan.h"
#include "codegen/lower/variant.h"
#include "ir/kernel/form.h"

namespace onnx2so::codegen {

/// Offers GEMVs for a matmul of a few columns, which would leave most lanes of a tile idle, and for
/// a few rows times a matrix that is fed, which would take longer to pack than to multiply.
void offerGemvs(VariantChoice<Variant>& choice, const ir::KernelForm& form,
                const ir::TiledForm& tiled, const GemmProblem& problem, const ir::Target& target);

}  // namespace onnx2so::codegen
