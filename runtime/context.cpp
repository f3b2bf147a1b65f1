#include "runtime/context.h"

#include "runtime/cpu.h"
#include "runtime/os.h"
#include "runtime/thread_count.h"

namespace onnx2so::runtime {
namespace {

constexpr int32_t kMaxThreads = 4096;

// The structs' sizes in the first release.
constexpr size_t kFirstOptionsSize = offsetof(onnx2so_options, cuda_stream) + sizeof(void*);
constexpr size_t kFirstStepInfoSize = offsetof(onnx2so_step_info, on_gpu) + sizeof(int64_t);

struct Outcome {
  onnx2so_status status = ONNX2SO_OK;
  const char* message = "";
};

/// Copies the options that this runtime knows. Any others must have their default.
Outcome readOptions(const onnx2so_options& given, onnx2so_options& options) {
  if (given.struct_size < kFirstOptionsSize) {
    return {ONNX2SO_ERROR_ARGUMENT, "the options' struct_size must be sizeof(onnx2so_options)"};
  }
  __builtin_memmove(&options, &given, min<size_t>(given.struct_size, sizeof options));
  for (size_t i = sizeof options; i < given.struct_size; ++i) {
    if (reinterpret_cast<const char*>(&given)[i] == 0) continue;
    return {ONNX2SO_ERROR_UNSUPPORTED, "an option is newer than this library; compile it again"};
  }
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return {ONNX2SO_ERROR_ARGUMENT, "the thread count must be from 0 to 4096"};
  }
  if ((options.allocate == nullptr) != (options.release == nullptr)) {
    return {ONNX2SO_ERROR_ARGUMENT, "an allocator needs both allocate and release"};
  }
  return {};
}

void fillDefaults(const Plan& plan, onnx2so_options& options) {
  if (options.threads == 0 && plan.device != nullptr && plan.hostSlots == 0) options.threads = 1;
  if (options.threads == 0) options.threads = min(defaultThreadCount(os::affinity()), kMaxThreads);
  if (options.allocate == nullptr) {
    options.allocate = os::allocate;
    options.release = os::release;
  }
}

Outcome checkCpu(const Plan& plan) {
  for (const auto& [message, bits, word] : plan.cpuRequirements) {
    if ((readFeatureWord(word) & bits) != bits) return {ONNX2SO_ERROR_UNSUPPORTED, message};
  }
  return {};
}

bool isOnDevice(CallTensors call) {
  const auto areOnDevice = [](auto tensors) {
    for (int64_t i = 0; i < static_cast<int64_t>(tensors.count); ++i) {
      if (tensors[i].memory != ONNX2SO_MEMORY_CUDA) return false;
    }
    return true;
  };
  return areOnDevice(call.inputs) && areOnDevice(call.outputs);
}

int32_t publicKind(StepKind kind) {
  if (kind == StepKind::Kernel) return ONNX2SO_STEP_KERNEL;
  return kind == StepKind::Copy || kind == StepKind::Append ? ONNX2SO_STEP_COPY
                                                            : ONNX2SO_STEP_CONTROL;
}

}  // namespace

const Plan& planForThisCpu(const Plan& first) {
  const Plan* plan = &first;
  while (plan->fallback != nullptr && checkCpu(*plan).status != ONNX2SO_OK) plan = plan->fallback;
  return *plan;
}

Context::Context(const Plan& plan, const onnx2so_options& options, Device* device, Carver& carver)
    : plan_(plan),
      allocator_(options),
      options_(allocator_.options()),
      host_(options_),
      device_(device),
      memory_(device != nullptr ? *device : host_),
      shapes_(plan, carver),
      foreseen_(plan, carver),
      heap_(plan.heapSlots, memory_, carver),
      hostBlocks_(plan.hostSlots, host_, carver),
      lateOutputs_(device != nullptr ? plan.outputs.size : 0, host_, carver),
      lastBuffers_(plan, carver),
      staging_(plan, device),
      containers_(plan, host_, carver),
      state_(plan, memory_, host_, carver),
      executor_(plan, memory_, device, heap_, hostBlocks_, carver),
      pool_(options, carver) {}

