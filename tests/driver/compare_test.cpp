#include "driver/tensors/compare.h"

#include <gtest/gtest.h>

#include <cmath>

namespace onnx2so::driver {
namespace {

using ir::DType;

ir::Array arrayOf(DType element, const std::vector<int64_t>& dims,
                  const std::vector<double>& values) {
  std::vector<ir::Number> numbers;
  for (const double value : values) numbers.push_back(ir::Number::ofReal(element, value));
  return ir::Array::ofNumbers(element, dims, numbers);
}

bool agree(double found, double expected, DType element = DType::F32) {
  return compare(arrayOf(element, {}, {found}), arrayOf(element, {}, {expected}), {}).agrees();
}

TEST(Compare, JudgesAnElementByItsOwnMagnitude) {
  const Comparison result = compare(arrayOf(DType::F32, {2, 2}, {1000.01, 1, -1e9, 0.125}),
                                    arrayOf(DType::F32, {2, 2}, {1000, 1, -1e9, 0}), {});
  EXPECT_EQ(result.difference, "1 of 4 elements differ; the first, [1, 1], is 0.125 instead of 0");
}

TEST(Compare, GuessesTheTermsFromTheMedianAndNotThePeak) {
  const ir::Array expected = arrayOf(DType::F32, {4}, {-1e9, 1, 1, 0});
  const Tolerance guessing{.guessesTerms = true};
  EXPECT_TRUE(compare(arrayOf(DType::F32, {4}, {-1e9, 1, 1, 1e-3}), expected, guessing).agrees());
  EXPECT_FALSE(compare(arrayOf(DType::F32, {4}, {-1e9, 1, 1, 1e-2}), expected, guessing).agrees());
}

TEST(Compare, IntegersBeyondADoubleAreToldApart) {
  EXPECT_EQ(distance(DType::I64, {INT64_MAX}, {INT64_MAX - 1}), 1);
  EXPECT_EQ(distance(DType::U64, {-1}, {0}), 0x1p64);
}

TEST(Compare, AnInfinityExcusesNothingInItsRow) {
  EXPECT_EQ(compare(arrayOf(DType::F32, {2}, {-INFINITY, 1}),
                    arrayOf(DType::F32, {2}, {-INFINITY, 2}), {})
                .mismatches,
            1);
}

TEST(Compare, NanAndInfinityAgreeOnlyWithThemselves) {
  EXPECT_TRUE(agree(NAN, NAN));
  EXPECT_TRUE(agree(INFINITY, INFINITY));
  EXPECT_FALSE(agree(NAN, 1));
  EXPECT_FALSE(agree(1, NAN));
  EXPECT_FALSE(agree(1, INFINITY));
  EXPECT_FALSE(agree(-INFINITY, INFINITY));
}

TEST(Compare, TheToleranceFollowsTheType) {
  EXPECT_TRUE(agree(1.001, 1, DType::F16));
  EXPECT_FALSE(agree(1.001, 1, DType::F32));
  EXPECT_FALSE(agree(1e9 + 1, 1e9, DType::I64));
}

TEST(Compare, TypesAndShapesMustBeEqual) {
  EXPECT_EQ(compare(arrayOf(DType::F32, {1}, {1}), arrayOf(DType::F64, {}, {1}), {}).difference,
            "it is f32[1] instead of f64[]");
}

}  // namespace
}  // namespace onnx2so::driver
