#pragma once

#include <cstdint>
#include <ostream>
#include <unordered_map>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::codegen {

inline constexpr const char* kWeightsSymbol = "onnx2so_weights";

/// The constants of a library, one after another in the order of their first use.
class Weights {
 public:
  /// The offset of a constant, which must outlive this. Constants that share their bytes and their
  /// type are stored once.
  int64_t add(const ir::Operation& constant);
  int64_t bytes() const { return bytes_; }

  /// Packs one constant at a time. `out` must be at a multiple of runtime::kAlignment.
  void write(std::ostream& out) const;

 private:
  struct Entry {
    const ir::Array* array;
    const ir::TensorType* type;
    int64_t offset;
  };

  std::vector<Entry> entries_;
  std::unordered_map<const std::byte*, std::vector<Entry>> byData_;
  int64_t bytes_ = 0;
};

}  // namespace onnx2so::codegen
