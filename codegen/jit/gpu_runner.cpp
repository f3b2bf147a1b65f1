#include "codegen/jit/gpu_runner.h"

#include <fmt/core.h>

#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

using runtime::cuda::Stream;

/// Enters a stream, and gives back what was allocated meanwhile as it leaves.
class Visit : runtime::Pinned {
 public:
  explicit Visit(Stream& stream) : stream_(stream) { stream.enter(); }
  ~Visit() {
    for (char* block : blocks_) stream_.release(block);
    stream_.leave();
  }

  char* allocate(int64_t bytes) {
    if (bytes == 0) return nullptr;
    char* block = stream_.allocate(bytes);
    if (block == nullptr)
      throw CompileError(fmt::format("the GPU has no room for {} bytes", bytes));
    return blocks_.emplace_back(block);
  }

 private:
  Stream& stream_;
  std::vector<char*> blocks_;
};

}  // namespace

GpuRunner::GpuRunner() {
  const char* message = nullptr;
  if (stream_.open(0, nullptr, message) == ONNX2SO_OK) return;
  stream_.close();
  throw CompileError(message);
}

GpuRunner::~GpuRunner() {
  stream_.enter();
  for (void* module : modules_) stream_.driver().cuModuleUnload(module);
  stream_.leave();
  stream_.close();
}

std::string GpuRunner::gpu() const { return fmt::format("sm_{}", stream_.capability()); }

const runtime::cuda::Entry& GpuRunner::entryOf(const CompileEngine& engine, int function) {
  if (const auto known = entries_.find(function); known != entries_.end()) return known->second;
  const cuda::Module code = engine.emitForGpu(function);
  const auto& [number, name, threads, sharedBytes, workspaceBytes, clusterBlocks, isCooperative] =
      code.functions.front();
  if (!stream_.reserveWorkspaces(1, workspaceBytes))
    throw CompileError(fmt::format("the GPU has no room for {} bytes", workspaceBytes));
  runtime::cuda::Entry entry{};
  if (void* module = stream_.loadModule(code.binaries.front().bytes.c_str())) {
    entry = stream_.findFunction(
        modules_.emplace_back(module),
        {name.c_str(), 0, threads, static_cast<int32_t>(sharedBytes), clusterBlocks, isCooperative},
        /*startsEarly=*/false);
  }
  if (entry.handle != nullptr) return entries_[function] = entry;
  throw CompileError("the NVIDIA driver could not load a kernel; it may be older than the toolkit");
}

bool GpuRunner::run(const CompileEngine& engine, const Kernel& kernel,
                    std::span<const std::span<std::byte>> buffers, size_t operands) {
  Visit visit(stream_);
  std::vector<char*> copies;
  std::vector<uint64_t> words(runtime::Device::FirstBuffer);
  words[runtime::Device::FailureNumber] = 1;
  for (const std::span<std::byte> buffer : buffers)
    words.push_back(
        runtime::cuda::addressOf(copies.emplace_back(visit.allocate(std::ssize(buffer)))));
  for (size_t k = 0; k < operands; ++k)
    stream_.copy(copies[k], buffers[k].data(), std::ssize(buffers[k]));
  uint64_t& phase = words.emplace_back();
  for (const Kernel::Variant& variant : kernel.variants) {
    if (variant.chip != 0) continue;
    const runtime::cuda::Entry& entry = entryOf(engine, variant.function);
    stream_.fillIn(words.data(), 0);
    for (phase = 0; std::cmp_less(phase, variant.phases.value()); ++phase)
      stream_.launch(entry, variant.tasks.value(), words.data());
  }
  for (size_t k = operands; k < buffers.size(); ++k)
    stream_.copy(buffers[k].data(), copies[k], std::ssize(buffers[k]));
  runtime::Text error;
  if (stream_.finish(error) != ONNX2SO_OK) throw CompileError(error.chars());
  return stream_.takeFailure() == 0;
}

}  // namespace onnx2so::codegen
