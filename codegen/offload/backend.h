#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "codegen/compile_engine.h"
#include "codegen/library/image.h"
#include "ir/kernel/pattern.h"
#include "ir/module.h"

namespace onnx2so::runtime {
struct KernelCall;
}

namespace onnx2so::codegen {

/// A region as its back end's generator sees it: one function with the composites inlined. The
/// buffers of a call are `operands` and then the results of that function.
struct OffloadedRegion {
  ir::FunctionPtr function;
  /// One for each composite, in the order in which they run. What is constant in the model is a
  /// constant here too.
  std::vector<ir::Match> matches;
  /// By operand of the call, the value that stands for it: a parameter or a constant.
  std::vector<ir::Value> operands;
};

/// An outside library or device that runs parts of a model. Each has a folder beside this file, and
/// a row in "backends.cpp".
struct Backend {
  std::string_view name;
  /// Their names begin with `name` and a dot.
  std::vector<ir::Pattern> (*patterns)();
  /// Writes what the run-time part must know of a region into `image`, and makes `description`
  /// point at it. Gives the sizes that each call is to be passed.
  std::vector<ir::Index> (*generate)(const OffloadedRegion& region, Image& image,
                                     const void*& description);
  /// The object file of its run-time part; see "runtime/offload.h".
  std::span<const unsigned char> (*runtimeObject)(ir::Architecture architecture);
};

std::span<const Backend> backends();
/// Null if there is none of that name.
const Backend* findBackend(std::string_view name);
std::vector<const Backend*> backendsUsedBy(std::span<const ir::Module> modules);

/// Has the back end of the region that `op` calls fill in its part of `call`, and describes the
/// region as the one task of a kernel.
Kernel lowerRegion(const ir::Operation& op, Image& image, runtime::KernelCall& call);

}  // namespace onnx2so::codegen
