#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/loop/program.h"

namespace onnx2so::codegen {

/// One way to run a kernel. The best plan may depend on dynamic sizes, so a schedule gives a few
/// variants. At any sizes at most one of them has any tasks, and the runtime takes that one.
struct Variant {
  loop::Program program;
  /// For reports.
  std::string plan{};
};

/// Gathers a device's variants, of which the first whose condition holds will run.
template <class DeviceVariant>
class VariantChoice {
 public:
  /// Adds what `make` gives for the sizes at which `condition >= 0`, unless there are none.
  void offer(ir::Index condition, const std::function<DeviceVariant()>& make) {
    const ir::Index applies = min(undecided_, condition);
    if (proveNonNegative(applies) == ir::Proof::No) return;
    loop::Program& program = variants_.emplace_back(make()).program;
    program.tasks = program.tasks * min(max(applies + 1, 0), 1);
    undecided_ = min(undecided_, -condition - 1);
  }

  /// Whether all sizes have a variant.
  bool isComplete() const { return proveNonNegative(undecided_) == ir::Proof::No; }
  std::vector<DeviceVariant> take() { return std::move(variants_); }

 private:
  std::vector<DeviceVariant> variants_;
  /// It is >= 0 where no earlier condition holds.
  ir::Index undecided_ = 0;
};

}  // namespace onnx2so::codegen
