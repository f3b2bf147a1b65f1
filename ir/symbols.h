// Which operations bind symbols, and which use them.
//
// The inputs of `main` give symbols that hold everywhere. Any other is bound by an operation:
//
//     bind_dim     its symbol                  for the rest of the region
//     if           its dynamic sizes              for the rest of the region
//     loop         its dynamic sizes              in its body, and for the rest of the region
//                  its counter                 in its body, and after it if that is a stack's
//                  length
//
// A symbol that is in scope may not be bound again. A function may use those of its callers.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/expr/substitution.h"
#include "ir/operation.h"

namespace onnx2so::ir {

bool isSymbol(Index index);

/// What `op` binds for the rest of its region, and in its own regions. Each is listed once.
std::vector<Index> symbolsBoundAfter(const Operation& op);
std::vector<Index> symbolsBoundWithin(const Operation& op);
/// Whether `loop`, or an operation in its body, binds `symbol`.
bool changesWithIteration(const Operation& loop, Index symbol);

/// These may visit a symbol more than once.
using SymbolVisitor = std::function<void(Index symbol)>;
void forEachSymbol(const Type& type, const SymbolVisitor& visit);
/// Visits those in the attributes and the type of `op` and in its callee, but not in its regions.
void forEachSymbol(const Operation& op, const SymbolVisitor& visit);

/// These replace the uses of symbols. What is bound, and a callee, stay as they are.
Type substitute(const Type& type, Substitution& substitution);
Attributes substitute(Attributes attributes, Substitution& substitution);

/// What a run says when a symbol of `range` would be given a value outside it.
std::string outOfRangeMessage(Interval range);

}  // namespace onnx2so::ir
