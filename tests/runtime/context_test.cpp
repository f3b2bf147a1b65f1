#include "runtime/context.h"

#include <gmock/gmock.h>

#include <cfenv>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace onnx2so::runtime {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// A plan written by hand: y = x / 3 / 3 for float[n], through one buffer of the arena.

int32_t divideByThree(void* const* buffers, const int64_t* /*dims*/, void* /*scratch*/,
                      int64_t first, int64_t end, int64_t /*isResumed*/) {
  const auto* from = static_cast<const float*>(buffers[0]);
  for (int64_t i = first; i < end; ++i) {
    if (from[i] < 0) return 1;
    static_cast<float*>(buffers[1])[i] = from[i] / 3;
  }
  return 0;
}

template <class T, int64_t Size>
constexpr Table<T> tableOf(const T (&items)[Size]) {
  return {items, Size};
}

enum : DimId { Zero, One, Four, N, Bytes };
enum : SlotId { X, Between, Y };

constexpr int64_t kDims[] = {0, 1, 4, 0, 0};
constexpr Symbol kSymbols[] = {{.dim = N, .input = 0, .axis = 0, .least = 0, .most = INT64_MAX}};
constexpr Instruction kProgram[] = {{Opcode::Mul, Bytes, N, Four}};
constexpr DimId kShape[] = {N};
constexpr const char* kDimNames[] = {"n"};

constexpr Port portOf(const char* name, SlotId slot) {
  return {{.type = ONNX2SO_FLOAT32, .rank = 1, .name = name, .dim_names = kDimNames},
          tableOf(kShape),
          Bytes,
          slot,
          {}};
}

constexpr Port kInputs[] = {portOf("x", X)};
constexpr Port kOutputs[] = {portOf("y", Y)};
constexpr Buffer kBuffers[] = {{.bytes = Bytes, .slot = Between}};
constexpr SlotId kChain[] = {X, Between, Y};
/// The first has no tasks, and so must never be called.
constexpr Variant kVariants[] = {{.tasks = Zero, .phases = One},
                                 {.kernel = divideByThree, .tasks = N, .phases = One}};
constexpr KernelCall kCalls[] = {{.variants = tableOf(kVariants), .buffers = {kChain, 2}},
                                 {.variants = tableOf(kVariants), .buffers = {kChain + 1, 2}}};
constexpr Step kSteps[] = {{StepKind::Kernel, 0}, {StepKind::Kernel, 1}};
constexpr const char* kNodeNames[] = {"/third"};
constexpr const char* kNodeTypes[] = {"Div"};
constexpr StepNotes kNote = {"divide",
                             tableOf(kNodeNames),
                             tableOf(kNodeTypes),
                             "an index is out of range",
                             N,
                             Bytes,
                             "",
                             "",
                             ""};
constexpr StepNotes kNotes[] = {kNote, kNote};

constexpr Plan kPlan = {.inputs = tableOf(kInputs),
                        .outputs = tableOf(kOutputs),
                        .initialDims = tableOf(kDims),
                        .symbols = tableOf(kSymbols),
                        .shapeProgram = tableOf(kProgram),
                        .slotCount = 3,
                        .buffers = tableOf(kBuffers),
                        .steps = tableOf(kSteps),
                        .notes = tableOf(kNotes),
                        .calls = tableOf(kCalls)};

/// The arguments of a good run.
struct Call {
  explicit Call(int64_t size, float value = 9) : n(size), x(size, value), y(size) {}

  onnx2so_status run(Context& context) {
    return context.run(0, {&input, inputCount}, {&output, 1});
  }

  int64_t n;
  std::vector<float> x, y;
  size_t inputCount = 1;
  onnx2so_tensor input{.struct_size = sizeof(onnx2so_tensor),
                       .type = ONNX2SO_FLOAT32,
                       .rank = 1,
                       .shape = &n,
                       .data = x.data(),
                       .bytes = x.size() * sizeof(float)};
  onnx2so_tensor output{
      .struct_size = sizeof(onnx2so_tensor), .data = y.data(), .bytes = input.bytes};
};

