#include <fmt/core.h>

#include <set>

#include "ir/definition.h"
#include "ir/interpreter/interpreter.h"
#include "ir/rewrite/regions.h"
#include "ir/text/print.h"
#include "ir/verifier.h"
#include "optimizer/analysis/dependencies.h"
#include "optimizer/fusion/outline.h"
#include "optimizer/passes.h"
#include "tests/support/arrays.h"
#include "tests/support/dice.h"
#include "tests/support/ir_text.h"
#include "tests/support/random_program.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using testing::ElementsAre;
using testing::IsEmpty;

void expectSameValues(const Module& after, const Module& before, int seed = 0) {
  ASSERT_EQ(findFault(after), std::nullopt);
  const std::vector<Array> inputs = test::randomInputs(before, seed);
  EXPECT_TRUE(test::areClose(interpret(after, inputs), interpret(before, inputs)));
}

/// Each list has the positions in `main` of one group's operations. They become @a, @b...
Module outlined(std::string_view text, const std::vector<std::vector<int>>& partition) {
  const Module before = test::parse(text);
  std::vector<Group> groups;
  for (const std::vector<int>& positions : partition) {
    groups.emplace_back();
    for (const int position : positions)
      groups.back().operations.push_back(before.main->body.operations[position].get());
  }
  const auto label = [](size_t group, Function& function) {
    function.name = static_cast<char>('a' + group);
  };
  const Module after = before.withMain(outline(*before.main, groups, label));
  expectSameValues(after, before);
  return after;
}

TEST(Outline, AGroupComesAfterOneWhoseTupleItReadsAlthoughItEndsFirst) {
  const Module module = outlined(R"(
      func @main(%x: f32[4]) {
        %a1 = map f32[4] (i) -> exp(%x[i])
        %b1 = map f32[4] (i) -> -%a1[i]
        %b2 = map f32[4] (i) -> %b1[i] * %x[i]
        %u = map f32[4] (i) -> abs(%b2[i])
        %a2 = map f32[4] (i) -> tanh(%a1[i])
        return %u, %a2
      })",
                                 {{0, 4}, {1, 2}});
  EXPECT_TRUE(test::printsAs(module, R"(
      func @a(%x: f32[4]) {
        %a1 = map f32[4] (i) -> exp(%x[i])
        %a2 = map f32[4] (i) -> tanh(%a1[i])
        return %a1, %a2
      }
      func @b(%a1: f32[4], %x: f32[4]) {
        %b1 = map f32[4] (i) -> -%a1[i]
        %b2 = map f32[4] (i) -> %b1[i] * %x[i]
        return %b2
      }
      func @main(%x: f32[4]) {
        %a = call @a(%x)
        %a1 = get_item(%a) field 0
        %a2 = get_item(%a) field 1
        %b2 = call @b(%a1, %x)
        %u = map f32[4] (i) -> abs(%b2[i])
        return %u, %a2
      })"));
}

TEST(Outline, ALoopWaitsForWhatItCaptures) {
  const Module module = outlined(R"(
      func @main(%x: f32[4]) {
        %a1 = map f32[4] (i) -> exp(%x[i])
        %r = loop (%v = %x) for t < 3 {
          %next = map f32[4] (i) -> %v[i] * %a1[i]
          yield %next
        }
        %y = get_item(%r) field 0
        %a2 = map f32[4] (i) -> -%a1[i]
        return %y, %a2
      })",
                                 {{0, 3}});
  EXPECT_TRUE(module.main->body.operations.front()->is<Call>());
}

TEST(Outline, AGroupWaitsForTheChecksBeforeItsLastMember) {
  const Module module = outlined(R"(
      func @main(%x: f32[n]) {
        %a1 = map f32[n] (i) -> exp(%x[i])
        %u = map f32[n] (i) -> -%a1[i]
        check n <= 1000, "too long"
        %a2 = map f32[n] (i) -> %a1[n - 1 - i]
        return %u, %a2
      })",
                                 {{0, 3}});
  EXPECT_TRUE(module.main->body.operations[1]->is<Call>());
}

