// Which sizes change from iteration to iteration shows only in the body, and the body can be built
// only once its parameters have types. So it is built on the guess that none changes, and again
// each time that it proves a guess wrong. A guess only ever gets weaker, so this ends.

#include "frontend/control/loop.h"

#include <algorithm>
#include <map>

#include "frontend/causes.h"
#include "frontend/control/branch.h"
#include "frontend/control/passage.h"
#include "frontend/fail.h"
#include "frontend/operators/formulas.h"
#include "ir/error.h"
#include "ir/symbols.h"
#include "ir/type_rules.h"

namespace onnx2so::frontend {
namespace {

class WrongGuess : public CompileError {
 public:
  WrongGuess() : CompileError("the loop's body must be built again") {}
};

/// The same for a guess of what sequences and optionals the loop carries.
class WrongPassage : public CompileError {
 public:
  WrongPassage() : CompileError("the loop must be built again") {}
};

bool isTrue(ir::Value flag) {
  return flag->is<ir::Constant>() && flag->as<ir::Constant>()->value.at(0).bits != 0;
}

/// A stack that a loop carries. Its elements are a vector, which can grow in place, so its shape
/// travels beside them as that of an empty tensor: [0, rows, the sizes of a row...].
struct Rows {
  Tensor elements;
  Tensor sizes;

  static Rows none(ir::Builder& builder, DType element, int rank) {
    const Scalar zero = Scalar::integer(element, 0);
    return {full(builder, {0}, zero), full(builder, Shape(rank + 1, 0), zero)};
  }

  /// Those that are there must have the shape of `row`.
  Rows followedBy(Tensor row) const {
    ir::Builder& builder = row.builder();
    const Index count = sizes.dim(1);
    for (int axis = 0; axis < row.rank(); ++axis) {
      builder.require(max(-count, ir::equality(sizes.dim(axis + 2), row.dim(axis))),
                      "a scan output must have the same shape on every iteration");
    }
    return {ir::concat({elements, reshape(row, {product(row.shape())})}, 0),
            full(builder, join({{0, count + 1}, row.shape()}), Scalar::integer(row.element(), 0))};
  }

  Tensor stacked() const {
    const Shape shape = from(sizes.shape(), 1);
    return view(elements, shape, [&](const Point& out) { return Point{linearize(out, shape)}; });
  }
};

/// The loop carries its condition, the model's values, and the scan outputs that it cannot stack
/// because their shape is not known before it starts.
class LoopBuilder {
 public:
  LoopBuilder(Index trips, Tensor starts, const Values& carried, const IterationBuilder& iteration)
      : builder_(starts.builder()),
        iteration_(iteration),
        loop_{trips, builder_.newSymbol()},
        operands_{starts.value()},
        ownCarried_(std::ssize(carried)) {
    operands_.insert(operands_.end(), carried.begin(), carried.end());
  }

  /// Makes no guess about the first size of a carried value.
  void letGrow(int carried) { loop_.open.push_back({1 + carried, 0, builder_.newSymbol()}); }

  Values build() {
    std::vector<ir::Region> body;
    while (body.empty()) {
      try {
        builder_.attempt([&] { body.push_back(buildBody()); });
      } catch (const WrongGuess&) {
        carryEmptyStacks();
      } catch (RanksDiffer& error) {
        error.condition.reset();
        throw;
      }
    }
    loop_.conditional = !isTrue(operands_[0]) || !isTrue(body[0].results[0]);
    return inModelOrder(builder_.unpack(builder_.add(loop_, operands_, {}, std::move(body))));
  }

 private:
  struct CarriedStack {
    DType element;
    int rank;
    /// Of the first of its two tensors among the operands; 0 until it is one.
    int position = 0;
  };

  Rows rowsAt(const Values& values, int position) const {
    return {builder_.tensor(values[position]), builder_.tensor(values[position + 1])};
  }

