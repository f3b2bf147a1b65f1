// The tables of functions that a library exports, one for each entry. Only this file knows which
// plans the library holds.

#include "runtime/context.h"

namespace onnx2so::runtime {
namespace {

const Plan& firstPlanOf(int64_t entry) { return *onnx2so_library.entries[entry].plan; }

template <typename AnyPort>
const onnx2so_tensor_info* portInfo(Table<AnyPort> ports, size_t index) {
  return index < static_cast<size_t>(ports.size) ? &ports.data[index].info : nullptr;
}

namespace api {

/// The caller's view of the model's inputs, without those that have defaults.
Table<ModelPort> requiredInputsOf(const Plan& plan) {
  const Table<ModelPort> all = plan.strings != nullptr ? plan.strings->inputs : plan.modelInputs;
  return {all.data, all.size - plan.defaultCount};
}

Table<ModelPort> outputsOf(const Plan& plan) {
  return plan.strings != nullptr ? plan.strings->outputs : plan.modelOutputs;
}

const char* name(const Plan& plan) { return plan.name; }
const char* manifest(const Plan& plan) { return planForThisCpu(plan).manifest; }

size_t inputCount(const Plan& plan) {
  return plan.hasModelPorts() ? requiredInputsOf(plan).size : plan.inputs.size;
}

size_t outputCount(const Plan& plan) {
  return plan.hasModelPorts() ? outputsOf(plan).size : plan.outputs.size;
}

const onnx2so_tensor_info* inputInfo(const Plan& plan, size_t index) {
  return plan.hasModelPorts() ? portInfo(requiredInputsOf(plan), index)
                              : portInfo(plan.inputs, index);
}

const onnx2so_tensor_info* outputInfo(const Plan& plan, size_t index) {
  return plan.hasModelPorts() ? portInfo(outputsOf(plan), index) : portInfo(plan.outputs, index);
}

onnx2so_status create(const onnx2so_options* options, onnx2so_context** context,
                      const char** message) {
  onnx2so_status status = ONNX2SO_ERROR_ARGUMENT;
  const char* cause = "the place for the context is null";
  if (context != nullptr) {
    Context* made = nullptr;
    status = Context::create(onnx2so_library, options, made, cause);
    *context = reinterpret_cast<onnx2so_context*>(made);
  }
  if (message != nullptr) *message = cause;
  return status;
}

void destroy(onnx2so_context* context) {
  if (context != nullptr) Context::of(context)->destroy();
}

const char* error(const onnx2so_context* context) {
  return context != nullptr ? Context::of(context)->error() : "the context is null";
}

int32_t threads(const onnx2so_context* context) {
  return context != nullptr ? Context::of(context)->threads() : 0;
}

onnx2so_status prepare(int64_t entry, onnx2so_context* context, const onnx2so_tensor* inputs,
                       size_t inputCount, onnx2so_tensor* outputs, size_t outputCount,
                       size_t* workspaceBytes) {
  if (context == nullptr) return ONNX2SO_ERROR_ARGUMENT;
  return Context::of(context)->prepare(entry, {inputs, inputCount}, {outputs, outputCount},
                                       workspaceBytes);
}

template <Runner::Return kWhen>
onnx2so_status run(int64_t entry, onnx2so_context* context, const onnx2so_tensor* inputs,
                   size_t inputCount, onnx2so_tensor* outputs, size_t outputCount) {
  if (context == nullptr) return ONNX2SO_ERROR_ARGUMENT;
  return Context::of(context)->run(entry, {inputs, inputCount}, {outputs, outputCount}, kWhen);
}

onnx2so_status wait(onnx2so_context* context) {
  return context != nullptr ? Context::of(context)->wait() : ONNX2SO_ERROR_ARGUMENT;
}

size_t stepCount(const Plan& plan) { return planForThisCpu(plan).steps.size; }

onnx2so_status stepInfo(int64_t entry, const onnx2so_context* context, size_t step,
                        onnx2so_step_info* info) {
  const Runner* runner = context != nullptr ? &Context::of(context)->runner(entry) : nullptr;
  return describeStep(runner != nullptr ? runner->plan() : planForThisCpu(firstPlanOf(entry)),
                      runner, step, info);
}

void observe(int64_t entry, onnx2so_context* context, onnx2so_observer observer, void* data) {
  if (context != nullptr) Context::of(context)->runner(entry).executor().observe(observer, data);
}

const void* stepResult(int64_t entry, const onnx2so_context* context, size_t index, size_t* bytes) {
  if (context == nullptr) return nullptr;
  return Context::of(context)->runner(entry).executor().observedResult(index, bytes);
}

size_t stateCount() { return onnx2so_library.state.size; }
const onnx2so_tensor_info* stateInfo(size_t index) {
  return portInfo(onnx2so_library.state, index);
}

void resetState(onnx2so_context* context) {
  if (context != nullptr) Context::of(context)->resetState();
}

onnx2so_status readState(onnx2so_context* context, size_t index, onnx2so_tensor* tensor) {
  return context != nullptr ? Context::of(context)->readState(index, tensor)
                            : ONNX2SO_ERROR_ARGUMENT;
}

onnx2so_status setStates(onnx2so_context* context, const size_t* indices,
                         const onnx2so_tensor* tensors, size_t count) {
  if (context == nullptr) return ONNX2SO_ERROR_ARGUMENT;
  return Context::of(context)->setStates(indices, {tensors, count});
}

onnx2so_status setState(onnx2so_context* context, size_t index, const onnx2so_tensor* tensor) {
  return setStates(context, &index, tensor, 1);
}

onnx2so_status truncateState(onnx2so_context* context, int64_t length) {
  return context != nullptr ? Context::of(context)->truncateState(length) : ONNX2SO_ERROR_ARGUMENT;
}

size_t peakBytes(const onnx2so_context* context, int32_t memory) {
  return context != nullptr ? Context::of(context)->peakBytes(memory) : 0;
}

size_t defaultCount(const Plan& plan) { return plan.defaultCount; }

const onnx2so_tensor_info* defaultInfo(const Plan& plan, size_t index) {
  const Table<ModelPort> defaults{plan.modelInputs.end() - plan.defaultCount, plan.defaultCount};
  return portInfo(defaults, index);
}

size_t entryCount() { return onnx2so_library.entries.size; }

const onnx2so_api* entryAt(size_t index) {
  return index < entryCount() ? onnx2so_library.entries.data[index].api() : nullptr;
}

onnx2so_status selectRows(onnx2so_context* context, const onnx2so_row* rows, size_t count,
                          const size_t* indices, size_t indexCount) {
  if (context == nullptr || count > INT32_MAX) return ONNX2SO_ERROR_ARGUMENT;
  return Context::of(context)->selectRows({rows, static_cast<int64_t>(count)}, indices, indexCount);
}

void cancel(onnx2so_context* context) {
  if (context != nullptr) Context::of(context)->watch().cancel();
}

void setTimeout(onnx2so_context* context, double seconds) {
  if (context != nullptr) Context::of(context)->watch().setTimeout(seconds);
}

void setInterrupt(onnx2so_context* context, onnx2so_interrupt interrupt, void* data) {
  if (context != nullptr) Context::of(context)->watch().setInterrupt(interrupt, data);
}

void releaseMemory(onnx2so_context* context) {
  if (context != nullptr) Context::of(context)->releaseMemory();
}

onnx2so_status createPool(int32_t threads, onnx2so_pool** pool) {
  if (pool == nullptr || threads < 0 || threads > kMaxThreads) return ONNX2SO_ERROR_ARGUMENT;
  *pool = ThreadPool::create(threads != 0 ? threads : threadsForThisProcess());
  return *pool != nullptr ? ONNX2SO_OK : ONNX2SO_ERROR_RESOURCE;
}

void destroyPool(onnx2so_pool* pool) {
  if (pool != nullptr) pool->destroy(pool);
}

const onnx2so_metadata* metadata(const Plan& plan) { return &plan.metadata; }

}  // namespace api

/// `kFunction`, with the plan of one entry for its first argument, and with its number.
template <int kEntry, auto kFunction>
constexpr auto kBound =
    [](auto... arguments) { return kFunction(firstPlanOf(kEntry), arguments...); };
template <int kEntry, auto kFunction>
constexpr auto kNumbered = [](auto... arguments) { return kFunction(kEntry, arguments...); };

template <int kEntry>
constexpr onnx2so_api kApi = {
    .struct_size = sizeof(onnx2so_api),
    .abi_version = ONNX2SO_ABI_VERSION,
    .name = kBound<kEntry, api::name>,
    .manifest = kBound<kEntry, api::manifest>,
    .input_count = kBound<kEntry, api::inputCount>,
    .output_count = kBound<kEntry, api::outputCount>,
    .input_info = kBound<kEntry, api::inputInfo>,
    .output_info = kBound<kEntry, api::outputInfo>,
    .create = api::create,
    .destroy = api::destroy,
    .error = api::error,
    .threads = api::threads,
    .prepare = kNumbered<kEntry, api::prepare>,
    .run = kNumbered<kEntry, api::run<Runner::Return::WhenComplete>>,
    .step_count = kBound<kEntry, api::stepCount>,
    .step_info = kNumbered<kEntry, api::stepInfo>,
    .observe = kNumbered<kEntry, api::observe>,
    .step_result = kNumbered<kEntry, api::stepResult>,
    .state_count = api::stateCount,
    .state_info = api::stateInfo,
    .reset_state = api::resetState,
    .read_state = api::readState,
    .set_state = api::setState,
    .truncate_state = api::truncateState,
    .set_states = api::setStates,
    .queue_run = kNumbered<kEntry, api::run<Runner::Return::WhenQueued>>,
    .wait = api::wait,
    .peak_bytes = api::peakBytes,
    .default_count = kBound<kEntry, api::defaultCount>,
    .default_info = kBound<kEntry, api::defaultInfo>,
    .entry_count = api::entryCount,
    .entry_at = api::entryAt,
    .select_rows = api::selectRows,
    .cancel = api::cancel,
    .set_timeout = api::setTimeout,
    .set_interrupt = api::setInterrupt,
    .release_memory = api::releaseMemory,
    .create_pool = api::createPool,
    .destroy_pool = api::destroyPool,
    .metadata = kBound<kEntry, api::metadata>,
};

}  // namespace

// The linker keeps those that the library has entries for, and exports each as NAME_entry.
// clang-format off
#define ONNX2SO_ENTRY(n) extern "C" const onnx2so_api* onnx2so_entry##n() { return &kApi<n>; }
ONNX2SO_ENTRY(0)  ONNX2SO_ENTRY(1)  ONNX2SO_ENTRY(2)  ONNX2SO_ENTRY(3)
ONNX2SO_ENTRY(4)  ONNX2SO_ENTRY(5)  ONNX2SO_ENTRY(6)  ONNX2SO_ENTRY(7)
ONNX2SO_ENTRY(8)  ONNX2SO_ENTRY(9)  ONNX2SO_ENTRY(10) ONNX2SO_ENTRY(11)
ONNX2SO_ENTRY(12) ONNX2SO_ENTRY(13) ONNX2SO_ENTRY(14) ONNX2SO_ENTRY(15)
    // clang-format on
    static_assert(kMaxEntries == 16);

extern "C" __attribute__((visibility("default"))) const onnx2so_api* onnx2so_entry() {
  return &kApi<0>;
}

}  // namespace onnx2so::runtime
