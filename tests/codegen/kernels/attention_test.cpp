#include <algorithm>
#include <limits>

#include "ir/text/print.h"
#include "tests/codegen/kernels/schedules.h"

namespace onnx2so::test {
namespace {

using namespace ir;
using Elements = std::span<const Scalar>;

/// [batch, heads, positions, size], from the order of a projection or as it is.
Tensor heads(Builder& b, Dice& dice, const Shape& shape) {
  if (dice.oneIn(2)) return input(b, shape);
  return transpose(input(b, {shape[0], shape[2], shape[1], shape[3]}), {0, 2, 1, 3});
}

/// Each head serves `copies` heads of queries.
Tensor repeated(Tensor x, int64_t copies) {
  return view(x, {x.dim(0), x.dim(1) * copies, x.dim(2), x.dim(3)}, [&](Point at) {
    at[1] = floorDiv(at[1], copies);
    return at;
  });
}

/// Every third row is masked wholly, by a large number or by an infinity.
Tensor masked(Tensor scores, Dice& dice) {
  if (dice.oneIn(4)) return scores;
  const double low = dice.oneIn(2) ? -1e30 : -std::numeric_limits<double>::infinity();
  const Tensor noise = input(scores.builder(), {scores.dim(0), 1, scores.dim(2), scores.dim(3)});
  const Tensor mask = scores.builder().map(noise.shape(), [&](const Point& at) {
    const Scalar isOpen = nonNegative(1 - mod(at[2], 3)) & nonNegative(at[2] + 2 - mod(at[3], 7));
    return select(isOpen, noise(at), Scalar::real(DType::F32, low));
  });
  return scores + mask;
}

Tensor softmax(Tensor scores, Dice& dice) {
  const Tensor top = reduce(Arithmetic::Max, scores, {3}, KeepDims::Yes);
  const Tensor e = apply(Arithmetic::Exp, scores - top);
  const Tensor weights = e / reduce(Arithmetic::Add, e, {3}, KeepDims::Yes);
  if (dice.oneIn(2)) return weights;
  return elementwise({weights}, [](Elements w) {
    return select(equal(w[0], w[0]), w[0], Scalar::real(DType::F32, 0));
  });
}

TEST_P(Schedules, Attention) {
  forEachSeed(8, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Index batch = drawer.draw(1, 2), rows = drawer.draw(1, dice.pick({3, 20, 70}));
      const Index keys = drawer.draw(2, dice.pick({9, 70, 200}));
      const int64_t depth = dice.pick({2, 16, 21, 32}), copies = dice.pick({1, 1, 3});
      const Tensor q = heads(b, dice, {batch, 2 * copies, rows, depth});
      const Tensor k = repeated(heads(b, dice, {batch, 2, keys, depth}), copies);
      const Tensor v = repeated(heads(b, dice, {batch, 2, keys, dice.pick({5, 32, 80})}), copies);
      const Tensor half = scalarLike(q, 0.5), turned = transpose(k, {0, 1, 3, 2});
      const Tensor scores =
          dice.oneIn(2) ? matmul(q * half, turned * half) : matmul(q, turned) * half;
      const Tensor y = matmul(softmax(masked(scores, dice), dice), v);
      return std::vector{dice.oneIn(2) ? y : transpose(y, {0, 2, 1, 3})};
    });
    const auto matmulsIn = [](const FunctionPtr& function) {
      return std::ranges::count_if(function->body.operations,
                                   [](const auto& op) { return op->template is<Matmul>(); });
    };
    EXPECT_EQ(std::ranges::count(optimized(module, 2, target()).functions(), 2, matmulsIn), 1)
        << toString(module);
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, AttentionOfFewQueries) {
  forEachSeed(6, [](Dice& dice, int level) {
    SizeDrawer drawer(dice);
    const Module module = moduleOf([&](Builder& b) {
      const Index batch = drawer.draw(1, 2), keys = drawer.draw(2, dice.pick({50, 400}));
      const int64_t depth = dice.pick({8, 21, 64}), copies = dice.pick({1, 2, 7, 10});
      const int64_t groups = dice.between(1, 6);
      const Tensor q = heads(b, dice, {batch, groups * copies, drawer.draw(1, 3), depth});
      const Shape cache{batch, groups, keys, depth};
      const Tensor turned = dice.oneIn(4) ? input(b, {batch, groups, depth, keys})
                                          : transpose(heads(b, dice, cache), {0, 1, 3, 2});
      const Tensor weights = softmax(masked(matmul(q, repeated(turned, copies)), dice), dice);
      return std::vector{matmul(weights, repeated(heads(b, dice, cache), copies))};
    });
    EXPECT_TRUE(matchesReference(module, target(), level, drawer.sizes()));
  });
}

TEST_P(Schedules, AttentionToNothing) {
  const Module module = moduleOf([](Builder& b) {
    Dice dice(1);
    const Index rows = Index::symbol("rows"), keys = Index::symbol("keys");
    const Tensor q = input(b, {1, 2, rows, 8});
    const Tensor weights = softmax(matmul(q, input(b, {1, 2, 8, keys})), dice);
    return std::vector{matmul(weights, input(b, {1, 2, keys, 8}))};
  });
  const std::vector<Sizes> sizes{{{"rows", 9}, {"keys", 0}},
                                 {{"rows", 1}, {"keys", 0}},
                                 {{"rows", 0}, {"keys", 4}},
                                 {{"rows", 5}, {"keys", 1}}};
  EXPECT_TRUE(matchesReference(module, target(), 3, sizes));
}

}  // namespace
}  // namespace onnx2so::test
