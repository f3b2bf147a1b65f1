#include "ir/kernel/gates.h"

#include <algorithm>

#include "ir/target/target.h"

namespace onnx2so::ir {

std::optional<Gates> Gates::between(const Shape& whole, const Shape& part) {
  if (part.empty() || part.size() != whole.size() ||
      !std::equal(part.begin(), part.end() - 1, whole.begin())) {
    return std::nullopt;
  }
  const int64_t columns = whole.back().constant().value_or(0);
  const int64_t width = part.back().constant().value_or(0);
  if (width == 0 || columns % width != 0) return std::nullopt;
  const int64_t count = columns / width;
  return count >= 2 && count <= kMaxCount ? std::optional(Gates{count, width}) : std::nullopt;
}

Index Gates::columnOf(int64_t gate, Index column) const {
  constexpr int64_t kPanel = Target::kPanelWidth;
  const Index start = floorDiv(column, kPanel) * kPanel;
  const Index partWidth = width % kPanel == 0 ? kPanel : min(width - start, kPanel);
  return start * count + partWidth * gate + mod(column, kPanel);
}

Point Gates::pointOf(int64_t gate, Point point) const {
  point.back() = columnOf(gate, point.back());
  return point;
}

std::optional<int64_t> Gates::gateAt(const Point& subscripts, const Point& point) const {
  for (int64_t gate = 0; gate < count; ++gate) {
    if (subscripts == pointOf(gate, point)) return gate;
  }
  return std::nullopt;
}

}  // namespace onnx2so::ir
