#include "codegen/compile_engine.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <sstream>

#include "codegen/llvm/cpu.h"
#include "tests/codegen/kernels/harness.h"
#include "tests/support/ir_text.h"

namespace onnx2so::test {
namespace {

using namespace ir;
using codegen::CompileEngine;

std::vector<std::string> lowerAll(CompileEngine& engine, const Module& module) {
  std::vector<std::string> names;
  forEachOperation(module.main->body, [&](const Operation& op) {
    if (const auto* call = op.as<Call>()) names.push_back(engine.lower(*call->callee).name);
  });
  return names;
}

Module denseLayers(const std::vector<int64_t>& widths) {
  Dice dice(1);
  return moduleOf([&](Builder& b) {
    Tensor x = input(b, {96, 256});
    for (const int64_t width : widths) {
      x = matmul(x, weights(b, dice, {x.dim(1), width}));
      x = apply(Arithmetic::Max, x + weights(b, dice, {width}), scalarLike(x, 0));
    }
    return std::vector{x};
  });
}

TEST(CompileEngine, SharesAKernelAmongLayersOfOneShape) {
  CompileEngine engine(hostTarget());
  EXPECT_THAT(lowerAll(engine, optimized(denseLayers({256, 256, 256, 64}), 3)),
              testing::ElementsAre("matmul_0", "matmul_0", "matmul_0", "matmul_1"));
}

TEST(CompileEngine, KeepsTheExponentialsOfASoftmaxRow) {
  const Module softmax = moduleOf([](Builder& b) {
    const Tensor e = apply(Arithmetic::Exp, input(b, {5, 96}));
    return std::vector{e / reduce(Arithmetic::Add, e, {1}, KeepDims::Yes)};
  });
  const std::vector<FunctionPtr> functions = optimized(softmax, 3).functions();
  ASSERT_EQ(functions.size(), 2);
  EXPECT_EQ(CompileEngine(hostTarget()).lower(*functions[0]).variants.at(0).scratchBytes, 96 * 4);
}

TEST(CompileEngine, RefusesAnUnknownCpu) {
  EXPECT_THAT([] { codegen::targetForCpu(Architecture::X86_64, "neoverse-n1"); },
              failsWith("'neoverse-n1' is not a CPU of x86_64"));
  EXPECT_THAT([] { codegen::targetForCpu(Architecture::X86_64, "pentium4"); },
              failsWith("pentium4"));
}

TEST(CompileEngine, MultipliesBytesInPairsWithoutVnni) {
  const Module product = moduleOf([](Builder& b) {
    const Tensor x = cast(input(b, {24, 64}, DType::U8), DType::I32);
    return std::vector{matmul(x, cast(input(b, {64, 64}, DType::I8), DType::I32))};
  });
  for (const auto& [cpu, vector] : {std::pair("haswell", "%ymm"), std::pair("skx", "%zmm")}) {
    const Target target = codegen::targetForCpu(Architecture::X86_64, cpu);
    CompileEngine engine(target);
    lowerAll(engine, optimized(product, 3, target));
    const std::string assembly =
        fmt::to_string(fmt::join(engine.emit(codegen::CodeFormat::Assembly), ""));
    EXPECT_THAT(assembly, testing::HasSubstr(fmt::format("vpmaddubsw\t{}", vector)));
  }
}

struct InstructionSet {
  Architecture architecture;
  std::string cpu;
  /// What the multiply-adds of the inner loop hold, and how many there are.
  std::string instruction, vectorRegister;
  int count;
  std::string stackPointer;
};

class InnerLoop : public testing::TestWithParam<InstructionSet> {};

TEST_P(InnerLoop, IsFullWidthMultiplyAddsWithNoSpills) {
  const InstructionSet& set = GetParam();
  const Target target = codegen::targetForCpu(set.architecture, set.cpu);
  CompileEngine engine(target);
  lowerAll(engine, optimized(denseLayers({256}), 3, target));
  std::istringstream assembly(engine.emit(codegen::CodeFormat::Assembly).at(0));

  // By basic block: how many such instructions it has, and whether it touches the stack.
  std::vector<std::pair<int, bool>> blocks(1);
  for (std::string line; std::getline(assembly, line);) {
    const auto has = [&](const std::string& text) { return line.find(text) != std::string::npos; };
    if (line.starts_with(".LBB") || line.starts_with("\tj") || line.starts_with("\tb.")) {
      blocks.emplace_back();
    }
    blocks.back().first += has(set.instruction) && has(set.vectorRegister) ? 1 : 0;
    blocks.back().second |= has(set.stackPointer);
  }
  EXPECT_EQ(std::ranges::max(blocks), std::pair(set.count, false));
}

INSTANTIATE_TEST_SUITE_P(
    On, InnerLoop,
    testing::Values(InstructionSet{Architecture::X86_64, "haswell", "vfmadd", "%ymm", 48, "%rsp"},
                    InstructionSet{Architecture::X86_64, "znver3", "vfmadd", "%ymm", 48, "%rsp"},
                    InstructionSet{Architecture::X86_64, "skx", "vfmadd", "%zmm", 96, "%rsp"},
                    InstructionSet{Architecture::X86_64, "znver4", "vfmadd", "%zmm", 96, "%rsp"},
                    InstructionSet{Architecture::AArch64, "generic", "fmla", ".4s", 96, "[sp"},
                    InstructionSet{Architecture::AArch64, "grace", "fmla", ".4s", 96, "[sp"}),
    [](const auto& info) { return info.param.cpu; });

}  // namespace
}  // namespace onnx2so::test