  ir::Region buildBody() {
    std::vector<Index> symbols{loop_.counter};
    for (const ir::DynamicSize& size : loop_.open) symbols.push_back(size.symbol);
    builder_.openRegion(symbols);
    Values parameters;
    for (const ir::Type& type : withOpenSizes(ir::typesOf(operands_), loop_.open)) {
      parameters.push_back(builder_.parameter(type));
    }
    const Iteration iteration =
        iteration_(loop_.counter, {parameters.begin() + 1, parameters.begin() + 1 + ownCarried_});

    Values results{iteration.again.value()};
    results.insert(results.end(), iteration.carried.begin(), iteration.carried.end());
    results.resize(parameters.size());
    std::vector<std::pair<int, Tensor>> stacked;
    for (int k = 0; k < std::ssize(iteration.scanned); ++k) {
      const Tensor row = builder_.tensor(iteration.scanned[k]);
      if (const auto stack = carriedStacks_.find(k); stack != carriedStacks_.end()) {
        const int position = stack->second.position;
        const Rows rows = rowsAt(parameters, position).followedBy(row);
        results[position] = rows.elements.value();
        results[position + 1] = rows.sizes.value();
      } else {
        results.push_back(stacked.emplace_back(k, row).second.value());
      }
    }
    scanCount_ = static_cast<int>(iteration.scanned.size());
    ir::Region region = builder_.closeRegion(results);

    const bool sizesHold = reviseOpenSizes(parameters, results);
    for (const auto& [k, row] : stacked) {
      if (keepsShape(row)) continue;
      carriedStacks_.emplace(k, CarriedStack{row.element(), row.rank() + 1});
      throw WrongGuess();
    }
    if (!sizesHold) throw WrongGuess();
    return region;
  }

  /// Once the body is closed, the symbols that are still bound are those from outside it.
  bool keepsShape(Tensor row) const {
    bool keeps = true;
    forEachSymbol(row.value()->type, [&](Index symbol) { keeps &= builder_.isBound(symbol); });
    return keeps;
  }

  /// Opens the sizes that an iteration changes. Those that are equal before and after it share a
  /// symbol. Returns whether they were all right as they were.
  bool reviseOpenSizes(const Values& parameters, const Values& results) {
    std::vector<ir::DynamicSize> open;
    std::vector<std::pair<Index, Index>> changes;
    for (int k = 1; k < std::ssize(parameters); ++k) {
      const std::string subject = fmt::format("the carried value {}", k - 1);
      requireCrossable(parameters[k], results[k], subject);
      if (const std::string cause = rankComplaint(parameters[k], results[k], subject);
          !cause.empty()) {
        throw CompileError(cause);
      }
      const Shape &before = parameters[k]->tensorType().shape,
                  &after = results[k]->tensorType().shape;
      for (int axis = 0; axis < std::ssize(before); ++axis) {
        const bool wasOpen = before[axis] != operands_[k]->tensorType().shape[axis];
        if (!wasOpen && before[axis] == after[axis]) continue;
        const std::pair change(before[axis], after[axis]);
        const auto same = std::ranges::find(changes, change) - changes.begin();
        const bool keepsSymbol =
            wasOpen && std::ranges::count(open, before[axis], &ir::DynamicSize::symbol) == 0;
        const Index symbol = same < std::ssize(open) ? open[same].symbol
                             : keepsSymbol ? before[axis]
                                           : symbolForEither(builder_, before[axis], after[axis]);
        open.push_back({k, axis, symbol});
        changes.push_back(change);
      }
    }
    return std::exchange(loop_.open, open) == open;
  }

  void carryEmptyStacks() {
    for (auto& [k, stack] : carriedStacks_) {
      if (stack.position != 0) continue;
      stack.position = static_cast<int>(operands_.size());
      const Rows none = Rows::none(builder_, stack.element, stack.rank);
      operands_.insert(operands_.end(), {none.elements.value(), none.sizes.value()});
      loop_.open.push_back({stack.position, 0, builder_.newSymbol()});
      for (int axis = 1; axis <= stack.rank; ++axis)
        loop_.open.push_back({stack.position + 1, axis, builder_.newSymbol()});
    }
  }

