// Reading JSON that people wrote or kept. Each function here throws CompileError.
#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "driver/cli/report.h"

namespace onnx2so::driver::cli::zoo {

/// The file may have comments, trailing commas and a byte order mark.
Json readJson(const std::filesystem::path& file);

void requireOnlyKeys(const Json& object, std::initializer_list<std::string_view> keys);
/// Requires a `format_version` from 1 to `newest`.
void requireVersion(const Json& object, int newest);

/// Runs `read`, and rewords what it throws for a key that is missing or of the wrong type.
void explainingJson(const std::function<void()>& read);

}  // namespace onnx2so::driver::cli::zoo