/// Gives contexts an allocator that counts, can fail, and must get everything back.
class ContextTest : public testing::Test {
 protected:
  void TearDown() override {
    if (context != nullptr) context->destroy();
    EXPECT_THAT(live, testing::IsEmpty());
  }

  onnx2so_status create(const Plan& plan = kPlan) {
    entry.plan = &plan;
    return Context::create(library, &options, context, message);
  }

  static void* allocate(void* data, size_t bytes, size_t alignment) {
    auto& test = *static_cast<ContextTest*>(data);
    if (++test.allocations == test.failingAllocation) return nullptr;
    void* memory = os::allocate(nullptr, bytes, alignment);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % alignment, 0);
    test.live[memory] = bytes;
    return memory;
  }

  static void release(void* data, void* memory, size_t bytes) {
    auto& test = *static_cast<ContextTest*>(data);
    EXPECT_EQ(test.live.extract(memory).mapped(), bytes);
    os::release(nullptr, memory, bytes);
  }

  onnx2so_options options{.struct_size = sizeof options,
                          .threads = 2,
                          .allocate = allocate,
                          .release = release,
                          .allocator_data = this};
  Entry entry{.plan = &kPlan, .selector = kNoSelector};
  const Library library{.entries = {&entry, 1}};
  Context* context = nullptr;
  const char* message = nullptr;
  int allocations = 0;
  int failingAllocation = 0;
  std::map<void*, size_t> live;
};

TEST_F(ContextTest, RunsOnShapesThatChange) {
  ASSERT_EQ(create(), ONNX2SO_OK);
  for (const int64_t n : {5, 0, 1, 1'000'000, 5}) {
    Call call(n);
    ASSERT_EQ(call.run(*context), ONNX2SO_OK) << context->error();
    EXPECT_THAT(call.y, Each(1));
    EXPECT_EQ(call.output.shape[0], n);
  }
}

TEST_F(ContextTest, AllocatesOnlyForALargerWorkspaceAndSeldomThen) {
  ASSERT_EQ(create(), ONNX2SO_OK);
  for (const int64_t n : {1000, 1000, 10, 999}) EXPECT_EQ(Call(n).run(*context), ONNX2SO_OK);
  EXPECT_EQ(allocations, 2);
  for (int64_t n = 1000; n < 2000; n += 10) EXPECT_EQ(Call(n).run(*context), ONNX2SO_OK);
  EXPECT_LE(allocations, 6);
}

TEST_F(ContextTest, PrepareTellsSizesWithoutDataOrAllocation) {
  ASSERT_EQ(create(), ONNX2SO_OK);
  Call call(100);
  call.input.data = nullptr;
  call.output.bytes = 0;
  size_t workspace = 0;
  ASSERT_EQ(context->prepare(0, {&call.input, 1}, {&call.output, 1}, &workspace), ONNX2SO_OK);
  EXPECT_EQ(call.output.bytes, 400);
  EXPECT_EQ(workspace, 448);
  EXPECT_EQ(allocations, 1);
}

TEST_F(ContextTest, SurvivesEachAllocationFailing) {
  failingAllocation = 1;
  EXPECT_EQ(create(), ONNX2SO_ERROR_RESOURCE);
  EXPECT_EQ(context, nullptr);
  ASSERT_EQ(create(), ONNX2SO_OK);
  for (const int64_t n : {10, 1000}) {
    failingAllocation = allocations + 1;
    Call call(n);
    EXPECT_EQ(call.run(*context), ONNX2SO_ERROR_RESOURCE);
    EXPECT_THAT(context->error(), HasSubstr("out of memory"));
    EXPECT_EQ(call.run(*context), ONNX2SO_OK);
    EXPECT_THAT(call.y, Each(1));
  }
}

