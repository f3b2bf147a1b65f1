#include "codegen/compile_engine.h"

#include <fmt/core.h>
#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <unordered_map>
#include <variant>

#include "codegen/canonical_symbols.h"
#include "codegen/llvm/machine_code.h"
#include "codegen/schedule/schedules.h"
#include "codegen/schedule/serial.h"
#include "codegen/traffic.h"
#include "ir/error.h"
#include "ir/serial/program.h"

namespace onnx2so::codegen {
namespace {

/// It does not depend on the machine's cores, so neither does the output.
constexpr size_t kKernelsPerModule = 4;

struct Entry {
  std::variant<KernelForm, SerialForm> form;
  loop::Program program;
  Kernel kernel;
};

size_t hashOf(const KernelForm& form) {
  size_t hash = form.values[0].hash() + form.result().elementCount().hash();
  for (const Stage& stage : form.stages) hash = hash * 31 + stage.body.hash();
  return hash;
}

size_t hashOf(const SerialForm& form) {
  size_t hash = 0;
  forEachExpression(*form.serial.program,
                    [&](ir::Scalar part, const ir::Shape&) { hash = hash * 31 + part.hash(); });
  return hash;
}

/// How much a serial program does depends on its data.
ir::Index flopsOf(const SerialForm& /*form*/) { return 0; }

struct TiledSchedule {
  ir::Anchor anchor;
  const char* name;
  decltype(&scheduleWindow) schedule;
};

constexpr TiledSchedule kTiledSchedules[] = {
    {ir::Anchor::Block, "block", scheduleBlocks},
    {ir::Anchor::Window, "window", scheduleWindow},
    {ir::Anchor::Contraction, "contraction", scheduleContraction},
};

constexpr const char* kUntiled = "untiled";

/// The program, and a word for the kind of schedule that made it.
std::pair<loop::Program, const char*> schedule(const KernelForm& form, const ir::Target& target) {
  const std::optional<TiledForm> tiled = tiledFormOf(form);
  for (const TiledSchedule& row : kTiledSchedules) {
    if (!tiled || tiled->stage->anchor != row.anchor) continue;
    if (auto program = row.schedule(form, *tiled, target)) return {std::move(*program), row.name};
  }
  if (auto program = scheduleAttention(form, target)) return {std::move(*program), "attention"};
  if (auto program = scheduleTransformedProduct(form, target))
    return {std::move(*program), "winograd"};
  if (std::ranges::any_of(form.stages, ir::isTiled, &Stage::anchor))
    return {scheduleRows(form, target), kUntiled};
  return {scheduleRows(form, target), form.stages.empty() ? "map" : "reduction"};
}

std::pair<loop::Program, const char*> schedule(const SerialForm& form, const ir::Target& target) {
  return {scheduleSerial(form, target), "serial"};
}

}  // namespace

struct CompileEngine::State {
  ir::Target target;
  std::string suffix;
  std::deque<Entry> entries{};
  std::unordered_multimap<size_t, const Entry*> byHash{};

  template <class Form>
  const Kernel& lower(Form form);
};

CompileEngine::CompileEngine(ir::Target target, std::string suffix)
    : state_(std::make_unique<State>(State{std::move(target), std::move(suffix)})) {}

CompileEngine::~CompileEngine() = default;

template <class Form>
const Kernel& CompileEngine::State::lower(Form form) {
  const size_t hash = hashOf(form);
  for (auto [it, end] = byHash.equal_range(hash); it != end; ++it) {
    const Form* known = std::get_if<Form>(&it->second->form);
    if (known != nullptr && *known == form) return it->second->kernel;
  }
  auto [program, kind] = schedule(form, target);
  Kernel kernel{.name = fmt::format("{}_{}{}", kind, entries.size(), suffix),
                .symbols = symbolsOf(program),
                .tasks = program.tasks,
                .scratchBytes = program.scratchBytes,
                .flops = flopsOf(form),
                .bytes = trafficOf(form),
                .isSlow = kind == kUntiled};
  entries.push_back({std::move(form), std::move(program), std::move(kernel)});
  byHash.emplace(hash, &entries.back());
  return entries.back().kernel;
}

Kernel CompileEngine::lower(const ir::Function& function) {
  CanonicalSymbols canonical(function);
  std::optional<SerialForm> serial = serialFormOf(canonical.function);
  Kernel kernel = serial ? state_->lower(*serial) : state_->lower(formOf(canonical.function));
  kernel.symbols = canonical.restore(kernel.symbols);
  for (ir::Index* size : {&kernel.tasks, &kernel.scratchBytes, &kernel.flops, &kernel.bytes})
    *size = canonical.restore(*size);
  return kernel;
}

std::vector<std::string> CompileEngine::emit(CodeFormat format) const {
  std::vector<NamedProgram> programs;
  for (const Entry& entry : state_->entries)
    programs.push_back({entry.kernel.name, &entry.program});
  if (format != CodeFormat::Object) return {compilePrograms(programs, state_->target, format)};

  std::vector<std::string> files((programs.size() + kKernelsPerModule - 1) / kKernelsPerModule);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t file = next++; file < files.size(); file = next++) {
      const auto rest = std::span(programs).subspan(file * kKernelsPerModule);
      files[file] = compilePrograms(rest.first(std::min(rest.size(), kKernelsPerModule)),
                                    state_->target, format);
    }
  };
  std::vector<std::future<void>> workers;
  const size_t cores = llvm::hardware_concurrency().compute_thread_count();
  while (workers.size() < std::min(cores, files.size())) {
    workers.push_back(std::async(std::launch::async, work));
  }
  for (std::future<void>& worker : workers) worker.get();
  return files;
}

std::string CompileEngine::emitObject(const Kernel& kernel) const {
  const auto entry = std::ranges::find(state_->entries, kernel.name,
                                       [](const Entry& own) { return own.kernel.name; });
  ONNX2SO_CHECK(entry != state_->entries.end());
  const NamedProgram program{kernel.name, &entry->program};
  return compilePrograms({&program, 1}, state_->target, CodeFormat::Object);
}

}  // namespace onnx2so::codegen
