#include "runtime/runner.h"

#include "runtime/cpu.h"

namespace onnx2so::runtime {
namespace {

/// The struct's size in the first release.
constexpr size_t kFirstStepInfoSize = offsetof(onnx2so_step_info, on_gpu) + sizeof(int64_t);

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
  const bool copies =
      kind == StepKind::Copy || kind == StepKind::Append || kind == StepKind::Update;
  return copies ? ONNX2SO_STEP_COPY : ONNX2SO_STEP_CONTROL;
}

}  // namespace

Runner::Runner(const Plan& plan, Resources& shared, Carver& carver)
    : plan_(plan),
      shared_(shared),
      error_(shared.error),
      shapes_(plan, carver),
      foreseen_(plan, carver),
      heap_(plan.heapSlots, shared.memory, carver),
      hostBlocks_(plan.hostSlots, shared.host, carver),
      lateOutputs_(shared.device != nullptr ? plan.outputs.size : 0, shared.host, carver),
      lastBuffers_(plan, carver),
      staging_(plan, shared.device),
      containers_(plan, shared.host, carver),
      executor_(plan, shared.memory, shared.device, shared.needs.keyWords, heap_, hostBlocks_,
                carver) {}

void Runner::initialize() {
  shapes_.initialize();
  foreseen_.initialize();
  heap_.restart();
  hostBlocks_.restart();
  lateOutputs_.restart();
  containers_.initialize();
  for (const auto& [offset, slot, isOnHost] : plan_.weights) {
    const bool isHosts = shared_.device == nullptr || isOnHost;
    executor_.bind(slot, (isHosts ? shared_.needs.weights : shared_.device->weights()) + offset);
  }
}

onnx2so_status Runner::open(const char*& message) {
  return executor_.offloads().open(shared_.options, shared_.device, message);
}

void Runner::close() { executor_.offloads().close(); }

void Runner::releaseMemory() {
  heap_.release();
  hostBlocks_.release();
  lateOutputs_.release();
  containers_.release();
}

onnx2so_status Runner::prepare(Inputs inputs, Outputs outputs, size_t* workspace) {
  if (!plan_.hasModelPorts()) return prepareTensors(inputs, outputs, workspace);
  onnx2so_status status = accept(inputs, outputs);
  if (status != ONNX2SO_OK) return status;
  status = prepareTensors(containers_.inputs(), containers_.outputs(), workspace);
  if (status == ONNX2SO_OK) containers_.describe(outputs);
  return status;
}

onnx2so_status Runner::wait() {
  if (!hasQueuedRuns_) return ONNX2SO_OK;
  hasQueuedRuns_ = false;
  return executor_.settle(error_);
}

onnx2so_status Runner::run(Inputs inputs, Outputs outputs, Return when) {
  if (!plan_.hasModelPorts()) return runTensors(inputs, outputs, when);
  executor_.forgetUpdates();
  onnx2so_status status = accept(inputs, outputs);
  if (status == ONNX2SO_OK) status = containers_.pack(inputs, error_);
  if (status == ONNX2SO_OK) status = provideState();
  if (status == ONNX2SO_OK) status = runTensors(containers_.inputs(), containers_.outputs(), when);
  if (status == ONNX2SO_OK) status = containers_.unpack(outputs, error_);
  if (status == ONNX2SO_OK && plan_.state.size != 0)
    status = shared_.state->advance(plan_, containers_.outputs(), error_);
  if (status != ONNX2SO_OK) executor_.undo();
  return status;
}

/// Describes the plan's tensors for a call that has others.
onnx2so_status Runner::accept(Inputs inputs, Outputs outputs) {
  error_.clear();
  const onnx2so_status status = containers_.accept(inputs, outputs, error_);
  if (status != ONNX2SO_OK || plan_.state.size == 0) return status;
  return shared_.state->describe(plan_, containers_.inputArray(), containers_.outputs(), error_);
}

onnx2so_status Runner::provideState() {
  const onnx2so_status status = adoptShapes(containers_.inputs(), containers_.outputs());
  if (status != ONNX2SO_OK || plan_.state.size == 0) return status;
  return shared_.state->provide(plan_, containers_.inputArray(), containers_.outputs(),
                                {shapes_.dims(), longest().dims()}, executor_, error_);
}

onnx2so_status Runner::prepareTensors(Inputs inputs, Outputs outputs, size_t* workspace) {
  if (const onnx2so_status status = adoptShapes(inputs, outputs)) return status;
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    outputs[i].bytes = outputBytes(i, shapes_);
    if (plan_.outputs[i].dependsOnData()) outputs[i].memory = ONNX2SO_MEMORY_CONTEXT;
  }
  if (workspace != nullptr)
    *workspace = workspaceBytes(outputs, shapes_) + staging_.bytesFor({inputs, outputs}, shapes_);
  return ONNX2SO_OK;
}

