#include "ir/symbols.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/rewrite/closures.h"
#include "ir/serial/program.h"

namespace onnx2so::ir {
namespace {

std::vector<Index> symbolsOf(std::span<const DynamicSize> open) {
  std::vector<Index> symbols;
  for (const DynamicSize& size : open) {
    if (std::ranges::count(symbols, size.symbol) == 0) symbols.push_back(size.symbol);
  }
  return symbols;
}

/// Calls `visit` with each Index and Scalar that `attributes`, which may be const, use.
void forEachExpression(auto& attributes, const auto& visit) {
  if (auto* map = std::get_if<Map>(&attributes)) {
    std::ranges::for_each(map->shape, visit);
    visit(map->body);
  } else if (auto* reduce = std::get_if<Reduce>(&attributes)) {
    std::ranges::for_each(reduce->shape, visit);
    std::ranges::for_each(reduce->extents, visit);
    visit(reduce->body);
  } else if (auto* conv = std::get_if<Conv>(&attributes)) {
    for (auto& axis : conv->window) {
      visit(axis.padBefore);
      visit(axis.padAfter);
    }
  } else if (auto* update = std::get_if<Update>(&attributes)) {
    visit(update->size);
  } else if (auto* split = std::get_if<Split>(&attributes)) {
    std::ranges::for_each(split->sizes, visit);
  } else if (auto* check = std::get_if<Check>(&attributes)) {
    visit(check->condition);
  } else if (auto* loop = std::get_if<Loop>(&attributes)) {
    visit(loop->trips);
  }
}

void visitVariables(const auto& expression, const SymbolVisitor& visit) {
  for (const Atom* variable : expression.variables()) {
    if (variable->kind == Atom::Kind::Symbol) visit(Index::of(*variable));
  }
}

/// What an index is checked against is not among its variables, since its value does not depend on
/// that. But the check needs it.
void visitCheckedExtents(Index index, const SymbolVisitor& visit) {
  if (!index.readsData()) return;
  for (const Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->kind == Atom::Kind::Checked) visitVariables(atom->b, visit);
      visitCheckedExtents(atom->a, visit);
      visitCheckedExtents(atom->b, visit);
    }
  }
}

void visitSymbols(Index index, const SymbolVisitor& visit) { visitVariables(index, visit); }

void visitSymbols(Scalar scalar, const SymbolVisitor& visit) {
  visitVariables(scalar, visit);
  forEachPart(scalar, [&](Scalar part) {
    for (const Index index : part.subscripts()) visitCheckedExtents(index, visit);
  });
}

}  // namespace

bool isSymbol(Index index) {
  return index.atom() != nullptr && index.atom()->kind == Atom::Kind::Symbol;
}

std::vector<Index> symbolsBoundAfter(const Operation& op) {
  if (const auto* bind = op.as<BindDim>()) return {bind->symbol};
  if (const auto* branch = op.as<If>()) return symbolsOf(branch->open);
  const auto* loop = op.as<Loop>();
  if (loop == nullptr) return {};
  const bool stacks = op.regions.at(0).results.size() > op.operands.size();
  return loop->conditional && stacks ? symbolsBoundWithin(op) : symbolsOf(loop->open);
}

std::vector<Index> symbolsBoundWithin(const Operation& op) {
  const auto* loop = op.as<Loop>();
  if (loop == nullptr) return {};
  std::vector<Index> symbols = symbolsOf(loop->open);
  symbols.push_back(loop->counter);
  return symbols;
}

bool changesWithIteration(const Operation& loop, Index symbol) {
  return std::ranges::count(symbolsBoundWithin(loop), symbol) > 0 ||
         std::ranges::any_of(loop.regions.at(0).operations, [&](const auto& op) {
           return std::ranges::count(symbolsBoundAfter(*op), symbol) > 0;
         });
}

void forEachSymbol(const Type& type, const SymbolVisitor& visit) {
  for (const Type& part : type.parts()) forEachSymbol(part, visit);
  if (!type.isTensor()) return;
  for (const Index size : type.tensor().shape) visitSymbols(size, visit);
}

void forEachSymbol(const Operation& op, const SymbolVisitor& visit) {
  forEachSymbol(op.type, visit);
  forEachExpression(op.attributes, [&](const auto& used) { visitSymbols(used, visit); });
  if (const auto* serial = op.as<Serial>()) {
    forEachSize(*serial->program, [&](Index size) { visitSymbols(size, visit); });
    ir::forEachExpression(*serial->program,
                          [&](Scalar used, const Shape&) { visitSymbols(used, visit); });
  }
  if (const Function* callee = calleeOf(op)) {
    forEachOperation(callee->body, [&](const Operation& inner) { forEachSymbol(inner, visit); });
  }
}

Type substitute(const Type& type, Substitution& substitution) {
  if (type.isTensor()) {
    const auto& [element, shape, layout] = type.tensor();
    return TensorType{element,
                      substitution(shape),
                      {substitution(layout.subscripts), substitution(layout.extents)}};
  }
  std::vector<Type> parts;
  for (const Type& part : type.parts()) parts.push_back(substitute(part, substitution));
  return type.withParts(std::move(parts));
}

Attributes substitute(Attributes attributes, Substitution& substitution) {
  forEachExpression(attributes, [&](auto& used) { used = substitution(used); });
  if (auto* serial = std::get_if<Serial>(&attributes)) {
    serial->program =
        std::make_shared<const SerialProgram>(substitute(*serial->program, substitution));
  }
  return attributes;
}

std::string outOfRangeMessage(Interval range) {
  return fmt::format("a size or position that depends on data must be from {} to {}", range.low,
                     range.high);
}

}  // namespace onnx2so::ir
