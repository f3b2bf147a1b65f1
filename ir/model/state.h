// Tensors that one run of a model leaves for the next. "ir/model/interface.h" says where `main` has
// them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/module.h"

namespace onnx2so::ir {

/// The names that exporters give the input which is fed by an output of this name, as
/// "past_key_values.0.key" is by "present.0.key".
std::vector<std::string> pastNamesOf(const std::string& output);
bool isPastName(const std::string& input);

/// `inputByOutput`, and the other pairs in which the output is the input's next value: by their
/// names, or because it is an `update` of it. Throws CompileError if there is none, or if the model
/// belies the names of one.
std::map<std::string, std::string> withPairsByName(
    const Module& module, std::map<std::string, std::string> inputByOutput);

/// Throws CompileError if the model shows that the output is not the next value of the input.
void requireSoundPair(const Module& module, const std::string& outputName,
                      const std::string& inputName);

/// `module` with each of these outputs, by name, feeding an input of the next run. A run fails if
/// it would give state a size beyond its bound. Throws CompileError for a name that the model
/// lacks, and for a pair whose types cannot agree.
Module withState(const Module& module, const std::map<std::string, std::string>& inputByOutput);

/// Some exporters leave the size of a cache's heads open, though the model takes only one. This has
/// such sizes, by the names of their dimensions.
std::map<std::string, int64_t> sizesFixedByState(const Module& module);

/// The state before a first run whose other arguments are `arguments`: zeros, with the sizes that
/// those give to its symbols, and the least size for any other.
std::vector<Array> freshState(const Module& module, std::span<const Array> arguments);

}  // namespace onnx2so::ir
