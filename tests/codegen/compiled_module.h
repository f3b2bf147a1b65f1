#pragma once

#include <memory>
#include <span>
#include <vector>

#include "codegen/library/library.h"
#include "ir/module.h"
#include "runtime/onnx2so.h"
#include "tests/support/files.h"

namespace onnx2so::test {

ir::Target hostTarget();
/// The host with the GPU that tests/cuda/emulator/ stands in for.
ir::Target emulatedGpu();

/// `module` after the whole pipeline.
ir::Module optimized(const ir::Module& module, int level, const ir::Target& target = hostTarget());

/// An entry whose module is the same for every CPU.
codegen::LibraryEntry entryOf(const ir::Module& planned, const std::string& name = "model");

/// A fused and planned module, written as a library and loaded, with one context of two threads.
class CompiledModule {
 public:
  explicit CompiledModule(ir::Module module, const ir::Target& target = hostTarget());

  /// For an entry of a library that is loaded already.
  CompiledModule(ir::Module module, const onnx2so_api& api);

  /// Each input and output ends just before a page that may not be touched. Throws CompileError
  /// with the library's message if the run fails.
  std::vector<ir::Array> run(std::span<const ir::Array> inputs) const;

  /// Replaces the context.
  void setThreads(int threads);

  const onnx2so_api& api() const { return *api_; }
  onnx2so_context* context() const { return context_.get(); }

 private:
  ir::Module module_;
  ScratchFolder folder_;
  std::shared_ptr<void> handle_;
  const onnx2so_api* api_;
  std::shared_ptr<onnx2so_context> context_;
};

}  // namespace onnx2so::test
