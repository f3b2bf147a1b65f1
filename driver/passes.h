#pragma once

// Modules in the user's hands, for `opt` and the Python package.

#include <span>
#include <string>

#include "driver/compile.h"
#include "ir/expr/pool.h"                // IWYU pragma: export
#include "ir/text/parse.h"               // IWYU pragma: export
#include "ir/text/print.h"               // IWYU pragma: export
#include "optimizer/analysis/queries.h"  // IWYU pragma: export
#include "optimizer/pass_table.h"        // IWYU pragma: export

namespace onnx2so::driver {

/// The passes called `names`, in order. FuseOpsByPattern takes the patterns of `backends`. Throws
/// UsageError, which lists the right names.
transform::Pass passesNamed(std::span<const std::string> names,
                            std::span<const std::string> backends = {});

}  // namespace onnx2so::driver
