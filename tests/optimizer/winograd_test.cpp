#include <fmt/core.h>

#include "ir/interpreter/interpreter.h"
#include "ir/kernel/anchor.h"
#include "optimizer/passes.h"
#include "tests/support/arrays.h"
#include "tests/support/ir_text.h"

namespace onnx2so::transform {
namespace {

using ir::Anchor;

/// One channels-last convolution of a square image.
ir::Module layer(int channels, int size, std::string_view attributes = "", int taps = 3) {
  const std::string text = fmt::format(R"(func @main(%in: f32[1, {1}, {1}, {0}]) {{
    %x = map f32[1, {0}, {1}, {1}] (n, c, h, w) -> %in[n, h, w, c]
    %w = constant f32[{0}, {0}, {3}, {3}] random(1)
    %y = conv(%x, %w) {2} pad_before [1, 1] pad_after [1, 1]
    %out = reduce f32[1, {0}] (n, c) add(h < 2, w < 2) -> %y[n, c, h, w]
    return %out
  }})",
                                       channels, size, attributes, taps);
  return alterOpLayout()(test::parse(text), {});
}

ir::Module withWinograd(const ir::Module& module) {
  ir::Target target{.vectors = {.bytes = 32}};
  for (const ir::Instruction* row : instructionsOf(ir::Architecture::X86_64)) {
    if (row->intrinsic == nullptr) target.instructions.push_back(row);
  }
  return useWinograd()(module, {.target = target});
}

/// How many points the method uses along an axis, or 0 if the convolution is still there.
int64_t pointsIn(const ir::Module& module) {
  for (const auto& op : module.main->body.operations) {
    if (op->is<ir::Matmul>()) return op->tensorType().shape[0].value();
  }
  return 0;
}

TEST(Winograd, TakesLargeTilesUnlessTheWeightsWouldCostMore) {
  EXPECT_EQ(pointsIn(withWinograd(layer(64, 28))), 6);
  EXPECT_EQ(pointsIn(withWinograd(layer(256, 6))), 4);
  EXPECT_EQ(pointsIn(withWinograd(layer(256, 2))), 0);
}

TEST(Winograd, HasMethodsForAStrideOfTwo) {
  EXPECT_EQ(pointsIn(withWinograd(layer(128, 36, "strides [2, 2]"))), 7);
  EXPECT_EQ(pointsIn(withWinograd(layer(128, 16, "strides [2, 2]"))), 5);
  EXPECT_EQ(pointsIn(withWinograd(layer(16, 36, "strides [2, 2]"))), 0);
}

TEST(Winograd, LeavesWhatItCannotSpeedUp) {
  EXPECT_EQ(pointsIn(withWinograd(layer(4, 28))), 0);
  EXPECT_EQ(pointsIn(withWinograd(layer(64, 28, "strides [2, 1]"))), 0);
  EXPECT_EQ(pointsIn(withWinograd(layer(64, 28, "dilations [1, 2]"))), 0);
  EXPECT_EQ(pointsIn(withWinograd(layer(64, 28, "", 5))), 0);
}

TEST(Winograd, BothTransformsAreComputedInBlocks) {
  std::vector<Anchor> anchors;
  const ir::Module module = withWinograd(layer(64, 15));
  for (const auto& op : module.main->body.operations) {
    if (isTiled(anchorOf(*op))) anchors.push_back(anchorOf(*op));
  }
  // The window is the direct method, on which the last falls back.
  EXPECT_EQ(anchors,
            (std::vector{Anchor::Block, Anchor::Contraction, Anchor::Window, Anchor::Block}));
}

TEST(Winograd, KeepsTheValues) {
  for (const ir::Module& before : {layer(64, 12), layer(96, 6), layer(128, 16, "strides [2, 2]")}) {
    const ir::Module after = withWinograd(before);
    ASSERT_NE(pointsIn(after), 0);
    const std::vector<ir::Array> inputs = test::randomInputs(before, 1);
    // The sums are about 15 in size.
    EXPECT_TRUE(test::areClose(interpret(after, inputs), interpret(before, inputs), {1e-4, 1e-5}));
  }
}

}  // namespace
}  // namespace onnx2so::transform
