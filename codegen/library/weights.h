#pragma once

#include <cstdint>
#include <ostream>
#include <unordered_map>
#include <vector>

#include "codegen/llvm/digest.h"
#include "ir/operation.h"

namespace onnx2so::codegen {

inline constexpr const char* kWeightsSymbol = "onnx2so_weights";

/// The constants of all a library's entries and CPUs, one after another in the order of their first
/// use. Those that have the same type, layout and elements are stored once.
class Weights {
 public:
  /// Gives the constant's offset.
  int64_t add(const ir::Operation& constant);
  int64_t bytes() const { return bytes_; }
  /// How much that would grow by the constants of `function`.
  int64_t bytesToAdd(const ir::Function& function) const;

  /// Packs one constant at a time. `digest`, unless it is null, is given the same bytes.
  void write(std::ostream& out, Digest* digest = nullptr) const;

 private:
  struct Entry {
    ir::Array array;
    ir::TensorType type;
    int64_t offset;
  };

  std::vector<Entry> entries_;
  /// The places of the entries, by a hash of their elements.
  std::unordered_multimap<uint64_t, size_t> byContent_;
  int64_t bytes_ = 0;
};

}  // namespace onnx2so::codegen
