#include "runtime/executor.h"

namespace onnx2so::runtime {
namespace {

template <typename T>
int64_t longest(Table<KernelCall> calls, Table<T> KernelCall::* list) {
  int64_t length = 0;
  for (const KernelCall& call : calls) length = max(length, (call.*list).size);
  return length;
}

onnx2so_status reportFault(const StepNotes& notes, Text& error) {
  error.append(notes.fault);
  const char* separator = notes.nodeNames.size == 1 ? " in node '" : " in one of the nodes '";
  for (int64_t i = 0; i < notes.nodeNames.size; ++i) {
    error.append(separator, notes.nodeNames[i], "' (", notes.nodeTypes[i], ')');
    separator = ", '";
  }
  return ONNX2SO_ERROR_VALUE;
}

onnx2so_status reportNoMemory(int64_t bytes, Text& error) {
  return error.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: a size that depends on data needs ",
                    bytes, " bytes");
}

/// Whether the host has nothing to do in the middle of a run that needs the device's results.
bool neverWaits(const Plan& plan) {
  bool waits = plan.heapSlots + plan.hostSlots + plan.branches.size != 0;
  for (const Binding& binding : plan.bindings) waits |= binding.slot != kNoSlot;
  for (const Loop& loop : plan.loops) waits |= loop.condition != kNoSlot;
  return !waits;
}

/// Whether the launches of a step, and of those after it, may overlap those before it.
bool keepsWave(const Plan& plan, Step step) {
  if (step.kind == StepKind::Kernel) return plan.calls[step.index].position != 0;
  if (step.kind == StepKind::Append) return plan.appends[step.index].joinsWave != 0;
  return step.kind == StepKind::Compute || step.kind == StepKind::Reserve;
}

int64_t mostDeviceWords(const Plan& plan) {
  return Device::FirstBuffer + longest(plan.calls, &KernelCall::buffers) +
         longest(plan.calls, &KernelCall::dims) + 1;
}

}  // namespace

Executor::Executor(const Plan& plan, Memory& memory, Device* device, int64_t keyWords, Heap& heap,
                   Heap& hostBlocks, Carver& carver)
    : plan_(plan),
      memory_(memory),
      device_(device),
      heap_(heap),
      hostBlocks_(hostBlocks),
      offloads_(plan, carver),
      slots_(carver.take<void*>(plan.slotCount)),
      kernelBuffers_(carver.take<void*>(longest(plan.calls, &KernelCall::buffers) + 1)),
      kernelDims_(carver.take<int64_t>(longest(plan.calls, &KernelCall::dims) + 1)),
      deviceWords_(carver.take<uint64_t>(device != nullptr ? mostDeviceWords(plan) : 0)),
      key_(carver.take<uint64_t>(device != nullptr ? keyWords : 0)),
      isRepeatable_(device != nullptr && neverWaits(plan) && offloads_.isEmpty()) {}

void Executor::addNeeds(const Plan& plan, DeviceNeeds& needs) {
  for (const KernelCall& call : plan.calls)
    needs.workspaces = max<int64_t>(needs.workspaces, call.position + 1);
  needs.workspaces = max<int64_t>(needs.workspaces, 1);
  needs.keyWords = max(needs.keyWords, plan.symbols.size + plan.inputs.size + plan.outputs.size +
                                           plan.updates.size + 2);
}

/// Given the symbols, one buffer of the arena tells where all the others are.
const uint64_t* Executor::keyOfRun() {
  uint64_t* word = key_;
  const auto addSlot = [&](SlotId slot) { *word++ = reinterpret_cast<uintptr_t>(slots_[slot]); };
  *word++ = reinterpret_cast<uintptr_t>(&plan_);
  for (const Update& update : plan_.updates) addSlot(update.undo);
  for (const Symbol& symbol : plan_.symbols) *word++ = dims_[symbol.dim];
  for (const Port& input : plan_.inputs) addSlot(input.slot);
  for (const Port& output : plan_.outputs) addSlot(output.slot);
  if (plan_.buffers.size != 0) addSlot(plan_.buffers[0].slot);
  return key_;
}

void Executor::bindScratch(char* scratch, int64_t stride) {
  scratch_ = scratch;
  scratchStride_ = stride;
}

void Executor::observe(onnx2so_observer observer, void* data) {
  observer_ = observer;
  observerData_ = data;
}