  Values inModelOrder(const Values& outputs) const {
    Values results(outputs.begin() + 1, outputs.begin() + 1 + ownCarried_);
    size_t nextStack = operands_.size();
    for (int k = 0; k < scanCount_; ++k) {
      const auto stack = carriedStacks_.find(k);
      results.push_back(stack != carriedStacks_.end()
                            ? rowsAt(outputs, stack->second.position).stacked().value()
                            : outputs[nextStack++]);
    }
    return results;
  }

  ir::Builder& builder_;
  const IterationBuilder& iteration_;
  ir::Loop loop_;
  Values operands_;
  ptrdiff_t ownCarried_;
  int scanCount_ = 0;
  /// By the number of the scan output.
  std::map<int, CarriedStack> carriedStacks_;
};

Values loopOfFixedRanks(Index trips, Tensor starts, const Values& carried,
                        const IterationBuilder& iteration) {
  ir::Builder& builder = starts.builder();
  Passage passage(builder, carried);
  const IterationBuilder iterationOfTensors = [&](Index number, const Values& tensors) {
    Iteration result = iteration(number, passage.putTogether(tensors));
    const Passage needed = passage.unitedWith({builder, result.carried}, "the carried value");
    if (std::exchange(passage, needed) != needed) throw WrongPassage();
    result.carried = passage.takeApart(result.carried);
    return result;
  };
  Values tensors;
  for (bool isBuilt = false; !isBuilt;) {
    try {
      builder.attempt([&] {
        LoopBuilder loop(trips, starts, passage.takeApart(carried), iterationOfTensors);
        for (const int position : passage.growingTensors()) loop.letGrow(position);
        tensors = loop.build();
      });
      isBuilt = true;
    } catch (const WrongPassage&) {
      passage = passage.inScope();
    }
  }
  Values results = passage.putTogether(tensors);
  results.insert(results.end(), tensors.begin() + static_cast<ptrdiff_t>(passage.tensorCount()),
                 tensors.end());
  return results;
}

/// The first iteration, and then a loop of the others. Without any, the results would have other
/// ranks, so such a run fails.
Values loopAfterFirstIteration(Index trips, Tensor starts, const Values& carried,
                               const IterationBuilder& iteration) {
  ir::Builder& builder = starts.builder();
  const Index runs = builder.bindDim(cast(starts, DType::I64), {0, 1});
  builder.require(min(trips, runs) - 1,
                  "a loop whose first iteration changes a rank must run at least once");
  const Iteration first = iteration(0, carried);
  Values results = loopOfFixedRanks(
      max(trips - 1, 0), first.again, first.carried,
      [&](Index number, const Values& values) { return iteration(number + 1, values); });
  for (size_t k = 0; k < first.scanned.size(); ++k) {
    ir::Value& stack = results[carried.size() + k];
    const Tensor row = builder.tensor(first.scanned[k]), later = builder.tensor(stack);
    const Tensor rows = reshape(later, join({{later.dim(0)}, row.shape()}));
    stack = ir::concat({unsqueeze(row, 0), rows}, 0).value();
  }
  return results;
}

}  // namespace

Values loopAtRunTime(Index trips, Tensor starts, const Values& carried,
                     const IterationBuilder& iteration) {
  try {
    return loopOfFixedRanks(trips, starts, carried, iteration);
  } catch (const CompileError&) {
    // The body may also be wrong for the ranks that it starts with, in a branch that the first
    // iteration does not take.
    Values results;
    const auto peel = [&] { results = loopAfterFirstIteration(trips, starts, carried, iteration); };
    if (!Causes().attempt([&] { starts.builder().attempt(peel); })) throw;
    return results;
  }
}

}  // namespace onnx2so::frontend
