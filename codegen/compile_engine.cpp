#include "codegen/compile_engine.h"

#include <fmt/core.h>
#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <unordered_map>

#include "codegen/cpu/schedules.h"
#include "codegen/cuda/kernel_printer.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/cuda/schedule/recurrence.h"
#include "codegen/llvm/machine_code.h"
#include "codegen/loop/estimate.h"
#include "codegen/lower/canonical_symbols.h"
#include "codegen/lower/kernel_families.h"
#include "ir/error.h"
#include "ir/expr/pool.h"
#include "ir/kernel/work.h"
#include "ir/serial/program.h"
#include "ir/target/cost_model.h"

namespace onnx2so::codegen {
namespace {

/// It does not depend on the machine's cores, so neither does the output.
constexpr size_t kKernelsPerModule = 4;

struct Entry {
  ir::KernelForm form;
  bool isOnGpu;
  Kernel kernel{};
  /// Only for the CPU, those of the variants.
  std::vector<loop::Program> programs{};

  std::vector<NamedProgram> namedPrograms() const {
    std::vector<NamedProgram> named;
    for (size_t k = 0; k < programs.size(); ++k)
      named.push_back({kernel.variants[k].symbol, &programs[k], kernel.symbols});
    return named;
  }
};

struct RecurrenceEntry {
  cuda::Recurrence recurrence;
  int sharers;
  Kernel kernel;
};

struct GpuFunction {
  cuda::Function function;
  int chip;
  std::string text;
};

/// Has `make` compile each run of kKernelsPerModule of `kernels`, on every core.
template <class Item, class Make>
auto compileModules(std::span<const Item> kernels, const Make& make) {
  std::vector<decltype(make(kernels))> modules((kernels.size() + kKernelsPerModule - 1) /
                                               kKernelsPerModule);
  std::atomic<size_t> next = 0;
  const auto work = [&, &pool = ir::ExpressionPool::current()] {
    const ir::ExpressionPool::Scope scope(pool);
    for (size_t module = next++; module < modules.size(); module = next++) {
      const auto rest = kernels.subspan(module * kKernelsPerModule);
      modules[module] = make(rest.first(std::min(rest.size(), kKernelsPerModule)));
    }
  };
  std::vector<std::future<void>> workers;
  const size_t cores = llvm::hardware_concurrency().compute_thread_count();
  while (workers.size() < std::min(cores, modules.size())) {
    workers.push_back(std::async(std::launch::async, work));
  }
  for (std::future<void>& worker : workers) worker.get();
  return modules;
}

std::string sourceOf(std::span<const GpuFunction> functions) {
  std::string source(cuda::prelude());
  for (const GpuFunction& function : functions) source += function.text;
  return source;
}

/// The functions are all for one of `chips`.
cuda::Module compileForGpu(std::span<const GpuFunction> functions,
                           std::span<const cuda::Chip> chips) {
  const int chip = functions.front().chip;
  cuda::Module module{chip, {}, cuda::compileSource(sourceOf(functions), chips[chip])};
  for (const GpuFunction& function : functions) module.functions.push_back(function.function);
  return module;
}

/// Gives the variants of the kernel's kind on a device, or those of what is left if that declines.
auto scheduleOn(const auto& device, const ir::KernelForm& form,
                ir::Classification& classification) {
  auto variants = schedule(form, classification.kind, device);
  if (!variants) {
    classification = ir::declinedBy(nameOf(classification.kind), variants.reason());
    variants = schedule(form, classification.kind, device);
  }
  return std::move(variants.value());
}

/// All the variants of a kernel take the same arguments.
Kernel::Variant& addVariant(Kernel& kernel, const Variant& variant) {
  const loop::Program& program = variant.program;
  for (const ir::Index symbol : symbolsOf(program)) {
    if (std::ranges::count(kernel.symbols, symbol) == 0) kernel.symbols.push_back(symbol);
  }
  return kernel.variants.emplace_back(Kernel::Variant{.plan = variant.plan,
                                                      .tasks = program.tasks,
                                                      .phases = program.phases,
                                                      .scratchBytes = program.scratchBytes,
                                                      .commonBytes = program.commonBytes});
}

}  // namespace

struct CompileEngine::State {
  ir::Target target;
  std::string suffix;
  std::vector<cuda::Chip> chips = cuda::chipsFor(target.gpus);
  KernelFamilies families{};
  std::deque<Entry> entries{};
  std::unordered_multimap<size_t, const Entry*> byHash{};
  std::unordered_map<std::string, const Entry*> byName{};
  std::deque<RecurrenceEntry> recurrences{};
  std::vector<GpuFunction> gpuFunctions{};