onnx2so_status Context::create(const Plan& plan, const onnx2so_options* given, Context*& context,
                               const char*& message) {
  const auto report = [&](Outcome outcome) {
    message = outcome.message;
    return outcome.status;
  };
  context = nullptr;
  onnx2so_options options{};
  if (given != nullptr) {
    if (const onnx2so_status status = report(readOptions(*given, options))) return status;
  }
  if (const onnx2so_status status = report(checkCpu(plan))) return status;
  fillDefaults(plan, options);
  Device* device = nullptr;
  if (const DeviceCode* code = plan.device) {
    const onnx2so_status status =
        code->open(*code, options, Executor::needsOf(plan), device, message);
    if (status != ONNX2SO_OK) return status;
  }

  // A context without arrays, built only to measure them.
  Carver measure;
  measure.take<Context>(1);
  const Context dummy(plan, options, device, measure);
  const size_t bytes = alignUp(measure.used(), alignof(Context));
  void* memory = options.allocate(options.allocator_data, bytes, alignof(Context));
  if (memory == nullptr) {
    if (device != nullptr) device->close();
    return report({ONNX2SO_ERROR_RESOURCE, "out of memory"});
  }

  Carver carver(memory);
  Context& made = *new (At{carver.take<Context>(1)}) Context(plan, options, device, carver);
  made.ownBytes_ = bytes;
  made.shapes_.initialize();
  made.foreseen_.initialize();
  made.heap_.restart();
  made.hostBlocks_.restart();
  made.lateOutputs_.restart();
  made.containers_.initialize();
  made.state_.initialize();
  for (const auto& [offset, slot, isOnHost] : plan.weights) {
    const char* base = device == nullptr || isOnHost ? plan.weightBase : device->weights();
    made.executor_.bind(slot, base + offset);
  }
  if (const onnx2so_status status = made.open(message)) {
    made.destroy();
    return status;
  }
  context = &made;
  return ONNX2SO_OK;
}

/// The part of creating a context that `destroy` must undo if it fails.
onnx2so_status Context::open(const char*& message) {
  if (const onnx2so_status status = executor_.offloads().open(options_, device_, message))
    return status;
  if (!pool_.start()) {
    message = "a thread could not be started";
    return ONNX2SO_ERROR_RESOURCE;
  }
  const Memory::Visit visit(memory_);
  return seed_.initialize(options_, message);
}

void Context::destroy() {
  // What queued runs use must outlast them. In the child of a fork, CUDA may not be called at all.
  wait();
  if (device_ == nullptr || !device_->noticeFork()) executor_.offloads().close();
  workspace_.release();
  hostBlocks_.release();
  lateOutputs_.release();
  containers_.release();
  {
    const Memory::Visit visit(memory_);
    heap_.release();
    deviceWorkspace_.release();
    state_.release();
  }
  if (device_ != nullptr) device_->close();
  const onnx2so_options options = allocator_.given();
  const size_t bytes = ownBytes_;
  this->~Context();
  options.release(options.allocator_data, this, bytes);
}

size_t Context::peakBytes(int32_t memory) const {
  if (memory == ONNX2SO_MEMORY_CONTEXT) return ownBytes_ + allocator_.meter().peak;
  return memory == ONNX2SO_MEMORY_CUDA && device_ != nullptr ? device_->peakBytes() : 0;
}

onnx2so_status Context::prepare(Inputs inputs, Outputs outputs, size_t* workspace) {
  if (!plan_.hasModelPorts()) return prepareTensors(inputs, outputs, workspace);
  onnx2so_status status = accept(inputs, outputs);
  if (status != ONNX2SO_OK) return status;
  status = prepareTensors(containers_.inputs(), containers_.outputs(), workspace);
  if (status == ONNX2SO_OK) containers_.describe(outputs);
  return status;
}

onnx2so_status Context::checkProcess() {
  error_.clear();
  if (device_ == nullptr || !device_->noticeFork()) return ONNX2SO_OK;
  return error_.fail(ONNX2SO_ERROR_UNSUPPORTED, kForkMessage);
}

