#include "codegen/library/library.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "codegen/library/cpu_requirements.h"
#include "codegen/llvm/cpu.h"
#include "ir/interpreter/interpreter.h"
#include "tests/codegen/compiled_module.h"
#include "tests/support/arrays.h"
#include "tests/support/files.h"
#include "tests/support/ir_text.h"

namespace onnx2so::codegen {
namespace {

using ir::Architecture;
using ir::DType;
using test::arrayOf;
using test::CompiledModule;
using test::failsWith;
using test::floats;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;

ir::Module planned(std::string_view text, int level = 1) {
  return test::optimized(test::parse(text), level);
}

template <class T>
std::vector<T> itemsOf(const T* items, size_t count) {
  return {items, items + count};
}

auto countFiles(const test::ScratchFolder& folder) {
  return std::ranges::distance(std::filesystem::directory_iterator(folder.path()));
}

constexpr const char* kLookup = R"(
  symbol seq in [1, 512]
  func @main(%ids: i64[batch, seq] as "ids", %mask: f32[batch, seq] as "mask") {
    check batch <= 8, "the batch is too large"  from Reshape "/fold"
    %table = constant f32[3] [10.0, 20.0, 30.0]
    %found = map f32[batch, seq] (b, s) -> %table[checked(%ids[b, s], 3)]  from Gather "/embed"
    %y = map f32[batch, 2 * seq] (b, s) -> %found[b, s // 2] * %mask[b, s // 2]  from Mul "/keep"
    return %y as "y"
  })";

std::vector<ir::Array> lookupInputs(int64_t batch, int64_t seq, double id = 1) {
  return {arrayOf(DType::I64, {batch, seq}, std::vector<double>(batch * seq, id)),
          arrayOf(DType::F32, {batch, seq}, std::vector<double>(batch * seq, 0.5))};
}

TEST(Library, DescribesItsModel) {
  const CompiledModule library(planned(kLookup));
  const onnx2so_api& api = library.api();
  EXPECT_EQ(api.abi_version, ONNX2SO_ABI_VERSION);
  EXPECT_STREQ(api.name(), "model");
  EXPECT_STREQ(api.manifest(), "{}");
  ASSERT_EQ(api.input_count(), 2);
  EXPECT_EQ(api.input_info(2), nullptr);

  const onnx2so_tensor_info& ids = *api.input_info(0);
  EXPECT_STREQ(ids.name, "ids");
  EXPECT_EQ(ids.type, ONNX2SO_INT64);
  EXPECT_THAT(itemsOf(ids.shape, ids.rank), ElementsAre(-1, -1));
  EXPECT_THAT(itemsOf(ids.min_shape, 2), ElementsAre(0, 1));
  EXPECT_THAT(itemsOf(ids.max_shape, 2), ElementsAre(INT64_MAX, 512));
  const onnx2so_tensor_info& y = *api.output_info(0);
  EXPECT_STREQ(y.dim_names[0], "batch");
  EXPECT_STREQ(y.dim_names[1], "2 * seq");
  EXPECT_EQ(y.max_shape[1], 1024);
}

TEST(Library, RefusesBadInputsInTheModelsOwnNames) {
  const CompiledModule library(planned(kLookup, 0));
  const auto running = [&](std::vector<ir::Array> inputs) {
    return [&library, inputs = std::move(inputs)] { library.run(inputs); };
  };
  EXPECT_THAT(running(lookupInputs(1, 513)),
              failsWith("seq must be at most 512, but axis 1 of input 'ids' has size 513"));
  EXPECT_THAT(running({lookupInputs(1, 4)[0], lookupInputs(1, 5)[1]}),
              failsWith("axis 1 of input 'mask' must have size 4, but it has size 5: the model "
                        "calls it 'seq', like axis 1 of input 'ids'"));
  EXPECT_THAT(running(lookupInputs(9, 2)),
              failsWith("node '/fold' (Reshape): the batch is too large (batch = 9, seq = 2)"));
  EXPECT_THAT(running(lookupInputs(1, 2, 3)),
              failsWith("an index is out of range in node '/embed' (Gather)"));
  EXPECT_THAT(library.run(lookupInputs(1, 1)), ElementsAre(arrayOf(DType::F32, {1, 2}, {10, 10})));
  EXPECT_THAT(library.run(lookupInputs(0, 3)), ElementsAre(arrayOf(DType::F32, {0, 6}, {})));
}

TEST(Library, ShowsEachStepToAnObserver) {
  const CompiledModule library(planned(kLookup, 0));
  onnx2so_step_info unrun{.struct_size = sizeof unrun};
  ASSERT_EQ(library.api().step_info(library.context(), 0, &unrun), ONNX2SO_OK);
  EXPECT_EQ(unrun.bytes, -1);
  EXPECT_EQ(library.api().step_info(nullptr, library.api().step_count(), &unrun),
            ONNX2SO_ERROR_ARGUMENT);

  struct Log {
    const onnx2so_api& api;
    onnx2so_context* context;
    std::vector<std::string> nodes{};
    std::vector<std::vector<float>> results{};
  } log{library.api(), library.context()};
  const onnx2so_observer observer = [](void* data, size_t step) {
    auto& [api, context, nodes, results] = *static_cast<Log*>(data);
    onnx2so_step_info info{.struct_size = sizeof info};
    api.step_info(context, step, &info);
    EXPECT_EQ(info.kind, ONNX2SO_STEP_KERNEL);
    EXPECT_GT(info.bytes, 0);
    nodes.insert(nodes.end(), info.node_names, info.node_names + info.node_count);
    size_t bytes = 0;
    const void* result = api.step_result(context, 0, &bytes);
    results.push_back(itemsOf(static_cast<const float*>(result), bytes / sizeof(float)));
    EXPECT_EQ(api.step_result(context, 1, &bytes), nullptr);
  };
  library.api().observe(library.context(), observer, &log);
  library.run(lookupInputs(1, 1));
  EXPECT_THAT(log.nodes, ElementsAre("/embed", "/keep"));
  EXPECT_THAT(log.results, ElementsAre(ElementsAre(20), ElementsAre(10, 10)));
}

TEST(Library, CopiesAnOutputThatIsAnInputAConstantOrARepeat) {
  const CompiledModule library(planned(R"(
    func @main(%x: f32[n]) {
      %c = constant f32[2] [5.0, 6.0]
      %y = map f32[n] (i) -> -%x[i]
      return %x, %c, %y, %y
    })"));
  EXPECT_EQ(library.api().step_count(), 4);
  EXPECT_THAT(library.run({{floats({1, 2})}}),
              ElementsAre(floats({1, 2}), floats({5, 6}), floats({-1, -2}), floats({-1, -2})));
}

TEST(Library, ComputesEveryKindOfShape) {
  const CompiledModule library(planned(R"(
    func @main(%a: f32[m], %b: f32[n]) {
      %y = map f32[(m + 2) // 3, m % 4, min(m, n), max(m - n, 1), m * n + 2 * n]
          (i, j, k, l, o) -> 1.0
      return %y
    })"));
  const auto shapeFor = [&](size_t m, size_t n) {
    return library.run({{floats(std::vector(m, 0.0)), floats(std::vector(n, 0.0))}})[0].dims();
  };
  EXPECT_THAT(shapeFor(7, 2), ElementsAre(3, 3, 2, 5, 18));
  EXPECT_THAT(shapeFor(1, 3), ElementsAre(1, 1, 1, 1, 9));
}

TEST(Library, MakesACheckOnlyWhereItIsReachedAndRecovers) {
  const CompiledModule library(planned(R"(
    func @main(%x: f32[n]) {
      %r = loop (%v = %x) for t < n {
        check 2 * t <= 4, "too many turns"
        %next = map f32[n] (i) -> %v[i] + 1.0
        yield %next
      }
      %y = get_item(%r) field 0
      return %y
    })"));
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT([&] { library.run({{floats({0, 0, 0, 0})}}); }, failsWith("too many turns"));
    EXPECT_THAT(library.run({{floats({0, 1, 2})}}), ElementsAre(floats({3, 4, 5})));
  }
}

TEST(Library, IsTheSameBytesWhereverItIsWritten) {
  for (const Architecture architecture : {Architecture::X86_64, Architecture::AArch64}) {
    const ir::Target target = targetForCpu(architecture, "native");
    const test::ScratchFolder here, there;
    for (const auto& path : {here / "a.so", there / "b c.so"})
      writeLibrary(std::array{test::entryOf(test::optimized(test::parse(kLookup), 3, target))},
                   {{target}}, path);
    EXPECT_TRUE(test::readFile(here / "a.so") == test::readFile(there / "b c.so"));
    EXPECT_EQ(test::readFile(here / "a.h"), test::readFile(there / "b c.h"));
    EXPECT_EQ(countFiles(here), 2);
  }
}

/// A matmul of `rows` by a megabyte of weights, which `seed` draws.
LibraryEntry denseEntry(const std::string& name, int rows, int seed) {
  return test::entryOf(planned(fmt::format(R"(func @main(%x: f32[{}, 512] as "x") {{
    %w = constant f32[512, 512] random({})
    %y = matmul(%x, %w)
    return %y as "y"
  }})",
                                           rows, seed)),
                       name);
}

TEST(Library, HasNamedEntriesOverOneStoreOfWeights) {
  const test::ScratchFolder folder;
  const std::array entries{denseEntry("one", 1, 7), denseEntry("three", 3, 7),
                           denseEntry("other", 1, 8)};
  writeLibrary(entries, {{test::hostTarget()}}, folder / "all.so");
  EXPECT_EQ(std::filesystem::file_size(folder / "all.so") >> 20, 2);
  EXPECT_THAT(test::readFile(folder / "all.h"), testing::HasSubstr("three_run("));

  const std::shared_ptr<void> handle(dlopen((folder / "all.so").c_str(), RTLD_NOW), dlclose);
  const auto apiOf = [&](const std::string& name) {
    return reinterpret_cast<onnx2so_entry_fn>(dlsym(handle.get(), (name + "_entry").c_str()))();
  };
  ASSERT_EQ(apiOf("onnx2so"), apiOf("one"));
  ASSERT_EQ(apiOf("three")->entry_count(), 3);
  EXPECT_EQ(apiOf("three")->entry_at(3), nullptr);
  for (size_t k = 0; k < entries.size(); ++k) {
    const onnx2so_api& api = *apiOf(entries[k].name);
    EXPECT_EQ(&api, apiOf("one")->entry_at(k));
    EXPECT_EQ(api.name(), entries[k].name);

    const ir::Module module = entries[k].optimize({}).module;
    const std::vector<ir::Array> inputs = test::randomInputs(module, 1);
    const CompiledModule entry(module, api);
    EXPECT_TRUE(test::areClose(entry.run(inputs), interpret(module, inputs), {1e-4, 1e-4}));
  }
}

TEST(Library, RefusesEntriesThatCannotBeToldApart) {
  const test::ScratchFolder folder;
  const auto writing = [&](size_t count) {
    return [&, count] {
      writeLibrary(std::vector(count, test::entryOf(planned(kLookup))), {{test::hostTarget()}},
                   folder / "a.so");
    };
  };
  EXPECT_THAT(writing(2), failsWith("two models of a library are called 'model'"));
  EXPECT_THAT(writing(17), failsWith("at most 16 models"));
}

TEST(Library, SaysWhyItCannotBeWritten) {
  const test::ScratchFolder folder;
  std::filesystem::create_directory(folder / "taken.so");
  const auto writing = [&](const char* name) {
    return [&, name] {
      writeLibrary(std::array{test::entryOf(planned(kLookup))}, {{test::hostTarget()}},
                   folder / name);
    };
  };
  EXPECT_THAT(writing("absent/model.so"), failsWith("No such file or directory"));
  EXPECT_THAT(writing("taken.so"), failsWith("not a regular file"));
  EXPECT_THAT(writing("model.h"), failsWith("the name of its header"));
  EXPECT_EQ(countFiles(folder), 1);
}

TEST(Library, NamesBecomeIdentifiers) {
  EXPECT_EQ(libraryNameFrom("yolo-v8 (final)"), "yolo_v8_final");
  EXPECT_EQ(libraryNameFrom("3d"), "model_3d");
  EXPECT_EQ(libraryNameFrom("onnx2so"), "model_onnx2so");
  EXPECT_EQ(libraryNameFrom("é"), "model");
  EXPECT_TRUE(isLibraryName("Net_2"));
  EXPECT_FALSE(isLibraryName("a.b"));
}

TEST(CpuRequirements, FollowTheTarget) {
  const auto namesFor = [](Architecture architecture, const std::string& cpu) {
    std::vector<std::string_view> names;
    for (const CpuFeature& feature : requiredFeatures(targetForCpu(architecture, cpu))) {
      names.push_back(feature.name);
    }
    return names;
  };
  EXPECT_THAT(namesFor(Architecture::X86_64, "x86-64"), ElementsAre());
  EXPECT_THAT(namesFor(Architecture::X86_64, "x86-64-v3"), Contains("avx2"));
  EXPECT_THAT(namesFor(Architecture::X86_64, "x86-64-v3"), Not(Contains("avx512f")));
  EXPECT_THAT(namesFor(Architecture::AArch64, "generic"), ElementsAre());
  EXPECT_THAT(namesFor(Architecture::AArch64, "neoverse-n1"), Contains("dotprod"));
}

#ifdef __x86_64__
TEST(CpuRequirements, ALibraryRefusesACpuThatLacksThem) {
  // No real CPU has both XOP and AVX-512.
  ir::Target target = targetForCpu(Architecture::X86_64, "x86-64-v4");
  target.features = "+xop";
  EXPECT_THAT([&] { return CompiledModule(planned(kLookup), target).context(); },
              failsWith("this machine lacks"));
}
#endif

}  // namespace
}  // namespace onnx2so::codegen
