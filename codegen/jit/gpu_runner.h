#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/compile_engine.h"
#include "runtime/cuda/stream.h"

namespace onnx2so::codegen {

/// Runs single kernels on the first GPU, on buffers of the host. It throws CompileError if there is
/// no GPU, or if that fails.
class GpuRunner {
 public:
  GpuRunner();
  ~GpuRunner();
  GpuRunner(const GpuRunner&) = delete;
  GpuRunner& operator=(const GpuRunner&) = delete;

  /// As in "sm_90".
  std::string gpu() const;
  size_t kernelCount() const { return entries_.size(); }

  /// The buffers are `operands` operands, and then the results. Gives false if an index was out of
  /// range.
  bool run(const CompileEngine& engine, const Kernel& kernel,
           std::span<const std::span<std::byte>> buffers, size_t operands);

 private:
  const runtime::cuda::Entry& entryOf(const CompileEngine& engine, int function);

  runtime::cuda::Stream stream_;
  std::vector<runtime::cuda::Handle> modules_;
  std::unordered_map<int, runtime::cuda::Entry> entries_;
};

}  // namespace onnx2so::codegen
