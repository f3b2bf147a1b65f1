// Matmuls of quantised values must give the bits that sums in I64 do, on every machine.

#include <gmock/gmock.h>

#include <cmath>

#include "codegen/llvm/cpu.h"
#include "ir/interpreter/interpreter.h"
#include "ir/text/print.h"
#include "tests/codegen/kernels/schedules.h"

namespace onnx2so::test {
namespace {

using namespace ir;
using testing::HasSubstr;

std::vector<const Instruction*> instructionsOfX86(const char* cpu) {
  return codegen::targetForCpu(Architecture::X86_64, cpu).instructions;
}

/// Either all at one end of the type's range, or each at an end or anywhere.
Array drawCodes(Dice& dice, DType type, const std::vector<int64_t>& dims) {
  const int64_t low = Number::lowest(type).bits, high = Number::highest(type).bits;
  const bool isUniform = dice.oneIn(4);
  const int64_t end = dice.pick({low, high});
  std::vector<Number> codes(product(Shape(dims.begin(), dims.end())).value());
  for (Number& code : codes)
    code.bits = isUniform ? end : dice.pick({low, high, dice.between(low, high)});
  return Array::ofNumbers(type, dims, codes);
}

/// Builds operands in one type of sums. Equal dice give equal codes in any type.
class Operands {
 public:
  Operands(Builder& builder, Dice& dice, DType sum) : builder_(builder), dice_(dice), sum_(sum) {}

  /// The zero point may be known only at run time.
  Tensor activations(const Shape& shape) {
    const DType type = drawType();
    const Tensor given = input(builder_, shape, type);
    const Tensor codes = dice_.oneIn(2) ? given : apply(Arithmetic::Not, given);
    return centred(codes, dice_.oneIn(3) ? input(builder_, {}, type) : constant(type, {}));
  }

  /// The zero point may differ along `axis`.
  Tensor weights(const Shape& shape, int axis) {
    const DType type = drawType();
    const Tensor codes = constant(type, shape);
    Shape along(shape.size(), 1);
    if (dice_.oneIn(2)) along[axis] = shape[axis];
    const Scalar middle = Scalar::integer(type, isSigned(type) ? 0 : 128);
    return centred(codes, dice_.oneIn(2) ? full(builder_, {}, middle) : constant(type, along));
  }

  Tensor symmetricWeights(const Shape& shape) { return cast(constant(DType::I8, shape), sum_); }

 private:
  DType drawType() { return dice_.pick({DType::I8, DType::U8}); }

  Tensor constant(DType type, const Shape& shape) {
    return builder_.constant(drawCodes(dice_, type, *staticDims(shape)));
  }

  Tensor centred(Tensor codes, Tensor zero) const {
    return elementwise({codes, zero}, [&](std::span<const Scalar> e) {
      return cast(e[0], sum_) - cast(e[1], sum_);
    });
  }