onnx2so_status Context::wait() {
  if (const onnx2so_status status = checkProcess()) return status;
  if (!hasQueuedRuns_) return ONNX2SO_OK;
  hasQueuedRuns_ = false;
  const Memory::Visit visit(memory_);
  return executor_.settle(error_);
}

onnx2so_status Context::run(Inputs inputs, Outputs outputs, Return when) {
  if (const onnx2so_status status = when == Return::WhenComplete ? wait() : checkProcess())
    return status;
  const Memory::Visit visit(memory_);
  if (!plan_.hasModelPorts()) return runTensors(inputs, outputs, when);
  onnx2so_status status = accept(inputs, outputs);
  if (status == ONNX2SO_OK) status = containers_.pack(inputs, error_);
  if (status == ONNX2SO_OK) status = seed_.renewAfterFork(error_);
  if (status == ONNX2SO_OK) status = provideState();
  if (status == ONNX2SO_OK) status = runTensors(containers_.inputs(), containers_.outputs(), when);
  if (status == ONNX2SO_OK) status = containers_.unpack(outputs, error_);
  if (status == ONNX2SO_OK && plan_.state.size != 0)
    status = state_.advance(containers_.outputs(), error_);
  return status;
}

onnx2so_status Context::readState(size_t index, onnx2so_tensor* tensor) {
  if (const onnx2so_status status = wait()) return status;
  const Memory::Visit visit(memory_);
  if (const onnx2so_status status = seed_.renewAfterFork(error_)) return status;
  return state_.read(index, tensor, error_);
}

onnx2so_status Context::setStates(const size_t* indices, Inputs tensors) {
  if (const onnx2so_status status = wait()) return status;
  const Memory::Visit visit(memory_);
  if (const onnx2so_status status = state_.set(indices, tensors, error_)) return status;
  for (size_t k = 0; k < tensors.count; ++k) seed_.noteSet(indices[k]);
  return ONNX2SO_OK;
}

onnx2so_status Context::truncateState(int64_t length) {
  error_.clear();
  return state_.truncate(length, error_);
}

/// Describes the plan's tensors for a call that has others.
onnx2so_status Context::accept(Inputs inputs, Outputs outputs) {
  error_.clear();
  const onnx2so_status status = containers_.accept(inputs, outputs, error_);
  if (status == ONNX2SO_OK) state_.describe(containers_.inputArray(), containers_.outputs());
  return status;
}

onnx2so_status Context::provideState() {
  const onnx2so_status status = adoptShapes(containers_.inputs(), containers_.outputs());
  if (status != ONNX2SO_OK) return status;
  return state_.provide(containers_.inputArray(), containers_.outputs(), shapes_.dims(),
                        longest().dims(), error_);
}

onnx2so_status Context::prepareTensors(Inputs inputs, Outputs outputs, size_t* workspace) {
  if (const onnx2so_status status = adoptShapes(inputs, outputs)) return status;
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    outputs[i].bytes = outputBytes(i, shapes_);
    if (plan_.outputs[i].dependsOnData()) outputs[i].memory = ONNX2SO_MEMORY_CONTEXT;
  }
  if (workspace != nullptr)
    *workspace = workspaceBytes(outputs, shapes_) + staging_.bytesFor({inputs, outputs}, shapes_);
  return ONNX2SO_OK;
}

onnx2so_status Context::runTensors(Inputs inputs, Outputs outputs, Return when) {
  if (const onnx2so_status status = adoptShapes(inputs, outputs)) return status;
  onnx2so_status status = checkCall({inputs, outputs});
  if (status == ONNX2SO_OK) status = reserveWorkspaces({inputs, outputs});
  if (status != ONNX2SO_OK) return status;
  if (!workspaceBound_) bindWorkspace();
  bindArguments(inputs, outputs);
  staging_.bringIn({inputs, outputs}, shapes_, deviceWorkspace_.start(), executor_);

  const StandardFloatingPoint floatingPoint;
  status = executor_.run(shapes_, pool_, error_);
  pool_.rest();
  workspaceBound_ = status == ONNX2SO_OK;
  if (status == ONNX2SO_OK) staging_.sendOut(outputs, shapes_, executor_);
  if (status == ONNX2SO_OK && plan_.heapSlots != 0) status = deliverLateOutputs(inputs, outputs);
  hasQueuedRuns_ =
      status == ONNX2SO_OK && when == Return::WhenQueued && isOnDevice({inputs, outputs});
  if (hasQueuedRuns_) return ONNX2SO_OK;
  const onnx2so_status settled = executor_.settle(error_);
  return settled != ONNX2SO_OK ? settled : status;
}

