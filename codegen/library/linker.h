#pragma once

#include <string>
#include <vector>

#include "codegen/library/staging.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// Links object files with the runtime into a shared library, and returns its bytes. The library
/// exports onnx2so_entry, and NAME_entry for each of `entryNames`, and ends with the section of the
/// weights. LLD runs in this process against stand-ins for glibc, so no toolchain is needed, for
/// any architecture. It reads from `staging`, and writes no file.
std::string linkLibrary(const std::vector<std::string>& objects, ir::Architecture architecture,
                        const std::vector<std::string>& entryNames, bool hasVariables,
                        const Staging& staging);

}  // namespace onnx2so::codegen
