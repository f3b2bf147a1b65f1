#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ir/expr/substitution.h"
#include "ir/kernel/form.h"

namespace onnx2so::codegen {

/// A family is the kernels that differ only in their float constants and in the offsets of their
/// subscripts, as the steps of a traced recurrent layer do, or the scalers of a table's columns.
/// The first few members are compiled as they are. The others share a kernel, which takes what
/// differs as arguments.
class KernelFamilies {
 public:
  /// Gives the form to compile, and has `arguments` replace each of its new symbols by its value.
  ir::KernelForm generalized(const ir::KernelForm& form, ir::Substitution& arguments);

 private:
  struct Family {
    /// With a symbol for every constant.
    ir::KernelForm skeleton;
    /// The constants of the members that are compiled as they are.
    std::vector<std::vector<int64_t>> members;
  };

  std::unordered_multimap<size_t, Family> families_;
};

size_t hashOf(const ir::KernelForm& form);

}  // namespace onnx2so::codegen
