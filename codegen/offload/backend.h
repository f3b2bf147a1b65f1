// A back end hands parts of a model to an outside library. FuseOpsByPattern makes a composite
// function of each match of its patterns, and MergeCompositeFunctions merges neighbouring
// composites into regions. A region is one step of the library, and never crosses the edge of a
// branch or a loop.
//
// To write one, add a folder NAME beside this file; the build finds its sources. "dnnl/" is a
// complete example, and "examples/backend/toy.cpp" a small one. It needs four things:
//
// 1. Patterns, which say what it takes; see "ir/kernel/pattern.h". If several back ends match an
//    operation, it goes to the one that `--offload` names first.
// 2. A generator, which describes a region in structs of the back end's own. It writes those into
//    the library's constant data through an Image.
// 3. A run-time part, "NAME/runtime.cpp", which reads those structs and defines the functions of
//    "runtime/offload.h". It stores the tensors inside a region itself. Like the runtime, it is
//    freestanding, and it reaches its library with dlopen and dlsym, in `open`. The build compiles
//    it for both architectures and offers the objects' bytes as "NAME/x86_64.inc" and
//    "NAME/aarch64.inc", for `runtimeObject` to return. Add the folder of the library's headers to
//    ONNX2SO_OFFLOAD_INCLUDE_DIRS in "cmake/dependencies.cmake".
// 4. A row in "backends.cpp". `--offload NAME`, `inspect`, `--emit dot` and `verify` then work.
//
// A back end on the GPU, such as "cublas/", sets `onGpu` in its patterns and also defines `attach`,
// which is given the context's Device. Its buffers and its scratch are then in the GPU's memory,
// and `run` queues work on `Device::lendStream()`.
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
