#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::ir {

/// Is told each condition, `condition >= 0`, that an operation needs of its dimensions.
using Requirement = std::function<void(Index condition, const std::string& message)>;

/// The type of `op`, from its attributes, operands and regions. A tensor that the operation itself
/// stores is row-major. Throws CompileError if the operation is malformed.
Type inferType(const Operation& op, const Requirement& require);

std::vector<Type> typesOf(std::span<const Value> values);
/// `types` with the symbol of each dynamic size in its place.
std::vector<Type> withOpenSizes(std::vector<Type> types, std::span<const DynamicSize> open);

/// Whether `op` computes a tensor into storage of its own, whose layout may be chosen.
bool ownsStorage(const Operation& op);

/// The condition that holds when `a == b`.
inline Index equality(Index a, Index b) { return min(a - b, b - a); }

}  // namespace onnx2so::ir