/// These checks take time in the square of the number of ports, and a call of the driver for each.
/// So a run is spared them if it has the shapes and the buffers of the one before.
onnx2so_status Context::checkCall(CallTensors call) {
  if (lastBuffers_.update(call) && workspaceBound_) return ONNX2SO_OK;
  onnx2so_status status = checkBuffers(plan_, shapes_.dims(), call, Moment::BeforeRun,
                                       {{workspace_.start(), workspace_.bytes()}, heap_}, error_);
  if (status == ONNX2SO_OK) status = staging_.checkPointers(call, error_);
  if (status != ONNX2SO_OK) workspaceBound_ = false;
  return status;
}

/// Hands over the outputs whose size depends on data.
onnx2so_status Context::deliverLateOutputs(Inputs inputs, Outputs outputs) {
  const int64_t* dims = shapes_.dims();
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    if (plan_.outputs[i].dependsOnData()) outputs[i].shape = shapes_.finalShapeOf(i);
  }
  const onnx2so_status status =
      checkBuffers(plan_, dims, {inputs, outputs}, Moment::AfterRun,
                   {{workspace_.start(), workspace_.bytes()}, heap_}, error_);
  for (int64_t i = 0; i < plan_.outputs.size && status == ONNX2SO_OK; ++i) {
    const Port& port = plan_.outputs[i];
    if (!port.dependsOnData()) continue;
    void* stored = executor_.storageOf(port.slot);
    const int64_t bytes = dims[port.bytes];
    if (outputs[i].memory == ONNX2SO_MEMORY_CONTEXT) {
      if (device_ != nullptr && !lateOutputs_.reserve(i, bytes, 0)) {
        return error_.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: output '", port.info.name,
                           "' needs ", bytes, " bytes");
      }
      outputs[i].data = device_ != nullptr ? lateOutputs_.blockOf(i).start : stored;
      outputs[i].bytes = bytes;
    }
    if (outputs[i].data != stored) memory_.copy(outputs[i].data, stored, bytes);
  }
  return status;
}

/// Checks a call, works out what follows from its inputs' shapes, and describes its outputs.
onnx2so_status Context::adoptShapes(Inputs inputs, Outputs outputs) {
  error_.clear();
  if (const onnx2so_status status = checkSignature(plan_, inputs, outputs, error_)) return status;
  if (!shapes_.matches(inputs)) {
    workspaceBound_ = false;
    if (const onnx2so_status status = shapes_.update(inputs, error_)) return status;
    foreseen_.foresee(shapes_);
  }
  const int64_t* shape = shapes_.outputShapes();
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    onnx2so_tensor& output = outputs[i];
    output.type = plan_.outputs[i].info.type;
    output.rank = plan_.outputs[i].info.rank;
    output.shape = shape;
    shape += output.rank;
  }
  return ONNX2SO_OK;
}

/// The bytes that an output is known to need before the run.
int64_t Context::outputBytes(int64_t index, const Shapes& shapes) const {
  const Port& port = plan_.outputs[index];
  return port.dependsOnData() ? 0 : min(shapes.dims()[port.bytes], kMaxBytes + 1);
}

int64_t Context::scratchOffset(const Shapes& shapes) const {
  return device_ != nullptr ? 0 : shapes.arenaBytes();
}

int64_t Context::outputsOffset(const Shapes& shapes) const {
  return scratchOffset(shapes) + shapes.scratchBytes() * threads() + shapes.commonBytes();
}

