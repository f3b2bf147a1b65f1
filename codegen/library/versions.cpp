#include "codegen/library/versions.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <iterator>

#include "codegen/compile_engine.h"
#include "codegen/library/c_header.h"
#include "codegen/library/cpu_choice.h"
#include "codegen/library/cpu_requirements.h"
#include "codegen/library/gpu_code.h"
#include "codegen/library/plan_writer.h"
#include "codegen/library/run_estimate.h"

namespace onnx2so::codegen {
namespace {

/// A CPU gets weights of its own if they make it this much faster, and as much again for each fifth
/// by which they grow the store. So doubling the store must gain 30%.
constexpr double kLeastGain = 0.05, kGrowthForAsMuchAgain = 0.2;

void writeRequirements(const ir::Target& cpu, std::span<const CpuFeature> features, Image& image,
                       runtime::Plan& plan) {
  for (const CpuFeature& feature : features) {
    runtime::CpuRequirement& requirement = image.append(plan.cpuRequirements);
    requirement.word = feature.word;
    requirement.bits = feature.bits;
    image.setString(requirement.message,
                    fmt::format("this library was compiled for the CPU '{}' and needs {}, which "
                                "this machine lacks; compile it again with another --cpu",
                                cpu.cpu, feature.name));
  }
}

class VersionWriter {
 public:
  VersionWriter(std::span<const LibraryEntry> entries, const LibraryOptions& options,
                Stores& shared)
      : entries_(entries),
        options_(options),
        shared_(shared),
        weights_(shared.weights),
        waiting_(options.cpus),
        models_(entries.size()) {}

  Versions write() {
    while (!waiting_.empty()) {
      const ir::Target next = waiting_.front();
      waiting_.erase(waiting_.begin());
      add(next);
    }
    for (const std::vector<OptimizedModel>& models : models_)
      versions_.modules.push_back(models[0].module);
    return std::move(versions_);
  }

 private:
  /// The host's kernels, which alone have features listed, keep the names that they have alone.
  std::string suffixFor(const ir::Target& cpu) const {
    if (cpu.features.ends_with(kWithoutTiles))
      return identifierCharacters("_" + cpu.cpu + "_without_amx");
    if (options_.cpus.size() == 1 || !cpu.features.empty()) return "";
    return identifierCharacters("_" + cpu.cpu);
  }

  const OptimizedModel& modelFor(size_t entry, const ir::Target& cpu) {
    std::vector<OptimizedModel>& earlier = models_[entry];
    // With a GPU there must be one module, so that each engine numbers the GPU's functions alike.
    if (!earlier.empty() && (options_.favoursFirstCpu || !cpu.gpus.empty())) return earlier.front();
    OptimizedModel own = entries_[entry].optimize(cpu);
    const int64_t added = earlier.empty() ? 0 : weights_.bytesToAdd(*own.module.main);
    if (added == 0) return earlier.emplace_back(std::move(own));

    CompileEngine trial(cpu);
    const auto cyclesOf = [&](const OptimizedModel& model) {
      return RunEstimate(model, trial).cycles();
    };
    const OptimizedModel& shared = *std::ranges::min_element(earlier, {}, cyclesOf);
    const double growth = static_cast<double>(added) / static_cast<double>(weights_.bytes() + 1);
    const double demanded = 1 + kLeastGain * (1 + growth / kGrowthForAsMuchAgain);
    return cyclesOf(shared) > demanded * cyclesOf(own) ? earlier.emplace_back(std::move(own))
                                                       : shared;
  }

  void add(const ir::Target& cpu) {
    const size_t version = versions_.served.size();
    CompileEngine engine(cpu, suffixFor(cpu));
    std::deque<Image> images;
    std::vector<runtime::Plan*> plans;
    for (size_t entry = 0; entry < entries_.size(); ++entry) {
      const OptimizedModel& model = modelFor(entry, cpu);
      plans.push_back(&writePlan(entries_[entry], model, !cpu.gpus.empty(), engine, shared_,
                                 images.emplace_back()));
      if (version == 0 && options_.onWarning)
        std::ranges::for_each(RunEstimate(model, engine).slowKernels(), options_.onWarning);
    }
    const bool isQuick = version > 0 && options_.favoursFirstCpu;
    std::vector<std::string> kernels =
        engine.emit(CodeFormat::Object, isQuick ? Effort::Quick : Effort::Full);
    const std::vector<CpuFeature> features = requiredFeatures(cpu, kernels);
    versions_.served.push_back(serve(cpu, features));
    std::ranges::move(kernels, std::back_inserter(versions_.kernels));
    for (size_t entry = 0; entry < entries_.size(); ++entry) {
      Image& image = images[entry];
      writeRequirements(cpu, features, image, *plans[entry]);
      if (!waiting_.empty())
        image.setSymbol(plans[entry]->fallback, planSymbol(entry, version + 1));
      versions_.data.push_back(image.toObject(planSymbol(entry, version)));
    }

    if (version != 0 || cpu.gpus.empty()) return;
    const bool copies = std::ranges::any_of(plans, [](const runtime::Plan* plan) {
      return plan->copiesByKernels() || plan->updates.size != 0;
    });
    versions_.data.push_back(writeGpuCode(
        engine.emitForGpu(), copies ? cuda::chipsFor(cpu.gpus) : std::vector<cuda::Chip>(),
        weights_.bytes()));
  }

  /// Strikes off the waiting CPUs that can run the code just made for `cpu`.
  ServedCpus serve(const ir::Target& cpu, std::span<const CpuFeature> features) {
    ServedCpus served{.names = {cpu.cpu}};
    for (const CpuFeature& feature : features) {
      if (std::ranges::count(served.features, feature.name) == 0)
        served.features.emplace_back(feature.name);
    }
    const auto others = std::ranges::stable_partition(
        waiting_, [&](const ir::Target& other) { return !hasAll(other, features); });
    for (const ir::Target& other : others) {
      if (!other.features.ends_with(kWithoutTiles)) served.names.push_back(other.cpu);
    }
    waiting_.erase(others.begin(), others.end());
    return served;
  }

  std::span<const LibraryEntry> entries_;
  const LibraryOptions& options_;
  Stores& shared_;
  Weights& weights_;
  std::vector<ir::Target> waiting_;
  /// By entry, the modules whose weights are in the store.
  std::vector<std::vector<OptimizedModel>> models_;
  Versions versions_;
};

}  // namespace

std::string planSymbol(size_t entry, size_t version) {
  return fmt::format("onnx2so_plan{}_{}", entry, version);
}

Versions compileVersions(std::span<const LibraryEntry> entries, const LibraryOptions& options,
                         Stores& shared) {
  return VersionWriter(entries, options, shared).write();
}

}  // namespace onnx2so::codegen
