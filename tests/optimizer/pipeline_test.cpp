#include "optimizer/passes.h"

#include "ir/definition.h"
#include "ir/interpreter/interpreter.h"
#include "ir/kernel/concat_parts.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ir/verifier.h"
#include "tests/support/arrays.h"
#include "tests/support/ir_text.h"
#include "tests/support/random_program.h"

namespace onnx2so::transform {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;

constexpr int kPrograms = 150;

void expectOnlyKernelsCompute(const ir::Module& module) {
  const std::unordered_set<ir::Value> movingNothing = concatsInPlace(*module.main);
  forEachOperation(module.main->body, [&](const ir::Operation& op) {
    EXPECT_FALSE(definitionOf(op) && !movingNothing.contains(&op)) << nameOf(op.attributes);
    const auto* call = op.as<ir::Call>();
    EXPECT_TRUE(call == nullptr || call->callee->isKernel);
  });
}

class AtLevel : public testing::TestWithParam<int> {};

TEST_P(AtLevel, RandomProgramsStayValidAndKeepTheirValues) {
  const auto verifyAfter = [](const std::string& pass, const ir::Module& module, double) {
    EXPECT_EQ(findFault(module), std::nullopt) << "after " << pass;
  };
  for (int round = 0; round < kPrograms && !HasFailure(); ++round) {
    const int seed = GetParam() * kPrograms + round;
    const ir::Module program = test::randomProgram(seed, 2 + seed % 12);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" +
                 toString(program, {.elideConstants = true}));
    const ir::Module optimized =
        pipeline()(program, {.level = GetParam(), .afterPass = verifyAfter});
    expectOnlyKernelsCompute(optimized);
    for (const test::Sizes& sizes : {test::Sizes{}, test::Sizes{{"n", seed % 2}}}) {
      const std::vector<ir::Array> inputs = test::randomInputs(program, seed + sizes.size(), sizes);
      EXPECT_TRUE(test::areClose(interpret(optimized, inputs), interpret(program, inputs)));
    }
    const std::string text = toString(optimized);
    EXPECT_EQ(toString(ir::parseModule(text)), text);
    EXPECT_EQ(toString(pipeline()(program, {.level = GetParam()})), text) << "is not reproducible";
  }
}

INSTANTIATE_TEST_SUITE_P(Pipeline, AtLevel, testing::Range(0, 4));

std::vector<std::string> passesRun(PassContext context) {
  std::vector<std::string> names;
  context.afterPass = [&](const std::string& name, const ir::Module&, double) {
    names.push_back(name);
  };
  pipeline()(test::randomProgram(1), context);
  return names;
}

TEST(Pipeline, TheLevelChoosesThePasses) {
  EXPECT_THAT(passesRun({.level = 0}),
              ElementsAre("InferType", "LowerReferences", "LambdaLift", "SetPrecision",
                          "CompressWeights", "GrowStateInPlace", "FuseOps", "PlanMemory"));
  EXPECT_THAT(passesRun({.level = 1}),
              AllOf(Contains("FoldConstant"), Not(Contains("AlterOpLayout"))));
  EXPECT_THAT(passesRun({.level = 2}), Contains("AlterOpLayout"));
}

TEST(Pipeline, OnlyOptionalPassesCanBeDisabled) {
  EXPECT_THAT(passesRun({.disabled = {"FoldConstant", "FuseOps"}}),
              AllOf(Not(Contains("FoldConstant")), Contains("FuseOps")));
}

TEST(Pipeline, EachMatmulKeepsAPrecisionOfItsOwn) {
  const ir::Module module = test::parse(R"(
    func @main(%x: f32[n, 8], %w: f32[8, 8]) {
      %a = matmul f32[n, 8] (%x, %w) precision bf16
      %b = matmul f32[n, 8] (%a, %w)
      return %b
    })");
  const auto precisionsAt = [&](ir::Precision asked) {
    std::vector<ir::Precision> found;
    for (const ir::FunctionPtr& function : pipeline()(module, {.precision = asked}).functions()) {
      for (const auto& op : function->body.operations)
        if (const auto* matmul = op->as<ir::Matmul>()) found.push_back(matmul->precision);
    }
    return found;
  };
  using enum ir::Precision;
  EXPECT_THAT(precisionsAt(F32), testing::UnorderedElementsAre(BF16, F32));
  EXPECT_THAT(precisionsAt(Tf32), testing::UnorderedElementsAre(BF16, Tf32));
}

TEST(Pipeline, AnyOnePassMayBeLeftOut) {
  for (const std::string& name : pipeline().optionalNames()) {
    for (int seed = 0; seed < 25; ++seed) {
      const ir::Module program = test::randomProgram(seed);
      const ir::Module optimized = pipeline()(program, {.disabled = {name}});
      ASSERT_EQ(findFault(optimized), std::nullopt) << "without " << name << ", seed " << seed;
      const std::vector<ir::Array> inputs = test::randomInputs(program, seed);
      ASSERT_TRUE(test::areClose(interpret(optimized, inputs), interpret(program, inputs)))
          << "without " << name << ", seed " << seed;
    }
  }
}

}  // namespace
}  // namespace onnx2so::transform
