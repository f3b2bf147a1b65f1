#include "codegen/loop/program.h"

#include <algorithm>

#include "ir/operation.h"

namespace onnx2so::codegen::loop {
namespace {

void collectSymbols(const Block& block, std::vector<Index>& symbols) {
  const auto note = [&](Index index) {
    for (const ir::Atom* atom : index.variables()) {
      const Index variable = Index::of(*atom);
      if (atom->kind == ir::Atom::Kind::Symbol && std::ranges::count(symbols, variable) == 0) {
        symbols.push_back(variable);
      }
    }
  };
  const ir::Overloaded visitor{
      [&](const IndexValue& s) { note(s.value); },
      [&](const Load& s) { note(s.address.offset); },
      [&](const Store& s) { note(s.address.offset); },
      [&](const Prefetch& s) { note(s.address.offset); },
      [&](const ChoosePointer& s) {
        note(s.ifTrue.offset);
        note(s.ifFalse.offset);
      },
      [&](const For& s) {
        note(s.begin);
        note(s.end);
        collectSymbols(s.body, symbols);
      },
      [&](const While& s) {
        collectSymbols(s.test, symbols);
        collectSymbols(s.body, symbols);
      },
      [&](const If& s) {
        collectSymbols(s.ifTrue, symbols);
        collectSymbols(s.ifFalse, symbols);
      },
      [&](const Intrinsic& s) {
        for (const Address& address : s.addresses) note(address.offset);
      },
      [](const auto&) {},
  };
  for (const Statement& statement : block) std::visit(visitor, statement.kind);
}

}  // namespace

std::vector<Index> symbolsOf(const Program& program) {
  std::vector<Index> symbols;
  collectSymbols(program.body, symbols);
  return symbols;
}

}  // namespace onnx2so::codegen::loop