TEST(Dependencies, IncludeSymbolsAndChecks) {
  const Module module = test::parse(R"(
      symbol k
      func @main(%x: f32[n], %size: i64[]) {
        bind_dim k = %size
        %free = map f32[n] (i) -> -%x[i]
        %sized = map f32[k] (i) -> 1.0
        check n >= 1, "empty"
        %first = map f32[] () -> %free[0]
        return %sized, %first
      })");
  EXPECT_THAT(analysis::dependenciesOf(module.main->body),
              ElementsAre(IsEmpty(), IsEmpty(), ElementsAre(0), ElementsAre(0), ElementsAre(1, 3)));
}

// Offloading

/// "toy.matmul", and "toy.matmul_neg" if it is negated, unless it has one column.
Pattern toyMatmul() {
  const auto negation = [](const Operation&, const Link& link) {
    return link.formula == -link.subject() ? std::optional<std::string>("neg") : std::nullopt;
  };
  const auto decline = [](const Match& match) {
    const bool isNarrow = match.anchor().tensorType().shape.back() == 1;
    return isNarrow ? std::optional<std::string>("too narrow") : std::nullopt;
  };
  return {"toy.matmul", &Operation::is<Matmul>, {negation}, decline};
}

Module offloaded(const Module& module, std::vector<Pattern> patterns) {
  return sequential({fuseOpsByPattern(std::move(patterns)), mergeCompositeFunctions()})(module, {});
}

