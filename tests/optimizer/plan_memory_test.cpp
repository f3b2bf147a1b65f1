#include "optimizer/passes.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <string>

#include "ir/kernel/memory_plan.h"
#include "tests/support/ir_text.h"

namespace onnx2so::transform {
namespace {

constexpr const char* kKernels = R"(
  kernel @neg(%x: f32[n]) overwritable(%x) {
    %y = map f32[n] (i) -> -%x[i]
    return %y
  }
  kernel @add_reversed(%x: f32[n], %z: f32[n]) overwritable(%x) {
    %y = map f32[n] (i) -> %x[i] + %z[n - 1 - i]
    return %y
  })";

/// Where the result of each call in `body` goes: "out0", "row0", or a letter for each buffer in the
/// order of their first mention.
std::string placesOfCalls(const std::string& body, int level = 1) {
  const ir::Module module = planMemory()(
      test::parse(fmt::format("{} func @main(%x: f32[n], %c: bool[]) {{ {} }}", kKernels, body)),
      {.level = level});
  std::string text;
  std::map<int, char> letters;
  ir::forEachOperation(module.main->body, [&](const ir::Operation& op) {
    if (!op.is<ir::Call>()) return;
    const auto [kind, index] = module.memory->places[op.id].front();
    if (!text.empty()) text += ' ';
    if (kind == ir::Place::Kind::Buffer) {
      text += letters.emplace(index, 'A' + letters.size()).first->second;
    } else {
      text += fmt::format("{}{}", kind == ir::Place::Kind::Output ? "out" : "row", index);
    }
  });
  return text;
}

TEST(PlanMemory, OverwritesWhatDiesFromO1ButNeverAnInput) {
  const char* chain = R"(
    %a = call @neg(%x)
    %b = call @neg(%a)
    %d = call @neg(%b)
    %y = call @neg(%d)
    return %y)";
  EXPECT_EQ(placesOfCalls(chain, 0), "A B C out0");
  EXPECT_EQ(placesOfCalls(chain, 1), "A A A out0");
}

TEST(PlanMemory, KeepsWhatIsReadLaterAlsoThroughATuple) {
  EXPECT_EQ(placesOfCalls(R"(
    %a = call @neg(%x)
    %t = tuple(%x, %a)
    %b = call @neg(%a)
    %again = get_item(%t) field 1
    %y = call @add_reversed(%b, %again)
    return %y)"),
            "A B out0");
}

TEST(PlanMemory, KeepsWhatTheKernelAlsoReadsInAnotherOrder) {
  EXPECT_EQ(placesOfCalls(R"(
    %a = call @neg(%x)
    %b = call @add_reversed(%a, %a)
    %y = call @neg(%b)
    return %y)"),
            "A B out0");
}

TEST(PlanMemory, KeepsWhatTheNextTurnOfALoopReadsAgain) {
  EXPECT_EQ(placesOfCalls(R"(
    %a = call @neg(%x)
    %r = loop () for t < 3 {
      %b = call @neg(%a)
      %d = call @neg(%b)
      %e = call @neg(%d)
      yield %e
    }
    %y = get_item(%r) field 0
    return %y)"),
            "A B B row0");
}

TEST(PlanMemory, WritesWhatIsCarriedAndStackedOnlyToTheStack) {
  EXPECT_EQ(placesOfCalls(R"(
    %r = loop (%a = %x) for t < 3 {
      %b = call @neg(%a)
      yield %b, %b
    }
    %y = get_item(%r) field 1
    return %y)"),
            "row0");
}

TEST(PlanMemory, BothBranchesComputeStraightIntoTheOutput) {
  EXPECT_EQ(placesOfCalls(R"(
    %r = if (%c) {
      %a = call @neg(%x)
      yield %a
    } else {
      %b = call @add_reversed(%x, %x)
      yield %b
    }
    %y = get_item(%r) field 0
    return %x, %y, %y)"),
            "out1 out1");
}

}  // namespace
}  // namespace onnx2so::transform