  const Kernel& lower(ir::KernelForm form, bool onGpu);
  const Kernel& lower(const cuda::Recurrence& recurrence, int sharers);
  /// There is a schedule for each chip.
  void addForGpu(Kernel& kernel, std::span<const cuda::Schedule> schedules);
};

CompileEngine::CompileEngine(ir::Target target, std::string suffix)
    : state_(std::make_unique<State>(State{std::move(target), std::move(suffix)})) {}

CompileEngine::~CompileEngine() = default;

void CompileEngine::State::addForGpu(Kernel& kernel, std::span<const cuda::Schedule> schedules) {
  for (const cuda::Schedule& schedule : schedules) {
    for (const cuda::Variant& variant : schedule) addVariant(kernel, variant);
  }
  auto added = kernel.variants.begin();
  for (int chip = 0; chip < std::ssize(chips); ++chip) {
    const std::string stem = fmt::format(
        "{}_{}{}", kernel.name, chips[chip].getsCubin ? "sm" : "ptx", chips[chip].capability);
    for (int k = 0; const cuda::Variant& variant : schedules[chip]) {
      const int function = static_cast<int>(gpuFunctions.size());
      const std::string name = fmt::format("{}_{}", stem, k++);
      gpuFunctions.push_back(
          {{function, name, variant.threads, added->scratchBytes.value(),
            added->commonBytes.value(), variant.clusterBlocks, variant.isCooperative},
           chip,
           cuda::printKernel(name, variant, kernel.symbols)});
      added->function = function;
      (added++)->chip = chip;
    }
  }
}

const Kernel& CompileEngine::State::lower(const cuda::Recurrence& recurrence, int sharers) {
  for (const RecurrenceEntry& known : recurrences) {
    if (known.recurrence == recurrence && known.sharers == sharers) return known.kernel;
  }
  std::vector<cuda::Schedule> schedules;
  for (const cuda::Chip& chip : chips)
    schedules.push_back(cuda::scheduleRecurrence(recurrence, chip, sharers));
  Kernel kernel{fmt::format("{}_{}", cuda::kRecurrenceKind, recurrences.size()),
                cuda::kRecurrenceKind};
  addForGpu(kernel, schedules);
  kernel.flops =
      2 * recurrence.trips * recurrence.form.stages[0].type.elementCount() * recurrence.units();
  for (const ir::TensorType& buffer : recurrence.form.buffers)
    kernel.bytes = kernel.bytes + buffer.storedBytes();
  recurrences.push_back({recurrence, sharers, std::move(kernel)});
  return recurrences.back().kernel;
}

const Kernel& CompileEngine::State::lower(ir::KernelForm form, bool onGpu) {
  const size_t hash = hashOf(form);
  for (auto [it, end] = byHash.equal_range(hash); it != end; ++it) {
    if (it->second->form == form && it->second->isOnGpu == onGpu) return it->second->kernel;
  }
  ir::Classification classification = classify(form);
  std::vector<Variant> forCpu;
  std::vector<cuda::Schedule> forChips;
  if (onGpu) {
    for (const cuda::Chip& chip : chips) forChips.push_back(scheduleOn(chip, form, classification));
  } else {
    forCpu = scheduleOn(target, form, classification);
  }

  const std::string kind(nameOf(classification.kind));
  Kernel kernel{.name = fmt::format("{}_{}{}", kind, entries.size(), onGpu ? "" : suffix),
                .kind = kind,
                .declined = classification.declined,
                .flops = flopsOf(form),
                .bytes = trafficOf(form)};
  if (onGpu) addForGpu(kernel, forChips);
  std::vector<loop::Program> programs;
  for (Variant& variant : forCpu) {
    // The last takes all sizes that are left, and has the kernel's own name.
    const std::string tail = &variant == &forCpu.back() ? "" : fmt::format("_v{}", programs.size());
    addVariant(kernel, variant).symbol = kernel.name + tail;
    programs.push_back(std::move(variant.program));
  }
  const Entry& entry =
      entries.emplace_back(Entry{std::move(form), onGpu, std::move(kernel), std::move(programs)});
  byHash.emplace(hash, &entry);
  byName.emplace(entry.kernel.name, &entry);
  return entry.kernel;
}

Kernel CompileEngine::lower(const ir::Operation& call) {
  const ir::Function& callee = *call.as<ir::Call>()->callee;
  std::vector<int> constants;
  for (int k = 0; callee.onGpu && k < std::ssize(call.operands); ++k) {
    if (call.operands[k]->is<ir::Constant>()) constants.push_back(k);
  }
  return lower(callee, std::move(constants));
}

Kernel CompileEngine::lower(const ir::Function& function, std::vector<int> constants) {
  CanonicalSymbols canonical(function);
  ir::KernelForm form = formOf(canonical.function);
  if (!form.serial) form.constants = std::move(constants);
  if (!function.onGpu) form = state_->families.generalized(form, canonical.restore);
  Kernel kernel = state_->lower(std::move(form), function.onGpu);
  kernel.symbols = canonical.restore(kernel.symbols);
  for (ir::Index* size : {&kernel.flops, &kernel.bytes}) *size = canonical.restore(*size);
  for (Kernel::Variant& variant : kernel.variants) {
    for (ir::Index* size :
         {&variant.tasks, &variant.phases, &variant.scratchBytes, &variant.commonBytes})
      *size = canonical.restore(*size);
  }
  return kernel;
}

Estimate CompileEngine::estimate(const Kernel& kernel,
                                 const std::function<int64_t(const ir::Atom&)>& sizeOf) const {
  const Entry& entry = *state_->byName.at(kernel.name);
  const auto flops = static_cast<double>(evaluate(kernel.flops, sizeOf));
  const auto bytes = static_cast<double>(evaluate(kernel.bytes, sizeOf));
  if (entry.isOnGpu) {
    // Its schedules are taken to reach the limit, but for a GEMM that has declined.
    constexpr double kFlopsPerMultiprocessor = 256, kUntiledSlowdown = 20;
    const cuda::Chip& chip = state_->chips.front();
    const double arithmetic = flops / (chip.multiprocessors * kFlopsPerMultiprocessor);
    const double limit = std::max(arithmetic, bytes / chip.memoryRate);
    return {std::max(limit, kernel.declined.empty() ? 0 : arithmetic * kUntiledSlowdown), limit};
  }

  const auto ownSizeOf = [&](const ir::Atom& symbol) {
    const std::vector<ir::Index>& own = entry.kernel.symbols;
    return evaluate(kernel.symbols[std::ranges::find(own, ir::Index::of(symbol)) - own.begin()],
                    sizeOf);
  };
  const ir::Target& target = state_->target;
  double cycles = 0;
  for (size_t k = 0; k < kernel.variants.size(); ++k) {
    const Kernel::Variant& variant = kernel.variants[k];
    if (const int64_t tasks = evaluate(variant.tasks, sizeOf); tasks > 0)
      cycles =
          cyclesOf(entry.programs[k], target, tasks, evaluate(variant.phases, sizeOf), ownSizeOf);
  }
  constexpr ir::DType kFloat = ir::DType::F32;
  const double peak =
      2 * multiplyAddsPerCycle(target, target.instructionFor({kFloat, kFloat, kFloat, 1}));
  return {ir::rooflineCycles(cycles, bytes), std::max(flops / peak, bytes / ir::kBytesPerCycle)};
}

std::vector<PersistentKernel> CompileEngine::lowerLoop(const ir::Operation& loop) {
  const std::vector<cuda::RecurrentCall> calls = cuda::recurrentCallsOf(loop);
  std::vector<PersistentKernel> kernels;
  for (const auto& [call, operands, fields, recurrence] : calls) {
    const Kernel& kernel = state_->lower(recurrence, static_cast<int>(calls.size()));
    if (kernel.variants.empty()) return {};
    kernels.push_back({kernel, call, operands, fields});
  }
  return kernels;
}

std::vector<std::string> CompileEngine::emit(CodeFormat format, Effort effort) const {
  std::vector<NamedProgram> programs;
  for (const Entry& entry : state_->entries)
    std::ranges::move(entry.namedPrograms(), std::back_inserter(programs));
  const auto compile = [&](std::span<const NamedProgram> some) {
    return compilePrograms(some, state_->target, format, effort);
  };
  if (format != CodeFormat::Object) return {compile(programs)};
  return compileModules<NamedProgram>(programs, compile);
}

std::string CompileEngine::printForGpu() const { return sourceOf(state_->gpuFunctions); }

std::vector<cuda::Module> CompileEngine::emitForGpu() const {
  std::vector<cuda::Module> modules;
  for (int chip = 0; chip < std::ssize(state_->chips); ++chip) {
    std::vector<GpuFunction> own;
    std::ranges::copy_if(state_->gpuFunctions, std::back_inserter(own),
                         [&](const GpuFunction& function) { return function.chip == chip; });
    std::ranges::move(compileModules<GpuFunction>(own,
                                                  [&](std::span<const GpuFunction> some) {
                                                    return compileForGpu(some, state_->chips);
                                                  }),
                      std::back_inserter(modules));
  }
  return modules;
}

cuda::Module CompileEngine::emitForGpu(int function) const {
  return compileForGpu({&state_->gpuFunctions.at(function), 1}, state_->chips);
}

std::string CompileEngine::emitObject(const Kernel& kernel) const {
  return compilePrograms(state_->byName.at(kernel.name)->namedPrograms(), state_->target,
                         CodeFormat::Object);
}

}  // namespace onnx2so::codegen
