// What the tests of schedules share. Set ONNX2SO_TEST_SEEDS to try more seeds than CI does.
#pragma once

#include "tests/codegen/kernels/harness.h"

namespace onnx2so::test {

/// Runs on each of `machines()`, and on the emulated GPU.
class Schedules : public testing::TestWithParam<Machine> {
 protected:
  /// Calls `check` with dice and a level. Each machine gets seeds of its own.
  static void forEachSeed(int count, const std::function<void(Dice&, int level)>& check);

  static const ir::Target& target() { return GetParam().target; }
};

/// For a method that only a CPU uses.
class CpuSchedules : public Schedules {};

/// A constant size, or now and then a symbol that takes that size and another one.
class SizeDrawer {
 public:
  explicit SizeDrawer(Dice& dice) : dice_(&dice) {}

  ir::Index draw(int64_t low, int64_t high);
  const std::vector<Sizes>& sizes() const { return sizes_; }

 private:
  Dice* dice_;
  std::vector<Sizes> sizes_{3};
};

struct Window {
  ir::Shape image, taps;
  std::vector<ir::WindowAxis> axes;
};

Window drawWindow(Dice& dice, SizeDrawer& drawer, ir::Index channels);

}  // namespace onnx2so::test
