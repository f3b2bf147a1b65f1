#include "tests/codegen/compiled_module.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "codegen/library/signature.h"
#include "codegen/llvm/cpu.h"
#include "ir/error.h"
#include "optimizer/passes.h"

namespace onnx2so::test {
namespace {

/// Bytes that read as NaNs until they are written, followed by a guard page.
std::shared_ptr<std::byte> guardedBytes(size_t bytes) {
  const size_t page = getpagesize();
  const size_t usable = (bytes + page - 1) / page * page;
  auto* mapping = static_cast<std::byte*>(
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ONNX2SO_CHECK(mapping != MAP_FAILED && mprotect(mapping + usable, page, PROT_NONE) == 0);
  std::fill_n(mapping, usable, std::byte{0xff});
  return {mapping + usable - bytes, [=](std::byte* /*data*/) { munmap(mapping, usable + page); }};
}

}  // namespace

ir::Target hostTarget() { return codegen::targetForCpu(codegen::hostArchitecture(), "native"); }

ir::Target emulatedGpu() {
  setenv("ONNX2SO_NVRTC", NVRTC_STAND_IN, /*replace=*/1);
  ir::Target target = hostTarget();
  target.gpus = {"sm_90"};
  return target;
}

ir::Module optimized(const ir::Module& module, int level, const ir::Target& target) {
  return transform::pipeline()(module, {.level = level, .target = target});
}

codegen::LibraryEntry entryOf(const ir::Module& planned, const std::string& name) {
  return {name, [=](const ir::Target&) { return codegen::OptimizedModel{planned}; }};
}

CompiledModule::CompiledModule(ir::Module module, const ir::Target& target)
    : module_(std::move(module)) {
  const std::filesystem::path path = folder_ / "model.so";
  codegen::writeLibrary(std::array{entryOf(module_)}, {{target}}, path);
  void* handle = dlopen(path.c_str(), RTLD_NOW);
  if (handle == nullptr) throw InternalError(dlerror());
  handle_.reset(handle, dlclose);
  api_ = reinterpret_cast<onnx2so_entry_fn>(dlsym(handle, "model_entry"))();
  setThreads(2);
}

CompiledModule::CompiledModule(ir::Module module, const onnx2so_api& api)
    : module_(std::move(module)), api_(&api) {
  setThreads(2);
}

void CompiledModule::setThreads(int threads) {
  const onnx2so_options options{.struct_size = sizeof options, .threads = threads};
  onnx2so_context* context = nullptr;
  const char* message = nullptr;
  if (api_->create(&options, &context, &message) != ONNX2SO_OK) throw CompileError(message);
  context_.reset(context, api_->destroy);
}

std::vector<ir::Array> CompiledModule::run(std::span<const ir::Array> inputs) const {
  std::vector<std::shared_ptr<std::byte>> copies;
  std::vector<onnx2so_tensor> in;
  for (const ir::Array& input : inputs) {
    copies.push_back(guardedBytes(input.bytes().size()));
    std::ranges::copy(input.bytes(), copies.back().get());
    in.push_back({.struct_size = sizeof(onnx2so_tensor),
                  .type = codegen::publicType(input.element()).number,
                  .rank = static_cast<int32_t>(input.dims().size()),
                  .shape = input.dims().data(),
                  .data = copies.back().get(),
                  .bytes = input.bytes().size()});
  }
  const auto require = [&](onnx2so_status status) {
    if (status != ONNX2SO_OK) throw CompileError(api_->error(context()));
  };

  std::vector<onnx2so_tensor> out(api_->output_count(), {.struct_size = sizeof(onnx2so_tensor)});
  require(api_->prepare(context(), in.data(), in.size(), out.data(), out.size(), nullptr));
  std::vector<std::shared_ptr<std::byte>> buffers;
  for (onnx2so_tensor& output : out)
    output.data = buffers.emplace_back(guardedBytes(output.bytes)).get();
  require(api_->run(context(), in.data(), in.size(), out.data(), out.size()));
  std::vector<ir::Array> outputs;
  for (const onnx2so_tensor& output : out) {
    const auto* bytes = static_cast<const std::byte*>(output.data);
    outputs.emplace_back(module_.main->body.results[outputs.size()]->tensorType().element,
                         std::vector(output.shape, output.shape + output.rank),
                         std::vector(bytes, bytes + output.bytes));
  }
  return outputs;
}

}  // namespace onnx2so::test