onnx2so_status Executor::run(const Shapes& shapes, Launcher& launcher, Watch& watch, Text& error) {
  dims_ = shapes.dims();
  heap_.restart();
  for (SlotId slot = 0; slot < plan_.heapSlots; ++slot) slots_[slot] = heap_.blockOf(slot).start;
  for (const auto& [slot, state, offset] : plan_.tails)
    slots_[slot] = static_cast<char*>(slots_[state]) + dims_[offset];
  Run run{shapes, launcher, watch, error};
  if (!isRepeatable_ || observer_ != nullptr) return walk(run);
  if (device_->replay(keyOfRun())) {
    updatesMade_ = plan_.updates.size;
    return ONNX2SO_OK;
  }
  const onnx2so_status status = walk(run);
  device_->endRun(status == ONNX2SO_OK);
  return status;
}

void Executor::undo() {
  while (updatesMade_ > 0) update(plan_.updates[--updatesMade_], true);
}

onnx2so_status Executor::settle(Text& error) {
  if (device_ == nullptr) return ONNX2SO_OK;
  const onnx2so_status status = device_->finish(error);
  const uint32_t failure = device_->takeFailure();
  if (status != ONNX2SO_OK || failure == 0) return status;
  error.clear();
  return reportFault(plan_.notes[failure - 1], error);
}

/// Gives the host the start of a tensor.
onnx2so_status Executor::fetch(SlotId slot, auto& value, Text& error) {
  if (device_ == nullptr || plan_.isHostBlock(slot)) {
    __builtin_memcpy(&value, slots_[slot], sizeof value);
    return ONNX2SO_OK;
  }
  device_->copy(&value, slots_[slot], sizeof value);
  return settle(error);
}

onnx2so_status Executor::walk(Run& run) {
  while (run.next < plan_.steps.size) {
    const StepId step = run.next++;
    if (const onnx2so_status status = perform(step, run)) return status;
    run.watch.note(1);
    if (run.watch.hasStopped()) return run.watch.report(run.error);
    if (observer_ == nullptr) continue;
    if (const onnx2so_status status = settle(run.error)) return status;
    notify(step);
  }
  return ONNX2SO_OK;
}

onnx2so_status Executor::perform(StepId step, Run& run) {
  const auto [kind, index] = plan_.steps[step];
  if (!keepsWave(plan_, plan_.steps[step])) run.launchedInWave = 0;
  switch (kind) {
    case StepKind::Kernel:
      if (!plan_.calls[index].isOnDevice) return launch(plan_.calls[index], plan_.notes[step], run);
      if (plan_.calls[index].backend != nullptr) return offload(plan_.calls[index], heap_, run);
      return queue(plan_.calls[index], step, run);
    case StepKind::Copy: {
      const auto [from, to, bytes] = plan_.copies[index];
      copy(slots_[to], slots_[from], dims_[bytes], run);
      break;
    }
    case StepKind::Append: return append(plan_.appends[index], run);
    case StepKind::Update: update(plan_.updates[updatesMade_++], false); break;
    case StepKind::Compute:
      if (!evaluate(plan_.computations[index], dims_))
        return run.shapes.rejectAsTooLarge(run.error);
      break;
    case StepKind::Check: {
      const auto [message, condition] = plan_.checks[index];
      if (dims_[condition] < 0) return run.shapes.reject(message, run.error);
      break;
    }
    case StepKind::Reserve:
      return reserve(plan_.reserves[index].slot, dims_[plan_.reserves[index].bytes], 0, run);
    case StepKind::Bind: return bindSymbol(plan_.bindings[index], run.error);
    case StepKind::Branch: {
      char holds = 0;
      const onnx2so_status status = fetch(plan_.branches[index].condition, holds, run.error);
      if (holds == 0) run.next = plan_.branches[index].otherwise;
      return status;
    }
    case StepKind::Jump: run.next = index; break;
    case StepKind::Shortcut:
      if (isOpen(plan_.shortcuts[index])) run.next = plan_.shortcuts[index].target;
      break;
    case StepKind::EnterLoop:
      dims_[plan_.loops[index].counter] = 0;
      return beginIteration(plan_.loops[index], run);
    case StepKind::NextIteration:
      for (const Carried& carried : plan_.loops[index].carried) swap(carried);
      ++dims_[plan_.loops[index].counter];
      return beginIteration(plan_.loops[index], run);
  }
  return ONNX2SO_OK;
}

void Executor::gatherArguments(const KernelCall& call) {
  for (int64_t i = 0; i < call.buffers.size; ++i) kernelBuffers_[i] = slots_[call.buffers[i]];
  for (int64_t i = 0; i < call.dims.size; ++i) kernelDims_[i] = dims_[call.dims[i]];
}

