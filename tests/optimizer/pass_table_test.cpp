#include "optimizer/pass_table.h"

#include "ir/interpreter/interpreter.h"
#include "ir/verifier.h"
#include "optimizer/passes.h"
#include "tests/support/arrays.h"
#include "tests/support/dice.h"
#include "tests/support/ir_text.h"
#include "tests/support/random_program.h"

namespace onnx2so::transform {
namespace {

TEST(PassTable, HasEveryPassOfThePipeline) {
  EXPECT_THAT(passNames(), testing::IsSupersetOf(pipeline().names()));
  EXPECT_FALSE(findPass("Sequential").has_value());
}

ir::Module afterRandomPasses(ir::Module module, int seed) {
  std::vector<std::string> names = passNames();
  std::erase(names, "DebugPrint");
  std::erase(names, "PlanMemory");
  test::Dice dice(seed);
  for (int step = 0; step < 8; ++step) {
    const std::string name = dice.pick(names);
    module = findPass(name).value()(module, {.level = seed % 4});
    EXPECT_EQ(findFault(module), std::nullopt) << "seed " << seed << ", after " << name;
  }
  return module;
}

TEST(PassTable, PassesInAnyOrderKeepTheValuesAndThePipelineTakesTheResult) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    const ir::Module program = test::randomProgram(seed);
    const ir::Module module = pipeline()(afterRandomPasses(program, seed), {.level = seed / 4 % 4});
    ASSERT_EQ(findFault(module), std::nullopt) << "seed " << seed;
    const std::vector<ir::Array> inputs = test::randomInputs(program, seed);
    EXPECT_TRUE(test::areClose(interpret(module, inputs), interpret(program, inputs))) << seed;
  }
}

TEST(PassTable, PassesKeepTheValuesWhereOnlyARunKnowsTheCallee) {
  int refused = 0;
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    const ir::Module program = test::randomHigherOrderProgram(seed, 5);
    const ir::Module module = afterRandomPasses(program, seed);
    for (int round = 0; round < 2; ++round) {
      const std::vector<ir::Array> inputs = test::randomInputs(program, 2 * seed + round);
      EXPECT_TRUE(test::areClose(interpret(module, inputs), interpret(program, inputs))) << seed;
    }
    try {
      pipeline()(program, {.level = seed % 4});
    } catch (const CompileError& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("cannot be compiled: only a run can tell"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 15);
}

}  // namespace
}  // namespace onnx2so::transform
