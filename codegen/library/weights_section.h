// The weights do not pass through the linker. It would need a second copy of them on the disk, and
// would write them through a mapping, where a full disk is a SIGBUS and not an error. It links a
// placeholder in memory instead, and the weights take its place as the library is written:
//
//     [ code and data | placeholder | symbols, section headers ]
//     [ code and data | weights ................ | symbols, section headers ]
//
// They are the last thing that is loaded, so no address changes.
#pragma once

#include <filesystem>
#include <ostream>
#include <string>

#include "codegen/library/elf_object.h"
#include "codegen/library/weights.h"

namespace onnx2so::codegen {

inline constexpr const char* kWeightsSection = ".onnx2so.weights";

DataObject weightsPlaceholder();

/// Writes the library `linked` with `weights` in the place of the placeholder.
void writeWithWeights(std::string linked, const Weights& weights, std::ostream& out);

/// Whether `file` has that section, as every library of onnx2so does. It is not loaded.
bool hasWeightsSection(const std::filesystem::path& file);

}  // namespace onnx2so::codegen
