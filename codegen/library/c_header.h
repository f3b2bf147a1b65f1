#pragma once

#include <string>

#include "codegen/library/state_table.h"

namespace onnx2so::codegen {

/// The header of a library: the whole C API, and typed functions for each entry, by its name.
std::string cHeader(std::span<const std::pair<std::string, Signature>> entries,
                    const StateTable& state);

/// `text` with an underscore for each run of characters that a C identifier may not hold.
std::string identifierCharacters(const std::string& text);

}  // namespace onnx2so::codegen
