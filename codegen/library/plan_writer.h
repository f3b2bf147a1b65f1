#pragma once

#include "codegen/compile_engine.h"
#include "codegen/library/image.h"
#include "codegen/library/library.h"
#include "codegen/library/state_table.h"
#include "codegen/library/weights.h"
#include "ir/module.h"
#include "runtime/plan.h"

namespace onnx2so::codegen {

/// What all the plans of a library refer to.
struct Stores {
  Weights weights;
  StateTable state;
};

/// Lowers the `main` of a fused and planned module to a runtime::Plan, which is the root of
/// `image`. The kernels that the plan refers to are lowered by `engine`, and its constants and its
/// state are added to `shared`. What it requires of the CPU, and its fallback, are left to the
/// caller.
runtime::Plan& writePlan(const LibraryEntry& entry, const OptimizedModel& model, bool hasGpu,
                         CompileEngine& engine, Stores& shared, Image& image);

}  // namespace onnx2so::codegen
