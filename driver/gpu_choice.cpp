#include "driver/gpu_choice.h"

#include <fmt/core.h>

#include <map>

#include "codegen/cuda/nvrtc.h"
#include "driver/error.h"
#include "ir/error.h"

namespace onnx2so::driver {
namespace {

ir::Precision precisionOption(const std::string& name) {
  const std::optional<ir::Precision> precision = ir::precisionNamed(name);
  if (precision && *precision <= ir::Precision::Int8) return *precision;
  throw UsageError(
      fmt::format("the precision must be f32, tf32, f16, bf16 or int8, not '{}'", name));
}

}  // namespace

GpuChoice::GpuChoice(const CompileOptions& options)
    : precision(precisionOption(options.precision)) {
  if (options.target == "llvm") {
    if (options.gpus.empty()) return;
    throw UsageError("a choice of GPUs needs the target 'cuda'");
  }
  if (options.target != "cuda")
    throw UsageError(fmt::format("the target must be llvm or cuda, not '{}'", options.target));
  if (precision == ir::Precision::Int8)
    throw UsageError("the precision int8 is only for the target 'llvm'");
  std::map<int, std::string> byAge;
  try {
    for (const std::string& gpu : options.gpus)
      byAge.emplace(codegen::cuda::capabilityOf(gpu), gpu);
  } catch (const CompileError& error) {
    throw UsageError(error.what());
  }
  for (const auto& [capability, gpu] : byAge) gpus.push_back(gpu);
  if (gpus.empty()) gpus = {"sm_80", "sm_90"};
}

void offerNvrtcWheel(const std::string& library) { codegen::cuda::offerWheel(library); }

}  // namespace onnx2so::driver
