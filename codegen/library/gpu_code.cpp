#include "codegen/library/gpu_code.h"

#include <algorithm>

#include "codegen/cuda/copy_kernel.h"
#include "codegen/library/image.h"
#include "runtime/cuda/code.h"

namespace onnx2so::codegen {

DataObject writeGpuCode(std::vector<cuda::Module> modules, std::span<const cuda::Chip> copyingChips,
                        int64_t weightBytes) {
  Image image;
  auto& code = image.root<runtime::cuda::Code>();
  image.setSymbol(code.device.open, "onnx2so_open_cuda");
  code.weightBytes = weightBytes;
  for (const cuda::Module& module : modules) code.firstCopyKernel += std::ssize(module.functions);
  std::ranges::move(cuda::compileCopyKernels(copyingChips, static_cast<int>(code.firstCopyKernel)),
                    std::back_inserter(modules));
  std::vector<runtime::cuda::Function*> functions;
  for (const cuda::Module& module : modules) {
    for (size_t k = 0; k < module.functions.size(); ++k)
      functions.push_back(&image.append(code.functions));
  }
  for (const cuda::Module& module : modules) {
    for (const auto& [number, name, threads, sharedBytes, workspaceBytes, clusterBlocks,
                      isCooperative] : module.functions) {
      runtime::cuda::Function& function = *functions[number];
      code.workspaceBytes = std::max(code.workspaceBytes, workspaceBytes);
      image.setString(function.name, name);
      function.module = static_cast<int32_t>(code.modules.size);
      function.threads = threads;
      function.sharedBytes = static_cast<int32_t>(sharedBytes);
      function.clusterBlocks = clusterBlocks;
      function.isCooperative = isCooperative;
    }
    runtime::cuda::Module& written = image.append(code.modules);
    written.chip = module.chip;
    for (const auto& [capability, isPtx, bytes] : module.binaries) {
      runtime::cuda::Binary& binary = image.append(written.binaries);
      image.setString(binary.bytes, bytes);
      binary.capability = capability;
      binary.isPtx = isPtx;
    }
  }
  return image.toObject(kGpuCodeSymbol);
}

}  // namespace onnx2so::codegen
