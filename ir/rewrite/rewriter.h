#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/expr/substitution.h"

namespace onnx2so::ir {

/// Replays a function through a builder, which is how every pass changes one: types are computed
/// afresh, what has become known is folded, and what has become unused is dropped.
///
/// A symbol keeps its name and meaning, unless a region is spliced or a rule defines it. So only a
/// pass that does one of those needs `translate`.
class Rewriter {
 public:
  /// Gives the new value that stands for `op`, or null to have it copied. It is asked about each
  /// operation in order, and about those in the regions of one that is copied.
  using Rule = std::function<Value(Rewriter& rewriter, const Operation& op)>;

  explicit Rewriter(Builder& builder, Rule rule = {})
      : builder_(&builder), rule_(std::move(rule)) {}

  Builder& builder() const { return *builder_; }
  /// The new value that stands for one of the source.
  Value operator[](Value old) const;
  Tensor tensor(Value old) const { return builder_->tensor((*this)[old]); }
  std::vector<Value> operandsOf(const Operation& op) const;
  void bind(Value old, Value replacement) { values_[old] = replacement; }

  /// Makes a symbol of the source stand for `value`, in the rest of the region.
  void define(Index symbol, Index value);
  /// Defines dynamic sizes as those that `values` have.
  void closeSizes(std::span<const DynamicSize> open, std::span<const Value> values);
  /// These give a part of the source with what now stands for its symbols.
  Index translate(Index index) const;
  Type translate(const Type& type) const;
  Attributes translate(Attributes attributes) const;

  /// Adds `op` again, on the values that stand for its operands and with its own layout.
  Value copy(const Operation& op);
  Value copy(const Operation& op, std::vector<Value> operands, Layout layout);
  /// Adds a branch or a loop whose regions `fill` builds, each opened with `symbols`. It may add
  /// operands too.
  using Filler = std::function<void(Operation& draft, std::span<const Index> symbols)>;
  Value refill(const Operation& op, const Filler& fill);
  /// Gives the open region a parameter for each one of `region`.
  std::vector<Value> copyParameters(const Region& region);

  /// Adds the operations of `region` to the open one, and gives its results.
  std::vector<Value> splice(const Region& region, std::span<const Value> arguments);
  /// Splices one iteration of a loop, with a constant for its counter.
  std::vector<Value> spliceIteration(const Operation& loop, int64_t iteration,
                                     std::span<const Value> carried);
  /// Splices the body of a call's callee, under the same rule.
  std::vector<Value> spliceCall(const Operation& call);
  /// Splices the body of `function`, a `fn` or a `closure` that is already in the new function.
  std::vector<Value> spliceClosure(Value function, std::vector<Value> arguments);
  /// Runs `build` in a region that is then thrown away, with the symbols that it defined.
  bool rehearse(const std::function<bool()>& build);

 private:
  friend FunctionPtr rewrite(const Function& function, const Rule& rule);

  /// What stands for symbols of the source. A later entry overrides an earlier one.
  using Symbols = std::vector<std::pair<Index, Index>>;

  static FunctionPtr rewrite(const Function& function, const Rule& rule, Symbols symbols);
  Substitution substitution() const;
  void claim(std::span<const Index> symbols);
  Value complete(const Operation& op, Operation draft, Layout layout, const Filler& fill);
  Value withTypeOf(const Operation& old, Value value);
  std::vector<Value> replay(const Region& region);
  Region copyRegion(const Region& region, std::span<const Index> symbols);

  Builder* builder_;
  Rule rule_;
  std::unordered_map<Value, Value> values_;
  Symbols symbols_;
};

/// `function` with `rule` applied to each operation.
FunctionPtr rewrite(const Function& function, const Rewriter::Rule& rule = {});

}  // namespace onnx2so::ir
