// How a kernel with no tiled stage walks its result. "rows.cpp" draws the usual loop nest.
#pragma once

#include <string>
#include <vector>

#include "codegen/loop/program.h"
#include "codegen/lower/straightener.h"
#include "ir/kernel/form.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

struct RowPlan {
  /// Those of the result, perhaps with neighbouring axes merged. The first value decides the loops.
  ir::Shape shape;
  std::vector<ir::Scalar> values;
  ir::Index offset;
  /// The axes that have a loop, outermost first. The first `rowAxes` may be cut into work items.
  std::vector<int> order;
  size_t rowAxes = 0;
  /// The axis of the lanes, unless the reductions have those, and the widths of its vectors.
  int vectorAxis = -1;
  std::vector<int> widths{1};

  /// If it is set, the vectors are for this part of each row.
  std::optional<Interior> interior{};
  /// Whether the reductions run across the lines of the vector axis, and take in a line at a time.
  bool sweepsColumns = false;
  /// Loads that are contiguous along `sourceAxis` and not the vector axis, and so are transposed.
  std::vector<ir::Scalar> transposed{};
  int sourceAxis = -1;

  ir::Index axis(int which) const { return ir::Index::axis(which, shape[which]); }
};

RowPlan planRows(const ir::KernelForm& form, const ir::VectorUnit& vectors);
std::string describe(const ir::KernelForm& form, const RowPlan& plan);

loop::Program emitColumnSweep(const ir::KernelForm& form, const RowPlan& plan,
                              const ir::VectorUnit& vectors);
loop::Program emitTransposing(const ir::KernelForm& form, const RowPlan& plan,
                              const ir::VectorUnit& vectors);

}  // namespace onnx2so::codegen