TEST(Offload, BranchesThatRejoinAreOneRegionWithItsCompositesInside) {
  const Module before = test::parse(R"(
      func @main(%x: f32[4, 4], %v: f32[4, 1]) {
        %a = matmul(%x, %x)
        %n = map f32[4, 4] (i, j) -> -%a[i, j]
        %b = matmul(%n, %x)
        %declined = matmul(%b, %v)
        %c = matmul(%x, %n)
        %d = matmul(%b, %c)
        return %declined, %d
      })");
  const Module after = offloaded(before, {toyMatmul()});
  expectSameValues(after, before);
  EXPECT_TRUE(test::printsAs(after, R"(
      func @composite0(%x: f32[4, 4]) composite "toy.matmul_neg" {
        %a = matmul(%x, %x)
        %n = map f32[4, 4] (i, j) -> -%a[i, j]
        return %n
      }
      func @composite1(%a: f32[4, 4], %b: f32[4, 4]) composite "toy.matmul" {
        %p = matmul(%a, %b)
        return %p
      }
      func @composite2(%a: f32[4, 4], %b: f32[4, 4]) composite "toy.matmul" {
        %p = matmul(%a, %b)
        return %p
      }
      func @composite3(%a: f32[4, 4], %b: f32[4, 4]) composite "toy.matmul" {
        %p = matmul(%a, %b)
        return %p
      }
      func @toy_0(%x: f32[4, 4]) backend "toy" {
        %n = call @composite0(%x)
        %b = call @composite1(%n, %x)
        %c = call @composite2(%x, %n)
        %d = call @composite3(%b, %c)
        return %b, %d
      }
      func @main(%x: f32[4, 4], %v: f32[4, 1]) {
        %r = call @toy_0(%x)
        %b = get_item(%r) field 0
        %d = get_item(%r) field 1
        %declined = matmul(%b, %v)
        return %declined, %d
      })"));
  const Matches left = findMatches(after.main->body, std::vector{toyMatmul()});
  EXPECT_THAT(left.declined, ElementsAre(testing::Pair(after.main->body.results[0], "too narrow")));
}

TEST(Offload, AnEpilogueStopsAtAValueThatIsNeededElsewhere) {
  const Module module = test::parse(R"(
      func @main(%x: f32[4, 4]) {
        %a = matmul(%x, %x)
        %n = map f32[4, 4] (i, j) -> -%a[i, j]
        return %a, %n
      })");
  EXPECT_THAT(findMatches(module.main->body, std::vector{toyMatmul()}).taken,
              ElementsAre(testing::Field(&Match::name, "toy.matmul")));
}

std::string backendCalledBy(const Operation& op) {
  return op.is<Call>() ? op.as<Call>()->callee->backend : "";
}

/// Where one region reads another of its back end, something else must lie between them too.
/// Counts such pairs.
int expectNothingCouldMerge(const Region& region) {
  const std::vector<std::vector<int>> dependencies = analysis::dependenciesOf(region);
  // By position: the operation that gives it, and all that those before it depend on.
  std::vector<int> givers;
  std::vector<std::set<int>> ancestors;
  int neighbours = 0;
  for (int position = 0; const auto& op : region.operations) {
    std::set<int> direct, indirect;
    for (const int earlier : dependencies[position]) direct.insert(givers[earlier]);
    for (const int giver : direct)
      indirect.insert(ancestors[giver].begin(), ancestors[giver].end());
    const std::string backend = backendCalledBy(*op);
    for (const int giver : direct) {
      if (backend.empty() || backendCalledBy(*region.operations[giver]) != backend) continue;
      EXPECT_TRUE(indirect.contains(giver)) << "at " << giver << " and " << position;
      ++neighbours;
    }
    const bool unpacksRegion = op->is<GetItem>() && !backendCalledBy(*op->operands[0]).empty();
    const auto isOperand = [&](int giver) {
      return region.operations[giver].get() == op->operands[0];
    };
    givers.push_back(unpacksRegion ? *std::ranges::find_if(direct, isOperand) : position);
    indirect.merge(direct);
    ancestors.push_back(std::move(indirect));
    ++position;
  }
  return neighbours;
}

/// Maps that each read two earlier ones, which tangles more than the layers of a network do.
Module randomTangle(uint64_t seed) {
  test::Dice dice(seed);
  std::string text = "func @main(%v0: f32[2]) {\n", results = "%v0";
  for (int k = 1, count = 5 + dice.below(40); k < count; ++k) {
    const auto read = [&] { return "%v" + std::to_string(std::max(k - 1 - dice.below(6), 0)); };
    const std::string name = "%v" + std::to_string(k), left = read(), right = read();
    text += fmt::format("{} = map f32[2] (i) -> sin({}[i] - {}[1 - i]) + 0.5\n", name, left, right);
    if (dice.oneIn(3) || k + 1 == count) results += ", " + name;
  }
  return test::parse(text + "return " + results + "}");
}

/// That the result verifies shows that the regions have no cycle: each value precedes its uses.
TEST(Offload, RandomAssignmentsGiveAcyclicMaximalRegionsAndTheSameValues) {
  int neighbours = 0, tuples = 0;
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    const Module before =
        seed % 2 == 0 ? test::randomProgram(seed, 2 + seed % 15) : randomTangle(seed);
    const auto assignedTo = [seed](int backend) {
      return [=](const Operation& op) {
        const int drawn = test::Dice(seed * 1000 + op.id).pick({0, 0, 0, 1, 1, 2});
        return drawn == backend && definitionOf(op) && !op.is<GetItem>();
      };
    };
    const Module after = offloaded(before, {{"red.op", assignedTo(0)}, {"blue.op", assignedTo(1)}});
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + toString(after, {.elideConstants = true}));
    expectSameValues(after, before, seed);
    forEachRegion(*after.main,
                  [&](const Region& region) { neighbours += expectNothingCouldMerge(region); });
    for (const FunctionPtr& function : after.functions()) {
      tuples += !function->backend.empty() && function->body.results.size() > 1 ? 1 : 0;
      for (const auto& op : function->body.operations) {
        if (!op->is<Call>()) continue;
        EXPECT_EQ(backendOf(op->as<Call>()->callee->composite), function->backend);
      }
    }
  }
  EXPECT_GT(neighbours, 100);
  EXPECT_GT(tuples, 100);
}

TEST(Offload, AVeryDeepGraphNeedsNoDeepStack) {
  std::string text = "func @main(%v0: f32[2, 2]) {\n";
  constexpr int kDepth = 20000;
  for (int k = 0; k < kDepth; ++k)
    text += "%v" + std::to_string(k + 1) + " = matmul(%v" + std::to_string(k) + ", %v0)\n";
  const Module module = test::parse(text + "return %v" + std::to_string(kDepth) + "}");
  EXPECT_EQ(offloaded(module, {toyMatmul()}).main->body.operations.size(), 1);
}

}  // namespace
}  // namespace onnx2so::transform
