// A row of the table is all that the passes and the GEMM need to use an instruction.

#include <gmock/gmock.h>

#include "codegen/compile_engine.h"
#include "codegen/cpu/gemm/plan.h"
#include "codegen/llvm/cpu.h"
#include "tests/codegen/kernels/harness.h"

namespace onnx2so::test {
namespace {

using namespace ir;
using codegen::GemmProblem;
using testing::HasSubstr;
using testing::StartsWith;
using enum DType;

std::string plansOf(const Module& module, const Target& target) {
  const Module planned = optimized(module, 3, target);
  codegen::CompileEngine engine(target);
  std::string plans;
  forEachOperation(planned.main->body, [&](const Operation& op) {
    if (!op.is<Call>()) return;
    for (const auto& variant : engine.lower(op).variants) plans += variant.plan + "\n";
  });
  return plans;
}

TEST(Instructions, TheFastestThatTheCpuHasIsChosen) {
  const auto chosen = [](Architecture architecture, const char* cpu, DType left, DType right) {
    return codegen::targetForCpu(architecture, cpu).instructionFor({left, right, I32, 64}).name;
  };
  EXPECT_EQ(chosen(Architecture::X86_64, "haswell", I16, I16), "pmaddwd");
  EXPECT_EQ(chosen(Architecture::X86_64, "alderlake", I16, I16), "vpdpwssd");
  EXPECT_EQ(chosen(Architecture::X86_64, "znver4", I16, I16), "vpdpwssd");
  EXPECT_EQ(chosen(Architecture::X86_64, "haswell", U8, I8), "pmaddubsw");
  EXPECT_EQ(chosen(Architecture::X86_64, "cascadelake", U8, I8), "vpdpbusd");
  EXPECT_EQ(chosen(Architecture::AArch64, "neoverse-n1", I8, I8), "sdot");
  EXPECT_EQ(chosen(Architecture::AArch64, "neoverse-v1", I8, I8), "smmla");
}

TEST(Instructions, OneThatRoundsNeedsTheOperationsLeave) {
  const auto chosen = [](Precision precision) {
    return fastestOf(gpuInstructions(), {F32, F32, F32, 64, precision}).name;
  };
  EXPECT_EQ(chosen(Precision::F32), "3xtf32");
  EXPECT_EQ(chosen(Precision::Tf32), "tf32");
}

TEST(Instructions, ANewRowForTilesOfBfloat16IsUsed) {
  for (const Instruction::Tile tile : {Instruction::Tile{1, 0, 2}, {2, 2, 4}, {2, 4, 8}}) {
    const Instruction row{"invented", BF16, BF16, F32, tile, 4, Instruction::Method::Fused};
    Target target = hostTarget();
    target.instructions.push_back(&row);
    Dice dice(1);
    const Module module = moduleOf([&](Builder& b) {
      const Tensor x = input(b, {Index::symbol("n"), 40}, BF16);
      std::vector<double> values(size_t{40} * 37);
      for (double& value : values) value = static_cast<double>(dice.between(-99, 99)) / 64;
      const Tensor w = b.constant(arrayOf(BF16, {40, 37}, values));
      return std::vector{b.tensor(b.add(Matmul{.accumulator = F32}, {x.value(), w.value()}))};
    });
    EXPECT_THAT(plansOf(module, target), HasSubstr("invented tile"));
    EXPECT_TRUE(matchesReference(module, target, 3, {{{"n", 1}}, {{"n", 13}}}));
  }
}

TEST(GemmPlans, FollowTheCachesOfTheTarget) {
  Target target = codegen::targetForCpu(Architecture::X86_64, "haswell");
  const GemmProblem problem{.instruction = &target.instructionFor({F32, F32, F32, 256}),
                            .input = F32,
                            .accumulator = F32,
                            .batch = 1,
                            .rows = 4096,
                            .columns = 256,
                            .taps = 1,
                            .depth = 256,
                            .columnsSharingInput = 256,
                            .weights = GemmProblem::Weights::Packed,
                            .weightBytes = int64_t{256} * 256 * 4};
  EXPECT_THAT(describe(planGemm(problem, target)), StartsWith("vfmadd tile 6 x 16"));
  EXPECT_FALSE(planGemm(problem, target).weightsFitL2);
  target.caches.l2 = int64_t{1} << 20;
  EXPECT_TRUE(planGemm(problem, target).weightsFitL2);
}

}  // namespace
}  // namespace onnx2so::test
