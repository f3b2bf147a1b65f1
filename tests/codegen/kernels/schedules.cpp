#include "tests/codegen/kernels/schedules.h"

#include <algorithm>
#include <cstdlib>

namespace onnx2so::test {

using namespace ir;

void Schedules::forEachSeed(int count, const std::function<void(Dice&, int level)>& check) {
  // The emulator compiles each kernel with the host's C++ compiler, which takes long.
  if (!target().gpus.empty()) count = std::min(count, 2);
  const char* asked = std::getenv("ONNX2SO_TEST_SEEDS");
  for (int seed = 0; seed < (asked != nullptr ? std::stoi(asked) : count); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed * 1000 + GetParam().name.front() + GetParam().name.back());
    check(dice, seed % 4 == 3 ? dice.below(3) : 3);
  }
}

Index SizeDrawer::draw(int64_t low, int64_t high) {
  if (!dice_->oneIn(3)) return dice_->between(low, high);
  const std::string name = "s" + std::to_string(sizes_[0].size());
  for (Sizes& sizes : sizes_) sizes[name] = dice_->between(low, high);
  return Index::symbol(name);
}

Window drawWindow(Dice& dice, SizeDrawer& drawer, Index channels) {
  Window window{{drawer.draw(1, 2), channels}, {}, {}};
  const int rank = dice.pick({1, 2, 2, 2, 3});
  for (int k = 0; k < rank; ++k) {
    const int64_t taps = rank == 3 ? dice.between(1, 2) : dice.pick({1, 2, 3, 3, 5});
    const int64_t dilation = dice.pick({1, 1, 2}), reach = (taps - 1) * dilation + 1;
    window.axes.push_back({dice.pick({1, 1, 2, 3}), dilation, dice.below(taps), dice.below(taps)});
    window.taps.emplace_back(taps);
    window.image.push_back(drawer.draw(reach, reach + (k + 1 == rank ? 30 : 6)));
  }
  return window;
}

INSTANTIATE_TEST_SUITE_P(On, Schedules, testing::ValuesIn(machines()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(On, CpuSchedules, testing::ValuesIn(machines()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emulated, Schedules, testing::Values(Machine{"Gpu", emulatedGpu()}),
                         testing::PrintToStringParamName());

}  // namespace onnx2so::test
