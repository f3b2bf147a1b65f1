// A loop that runs until its data say so may never end on invented or perturbed values.
#pragma once

#include <cstdint>
#include <unordered_set>

#include "ir/error.h"
#include "ir/interpreter/interpreter.h"

namespace onnx2so::driver {

struct LoopTooLong : CompileError {
  using CompileError::CompileError;
};

/// Counts the work that the interpreter does in a module's conditional loops. A unit is about one
/// small operation.
class LoopLimit {
 public:
  /// Enough for thousands of iterations, and spent in a fraction of a second.
  static constexpr int64_t kUsual = 20'000;

  LoopLimit(const ir::Module& module, int64_t most);

  /// An `ir::Observer`. Throws LoopTooLong.
  void operator()(const ir::Function& function, const ir::Operation& op,
                  const ir::SymbolValues& symbols, const ir::Array& value);
  int64_t spent() const { return spent_; }

 private:
  std::unordered_set<ir::Value> inLoops_;
  int64_t most_;
  int64_t spent_ = 0;
};

}  // namespace onnx2so::driver
