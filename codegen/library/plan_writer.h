#pragma once

#include "codegen/compile_engine.h"
#include "codegen/library/image.h"
#include "codegen/library/library.h"
#include "codegen/library/weights.h"
#include "ir/module.h"
#include "runtime/plan.h"

namespace onnx2so::codegen {

/// Lowers the `main` of a fused and planned module to a runtime::Plan, which is the root of
/// `image`. The kernels that the plan refers to are lowered by `engine`, and its constants are
/// added to `weights`. What it requires of the CPU, and its fallback, are left to the caller.
runtime::Plan& writePlan(const std::string& name, const OptimizedModel& model, bool hasGpu,
                         CompileEngine& engine, Weights& weights, Image& image);

}  // namespace onnx2so::codegen
