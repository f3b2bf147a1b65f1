#include "codegen/cpu/gemm/saturation_check.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Value;

constexpr int kLanes = Instruction::kCheckedDepth;
/// A longer K block fails more often, and a shorter one spends more on its branch.
constexpr int64_t kMostStepsInBlock = 64;

int64_t stepsInBlock(int64_t steps, int depth) {
  int64_t count = kMostStepsInBlock;
  while (steps % count != 0) count -= kLanes / depth;
  return count;
}

}  // namespace

SaturationCheck::SaturationCheck(loop::Builder& builder, const RegisterTile& tile,
                                 const Instruction& saturating, Index taps, int64_t steps)
    : builder_(&builder),
      tile_(tile),
      saturating_(&saturating),
      steps_(steps),
      stepsInBlock_(stepsInBlock(steps, tile.depth())),
      bounds_(builder.allocate(DType::I8, taps * steps * tile.depth())) {}

loop::Address SaturationCheck::boundAt(Index tap, Index k) const {
  return bounds_ + (tap * steps_ * tile_.depth() + k);
}

void SaturationCheck::measure(Index tap, const Microkernel::Operand& weight) const {
  builder_->loop(steps_, [&](Index step) {
    const auto magnitudes = [&](int vector) {
      const Value weights = splat(weight(vector, step), tile_.width * tile_.depth());
      return bitcast(apply(Arithmetic::Abs, weights), DType::U8);
    };
    Value most = magnitudes(0);
    for (int v = 1; v < tile_.vectors; ++v) most = apply(Arithmetic::Max, most, magnitudes(v));
    most = foldLanes(Arithmetic::Max, most, tile_.depth());
    builder_->store(boundAt(tap, step * tile_.depth()), -bitcast(most, DType::I8));
  });
}

Value SaturationCheck::passes(Index tap, Index first, int rows, const Input& input) const {
  const loop::Variable least(builder_->literal(DType::I16, {}, kLanes / 2));
  builder_->loop(stepsInBlock_ * tile_.depth() / kLanes, [&](Index check) {
    const Index k = first * tile_.depth() + check * kLanes;
    Value most = splat(input(0, k, kLanes), kLanes);
    for (int r = 1; r < rows; ++r) most = apply(Arithmetic::Max, most, input(r, k, kLanes));
    const Value pairs = pairProducts(most, builder_->load(boundAt(tap, k), kLanes));
    least.set(apply(Arithmetic::Min, least.get(), pairs));
  });
  const Value found = least.get();
  return all(found.like(INT16_MIN) < found);
}

void SaturationCheck::add(Microkernel& sums, Index tap, const Input& input,
                          const Microkernel::Operand& weight,
                          const Microkernel::BeforeIteration& beforeIteration) const {
  builder_->loop(steps_ / stepsInBlock_, [&](Index block) {
    const Index first = block * stepsInBlock_;
    const auto addAll = [&](const Instruction* instruction) {
      sums.add(
          stepsInBlock_,
          [&](int r, Index step) {
            return input(r, (first + step) * tile_.depth(), tile_.depth());
          },
          [&](int v, Index step) { return weight(v, first + step); },
          [&](Index step) { beforeIteration(first + step); }, instruction);
    };
    builder_->branch(
        passes(tap, first, sums.rows(), input), [&] { addAll(saturating_); },
        [&] { addAll(tile_.instruction); });
  });
}

}  // namespace onnx2so::codegen
