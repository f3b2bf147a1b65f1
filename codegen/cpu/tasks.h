#pragma once

#include <functional>

#include "codegen/loop/builder.h"

namespace onnx2so::codegen {

/// Ends a kernel with a loop over the points of `grid`. These work items are independent, and each
/// takes about `cycles`. Consecutive ones are bundled into tasks that are worth handing to another
/// thread; how many depends only on the dimensions.
loop::Program parallelFor(loop::Builder& builder, const ir::Shape& grid, ir::Index cycles,
                          const std::function<void(const ir::Point&)>& body);

}  // namespace onnx2so::codegen
