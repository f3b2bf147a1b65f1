#include "frontend/control/branch.h"

#include <algorithm>
#include <exception>

#include "frontend/control/passage.h"
#include "frontend/fail.h"
#include "ir/impossible_sizes.h"

namespace onnx2so::frontend {
namespace {

using ir::Index;

/// A branch's region, or why it has none.
struct Side {
  ir::Region region{};
  std::exception_ptr error{};
  std::string cause{};
};

Side buildSide(ir::Builder& builder, Defer defer, const std::function<Values()>& build) {
  Side side;
  try {
    builder.attempt([&] {
      builder.openRegion();
      side.region = builder.closeRegion(build());
    });
  } catch (RanksDiffer& error) {
    error.condition.reset();
    throw;
  } catch (const CompileError& error) {
    if (defer == Defer::ImpossibleSizes &&
        dynamic_cast<const ir::ImpossibleSizes*>(&error) == nullptr)
      throw;
    side.error = std::current_exception();
    side.cause = error.what();
    if (!error.details.empty()) side.cause += ", " + error.details.front();
  }
  return side;
}

/// Sizes that are equal in both branches share a symbol. Any other stays as it is, unless it is
/// made of symbols that a branch binds, and those differ between the two.
std::vector<ir::DynamicSize> openSizesOf(ir::Tensor condition, const Values& first,
                                         const Values& second) {
  std::vector<ir::DynamicSize> open;
  std::vector<std::pair<Index, Index>> pairs;
  for (int k = 0; k < std::ssize(first); ++k) {
    const std::string subject = fmt::format("output {} of the branches", k);
    requireCrossable(first[k], second[k], subject);
    if (const std::string cause = rankComplaint(first[k], second[k], subject); !cause.empty()) {
      throw RanksDiffer(cause, condition);
    }
    const ir::Shape &a = first[k]->tensorType().shape, &b = second[k]->tensorType().shape;
    for (int axis = 0; axis < std::ssize(a); ++axis) {
      if (a[axis] == b[axis]) continue;
      const auto same = std::ranges::find(pairs, std::pair(a[axis], b[axis])) - pairs.begin();
      open.push_back({k, axis,
                      same < std::ssize(open)
                          ? open[same].symbol
                          : symbolForEither(condition.builder(), a[axis], b[axis])});
      pairs.emplace_back(a[axis], b[axis]);
    }
  }
  return open;
}

}  // namespace

Values branchOn(DataSizes& sizes, ir::Tensor condition, Defer defer,
                const std::function<Values(bool taken)>& build) {
  ir::Builder& builder = condition.builder();
  Side first = buildSide(builder, defer, [&] { return build(true); });
  Side second = buildSide(builder, defer, [&] { return build(false); });
  if (first.error && second.error) std::rethrow_exception(first.error);
  if (first.error || second.error) {
    const bool taken = !first.error;
    const Index truth = sizes.bind(traceElements(condition).front(), {0, 1});
    builder.require(taken ? truth - 1 : -truth, "these inputs take a branch that cannot run: " +
                                                    (taken ? second : first).cause);
    return build(taken);
  }
  const Values &a = first.region.results, &b = second.region.results;
  if (a.size() != b.size()) fail("the branches have different numbers of outputs");
  const Passage passage =
      Passage(builder, a).unitedWith({builder, b}, "the branches' output").inScope();
  if (!passage.isPlain()) {
    // Only now is it known how each branch must hand over its sequences.
    const auto buildParts = [&](bool taken) { return passage.takeApart(build(taken)); };
    return passage.putTogether(branchOn(sizes, condition, defer, buildParts));
  }
  const ir::If branch{openSizesOf(condition, a, b)};
  std::vector<ir::Region> regions;
  regions.push_back(std::move(first.region));
  regions.push_back(std::move(second.region));
  return builder.unpack(builder.add(branch, {condition.value()}, {}, std::move(regions)));
}

}  // namespace onnx2so::frontend