int64_t Context::workspaceBytes(Outputs outputs, const Shapes& shapes) const {
  int64_t bytes = outputsOffset(shapes);
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    if (outputs[i].memory == ONNX2SO_MEMORY_CONTEXT)
      bytes += alignUp(outputBytes(i, shapes), kAlignment);
  }
  return bytes;
}

/// One that must grow gets at once what it will need when the state is at its bound.
onnx2so_status Context::reserveWorkspaces(CallTensors call) {
  const auto reserve = [&](Workspace& workspace, const auto& bytesFor) -> onnx2so_status {
    const int64_t now = bytesFor(shapes_);
    if (now <= workspace.bytes()) return ONNX2SO_OK;
    workspaceBound_ = false;
    return workspace.grow(max(now, bytesFor(longest())), error_);
  };
  const auto onHost = [&](const Shapes& shapes) { return workspaceBytes(call.outputs, shapes); };
  const auto onDevice = [&](const Shapes& shapes) { return staging_.bytesFor(call, shapes); };
  const onnx2so_status status = reserve(workspace_, onHost);
  return status == ONNX2SO_OK ? reserve(deviceWorkspace_, onDevice) : status;
}

void Context::bindWorkspace() {
  const char* arena = (device_ != nullptr ? deviceWorkspace_ : workspace_).start();
  for (int64_t i = 0; i < plan_.buffers.size; ++i) {
    executor_.bind(plan_.buffers[i].slot, arena + shapes_.offsetOf(i));
  }
  executor_.bindScratch(workspace_.start() + scratchOffset(shapes_), shapes_.scratchBytes());
}

void Context::bindArguments(Inputs inputs, Outputs outputs) {
  for (int64_t i = 0; i < plan_.inputs.size; ++i) {
    executor_.bind(plan_.inputs[i].slot, inputs[i].data);
  }
  char* unused = workspace_.start() + outputsOffset(shapes_);
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    if (plan_.outputs[i].dependsOnData()) continue;
    onnx2so_tensor& output = outputs[i];
    if (output.memory == ONNX2SO_MEMORY_CONTEXT) {
      output.data = unused;
      output.bytes = outputBytes(i, shapes_);
      unused += alignUp(outputBytes(i, shapes_), kAlignment);
    }
    executor_.bind(plan_.outputs[i].slot, output.data);
  }
}

onnx2so_status describeStep(const Plan& plan, const Context* context, size_t step,
                            onnx2so_step_info* info) {
  if (step >= static_cast<size_t>(plan.steps.size) || info == nullptr ||
      info->struct_size < kFirstStepInfoSize) {
    return ONNX2SO_ERROR_ARGUMENT;
  }
  const auto [kind, index] = plan.steps[static_cast<int64_t>(step)];
  const StepNotes& notes = plan.notes[static_cast<int64_t>(step)];
  info->kind = publicKind(kind);
  info->name = notes.name;
  info->node_count = notes.nodeNames.size;
  info->node_names = notes.nodeNames.data;
  info->node_types = notes.nodeTypes.data;
  const KernelCall* call = kind == StepKind::Kernel ? &plan.calls[index] : nullptr;
  info->on_gpu = call != nullptr && call->isOnDevice ? 1 : 0;
  info->flops = info->bytes = info->tasks = -1;
  const Variant* variant = nullptr;
  if (context != nullptr && context->shapes().known()) {
    const int64_t* dims = context->shapes().dims();
    if (call != nullptr) variant = context->executor().variantOf(*call, dims);
    info->flops = dims[notes.flops];
    info->bytes = dims[notes.bytes];
    info->tasks = variant != nullptr ? dims[variant->tasks] : call == nullptr ? 1 : 0;
  }
  if (info->struct_size < sizeof *info) return ONNX2SO_OK;
  info->kernel_kind = notes.kernelKind;
  info->plan = variant != nullptr && !call->isSizedLate ? variant->plan : notes.plan;
  info->declined = notes.declined;
  return ONNX2SO_OK;
}

}  // namespace onnx2so::runtime
