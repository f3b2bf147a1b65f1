#include "codegen/cuda/schedule/accumulators.h"

#include <fmt/core.h>

namespace onnx2so::codegen::cuda {

using namespace ir;
using loop::Value;

Accumulators::Accumulators(ThreadBlock& block, const GemmPlan& plan, DType type)
    : builder_(block.builder()),
      plan_(plan),
      cores_(block, plan.mma),
      rows_(plan.rows / plan.warpsDown),
      columns_(plan.columns / plan.warpsAcross) {
  const Point warp = delinearize(floorDiv(block.thread(), kWarp),
                                 Shape{plan.slices, plan.warpsAcross, plan.warpsDown});
  slice_ = warp[0];
  firstColumn_ = warp[1] * columns_;
  firstRow_ = warp[2] * rows_;
  const Value zeros = builder_.literal(type, {}, 4);
  while (std::ssize(fragments_) < rows_ / kFragmentRows * (columns_ / kFragmentColumns))
    fragments_.emplace_back(zeros);
}

std::vector<Value> Accumulators::values() const {
  std::vector<Value> values;
  for (const loop::Variable& fragment : fragments_) values.push_back(fragment.get());
  return values;
}

void Accumulators::set(const std::vector<Value>& values) const {
  for (size_t k = 0; k < values.size(); ++k) fragments_[k].set(values[k]);
}

void Accumulators::add(const Tile& left, const Tile& right,
                       const std::function<void()>& meanwhile) {
  if (plan_.usesWarpGroups) return addByWarpGroups(left, right, meanwhile);
  if (!plan_.mma->isPlain()) return addByWarps(left, right, meanwhile);
  meanwhile();
  addPlainly(left, right);
}

void Accumulators::addPlainly(const Tile& left, const Tile& right) {
  const int width = kVectorBytes / byteSize(left.element), across = columns_ / kFragmentColumns;
  builder_.loop(plan_.depth / plan_.slices / width, [&](Index round) {
    const Index first = (round * plan_.slices + slice_) * width;
    const auto read = [&](const Tile& tile, Index line) {
      if (tile.isKMajor) return builder_.load(tile.at(line, first), width);
      std::vector<Value> steps;
      for (int k = 0; k < width; ++k) steps.push_back(builder_.load(tile.at(line, first + k), 1));
      return joined(steps);
    };
    std::vector<Value> a, b, sums = values();
    for (int row = 0; row < rows_; row += 8)
      a.push_back(read(left, firstRow_ + row + cores_.row()));
    for (int k = 0; k < 2 * across; ++k)
      b.push_back(read(right, firstColumn_ + k / 2 * kFragmentColumns + cores_.column() + k % 2));
    for (int step = 0; step < width; ++step) {
      for (int k = 0; k < std::ssize(sums); ++k) {
        const auto of = [&](const std::vector<Value>& lines, int pair, int which) {
          return extract(lines[2 * pair + which], step);
        };
        const Value x = of(a, k / across, 0), y = of(a, k / across, 1);
        const Value u = of(b, k % across, 0), v = of(b, k % across, 1);
        sums[k] = mulAdd(joined(std::array{x, x, y, y}), joined(std::array{u, v, u, v}), sums[k]);
      }
    }
    set(sums);
  });
}

/// Tensor cores truncate as they add, which over a long sum would cost split operands their
/// accuracy. So those are summed for one iteration only, and then added with rounding.
void Accumulators::addByWarps(const Tile& left, const Tile& right,
                              const std::function<void()>& meanwhile) {
  const bool flushes = isSplit(plan_.mma);
  std::vector<Value> sums = values();
  if (flushes) sums.assign(sums.size(), sums[0].like(0));
  const int perRound = kInstructionBytes / byteSize(left.element);
  const int rounds = plan_.depth / plan_.slices / perRound;
  for (int round = 0; round < rounds; ++round) {
    const Index step = (round * plan_.slices + slice_) * perRound;
    std::vector<Fragment> a, b;
    for (int row = 0; row < rows_; row += kFragmentRows)
      a.push_back(cores_.loadLeft(left, firstRow_ + row, step));
    for (int column = 0; column < columns_; column += 2 * kFragmentColumns)
      b.push_back(cores_.loadRight(right, firstColumn_ + column, step));
    cores_.multiply(a, b, sums);
    if (round == rounds / 2) meanwhile();
  }
  for (size_t k = 0; flushes && k < sums.size(); ++k) sums[k] = sums[k] + fragments_[k].get();
  set(sums);
}

void Accumulators::addByWarpGroups(const Tile& left, const Tile& right,
                                   const std::function<void()>& meanwhile) {
  const std::string name = fmt::format("wgmma{}x{}", plan_.mma->intrinsic, columns_);
  const Index firstRow = floorDiv(firstRow_, 4 * kFragmentRows) * 4 * kFragmentRows;
  builder_.intrinsic("beginWgmma");
  Value all = joined(values());
  for (int step = 0; step < plan_.depth; step += kInstructionBytes / byteSize(left.element)) {
    all = builder_.intrinsic(
        fmt::format("{}<{}, {}>", name, left.offsetOf(step), right.offsetOf(step)),
        {left.start + firstRow * kSlabBytes, right.start}, {all}, DType::F32, all.lanes);
  }
  builder_.intrinsic("commitWgmma");
  for (int k = 0; k < std::ssize(fragments_); ++k)
    fragments_[k].set(joined(std::array{pairOf(all, 4 * k), pairOf(all, 4 * k + 2)}));
  meanwhile();
  builder_.intrinsic(plan_.overlapsIterations() ? "awaitWgmma<1>" : "awaitWgmma<0>");
}

void Accumulators::complete() {
  if (!plan_.usesWarpGroups) return;
  builder_.intrinsic("awaitWgmma<0>");
  for (const loop::Variable& fragment : fragments_)
    fragment.set(builder_.intrinsic("afterWgmma", {}, {fragment.get()}, DType::F32, 4));
}

void Accumulators::forEachPair(const Visitor& visit) const {
  const int across = columns_ / kFragmentColumns;
  for (int k = 0; k < std::ssize(fragments_); ++k) {
    const Value fragment = fragments_[k].get();
    for (const int half : {0, 1}) {
      visit(slice_, firstRow_ + k / across * kFragmentRows + 8 * half + cores_.row(),
            firstColumn_ + k % across * kFragmentColumns + cores_.column(),
            pairOf(fragment, 2 * half));
    }
  }
}

}  // namespace onnx2so::codegen::cuda
