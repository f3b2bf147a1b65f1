#include "codegen/library/library.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <vector>

#include "codegen/compile_engine.h"
#include "codegen/library/c_header.h"
#include "codegen/library/gpu_code.h"
#include "codegen/library/linker.h"
#include "codegen/library/plan_writer.h"
#include "codegen/library/staging.h"
#include "codegen/library/weights_section.h"
#include "codegen/offload/backend.h"
#include "ir/error.h"
#include "ir/transfer.h"

namespace onnx2so::codegen {

namespace {

void warnOfSlowKernels(const ir::Module& module, CompileEngine& engine,
                       const LibraryOptions& options) {
  constexpr int64_t kHeavyFlops = 10'000'000;
  for (const ir::FunctionPtr& function : module.functions()) {
    if (!function->isKernel || isTransfer(*function)) continue;
    const Kernel& kernel = engine.lower(*function);
    if (!kernel.isSlow || ir::nominal(kernel.flops) < kHeavyFlops) continue;
    ir::forEachOperation(function->body, [&](const ir::Operation& op) {
      // Other windows do so little with each element that memory bounds them, tiled or not.
      if (!(op.is<ir::Conv>() || op.is<ir::Matmul>()) || !op.origin) return;
      options.onWarning(
          fmt::format("node '{}' ({}) does much work, but has no tiled kernel and will be slow",
                      op.origin->name, op.origin->kind));
    });
  }
}

}  // namespace

bool isLibraryName(const std::string& name) { return name == libraryNameFrom(name); }

std::string libraryNameFrom(const std::string& text) {
  std::string name = identifierCharacters(text);
  if (name.starts_with('_')) name.erase(0, 1);
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return "model";
  const bool needsPrefix = std::isdigit(name.front()) != 0 || name.starts_with("onnx2so");
  return needsPrefix ? "model_" + name : name;
}

void writeLibrary(const ir::Module& module, const ir::Target& target, const LibraryOptions& options,
                  const std::filesystem::path& path) {
  ONNX2SO_CHECK(isLibraryName(options.name));
  const std::filesystem::path headerPath = std::filesystem::path(path).replace_extension(".h");
  // This fails before the long part. The folder is not kept, so that an interrupt leaves nothing.
  if (const Staging probe(path); headerPath == path) probe.fail("that is the name of its header");
  static_cast<void>(Staging(headerPath));

  const bool hasGpu = !target.gpus.empty();
  Weights weights;
  std::vector<DataObject> plans;
  std::vector<std::string> kernels;
  for (size_t variant = 0; variant <= options.fallbacks.size(); ++variant) {
    const ir::Target& cpu = variant == 0 ? target : options.fallbacks[variant - 1];
    CompileEngine engine(cpu, options.fallbacks.empty() ? "" : identifierCharacters("_" + cpu.cpu),
                         options.precision);
    plans.push_back(writePlan(module, cpu, variant, options, engine, weights));
    if (variant == 0 && options.onWarning) warnOfSlowKernels(module, engine, options);
    std::ranges::move(engine.emit(CodeFormat::Object), std::back_inserter(kernels));
    // Each engine numbers the GPU's functions alike.
    if (variant == 0 && hasGpu) plans.push_back(writeGpuCode(engine.emitForGpu(), weights.bytes()));
  }

  const Staging staging(path);
  const auto stage = [&](std::string_view file, const DataObject& data) {
    return staging.write(file,
                         [&](std::ostream& out) { writeObject(data, target.architecture, out); });
  };
  std::vector<std::string> objects{stage("weights.o", weightsPlaceholder())};
  for (const DataObject& plan : plans) objects.push_back(stage(plan.symbol + ".o", plan));
  for (const std::string& code : kernels) {
    objects.push_back(staging.write(fmt::format("kernels{}.o", objects.size()), code));
  }
  for (const Backend* backend : backendsUsedBy(module)) {
    const std::span<const unsigned char> code = backend->runtimeObject(target.architecture);
    objects.push_back(staging.write(fmt::format("{}_backend.o", backend->name),
                                    {reinterpret_cast<const char*>(code.data()), code.size()}));
  }
  std::string linked =
      linkLibrary(objects, target.architecture, options.name + "_entry", hasGpu, staging);
  const auto writeWhole = [&](std::ostream& out) {
    writeWithWeights(std::move(linked), weights, out);
  };
  staging.publish(
      {{staging.write("library.so", writeWhole), path},
       {staging.write("header.h", cHeader(options.name, signatureOf(module))), headerPath}});
}

}  // namespace onnx2so::codegen