onnx2so_status Runner::runTensors(Inputs inputs, Outputs outputs, Return when) {
  if (const onnx2so_status status = adoptShapes(inputs, outputs)) return status;
  onnx2so_status status = checkCall({inputs, outputs});
  if (status == ONNX2SO_OK) status = reserveWorkspaces({inputs, outputs});
  if (status != ONNX2SO_OK) return status;
  if (!isBound()) bindWorkspace();
  bindArguments(inputs, outputs);
  staging_.bringIn({inputs, outputs}, shapes_, shared_.deviceWorkspace.start(), executor_);

  const StandardFloatingPoint floatingPoint;
  status = executor_.run(shapes_, shared_.launcher, shared_.watch, error_);
  shared_.launcher.rest();
  boundVersion_ = status == ONNX2SO_OK ? versionOfWorkspaces() : kNotBound;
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
onnx2so_status Runner::checkCall(CallTensors call) {
  if (lastBuffers_.update(call) && isBound()) return ONNX2SO_OK;
  onnx2so_status status =
      checkBuffers(plan_, shapes_.dims(), call, Moment::BeforeRun,
                   {{shared_.workspace.start(), shared_.workspace.bytes()}, heap_}, error_);
  if (status == ONNX2SO_OK) status = staging_.checkPointers(call, error_);
  if (status != ONNX2SO_OK) boundVersion_ = kNotBound;
  return status;
}

/// Hands over the outputs whose size depends on data.
onnx2so_status Runner::deliverLateOutputs(Inputs inputs, Outputs outputs) {
  const int64_t* dims = shapes_.dims();
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    if (plan_.outputs[i].dependsOnData()) outputs[i].shape = shapes_.finalShapeOf(i);
  }
  const onnx2so_status status =
      checkBuffers(plan_, dims, {inputs, outputs}, Moment::AfterRun,
                   {{shared_.workspace.start(), shared_.workspace.bytes()}, heap_}, error_);
  for (int64_t i = 0; i < plan_.outputs.size && status == ONNX2SO_OK; ++i) {
    const Port& port = plan_.outputs[i];
    if (!port.dependsOnData()) continue;
    void* stored = executor_.storageOf(port.slot);
    const int64_t bytes = dims[port.bytes];
    if (outputs[i].memory == ONNX2SO_MEMORY_CONTEXT) {
      if (shared_.device != nullptr && !lateOutputs_.reserve(i, bytes, 0)) {
        return error_.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: output '", port.info.name,
                           "' needs ", bytes, " bytes");
      }
      outputs[i].data = shared_.device != nullptr ? lateOutputs_.blockOf(i).start : stored;
      outputs[i].bytes = bytes;
    }
    if (outputs[i].data != stored) shared_.memory.copy(outputs[i].data, stored, bytes);
  }
  return status;
}

/// Checks a call, works out what follows from its inputs' shapes, and describes its outputs.
onnx2so_status Runner::adoptShapes(Inputs inputs, Outputs outputs) {
  error_.clear();
  if (const onnx2so_status status = checkSignature(plan_, inputs, outputs, error_)) return status;
  if (!shapes_.matches(inputs)) {
    boundVersion_ = kNotBound;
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
int64_t Runner::outputBytes(int64_t index, const Shapes& shapes) const {
  const Port& port = plan_.outputs[index];
  return port.dependsOnData() ? 0 : min(shapes.dims()[port.bytes], kMaxBytes + 1);
}

int64_t Runner::scratchOffset(const Shapes& shapes) const {
  return shared_.device != nullptr ? 0 : shapes.arenaBytes();
}

int64_t Runner::outputsOffset(const Shapes& shapes) const {
  return scratchOffset(shapes) + shapes.scratchBytes() * shared_.launcher.threads() +
         shapes.commonBytes();
}

int64_t Runner::workspaceBytes(Outputs outputs, const Shapes& shapes) const {
  int64_t bytes = outputsOffset(shapes);
  for (int64_t i = 0; i < plan_.outputs.size; ++i) {
    if (outputs[i].memory == ONNX2SO_MEMORY_CONTEXT)
      bytes += alignUp(outputBytes(i, shapes), kAlignment);
  }
  return bytes;
}

/// One that must grow gets at once what it will need when the state is at its bound.
onnx2so_status Runner::reserveWorkspaces(CallTensors call) {
  const auto reserve = [&](Workspace& workspace, const auto& bytesFor) -> onnx2so_status {
    const int64_t now = bytesFor(shapes_);
    if (now <= workspace.bytes()) return ONNX2SO_OK;
    return workspace.grow(now, bytesFor(longest()), error_);
  };
  const auto onHost = [&](const Shapes& shapes) { return workspaceBytes(call.outputs, shapes); };
  const auto onDevice = [&](const Shapes& shapes) { return staging_.bytesFor(call, shapes); };
  const onnx2so_status status = reserve(shared_.workspace, onHost);
  return status == ONNX2SO_OK ? reserve(shared_.deviceWorkspace, onDevice) : status;
}

int64_t Runner::versionOfWorkspaces() const {
  return shared_.workspace.version() + shared_.deviceWorkspace.version();
}

void Runner::bindWorkspace() {
  const char* arena =
      (shared_.device != nullptr ? shared_.deviceWorkspace : shared_.workspace).start();
  for (int64_t i = 0; i < plan_.buffers.size; ++i) {
    executor_.bind(plan_.buffers[i].slot, arena + shapes_.offsetOf(i));
  }
  executor_.bindScratch(shared_.workspace.start() + scratchOffset(shapes_), shapes_.scratchBytes());
}

void Runner::bindArguments(Inputs inputs, Outputs outputs) {
  for (int64_t i = 0; i < plan_.inputs.size; ++i) {
    executor_.bind(plan_.inputs[i].slot, inputs[i].data);
  }
  char* unused = shared_.workspace.start() + outputsOffset(shapes_);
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

onnx2so_status describeStep(const Plan& plan, const Runner* runner, size_t step,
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
  if (runner != nullptr && runner->shapes().known()) {
    const int64_t* dims = runner->shapes().dims();
    if (call != nullptr) variant = runner->executor().variantOf(*call, dims);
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