TEST_F(ContextTest, NamesWhatIsWrongWithACallAndTheNextOneWorks) {
  const struct {
    std::function<void(Call&)> spoil;
    onnx2so_status status;
    std::string message;
  } cases[] = {
      {[](Call& c) { c.inputCount = 2; }, ONNX2SO_ERROR_ARGUMENT,
       "the model has 1 input, but the call has 2; --feed makes an initializer an input"},
      {[](Call& c) { c.output.struct_size = 0; }, ONNX2SO_ERROR_ARGUMENT,
       "output 'y': struct_size must be sizeof(onnx2so_tensor)"},
      {[](Call& c) { c.input.memory = ONNX2SO_MEMORY_CONTEXT; }, ONNX2SO_ERROR_UNSUPPORTED,
       "input 'x' cannot have kind 0 and memory 1"},
      {[](Call& c) { c.input.type = ONNX2SO_FLOAT64; }, ONNX2SO_ERROR_ARGUMENT,
       "input 'x' must be float32, but it is float64"},
      {[](Call& c) { c.input.type = -3; }, ONNX2SO_ERROR_ARGUMENT,
       "input 'x' must be float32, but it is an unknown type"},
      {[](Call& c) { c.input.rank = 2; }, ONNX2SO_ERROR_SHAPE,
       "input 'x' must have rank 1, but it has rank 2"},
      {[](Call& c) { c.input.shape = nullptr; }, ONNX2SO_ERROR_ARGUMENT,
       "the shape of input 'x' is null"},
      {[](Call& c) { c.n = -1; }, ONNX2SO_ERROR_SHAPE,
       "n must be at least 0, but axis 0 of input 'x' has size -1"},
      {[](Call& c) { c.n = INT64_MAX; }, ONNX2SO_ERROR_SHAPE,
       "a tensor would be too large (n = 9223372036854775807)"},
      {[](Call& c) { c.n = int64_t{1} << 50; }, ONNX2SO_ERROR_SHAPE,
       "a tensor would be too large (n = 1125899906842624)"},
      {[](Call& c) { c.input.data = nullptr; }, ONNX2SO_ERROR_ARGUMENT, "input 'x' has null data"},
      {[](Call& c) { c.output.bytes = 15; }, ONNX2SO_ERROR_ARGUMENT,
       "output 'y' needs 16 bytes, but its buffer has 15"},
      {[](Call& c) { c.output.data = &c.x[3]; }, ONNX2SO_ERROR_ARGUMENT,
       "output 'y' overlaps input 'x'"},
      {[](Call& c) { c.x[3] = -1; }, ONNX2SO_ERROR_VALUE,
       "an index is out of range in node '/third' (Div)"},
  };
  ASSERT_EQ(create(), ONNX2SO_OK);
  for (const auto& [spoil, status, expected] : cases) {
    Call bad(4);
    spoil(bad);
    EXPECT_EQ(bad.run(*context), status);
    EXPECT_EQ(context->error(), expected);
    Call good(4);
    EXPECT_EQ(good.run(*context), ONNX2SO_OK);
    EXPECT_STREQ(context->error(), "");
    EXPECT_THAT(good.y, Each(1));
  }
}

TEST_F(ContextTest, CanHoldAnOutputButRefusesItAsAnInput) {
  ASSERT_EQ(create(), ONNX2SO_OK);
  Call call(3);
  call.output = {.struct_size = sizeof(onnx2so_tensor), .memory = ONNX2SO_MEMORY_CONTEXT};
  ASSERT_EQ(call.run(*context), ONNX2SO_OK);
  const auto* y = static_cast<const float*>(call.output.data);
  ASSERT_EQ(call.output.bytes, 12);
  EXPECT_THAT(std::vector(y, y + 3), ElementsAre(1, 1, 1));

  call.input.data = call.output.data;
  EXPECT_EQ(call.run(*context), ONNX2SO_ERROR_ARGUMENT);
  EXPECT_THAT(context->error(), HasSubstr("pass a copy"));
}

