// The seed of the random operators that have none of their own. It is state of `main` that every
// run passes on unchanged, so a library and the interpreter draw alike if they start with the same.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ir/array.h"
#include "ir/module.h"

namespace onnx2so::ir {

/// The name of that state, which is a U64 of rank 0.
inline constexpr const char* kSeedState = "onnx2so.seed";
/// That of the I64 which counts the runs.
inline constexpr const char* kRunsState = "onnx2so.runs";

/// Its position among the parameters of `main`, if the module has it.
std::optional<int> seedParameterOf(const Module& module);

/// Puts `seed` in its place among all the arguments of `main`, if it has one. Fresh state has 0.
void setSeed(const Module& module, std::span<Array> arguments, uint64_t seed);

}  // namespace onnx2so::ir
