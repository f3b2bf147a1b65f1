#include "ir/rewrite/rewriter.h"

#include "ir/error.h"
#include "ir/rewrite/closures.h"
#include "ir/symbols.h"
#include "ir/type_rules.h"

namespace onnx2so::ir {

namespace {

/// Visits each place where `attributes` name a symbol that they bind.
void forEachBinding(Attributes& attributes, const std::function<void(Index&)>& visit) {
  const auto visitOpen = [&](std::vector<DynamicSize>& open) {
    for (DynamicSize& size : open) visit(size.symbol);
  };
  std::visit(Overloaded{
                 [&](BindDim& bind) { visit(bind.symbol); },
                 [&](If& branch) { visitOpen(branch.open); },
                 [&](Loop& loop) {
                   visit(loop.counter);
                   visitOpen(loop.open);
                 },
                 [](auto&) {},
             },
             attributes);
}

}  // namespace

Value Rewriter::operator[](Value old) const {
  const auto found = values_.find(old);
  ONNX2SO_CHECK(found != values_.end());
  return found->second;
}

std::vector<Value> Rewriter::operandsOf(const Operation& op) const {
  std::vector<Value> operands;
  for (const Value operand : op.operands) operands.push_back((*this)[operand]);
  return operands;
}

void Rewriter::define(Index symbol, Index value) {
  if (translate(symbol) != value) symbols_.emplace_back(symbol, value);
}

void Rewriter::closeSizes(std::span<const DynamicSize> open, std::span<const Value> values) {
  for (const auto& [result, axis, symbol] : open)
    define(symbol, values[result]->tensorType().shape[axis]);
}

/// Gives symbols that are about to be bound new names, if their own are in use.
void Rewriter::claim(std::span<const Index> symbols) {
  for (const Index symbol : symbols) {
    define(symbol, builder_->isBound(symbol) ? builder_->newSymbol(symbol.bounds()) : symbol);
  }
}

Value Rewriter::copy(const Operation& op) {
  return copy(op, operandsOf(op), ownsStorage(op) ? translate(op.type).tensor().layout : Layout{});
}

Value Rewriter::copy(const Operation& op, std::vector<Value> operands, Layout layout) {
  Attributes attributes = translate(op.attributes);
  if (const auto* check = std::get_if<Check>(&attributes)) {
    // One that always fails is kept as it is, because its branch may never run.
    if (proveNonNegative(check->condition) != Proof::No) {
      builder_->setOrigin(op.origin);
      builder_->require(check->condition, check->message);
      return builder_->tuple({});
    }
  }
  const auto copyRegions = [&](Operation& draft, std::span<const Index> symbols) {
    for (const Region& region : op.regions) draft.regions.push_back(copyRegion(region, symbols));
  };
  return complete(op, {std::move(attributes), std::move(operands)}, std::move(layout), copyRegions);
}

Value Rewriter::refill(const Operation& op, const Filler& fill) {
  return complete(op, {translate(op.attributes), operandsOf(op)}, {}, fill);
}

/// Gives the copy of `op` its regions and the symbols that it binds, and adds it.
Value Rewriter::complete(const Operation& op, Operation draft, Layout layout, const Filler& fill) {
  std::vector<Index> within = symbolsBoundWithin(op);
  claim(within);
  for (Index& symbol : within) symbol = translate(symbol);
  fill(draft, within);
  if (!op.is<Loop>()) claim(symbolsBoundAfter(op));
  forEachBinding(draft.attributes, [&](Index& symbol) { symbol = translate(symbol); });
  builder_->setOrigin(op.origin);
  return builder_->add(std::move(draft.attributes), std::move(draft.operands), std::move(layout),
                       std::move(draft.regions));
}

/// Sizes that were computed from translated ones may come out in another form than translating
/// them gives, and the ends of regions and calls compare forms.
Value Rewriter::withTypeOf(const Operation& old, Value value) {
  if (symbols_.empty() || !old.type.isTensor()) return value;
  const Shape shape = substitution()(old.tensorType().shape);
  const Tensor tensor = builder_->tensor(value);
  return tensor.shape() == shape ? value : builder_->map(shape, tensor).value();
}

std::vector<Value> Rewriter::splice(const Region& region, std::span<const Value> arguments) {
  ONNX2SO_CHECK(arguments.size() == region.parameters.size());
  const size_t outerSymbols = symbols_.size();
  for (size_t k = 0; k < arguments.size(); ++k) {
    const Operation& parameter = *region.parameters[k];
    bind(&parameter, withTypeOf(parameter, arguments[k]));
  }
  for (const auto& op : region.operations) {
    builder_->setOrigin(op->origin);
    const Value replacement = rule_ ? rule_(*this, *op) : nullptr;
    bind(op.get(), withTypeOf(*op, replacement != nullptr ? replacement : copy(*op)));
  }
  symbols_.resize(outerSymbols);
  std::vector<Value> results;
  for (const Value result : region.results) results.push_back((*this)[result]);
  return results;
}

std::vector<Value> Rewriter::spliceIteration(const Operation& loop, int64_t iteration,
                                             std::span<const Value> carried) {
  const size_t outerSymbols = symbols_.size();
  define(loop.as<Loop>()->counter, iteration);
  closeSizes(loop.as<Loop>()->open, carried);
  std::vector<Value> results = splice(loop.regions[0], carried);
  symbols_.resize(outerSymbols);
  return results;
}

std::vector<Value> Rewriter::spliceCall(const Operation& call) {
  return splice(call.as<Call>()->callee->body, operandsOf(call));
}

// What the function captures, values and symbols alike, is new already and stands for itself.
std::vector<Value> Rewriter::spliceClosure(Value function, std::vector<Value> arguments) {
  Rewriter inner(*builder_, rule_);
  for (const Value value : capturedValues(*function)) inner.bind(value, value);
  arguments.insert(arguments.begin(), function->operands.begin(), function->operands.end());
  const Function* callee = calleeOf(*function);
  return inner.splice(callee != nullptr ? callee->body : function->regions.at(0), arguments);
}

bool Rewriter::rehearse(const std::function<bool()>& build) {
  const size_t outerSymbols = symbols_.size();
  builder_->openRegion();
  const bool answer = build();
  builder_->closeRegion({});
  symbols_.resize(outerSymbols);
  return answer;
}

std::vector<Value> Rewriter::copyParameters(const Region& region) {
  std::vector<Value> parameters;
  for (const auto& old : region.parameters)
    parameters.push_back(builder_->parameter(translate(old->type)));
  return parameters;
}

std::vector<Value> Rewriter::replay(const Region& region) {
  return splice(region, copyParameters(region));
}

Region Rewriter::copyRegion(const Region& region, std::span<const Index> symbols) {
  builder_->openRegion(symbols);
  return builder_->closeRegion(replay(region));
}

Substitution Rewriter::substitution() const {
  Substitution result;
  for (const auto& [symbol, value] : symbols_) result.set(symbol, value);
  return result;
}

Index Rewriter::translate(Index index) const {
  return symbols_.empty() ? index : substitution()(index);
}

Type Rewriter::translate(const Type& type) const {
  if (symbols_.empty()) return type;
  Substitution symbols = substitution();
  return substitute(type, symbols);
}

Attributes Rewriter::translate(Attributes attributes) const {
  if (symbols_.empty()) return attributes;
  // A function may use the symbols of its callers.
  if (auto* call = std::get_if<Call>(&attributes))
    call->callee = rewrite(*call->callee, {}, symbols_);
  if (auto* closure = std::get_if<Closure>(&attributes))
    closure->callee = rewrite(*closure->callee, {}, symbols_);
  Substitution symbols = substitution();
  return substitute(std::move(attributes), symbols);
}

FunctionPtr Rewriter::rewrite(const Function& function, const Rule& rule, Symbols symbols) {
  // The caller of a group's function has made the checks that its operations need.
  const bool isGroup =
      function.isKernel || !function.composite.empty() || !function.backend.empty();
  Builder builder(isGroup ? Builder::Folding::Off : Builder::Folding::On);
  forEachOperation(function.body, [&](const Operation& op) {
    for (const Index symbol : symbolsBoundAfter(op)) builder.reserve(symbol);
    for (const Index symbol : symbolsBoundWithin(op)) builder.reserve(symbol);
  });
  Rewriter rewriter(builder, rule);
  rewriter.symbols_ = std::move(symbols);
  Function result = builder.finish(function.name, rewriter.replay(function.body));
  result.isKernel = function.isKernel;
  result.overwritable = function.overwritable;
  result.composite = function.composite;
  result.backend = function.backend;
  result.onGpu = function.onGpu;
  return std::make_shared<const Function>(std::move(result));
}

FunctionPtr rewrite(const Function& function, const Rewriter::Rule& rule) {
  return Rewriter::rewrite(function, rule, {});
}

}  // namespace onnx2so::ir
