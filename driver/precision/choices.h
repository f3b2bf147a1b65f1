// The options that trade accuracy for speed or size, and the file that keeps what --max-error
// chose:
//
//     {"onnx2so_choices": 1, "precisions": {"/fc1/MatMul": "tf32", "/fc2/MatMul": "int8"}}
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "driver/compile.h"

namespace onnx2so::driver {

/// By the name of a node.
using Choices = std::map<std::string, std::string>;

/// These throw UsageError for options that make no sense.
int weightBitsOf(const CompileOptions& options);
std::map<std::string, ir::Precision> precisionsOfNodes(const CompileOptions& options);
void checkErrorOptions(const CompileOptions& options);

/// These throw FileError.
Choices readChoices(const std::filesystem::path& file);
void writeChoices(const std::filesystem::path& file, const Choices& choices);

/// Throws CompileError if one is for a node that `module` lacks.
void checkChoices(const Choices& choices, const ir::Module& module);

}  // namespace onnx2so::driver
