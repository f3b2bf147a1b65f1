#include "ir/kernel/concat_parts.h"

#include <algorithm>

#include "ir/rewrite/regions.h"
#include "ir/sublayout.h"

namespace onnx2so::ir {

std::vector<Layout> layoutsOfParts(const TensorType& whole, int axis,
                                   std::span<const Value> parts) {
  std::vector<Layout> layouts;
  Index start = 0;
  for (const Value part : parts) {
    const Shape& shape = part->tensorType().shape;
    layouts.push_back(sublayoutOf(whole, shape, axis, start));
    start = start + shape[axis];
  }
  return layouts;
}

std::unordered_set<Value> concatsInPlace(const Function& function) {
  std::unordered_set<Value> concats;
  forEachRegion(function, [&](const Region& region) {
    std::unordered_set<Value> free;
    for (const auto& op : region.operations) {
      const auto* concat = op->as<Concat>();
      if (concat == nullptr) {
        if (!op->is<Constant>()) free.insert(op.get());
        continue;
      }
      const auto layoutOf = [](Value part) { return part->tensorType().layout; };
      const std::vector<Value>& parts = op->operands;
      if (op->tensorType().layout.isRowMajor() ||
          !std::ranges::equal(parts, layoutsOfParts(op->tensorType(), concat->axis, parts), {},
                              layoutOf) ||
          !std::ranges::all_of(parts, [&](Value part) { return free.erase(part) > 0; }))
        continue;
      concats.insert(op.get());
    }
  });
  return concats;
}

}  // namespace onnx2so::ir