onnx2so_status Executor::offload(const KernelCall& call, Heap& heap, Run& run) {
  gatherArguments(call);
  run.launcher.rest();
  return call.backend->run(offloads_.stateOf(call), kernelBuffers_, kernelDims_, heap, run.error);
}

const Variant* Executor::variantOf(const KernelCall& call, const int64_t* dims) const {
  for (const Variant& variant : call.variants) {
    const int64_t tasks = dims[variant.tasks];
    const bool asksDevice = call.isOnDevice && call.backend == nullptr;
    if (asksDevice ? device_->accepts(variant.function, tasks) : tasks > 0) return &variant;
  }
  return nullptr;
}

onnx2so_status Executor::launch(const KernelCall& call, const StepNotes& notes, Run& run) {
  if (const onnx2so_status status = settle(run.error)) return status;
  if (call.backend != nullptr) return offload(call, hostBlocks_, run);
  const Variant* variant = variantOf(call, dims_);
  if (variant == nullptr) return ONNX2SO_OK;
  char* scratch = scratch_;
  int64_t stride = scratchStride_;
  if (call.isSizedLate) {
    const int64_t needed = dims_[variant->scratchBytes], common = dims_[variant->commonBytes];
    if (dims_[variant->tasks] > kMaxTasks || max(needed, common) > kMaxBytes)
      return run.shapes.rejectAsTooLarge(run.error);
    if (needed > stride || common > run.shapes.commonBytes()) {
      stride = alignUp(needed, kAlignment);
      const int64_t bytes = stride * run.launcher.threads() + common;
      scratch = hostBlocks_.scratch(bytes);
      if (scratch == nullptr) return reportNoMemory(bytes, run.error);
    }
  }
  gatherArguments(call);
  kernelBuffers_[call.buffers.size] = scratch + stride * run.launcher.threads();
  const Launch launch{variant->kernel, kernelBuffers_, kernelDims_, scratch, stride};
  for (int64_t phase = 0; phase < dims_[variant->phases]; ++phase) {
    kernelDims_[call.dims.size] = phase;
    if (!run.launcher.run(launch, dims_[variant->tasks])) return reportFault(notes, run.error);
  }
  return ONNX2SO_OK;
}

onnx2so_status Executor::queue(const KernelCall& call, StepId step, Run& run) {
  deviceWords_[Device::FailureNumber] = step + 1;
  uint64_t* word = deviceWords_ + Device::FirstBuffer;
  for (const SlotId slot : call.buffers) *word++ = reinterpret_cast<uintptr_t>(slots_[slot]);
  for (const DimId dim : call.dims) *word++ = dims_[dim];
  // The device skips the variants of other chips.
  for (const Variant& variant : call.variants) {
    const int64_t blocks = dims_[variant.tasks];
    if (blocks > kMaxTasks) return run.shapes.rejectAsTooLarge(run.error);
    for (int64_t phase = 0; phase < dims_[variant.phases]; ++phase) {
      // A later phase follows the one before, and so begins a wave.
      const int64_t position = phase == 0 ? run.launchedInWave : 0;
      deviceWords_[Device::Position] = position;
      *word = phase;
      if (device_->launch(variant.function, blocks, deviceWords_, word + 1 - deviceWords_,
                          call.position))
        run.launchedInWave = position + 1;
    }
  }
  return ONNX2SO_OK;
}

bool Executor::isOpen(const Shortcut& shortcut) const {
  for (int32_t k = 0; k < shortcut.callCount; ++k) {
    if (variantOf(plan_.calls[shortcut.firstCall + k], dims_) == nullptr) return false;
  }
  return true;
}

onnx2so_status Executor::reserve(SlotId slot, int64_t bytes, int64_t kept, Run& run) {
  if (bytes > kMaxBytes) return run.shapes.rejectAsTooLarge(run.error);
  const bool isOnHost = plan_.isHostBlock(slot);
  Heap& blocks = isOnHost ? hostBlocks_ : heap_;
  const int64_t block = isOnHost ? slot - plan_.heapSlots : slot;
  // The device may have yet to copy from a block that is about to be freed.
  if (isOnHost && bytes > blocks.blockOf(block).bytes) {
    if (const onnx2so_status status = settle(run.error)) return status;
  }
  if (!blocks.reserve(block, bytes, kept)) return reportNoMemory(bytes, run.error);
  slots_[slot] = blocks.blockOf(block).start;
  return ONNX2SO_OK;
}

onnx2so_status Executor::append(const Append& append, Run& run) {
  const int64_t offset = dims_[append.offset], bytes = min(dims_[append.bytes], kMaxBytes + 1);
  if (bytes <= 0) return ONNX2SO_OK;
  if (plan_.isOnHeap(append.to)) {
    if (const onnx2so_status status = reserve(append.to, offset + bytes, offset, run))
      return status;
  }
  copy(static_cast<char*>(slots_[append.to]) + offset, slots_[append.from], bytes, run);
  return ONNX2SO_OK;
}

