// The ways of reading memory that a CPU's vectors are slow at. Each function takes an operation's
// type and its definition.
#pragma once

#include <set>

#include "ir/definition.h"

namespace onnx2so::transform {

/// Whether a vector along the axis that is stored last would be loaded lane by lane, from a large
/// operand.
bool gathersLanes(const ir::TensorType& type, const ir::Definition& map);

/// Whether a tiled kernel would have to divide by a dynamic size at each step, or a convolution at
/// each tap. A reshape does if its sizes cannot be proved to fit.
bool dividesInInnerLoop(const ir::TensorType& type, const ir::Definition& view, bool isForConv);

/// Whether, when it is read at `subscripts`, it must divide by a dynamic size to choose a side, as
/// a pad under a reshape does.
bool dividesForGuard(const ir::Definition& map, const ir::Point& subscripts);

/// Whether it takes whole rows from a table, at places that data gives.
bool gathersRows(const ir::Definition& map);

/// Whether it reads several elements at places that data gives.
bool isInterpolation(const ir::Definition& map);

/// Whether the source of a reduction is contiguous across its rows, as with channels last, and
/// `result` is contiguous along them. `row` is the axes of `result` that tell the rows apart.
bool transposesRows(const ir::TensorType& type, const ir::Definition& reduction,
                    const ir::TensorType& result, const std::set<int>& row);

}  // namespace onnx2so::transform
