#pragma once

#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "ir/target/target.h"

namespace onnx2so::codegen {

/// An object file with one section of data, at whose start lies one hidden symbol.
struct DataObject {
  /// Eight bytes at `offset` that the loader sets to the address of `symbol` plus `addend`.
  struct Pointer {
    int64_t offset;
    std::string symbol;
    int64_t addend = 0;
  };

  std::string section;
  std::string symbol;
  std::string contents;
  std::vector<Pointer> pointers{};
};

/// The section is aligned to runtime::kAlignment. `out` must be able to seek.
void writeObject(const DataObject& object, ir::Architecture architecture, std::ostream& out);

/// The bytes of a shared library that only says which functions it has, for a linker to read.
std::string stubLibrary(const std::string& soname, std::span<const std::string> functions,
                        ir::Architecture architecture);

/// Writes zeros until the position is a multiple of `alignment`.
void padTo(std::ostream& out, int64_t alignment);

}  // namespace onnx2so::codegen
