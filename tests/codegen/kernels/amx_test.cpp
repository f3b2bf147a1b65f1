// The machine code for AMX runs on the host, with a model of the tile instructions if it lacks
// them.

#if defined(__x86_64__)

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include "codegen/library/cpu_choice.h"
#include "codegen/library/cpu_requirements.h"
#include "codegen/llvm/cpu.h"
#include "ir/interpreter/interpreter.h"
#include "tests/codegen/kernels/amx_model.h"
#include "tests/codegen/kernels/harness.h"

namespace onnx2so::test {
namespace {

using namespace ir;
using enum DType;

/// The host, with the registers and the instructions of a choice's CPUs.
std::vector<Target> hostWithAmxAndWithout() {
  std::vector<Target> targets = codegen::CpuChoice(Architecture::X86_64, "sapphirerapids").targets;
  for (Target& target : targets) {
    target.cpu = hostTarget().cpu;
    target.features = hostTarget().features + ",+amx-tile,+amx-bf16,+amx-int8" +
                      (target.features.empty() ? "" : "," + target.features);
    target.caches.l2 = 65536;
  }
  return targets;
}

class Amx : public testing::Test {
 protected:
  /// The library is made to believe that the CPU has AMX, and if `isPermitted`, that Linux agrees.
  void check(const Module& module, const std::vector<Sizes>& sizes, bool isPermitted = true) {
    const std::vector<Target> targets = hostWithAmxAndWithout();
    const Module planned = optimized(module, 3, targets.front());
    const std::filesystem::path path = folder_ / (std::to_string(++libraries_) + ".so");
    codegen::writeLibrary(std::array{entryOf(planned)}, {targets}, path);
    std::string bytes = (std::stringstream() << std::ifstream(path).rdbuf()).str();
    for (const auto& [name, word, bits, opcodes] : codegen::requiredFeatures(targets.front())) {
      if (!name.starts_with("amx") ||
          (word == runtime::FeatureWord::TilePermission && !isPermitted))
        continue;
      const std::string record = std::string(reinterpret_cast<const char*>(&bits), sizeof bits) +
                                 std::string(reinterpret_cast<const char*>(&word), sizeof word);
      for (size_t at = 0; (at = bytes.find(record + std::string(4, 0), at)) != bytes.npos; ++at)
        bytes.replace(at, sizeof bits, sizeof bits, 0);
    }
    std::ofstream(path) << bytes;

    const std::shared_ptr<void> handle(dlopen(path.c_str(), RTLD_NOW), dlclose);
    CompiledModule compiled(
        planned, *reinterpret_cast<onnx2so_entry_fn>(dlsym(handle.get(), "model_entry"))());
    compiled.setThreads(1);
    for (const Sizes& size : sizes) {
      const std::vector<Array> inputs = randomInputs(module, 1, size);
      EXPECT_TRUE(areClose(compiled.run(inputs), interpret(module, inputs), {}));
      EXPECT_FALSE(AmxModel::isConfigured());
    }
  }

  static bool hasRunOnTiles() {
    return AmxModel::multiplications() > 0 || codegen::hasFeatures(hostTarget(), "+amx-tile");
  }

  /// Values that bfloat16 holds, so that only the order of a sum differs from the interpreter's.
  Tensor shortWeights(Builder& builder, const Shape& shape, DType type) {
    std::vector<double> values(product(shape).value());
    for (double& value : values)
      value = static_cast<double>(dice_.between(-127, 127)) / (isFloat(type) ? 1024 : 1);
    return builder.constant(arrayOf(type, *staticDims(shape), values));
  }

  static Tensor converted(Tensor x, std::initializer_list<DType> types) {
    return x.builder().map(x.shape(), [&](const Point& point) {
      Scalar value = x(point);
      for (const DType type : types) value = cast(value, type);
      return value;
    });
  }

  Module dense(DType type, Index rows, int64_t depth, int64_t columns) {
    return moduleOf([&](Builder& b) {
      b.setPrecision(Precision::BF16);
      const Tensor x = input(b, {rows, depth}, type);
      const Tensor w = shortWeights(b, {depth, columns}, type == U8 ? I8 : F32);
      if (type == U8) return std::vector{matmul(converted(x, {I32}), converted(w, {I32}))};
      return std::vector{matmul(converted(x, {BF16, F32}), w)};
    });
  }

  const Index n_ = Index::symbol("n");

 private:
  AmxModel model_;
  ScratchFolder folder_;
  Dice dice_{1};
  int libraries_ = 0;
};

TEST_F(Amx, MultipliesBfloat16) {
  check(dense(F32, n_, 96, 80), {{{"n", 1}}, {{"n", 8}}, {{"n", 33}}, {{"n", 300}}});
  check(dense(F32, 70, 70, 37), {{}});
  check(dense(F32, 500, 512, 100), {{}});
  EXPECT_TRUE(hasRunOnTiles());
}

TEST_F(Amx, MultipliesBytes) {
  check(dense(U8, n_, 192, 48), {{{"n", 2}}, {{"n", 9}}, {{"n", 211}}});
  check(dense(U8, 45, 50, 16), {{}});
  EXPECT_TRUE(hasRunOnTiles());
}

TEST_F(Amx, ConvolvesWithPadding) {
  const Module module = moduleOf([&](Builder& b) {
    b.setPrecision(Precision::BF16);
    const Tensor x = converted(input(b, {2, 24, n_, 9}), {BF16, F32});
    return std::vector{
        conv(x, shortWeights(b, {40, 24, 3, 3}, F32), {{1, 1, 1, 1}, {2, 1, 1, 0}}, 1)};
  });
  check(module, {{{"n", 1}}, {{"n", 11}}});
  EXPECT_TRUE(hasRunOnTiles());
}

TEST_F(Amx, ALibraryRunsWhereTheTileRegistersAreRefused) {
  check(dense(F32, 40, 64, 64), {{}}, /*isPermitted=*/false);
  check(dense(U8, 40, 64, 64), {{}}, /*isPermitted=*/false);
  EXPECT_EQ(AmxModel::multiplications(), 0);
}

}  // namespace
}  // namespace onnx2so::test

#endif