void Executor::update(const Update& update, bool undoes) {
  const auto at = [&](SlotId slot) { return static_cast<char*>(slots_[slot]); };
  memory_.writeRows({at(update.cache), at(update.fresh), at(update.starts), at(update.undo),
                     dims_[update.before], dims_[update.after], dims_[update.rows],
                     dims_[update.tokens], dims_[update.itemBytes], update.wraps, undoes ? 1 : 0});
}

onnx2so_status Executor::bindSymbol(const Binding& binding, Text& error) {
  int64_t value = 0;
  if (binding.slot == kNoSlot) {
    value = dims_[binding.value];
  } else if (const onnx2so_status status = fetch(binding.slot, value, error)) {
    return status;
  }
  if (value < binding.least || value > binding.most) {
    return error.fail(ONNX2SO_ERROR_VALUE, binding.message, ", but is ", value);
  }
  dims_[binding.symbol] = value;
  return ONNX2SO_OK;
}

void Executor::copy(void* to, const void* from, int64_t bytes, Run& run) {
  // A concat may have any number of operands, and a graph has an edge for each pair of kernels in
  // two successive waves.
  constexpr int64_t kLongestWave = 8;
  const bool isKernel = device_ != nullptr && plan_.copiesByKernels();
  if (!isKernel || run.launchedInWave >= kLongestWave) run.launchedInWave = 0;
  if (!isKernel) return memory_.copy(to, from, bytes);
  if (to != from && bytes > 0) device_->launchCopy(to, from, bytes, run.launchedInWave++);
}

void Executor::swap(const Carried& carried) {
  void* previous = slots_[carried.current];
  slots_[carried.current] = slots_[carried.next];
  slots_[carried.next] = previous;
  if (plan_.isOnHeap(carried.current)) heap_.swap(carried.current, carried.next);
}

/// Starts the iteration that the counter names, or ends the loop.
onnx2so_status Executor::beginIteration(const Loop& loop, Run& run) {
  const int64_t iteration = dims_[loop.counter];
  for (const auto& [first, current, row] : loop.chained)
    slots_[current] = slots_[iteration == 0 ? first : row];
  char goesOn = iteration < dims_[loop.trips] ? 1 : 0;
  if (goesOn != 0 && loop.condition != kNoSlot) {
    if (const onnx2so_status status = fetch(loop.condition, goesOn, run.error)) return status;
  }
  if (goesOn != 0) {
    for (const auto& [whole, row, rowBytes] : loop.stacks) {
      const int64_t offset = iteration * dims_[rowBytes];
      if (plan_.isOnHeap(whole)) {
        const int64_t bytes = offset + min(dims_[rowBytes], kMaxBytes + 1);
        if (const onnx2so_status status = reserve(whole, bytes, offset, run)) return status;
      }
      slots_[row] = static_cast<char*>(slots_[whole]) + offset;
    }
    run.next = loop.body;
    return ONNX2SO_OK;
  }
  for (const Carried& carried : loop.carried) {
    if (iteration % 2 == 0 || plan_.isOnHeap(carried.current)) continue;
    copy(slots_[carried.next], slots_[carried.current], dims_[carried.bytes], run);
    swap(carried);
  }
  run.next = loop.exit;
  return ONNX2SO_OK;
}

void Executor::notify(StepId step) {
  observed_ = &plan_.steps[step];
  observer_(observerData_, step);
  observed_ = nullptr;
}

const void* Executor::observedResult(size_t index, size_t* bytes) const {
  if (observed_ == nullptr || observed_->kind != StepKind::Kernel) return nullptr;
  const KernelCall& call = plan_.calls[observed_->index];
  if (index >= static_cast<size_t>(call.resultBytes.size)) return nullptr;
  const auto result = static_cast<int64_t>(index);
  const int64_t size = dims_[call.resultBytes[result]];
  const void* stored = slots_[call.buffers[call.buffers.size - call.resultBytes.size + result]];
  if (call.isOnDevice && size > 0) {
    char* shown = hostBlocks_.scratch(size);
    if (shown == nullptr) return nullptr;
    device_->copy(shown, stored, size);
    if (Text ignored; device_->finish(ignored) != ONNX2SO_OK) return nullptr;
    stored = shown;
  }
  if (bytes != nullptr) *bytes = size;
  return stored;
}

}  // namespace onnx2so::runtime