  Builder& builder_;
  Dice& dice_;
  DType sum_;
};

using Product = std::function<Tensor(Operands&, Dice&, SizeDrawer&)>;

/// Gives the optimised module, as text.
std::string expectExact(const Product& product, Dice& dice, const Target& target, int level) {
  const uint64_t seed = dice.bits();
  std::vector<Sizes> sizes;
  const auto moduleWith = [&](DType sum) {
    return moduleOf([&](Builder& b) {
      Dice same(seed);
      SizeDrawer drawer(same);
      Operands operands(b, same, sum);
      const Tensor result = product(operands, same, drawer);
      sizes = drawer.sizes();
      if (sizes[0].empty()) sizes.resize(1);
      return std::vector{cast(result, DType::I64)};
    });
  };
  const Module module = moduleWith(DType::I32), reference = moduleWith(DType::I64);
  CompiledModule compiled = compile(module, target, level);
  const std::string text = toString(optimized(module, level, target), {.elideConstants = true});
  for (const Sizes& size : sizes) {
    std::vector<Array> inputs = randomInputs(module, 1, size);
    for (Array& codes : inputs) codes = drawCodes(dice, codes.element(), codes.dims());
    EXPECT_TRUE(areClose(compiled.run(inputs), interpret(reference, inputs), {0, 0})) << text;
  }
  return text;
}

TEST_P(Schedules, MatmulOfCodes) {
  const auto product = [](Operands& operands, Dice& dice, SizeDrawer& drawer) {
    const int64_t k = dice.pick({1, 3, 8, 30, 64, 301}), n = dice.pick({1, 7, 16, 48, 100});
    const Tensor x = operands.activations({drawer.draw(1, 2), drawer.draw(0, 14), k});
    if (dice.oneIn(4)) return matmul(x, operands.activations({x.dim(0), k, drawer.draw(1, 70)}));
    if (dice.oneIn(3)) return matmul(x, transpose(operands.weights({n, k}, 0), {1, 0}));
    return matmul(x, operands.weights({k, n}, 1));
  };
  forEachSeed(10, [&](Dice& dice, int level) { expectExact(product, dice, target(), level); });
}

TEST_P(Schedules, ConvolutionOfCodes) {
  const auto product = [](Operands& operands, Dice& dice, SizeDrawer& drawer) {
    const int64_t groups = dice.pick({1, 1, 1, 2}), channels = dice.pick({1, 3, 8, 13, 20, 32});
    const Window window = drawWindow(dice, drawer, groups * channels);
    Shape filters{groups * dice.pick({1, 5, 16, 32}), channels};
    filters.insert(filters.end(), window.taps.begin(), window.taps.end());
    const Tensor x = operands.activations(window.image);
    return conv(x, operands.weights(filters, 0), window.axes, groups);
  };
  forEachSeed(10, [&](Dice& dice, int level) { expectExact(product, dice, target(), level); });
}

/// The codes are small but for a few pairs of neighbours, whose products sum to either side of what
/// 16 bits hold. So K blocks that may be summed in saturating pairs lie among those that may not.
TEST_P(CpuSchedules, PairsOfCodesAtTheEdgeOfSaturating) {
  struct Pair {
    int64_t input, weights[2];
  };
  constexpr Pair kPairs[] = {{255, {64, 64}},     {255, {64, 65}},     {255, {-64, -65}},
                             {128, {-128, -128}}, {129, {-128, -128}}, {129, {127, 127}},
                             {130, {127, 127}},   {255, {127, -128}}};
  forEachSeed(6, [&](Dice& dice, int level) {
    const int64_t rows = dice.between(3, 14), depth = dice.pick({32, 96, 288, 768});
    const int64_t taps = dice.pick({1, 3}), columns = dice.pick({7, 16, 48});
    const auto small = [&](int64_t count, int64_t low) {
      std::vector<double> codes(count);
      for (double& code : codes) code = static_cast<double>(dice.between(low, low + 40));
      return codes;
    };
    std::vector<double> x = small(depth * rows, 0), w = small(columns * depth * taps, -20);
    for (const auto& [code, weights] : kPairs) {
      const int64_t k = 2 * dice.between(0, depth / 2 - 1), row = dice.between(0, rows - 1);
      const int64_t column = dice.between(0, columns - 1), tap = dice.between(0, taps - 1);
      for (const int64_t which : {0, 1}) {
        x[(k + which) * rows + row] = static_cast<double>(code);
        w[(column * depth + k + which) * taps + tap] = static_cast<double>(weights[which]);
      }
    }
    const auto moduleWith = [&](DType sum) {
      return moduleOf([&](Builder& b) {
        const Tensor image = cast(input(b, {1, depth, rows}, DType::U8), sum);
        const Tensor filters = cast(b.constant(arrayOf(DType::I8, {columns, depth, taps}, w)), sum);
        const WindowAxis axis{1, 1, taps / 2, taps / 2};
        return std::vector{cast(conv(image, filters, {axis}, 1), DType::I64)};
      });
    };
    const std::vector inputs{arrayOf(DType::U8, {1, depth, rows}, x)};
    Target machine = target();
    if (dice.oneIn(2)) machine.instructions = instructionsOfX86("haswell");
    EXPECT_EQ(compile(moduleWith(DType::I32), machine, level).run(inputs),
              interpret(moduleWith(DType::I64), inputs));
  });
}

TEST_P(CpuSchedules, WinogradOfCodes) {
  const auto product = [](Operands& operands, Dice& dice, SizeDrawer& /*drawer*/) {
    const Tensor x = operands.activations({1, 64, 16, dice.between(15, 16)});
    const WindowAxis axis{1, 1, 1, 1};
    return conv(x, operands.weights({64, 64, 3, 3}, 0), {axis, axis}, 1);
  };
  Target withoutBytes = target();
  withoutBytes.instructions = instructionsOfX86("x86-64");
  forEachSeed(2, [&](Dice& dice, int /*level*/) {
    EXPECT_THAT(expectExact(product, dice, withoutBytes, 3), HasSubstr("matmul"));
  });
}

TEST(IntegerWinograd, WidensBytesThatTheMachineCouldMultiply) {
  const auto product = [](Operands& operands, Dice& /*dice*/, SizeDrawer& /*drawer*/) {
    const WindowAxis axis{1, 1, 1, 1};
    const Tensor x = operands.activations({1, 64, 24, 23});
    return conv(x, operands.symmetricWeights({128, 64, 3, 3}), {axis, axis}, 1);
  };
  Target target = machines()[0].target;
  target.instructions = instructionsOfX86("cascadelake");
  target.vectors.isSplit = true;
  Dice dice(1);
  const std::string text = expectExact(product, dice, target, 3);
  EXPECT_THAT(text, HasSubstr("matmul"));
}

TEST_P(Schedules, MatmulByCompressedWeights) {
  forEachSeed(6, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const int64_t block = dice.pick({16, 32}), k = dice.pick({320, 323}),
                    n = dice.pick({100, 128});
      const Tensor x = input(b, {drawer.draw(1, dice.pick({3, 12})), k});
      if (dice.oneIn(3)) {
        std::vector<double> values(k * n);
        for (double& value : values) value = static_cast<double>(dice.between(-99, 99)) / 999;
        const Tensor halves =
            b.constant(arrayOf(dice.pick({DType::F16, DType::BF16}), {k, n}, values));
        return std::vector{b.tensor(b.add(Matmul{DType::F32}, {x.value(), halves.value()}))};
      }
      const DType type = dice.pick({DType::I2, DType::U2, DType::I4, DType::U4, DType::U8});
      const Tensor codes = b.constant(drawCodes(dice, type, {n, k}));
      const Tensor zeros = b.constant(drawCodes(dice, type, {n, k / block + 1}));
      const Tensor scales = weights(b, dice, {n, k / block + 1}, 0.001);
      const Tensor decoded = b.map({k, n}, [&](const Point& at) {
        const Point group{at[1], floorDiv(at[0], block)};
        return (cast(codes({at[1], at[0]}), DType::F32) - cast(zeros(group), DType::F32)) *
               scales(group);
      });
      return std::vector{matmul(x, decoded)};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, RoundingToCodes) {
  std::vector<double> steps{NAN, INFINITY, -INFINITY, 1e30, -1e30, -0.0, 0.49999997};
  for (int quarter = -1100; quarter <= 1100; ++quarter) steps.push_back(quarter / 4.0);
  const Array x = arrayOf(DType::F32, {std::ssize(steps)}, steps);
  forEachSeed(3, [&](Dice& dice, int /*level*/) {
    const DType type = dice.pick({DType::I8, DType::U8});
    const Array given = drawCodes(dice, type, {});
    const Module module = moduleOf([&](Builder& b) {
      const Tensor real = input(b, x.type().shape), runTime = input(b, {}, type);
      const Scalar zero = dice.oneIn(2) ? runTime({}) : Scalar::constant(type, given.at(0));
      std::vector<Tensor> results;
      for (const DType wanted : {type, DType::I16, DType::F32}) {
        results.push_back(b.map(real.shape(), [&](const Point& at) {
          const Scalar whole = apply(Arithmetic::Round, real(at));
          const Scalar code = castToQuantized(whole + cast(zero, DType::F32), type);
          return wanted == type ? code : cast(code, wanted) - cast(zero, wanted);
        }));
      }
      return results;
    });
    const std::vector inputs{x, given};
    EXPECT_EQ(compile(module, target()).run(inputs), interpret(module, inputs));
  });
}

}  // namespace
}  // namespace onnx2so::test
