// Each schedule against the reference evaluation, on seeded shapes that fit no tile.

#include <gmock/gmock.h>

#include "codegen/compile_engine.h"
#include "ir/definition.h"
#include "ir/interpreter/interpreter.h"
#include "ir/kernel/anchor.h"
#include "ir/text/print.h"
#include "optimizer/passes.h"
#include "tests/codegen/kernels/schedules.h"
#include "tests/support/ir_text.h"
#include "tests/support/random_program.h"

namespace onnx2so::test {
namespace {

using namespace ir;

/// Nothing, a light epilogue, a residual, or one too heavy for the registers. `axis` has the bias.
Tensor withEpilogue(Tensor x, int axis, Dice& dice) {
  const int kind = dice.below(4);
  if (kind == 0 || !x.dim(axis).isConstant()) return x;
  Shape shape(x.rank(), 1);
  shape[axis] = x.dim(axis);
  const Tensor biased = x + weights(x.builder(), dice, shape);
  if (kind == 3) return biased * apply(Arithmetic::Tanh, biased);
  const Tensor floor = kind == 1 ? scalarLike(x, 0) : x * scalarLike(x, 0.5);
  return apply(Arithmetic::Max, biased, floor);
}

/// Puts `x` in the layout that convolutions give, as it would be inside a network.
Tensor channelsLast(Tensor x, Dice& dice) {
  Shape shape(x.rank(), 1);
  shape[0] = shape[1] = x.dim(1);
  const Tensor mixer = weights(x.builder(), dice, shape, 0.3);
  return conv(x, mixer, std::vector<WindowAxis>(x.rank() - 2), 1);
}

Tensor convolve(Tensor x, const Window& window, int64_t filters, int64_t groups, Dice& dice) {
  Shape shape{filters, floorDiv(x.dim(1), groups)};
  shape.insert(shape.end(), window.taps.begin(), window.taps.end());
  const Tensor y = conv(x, weights(x.builder(), dice, shape, 0.2), window.axes, groups);
  // Through a transpose the result can stay channels-last although it is an output.
  Axes order{0};
  for (int axis = 2; axis < y.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  return dice.oneIn(4) ? withEpilogue(y, 1, dice) : transpose(withEpilogue(y, 1, dice), order);
}

TEST_P(Schedules, MatmulByWeights) {
  forEachSeed(12, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const int64_t k = dice.between(1, 70),
                    n = dice.pick({1, 7, 16, 24, 33, 48, 64, 80, 100, 128});
      const Tensor x = input(b, {drawer.draw(0, 3), drawer.draw(1, 45), k});
      return std::vector{withEpilogue(matmul(x, weights(b, dice, {k, n}, 0.3)), 2, dice)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

/// The gates of `x`: one product that is split, or a product for each.
std::vector<Tensor> drawGates(Tensor x, int count, int64_t width, Dice& dice) {
  const auto product = [&](int64_t columns) {
    return matmul(x, weights(x.builder(), dice, {x.dim(2), columns}, 0.3));
  };
  if (dice.oneIn(2)) {
    return split(product(count * width) + weights(x.builder(), dice, {count * width}), 2,
                 Shape(count, width));
  }
  std::vector<Tensor> gates;
  while (std::ssize(gates) < count) gates.push_back(product(width));
  return gates;
}

TEST_P(Schedules, GatesAreOneKernel) {
  forEachSeed(6, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Tensor x = input(b, {drawer.draw(0, 2), drawer.draw(1, 20), dice.between(2, 40)});
      const int count = static_cast<int>(dice.between(2, 5));
      const auto gates = drawGates(x, count, dice.pick({1, 5, 16, 27, 32, 40, 64, 80}), dice);
      Tensor state = input(b, gates[0].shape());
      for (int k = 1; k < count; ++k) state = state * apply(Arithmetic::Tanh, gates[k]);
      const Tensor output = state + gates[0];
      return dice.oneIn(2) ? std::vector{output} : std::vector{cast(output, DType::F64), state};
    });
    EXPECT_EQ(optimized(module, 2, target()).functions().size(), 2) << toString(module);
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, SeveralResultsNeedNoTiledSchedule) {
  const transform::Pass plan =
      transform::sequential({forGpu(transform::placeKernels()), transform::planMemory()});
  const Module module = plan(parse(R"(
      kernel @both(%x: f32[3, 37]) {
        %sum = reduce f32[3] (i) add(r < 37) -> %x[i, r]
        %a = map f32[3, 37] (i, j) -> -%x[i, j]
        %b = map f32[3, 37] (i, j) -> %a[i, j] * %sum[i]
        return %a, %b
      }
      func @main(%x: f32[3, 37]) {
        %both = call @both(%x)
        %a = get_item(%both) field 0
        %b = get_item(%both) field 1
        return %a, %b
      })"),
                             {.target = target()});
  const std::vector<Array> inputs = randomInputs(module, 1);
  EXPECT_TRUE(areClose(CompiledModule(module, target()).run(inputs), interpret(module, inputs)));
}

TEST_P(Schedules, MatmulOfTwoInputs) {
  forEachSeed(8, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Index batch = drawer.draw(1, 3), m = drawer.draw(1, 30);
      const Index k = drawer.draw(0, 21), n = drawer.draw(1, 80);
      const auto matrices = [&](Index rows, Index columns) {
        if (dice.oneIn(2)) return input(b, {batch, rows, columns});
        return transpose(input(b, {columns, batch, rows}), {1, 2, 0});
      };
      const Tensor left = matrices(m, k);
      return std::vector{withEpilogue(matmul(left, matrices(k, n)), 2, dice)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, ManyRowsShareAPackedPanel) {
  forEachSeed(2, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const int64_t batch = 16, k = dice.between(2, 5), n = dice.between(65, 80);
      const Tensor left = input(b, {batch, drawer.draw(520, 700), k});
      return std::vector{withEpilogue(matmul(left, input(b, {batch, k, n})), 2, dice)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, {drawer.sizes()[0]}));
  });
}

TEST_P(Schedules, Convolution) {
  forEachSeed(12, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const int64_t groups = dice.pick({1, 1, 1, 2, 3});
      const Window window = drawWindow(dice, drawer, groups * dice.pick({1, 3, 8, 13}));
      const Tensor x = input(b, window.image);
      const int64_t filters = groups * dice.pick({1, 5, 16, 24, 32});
      return std::vector{
          convolve(dice.oneIn(4) ? x : channelsLast(x, dice), window, filters, groups, dice)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, DepthwiseConvolution) {
  forEachSeed(8, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const int64_t channels = dice.pick({3, 8, 19, 32});
      const Window window = drawWindow(dice, drawer, channels);
      const Tensor x = channelsLast(input(b, window.image), dice);
      return std::vector{convolve(x, window, channels * dice.pick({1, 1, 1, 2}), channels, dice)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, DepthwiseConvolutionWithManyTaps) {
  forEachSeed(2, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const int64_t taps = dice.between(10, 34), channels = dice.pick({8, 19});
      const WindowAxis axis{dice.pick({1, 1, 2}), 1, dice.below(taps), dice.below(taps)};
      const Window window{{1, channels, drawer.draw(taps, 90)}, {taps}, {axis}};
      const Tensor x = channelsLast(input(b, window.image), dice);
      return std::vector{convolve(x, window, channels, channels, dice)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

/// The kernels of `module` that hold a matmul.
std::vector<FunctionPtr> productsOf(const Module& module, const Target& target) {
  std::vector<FunctionPtr> kernels = optimized(module, 3, target).functions();
  std::erase_if(kernels, [](const FunctionPtr& kernel) {
    return std::ranges::none_of(kernel->body.operations,
                                [](const auto& op) { return op->template is<Matmul>(); });
  });
  return kernels;
}

Tensor convolve3x3(Tensor image, int64_t filters, int64_t stride, Dice& dice) {
  const auto axis = [&] { return WindowAxis{stride, 1, dice.below(3), dice.below(3)}; };
  const Tensor x = channelsLast(image, dice);
  const Tensor w = weights(x.builder(), dice, {filters, x.dim(1), 3, 3}, 0.05);
  return transpose(withEpilogue(conv(x, w, {axis(), axis()}, 1), 1, dice), {0, 2, 3, 1});
}

TEST_P(CpuSchedules, Winograd) {
  forEachSeed(3, [](Dice& dice, int /*level*/) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Shape image{drawer.draw(1, 2), dice.pick({64, 65}), drawer.draw(14, 17),
                        drawer.draw(14, 21)};
      return std::vector{convolve3x3(input(b, image), dice.pick({64, 81}), 1, dice)};
    });
    EXPECT_EQ(productsOf(module, target()).size(), 1);
    EXPECT_TRUE(matchesReference(module, target(), 3, {drawer.sizes()[0]}));
  });
}

TEST_P(CpuSchedules, WinogradInRowBlocks) {
  forEachSeed(2, [](Dice& dice, int /*level*/) {
    const bool strides = dice.oneIn(2);
    const Module module = moduleOf([&](Builder& b) {
      const Shape image{Index::symbol("n"), strides ? 128 : 32, Index::symbol("h"), 19};
      return std::vector{convolve3x3(input(b, image), strides ? 96 : 48, strides ? 2 : 1, dice)};
    });
    const std::vector<FunctionPtr> kernels = productsOf(module, target());
    ASSERT_EQ(kernels.size(), 1);
    const auto isBlock = [](const auto& op) { return anchorOf(*op) == Anchor::Block; };
    EXPECT_EQ(std::ranges::count_if(kernels[0]->body.operations, isBlock), 2);
    EXPECT_THAT(codegen::CompileEngine(target()).lower(*kernels[0]).variants.at(0).plan,
                testing::StartsWith("Winograd"));
    const std::vector<Sizes> sizes{
        {{"n", 2}, {"h", 21}}, {{"n", 1}, {"h", 3}}, {{"n", 0}, {"h", 5}}};
    EXPECT_TRUE(matchesReference(module, target(), 3, sizes));
  });
}

Tensor pool(Tensor x, const Window& window, Arithmetic combiner) {
  Shape shape = x.shape();
  for (size_t k = 0; k < window.axes.size(); ++k) {
    shape[k + 2] = windowCount(shape[k + 2], window.taps[k], window.axes[k]);
  }
  return x.builder().reduce(shape, combiner, window.taps, [&](Point at, const Point& taps) {
    Scalar inside = Scalar::boolean(true);
    for (size_t k = 0; k < taps.size(); ++k) {
      const WindowAxis& axis = window.axes[k];
      at[k + 2] = at[k + 2] * axis.stride + taps[k] * axis.dilation - axis.padBefore;
      inside = inside & within(at[k + 2], x.shape()[k + 2]);
    }
    return guard(inside, x(at), identityOf(combiner, DType::F32));
  });
}

TEST_P(Schedules, Pooling) {
  forEachSeed(8, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Window window = drawWindow(dice, drawer, dice.pick({2, 8, 21}));
      const Tensor x = input(b, window.image);
      const Tensor source = dice.oneIn(3) ? x : channelsLast(x, dice);
      const Tensor y = pool(source, window, dice.pick({Arithmetic::Max, Arithmetic::Add}));
      return std::vector{reshape(withEpilogue(y, 1, dice), {product(y.shape())})};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, RowReductions) {
  forEachSeed(12, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Tensor x = input(b, {drawer.draw(1, 4), drawer.draw(1, 40), drawer.draw(1, 150)});
      const Axes axes = dice.pick<Axes>({{2}, {2}, {1}, {0}, {1, 2}, {0, 2}, {0, 1, 2}});
      const Tensor top = reduce(Arithmetic::Max, x, axes, KeepDims::Yes);
      const Tensor e = apply(Arithmetic::Exp, x - top);
      const Tensor sum = reduce(Arithmetic::Add, e, axes, KeepDims::Yes);
      return std::vector{dice.oneIn(3) ? apply(Arithmetic::Log, sum) + top : e / sum};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes(), {1e-7, 1e-4}));
  });
}

TEST_P(Schedules, ReductionOverMergedAxes) {
  forEachSeed(3, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const int64_t perGroup = dice.pick({2, 8, 11});
      const Index rows = drawer.draw(1, 6), columns = drawer.draw(1, 9);
      const Tensor x = channelsLast(input(b, {2, 3 * perGroup, rows, columns}), dice);
      const Tensor groups = reshape(x, {2, 3, rows * columns * perGroup});
      return std::vector{groups - reduce(Arithmetic::Add, groups, {2}, KeepDims::Yes)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, Transpose) {
  forEachSeed(3, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Tensor x = input(b, {drawer.draw(40, 90), drawer.draw(1, 3), drawer.draw(70, 130)});
      return std::vector{-transpose(x, dice.pick<Axes>({{2, 1, 0}, {1, 2, 0}}))};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes(), {0, 0}));
  });
}

TEST_P(Schedules, SizesThatMayBroadcast) {
  const Module module = moduleOf([](Builder& b) {
    const Tensor x = input(b, {3, Index::symbol("p")});
    return std::vector{x * input(b, {3, Index::symbol("q")})};
  });
  const std::vector<Sizes> sizes{{{"p", 77}, {"q", 77}}, {{"p", 1}, {"q", 77}},
                                 {{"p", 77}, {"q", 1}},  {{"p", 1}, {"q", 1}},
                                 {{"p", 0}, {"q", 1}},   {{"p", 1}, {"q", 0}}};
  EXPECT_TRUE(matchesReference(module, target(), 3, sizes));
}

TEST_P(Schedules, RandomPrograms) {
  forEachSeed(16, [](Dice& dice, int level) {
    const std::vector<Sizes> sizes{{}, {{"n", 0}}, {{"n", 9}, {"m", 19}}};
    EXPECT_TRUE(matchesReference(randomProgram(dice.bits()), target(), level, sizes, {1e-4, 1e-4}));
  });
}

}  // namespace
}  // namespace onnx2so::test
