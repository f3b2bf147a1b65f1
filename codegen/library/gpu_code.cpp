#include "codegen/library/gpu_code.h"

#include "codegen/library/image.h"
#include "codegen/library/weights.h"
#include "runtime/cuda/code.h"

namespace onnx2so::codegen {

DataObject writeGpuCode(std::span<const cuda::Module> modules, int64_t weightBytes) {
  Image image;
  auto& code = image.root<runtime::cuda::Code>();
  image.setSymbol(code.device.open, "onnx2so_open_cuda");
  image.setSymbol(code.weights, kWeightsSymbol);
  code.weightBytes = weightBytes;
  for (const cuda::Module& module : modules) {
    for (const auto& [name, threads, sharedBytes] : module.functions) {
      runtime::cuda::Function& function = image.append(code.functions);
      image.setString(function.name, name);
      function.module = static_cast<int32_t>(code.modules.size);
      function.threads = threads;
      function.sharedBytes = static_cast<int32_t>(sharedBytes);
    }
    runtime::Table<runtime::cuda::Binary>& binaries = image.append(code.modules);
    for (const auto& [capability, isPtx, bytes] : module.binaries) {
      runtime::cuda::Binary& binary = image.append(binaries);
      image.setString(binary.bytes, bytes);
      binary.capability = capability;
      binary.isPtx = isPtx;
    }
  }
  return image.toObject(kGpuCodeSymbol);
}

}  // namespace onnx2so::codegen
