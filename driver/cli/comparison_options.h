// The options that say what a library is compared with, and at which sizes.
#pragma once

#include "driver/cli/arguments.h"
#include "driver/verify/input_sizes.h"

namespace onnx2so::driver::cli {

inline constexpr Option kAgainstOption{"against", "onnxruntime",
                                       "take an installed onnxruntime as the reference"};
inline constexpr Option kSizeOption{
    "size", "NAME=N", "the size of a dynamic dimension in invented inputs; may be repeated"};

bool isAgainstOnnxruntime(const Arguments& arguments);
/// From the values of kSizeOption.
Sizes parseSizes(const std::vector<std::string>& assignments);
/// "batch=1, seq=128"
std::string textOf(const Sizes& sizes);

}  // namespace onnx2so::driver::cli