TEST_F(ContextTest, RoundsToNearestAndKeepsTheCallersFloatingPointState) {
  Call call(64, 1e-38F);
  const float expected = call.x[0] / 3 / 3;
  ASSERT_EQ(std::fpclassify(expected), FP_SUBNORMAL);

  std::fesetround(FE_DOWNWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  const bool ran = create() == ONNX2SO_OK && call.run(*context) == ONNX2SO_OK;
  const int flags = std::fetestexcept(FE_ALL_EXCEPT);
  volatile float third = 1;
  third = third / 3;
  std::fesetround(FE_TONEAREST);

  ASSERT_TRUE(ran);
  EXPECT_THAT(call.y, Each(expected));
  EXPECT_EQ(flags, 0);
  EXPECT_LT(third, 1.0F / 3);
}

TEST_F(ContextTest, StaysWithinItsLimitAndGivesMemoryBack) {
  options.max_bytes = 100'000;
  ASSERT_EQ(create(), ONNX2SO_OK);
  EXPECT_EQ(Call(20'000).run(*context), ONNX2SO_OK);
  // A quarter more would not fit.
  EXPECT_EQ(Call(21'000).run(*context), ONNX2SO_OK);
  EXPECT_EQ(Call(30'000).run(*context), ONNX2SO_ERROR_RESOURCE);
  EXPECT_THAT(context->error(), HasSubstr("max_bytes is 100000"));
  EXPECT_LE(context->peakBytes(ONNX2SO_MEMORY_CONTEXT), 100'000);
  EXPECT_EQ(Call(10, -1).run(*context), ONNX2SO_ERROR_VALUE);
  EXPECT_EQ(live.size(), 1);
  EXPECT_EQ(Call(10).run(*context), ONNX2SO_OK);
  context->releaseMemory();
  EXPECT_EQ(live.size(), 1);
  EXPECT_EQ(Call(10).run(*context), ONNX2SO_OK);
}

TEST_F(ContextTest, StopsWithinAKernelWhenItsTimeIsUp) {
  ASSERT_EQ(create(), ONNX2SO_OK);
  context->watch().setTimeout(1e-9);
  Call call(1'000'000);
  EXPECT_EQ(call.run(*context), ONNX2SO_ERROR_CANCELLED);
  EXPECT_THAT(call.y, Each(0));
  context->watch().setTimeout(0);
  context->watch().cancel();
  EXPECT_EQ(call.run(*context), ONNX2SO_OK);
}

TEST_F(ContextTest, RefusesACpuThatLacksAFeature) {
  // No machine has the words of both architectures.
  const CpuRequirement requirements[] = {{"lacks it", 1, FeatureWord::Hwcap},
                                         {"lacks it", 1, FeatureWord::Xcr0}};
  Plan plan = kPlan;
  plan.cpuRequirements = tableOf(requirements);
  EXPECT_EQ(create(plan), ONNX2SO_ERROR_UNSUPPORTED);
  EXPECT_STREQ(message, "lacks it");
}

TEST_F(ContextTest, RefusesBadOptions) {
  const onnx2so_options good = options;
  options.struct_size = 0;
  EXPECT_EQ(create(), ONNX2SO_ERROR_ARGUMENT);
  options = good;
  options.threads = -1;
  EXPECT_EQ(create(), ONNX2SO_ERROR_ARGUMENT);
  options = good;
  options.release = nullptr;
  EXPECT_EQ(create(), ONNX2SO_ERROR_ARGUMENT);
}

TEST_F(ContextTest, TakesLongerOptionsOnlyIfWhatItDoesNotKnowIsZero) {
  struct {
    onnx2so_options known;
    int64_t newer;
  } longer{options, 1};
  longer.known.struct_size = sizeof longer;
  EXPECT_EQ(Context::create(library, &longer.known, context, message), ONNX2SO_ERROR_UNSUPPORTED);
  longer.newer = 0;
  ASSERT_EQ(Context::create(library, &longer.known, context, message), ONNX2SO_OK);
  EXPECT_EQ(context->threads(), 2);
}

TEST(TensorArray, StepsByTheCallersStructSize) {
  struct Longer {
    onnx2so_tensor known{.struct_size = sizeof(Longer)};
    char newer[24]{};
  } tensors[3];
  EXPECT_EQ(&(Outputs{&tensors[0].known, 3}[2]), &tensors[2].known);
}

}  // namespace
}  // namespace onnx2so::runtime
