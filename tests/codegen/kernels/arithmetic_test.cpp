// Generated code must follow "ir/expr/number.h" as folding does, in vectors and in their tails.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/error.h"
#include "ir/interpreter/interpreter.h"
#include "tests/codegen/kernels/harness.h"

namespace onnx2so::test {
namespace {

using namespace ir;

constexpr DType kTypes[] = {DType::Bool, DType::I8,  DType::I16, DType::I32, DType::I64,
                            DType::U8,   DType::U16, DType::U32, DType::U64, DType::F16,
                            DType::BF16, DType::F32, DType::F64, DType::I4,  DType::U2};
constexpr DType kSmallFloats[] = {DType::F4E2M1, DType::F8E4M3FN,   DType::F8E4M3FNUZ,
                                  DType::F8E5M2, DType::F8E5M2FNUZ, DType::F8E8M0,
                                  DType::F16,    DType::BF16};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Number> edgesOf(DType type) {
  std::vector<Number> edges{Number::lowest(type), Number::highest(type)};
  for (const double value : {0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 7.0, -7.0, 8.0, 31.0, 64.0,
                             300.0, 65520.0, 1e-7, 3e9, -1e19, std::nan("")}) {
    edges.push_back(Number::ofReal(type, value));
  }
  return edges;
}

/// Every pair of edge values, and one more so that no vector width divides the count.
std::vector<Array> pairsOf(DType type) {
  std::vector<Number> left{Number{}}, right{Number{}};
  for (const Number a : edgesOf(type)) {
    for (const Number b : edgesOf(type)) {
      left.push_back(a);
      right.push_back(b);
    }
  }
  return {Array::ofNumbers(type, {std::ssize(left)}, left),
          Array::ofNumbers(type, {std::ssize(right)}, right)};
}

class EachType : public testing::TestWithParam<DType> {};

TEST_P(EachType, FollowsTheRules) {
  const DType type = GetParam();
  const std::vector<Array> inputs = pairsOf(type);
  std::vector<std::string> names;
  std::vector<bool> isExact;
  const Module module = moduleOf([&](Builder& b) {
    const Tensor x = input(b, {inputs[0].count()}, type), y = input(b, x.shape(), type);
    std::vector<Tensor> results;
    for (auto op = Arithmetic::Neg; op <= Arithmetic::Le;
         op = static_cast<Arithmetic>(static_cast<int>(op) + 1)) {
      if (!accepts(op, type)) continue;
      results.push_back(arityOf(op) == 1 ? apply(op, x) : apply(op, x, y));
      names.emplace_back(nameOf(op));
      isExact.push_back((op < Arithmetic::Exp || op > Arithmetic::Cos) && op != Arithmetic::Pow);
    }
    for (const DType to : kTypes) {
      results.push_back(cast(x, to));
      names.emplace_back(nameOf(to));
      isExact.push_back(true);
    }
    return results;
  });
  const std::vector<Array> expected = interpret(module, inputs);
  for (const Machine& machine : {machines()[0], machines()[1]}) {
    const std::vector<Array> actual = compile(module, machine.target).run(inputs);
    for (size_t k = 0; k < names.size(); ++k) {
      EXPECT_TRUE(areClose(actual[k], expected[k], {0, isExact[k] ? 0 : 3e-7}))
          << names[k] << " on " << machine.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Of, EachType, testing::ValuesIn(kTypes),
                         [](const auto& info) { return std::string(nameOf(info.param)); });

/// Floats whose bit patterns are `step` apart, over all of them.
Array everyFloat(uint64_t step) {
  std::vector<double> values;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += step) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  return floats(values);
}

Array applyCompiled(const Machine& machine, const Array& values,
                    const std::function<Tensor(Tensor)>& function) {
  const Module module = moduleOf([&](Builder& b) {
    return std::vector{function(input(b, {values.count()}, values.element()))};
  });
  return compile(module, machine.target).run(std::span(&values, 1))[0];
}

TEST(SmallFloats, RoundAsTheReferenceDoes) {
  // The step is a multiple of neither format's spacing, and 4,096 of it land on ties.
  for (const Array& values : {everyFloat(20011), everyFloat(4096 * 5)}) {
    for (const DType type : kSmallFloats) {
      const Array actual = applyCompiled(machines()[0], values,
                                         [&](Tensor x) { return cast(cast(x, type), DType::F32); });
      std::vector<double> expected = valuesOf(values);
      for (double& value : expected) value = Number::ofReal(type, value).real();
      EXPECT_TRUE(areClose(actual, floats(expected), {0, 0})) << nameOf(type);
    }
  }
}

TEST(SmallFloats, KeepTheirBitsAndDecodeAsTheReferenceDoes) {
  for (const DType type : kSmallFloats) {
    const DType bits = type == DType::F4E2M1 ? DType::U4
                       : byteSize(type) == 1 ? DType::U8
                                             : DType::U16;
    std::vector<Number> patterns;
    for (int code = 0; code < 1 << bitWidth(type); ++code) patterns.push_back({code});
    const Array codes = Array::ofNumbers(bits, {std::ssize(patterns)}, patterns);
    const Module module = moduleOf([&](Builder& b) {
      const Tensor x = input(b, {codes.count()}, bits);
      const Tensor y = b.map(x.shape(), [&](const Point& at) { return bitcast(x(at), type); });
      return std::vector{y, cast(y, DType::F32)};
    });
    const std::vector<Array> actual = compile(module, machines()[0].target).run({&codes, 1});
    EXPECT_TRUE(std::ranges::equal(actual[0].bytes(), codes.bytes())) << nameOf(type);
    EXPECT_TRUE(areClose(actual, interpret(module, {&codes, 1}), {0, 0})) << nameOf(type);
  }
}

TEST(SmallFloats, RoundADoubleOnce) {
  // Both lie just off a tie of F16, and on it once they are floats.
  const Array values = arrayOf(DType::F64, {2}, {1 + 0x1p-11 + 0x1p-40, -1 - 0x3p-11 + 0x1p-40});
  const Array actual =
      applyCompiled(machines()[0], values, [](Tensor x) { return cast(x, DType::F16); });
  EXPECT_EQ(valuesOf(actual), (std::vector{1 + 0x1p-10, -1 - 0x1p-10}));
}

/// How many units in the last place `actual` is from `exact`.
double ulpsOff(double actual, double exact) {
  const double rounded = static_cast<float>(exact);
  if (!std::isfinite(rounded) || !std::isfinite(actual)) {
    return actual == rounded || (std::isnan(actual) && std::isnan(exact)) ? 0 : kInfinity;
  }
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

TEST(VectorMath, IsWithinTwoUnitsInTheLastPlaceOfLibm) {
  const std::pair<Arithmetic, double (*)(double)> functions[] = {
      {Arithmetic::Exp, std::exp}, {Arithmetic::Log, std::log}, {Arithmetic::Tanh, std::tanh},
      {Arithmetic::Erf, std::erf}, {Arithmetic::Sin, std::sin}, {Arithmetic::Cos, std::cos}};
  const Array values = everyFloat(2003);
  for (const Machine& machine : {machines()[0], machines()[1]}) {
    for (const auto& [op, libm] : functions) {
      const Array actual = applyCompiled(machine, values, [&](Tensor x) { return apply(op, x); });
      std::pair<double, double> worst;
      for (int64_t k = 0; k < values.count(); ++k) {
        const double x = values.at(k).real(), y = actual.at(k).real(), exact = libm(x);
        const bool isFlushed = op == Arithmetic::Exp && exact < 0x1p-125 && y == 0;
        worst = std::max(worst, {isFlushed ? 0 : ulpsOff(y, exact), x});
      }
      EXPECT_LE(worst.first, 2) << nameOf(op) << "(" << worst.second << ") on " << machine.name;
    }
  }
}

TEST(VectorMath, OnePlusErfIsAsCloseAsItsTermsWouldBe) {
  const Array values = everyFloat(2003);
  for (const Machine& machine : {machines()[0], machines()[1]}) {
    const Array actual = applyCompiled(
        machine, values, [](Tensor x) { return scalarLike(x, 1) + apply(Arithmetic::Erf, x); });
    double worst = 0;
    for (int64_t k = 0; k < values.count(); ++k) {
      const double x = values.at(k).real(), y = actual.at(k).real();
      ASSERT_EQ(std::isnan(y), std::isnan(x)) << x;
      ASSERT_TRUE(!(std::abs(x) >= 4) || y == (x < 0 ? 0 : 2)) << x;
      worst = std::max(worst, std::abs(y - std::erfc(-x)));
    }
    EXPECT_LE(worst, 0x3p-24) << machine.name;
  }
}

TEST(CheckedIndex, OutOfRangeFailsTheRunAndNoMore) {
  const Module module = moduleOf([](Builder& b) {
    const Tensor table = input(b, {3}), which = input(b, {11}, DType::I64);
    return std::vector{
        b.map({11}, [&](const Point& at) { return table({Index::checked(which(at), 3)}); })};
  });
  const CompiledModule compiled = compile(module, hostTarget());
  const auto lookUp = [&](int place, double index) {
    std::vector<double> indices(11);
    indices[place] = index;
    const std::vector inputs{floats({10, 20, 30}), arrayOf(DType::I64, {11}, indices)};
    return compiled.run(inputs)[0].at(place).real();
  };
  for (const int place : {2, 10}) {
    EXPECT_THROW(lookUp(place, 3), CompileError);
    EXPECT_THROW(lookUp(place, -1), CompileError);
    EXPECT_EQ(lookUp(place, 2), 30);
  }
}

}  // namespace
}  // namespace onnx2so::test
