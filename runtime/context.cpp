#include "runtime/context.h"

#include "runtime/cpu.h"
#include "runtime/os.h"
#include "runtime/weights_file.h"

namespace onnx2so::runtime {
namespace {

/// The struct's size in the first release.
constexpr size_t kFirstOptionsSize = offsetof(onnx2so_options, cuda_stream) + sizeof(void*);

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

Outcome checkCpu(const Plan& plan) {
  for (const auto& [message, bits, word] : plan.cpuRequirements) {
    if ((readFeatureWord(word) & bits) != bits) return {ONNX2SO_ERROR_UNSUPPORTED, message};
  }
  return {};
}

const Plan& planOf(const Entry& entry, int64_t version) {
  const Plan* plan = entry.plan;
  while (version-- > 0) plan = plan->fallback;
  return *plan;
}

void fillDefaults(onnx2so_options& options, bool usesCpu) {
  if (options.pool != nullptr) options.threads = options.pool->threads;
  if (options.threads == 0) options.threads = usesCpu ? threadsForThisProcess() : 1;
  if (options.allocate == nullptr) {
    options.allocate = os::allocate;
    options.release = os::release;
  }
}

}  // namespace

const Plan& planForThisCpu(const Plan& first) {
  const Plan* plan = &first;
  while (plan->fallback != nullptr && checkCpu(*plan).status != ONNX2SO_OK) plan = plan->fallback;
  return *plan;
}

Context::Context(const Setup& setup, Carver& carver)
    : library_(setup.library),
      allocator_(setup.options),
      options_(allocator_.options()),
      ownPool_(options_.pool != nullptr ? onnx2so_options{.threads = 1} : options_, carver),
      shared_(options_, setup.device, setup.needs,
              options_.pool != nullptr ? *options_.pool : ownPool_),
      runners_(carver.take<Runner*>(library_.entries.size)) {
  if (library_.createState != nullptr)
    shared_.state = library_.createState(library_, shared_.memory, shared_.host, carver);
  for (int64_t k = 0; k < library_.entries.size; ++k) {
    Runner* made = carver.make<Runner>(planOf(library_.entries[k], setup.version), shared_, carver);
    if (made != nullptr) runners_[k] = made;
  }
}

onnx2so_status Context::create(const Library& library, const onnx2so_options* given,
                               Context*& context, const char*& message) {
  const auto report = [&](Outcome outcome) {
    message = outcome.message;
    return outcome.status;
  };
  context = nullptr;
  Setup setup{library, 0, {}};
  if (given != nullptr) {
    if (const onnx2so_status status = report(readOptions(*given, setup.options))) return status;
  }
  for (const Plan* plan = library.entries[0].plan;; plan = plan->fallback, ++setup.version) {
    const onnx2so_status status = report(checkCpu(*plan));
    if (status == ONNX2SO_OK) break;
    if (plan->fallback == nullptr) return status;
  }
  const WeightsFile* file = library.weightsFile;
  setup.needs.weights = file != nullptr ? file->join(*file, message) : library.weights;
  if (file != nullptr && setup.needs.weights == nullptr) return ONNX2SO_ERROR_RESOURCE;
  const onnx2so_status status = build(setup, context, message);
  if (status != ONNX2SO_OK) {
    if (setup.device != nullptr) setup.device->close();
    if (file != nullptr) file->quit();
    return status;
  }
  if (const onnx2so_status failure = context->open(message)) {
    context->destroy();
    context = nullptr;
    return failure;
  }
  return ONNX2SO_OK;
}

onnx2so_status Context::build(Setup& setup, Context*& context, const char*& message) {
  bool usesCpu = false;
  for (const Entry& entry : setup.library.entries) {
    const Plan& plan = planOf(entry, setup.version);
    usesCpu |= plan.device == nullptr || plan.hostSlots != 0;
    Executor::addNeeds(plan, setup.needs);
  }
  onnx2so_options& options = setup.options;
  fillDefaults(options, usesCpu);
  if (const DeviceCode* code = setup.library.entries[0].plan->device) {
    const onnx2so_status status = code->open(*code, options, setup.needs, setup.device, message);
    if (status != ONNX2SO_OK) return status;
  }

  // A context without arrays, built only to measure them.
  Carver measure;
  measure.take<Context>(1);
  const Context dummy(setup, measure);
  const size_t bytes = alignUp(measure.used(), alignof(Context));
  void* memory = options.allocate(options.allocator_data, bytes, alignof(Context));
  if (memory == nullptr) {
    message = "out of memory";
    return ONNX2SO_ERROR_RESOURCE;
  }
  Carver carver(memory);
  context = new (At{carver.take<Context>(1)}) Context(setup, carver);
  context->ownBytes_ = bytes;
  context->allocator_.meter().add(static_cast<int64_t>(bytes));
  for (int64_t k = 0; k < setup.library.entries.size; ++k) context->runner(k).initialize();
  return ONNX2SO_OK;
}

/// The part of creating a context that `destroy` must undo if it fails.
onnx2so_status Context::open(const char*& message) {
  for (int64_t k = 0; k < library_.entries.size; ++k) {
    if (const onnx2so_status status = runner(k).open(message)) return status;
  }
  if (!ownPool_.start()) {
    message = "a thread could not be started";
    return ONNX2SO_ERROR_RESOURCE;
  }
  const Memory::Visit visit(shared_.memory);
  return shared_.state != nullptr ? shared_.state->open(options_, message) : ONNX2SO_OK;
}

void Context::destroy() {
  // What another thread was changing at a fork may be in any condition, so it is left.
  if (isRunning_) return;
  // What queued runs use must outlast them. In the child of a fork, CUDA may not be called at all.
  wait();
  Device* device = shared_.device;
  for (int64_t k = 0; k < library_.entries.size; ++k) {
    if (device == nullptr || !device->noticeFork()) runner(k).close();
  }
  {
    const Memory::Visit visit(shared_.memory);
    for (int64_t k = 0; k < library_.entries.size; ++k) runner(k).releaseMemory();
    shared_.workspace.release();
    shared_.deviceWorkspace.release();
    if (shared_.state != nullptr) shared_.state->release();
  }
  if (device != nullptr) device->close();
  if (library_.weightsFile != nullptr) library_.weightsFile->quit();
  const onnx2so_options options = allocator_.given();
  const size_t bytes = ownBytes_;
  this->~Context();
  options.release(options.allocator_data, this, bytes);
}

/// Freeing a device's memory waits for what is queued, and leaves its failures to be reported.
void Context::releaseMemory() {
  if (isRunning_) return;
  const Memory::Visit visit(shared_.memory);
  for (int64_t k = 0; k < library_.entries.size; ++k) runner(k).releaseMemory();
  shared_.workspace.release();
  shared_.deviceWorkspace.release();
  if (shared_.state != nullptr) shared_.state->shrink();
}

size_t Context::peakBytes(int32_t memory) const {
  if (memory == ONNX2SO_MEMORY_CONTEXT) return allocator_.meter().peak;
  const bool isDevices = memory == ONNX2SO_MEMORY_CUDA && shared_.device != nullptr;
  return isDevices ? shared_.device->meter().peak : 0;
}

int64_t Context::heldBytes() const {
  return allocator_.meter().held + (shared_.device != nullptr ? shared_.device->meter().held : 0);
}

/// Adds to the message of a call that the limit on memory has failed.
onnx2so_status Context::explain(onnx2so_status status) {
  Meter &ofHost = allocator_.meter(),
        &other = shared_.device != nullptr ? shared_.device->meter() : ofHost;
  if (status == ONNX2SO_ERROR_RESOURCE && (ofHost.hasRefused || other.hasRefused))
    shared_.error.append(", and max_bytes is ", size_t{options_.max_bytes});
  ofHost.hasRefused = other.hasRefused = false;
  return status;
}

onnx2so_status Context::checkProcess() {
  Text& error = shared_.error;
  error.clear();
  if (isRunning_) {
    return error.fail(ONNX2SO_ERROR_UNSUPPORTED,
                      "the context is in the middle of a run, or was when this process was forked");
  }
  if (shared_.device == nullptr || !shared_.device->noticeFork()) return ONNX2SO_OK;
  return error.fail(ONNX2SO_ERROR_UNSUPPORTED, kForkMessage);
}

/// A call whose selector cannot be read goes to the entry itself, which says what is wrong with it.
onnx2so_status Context::choose(int64_t& entry, Inputs inputs) {
  const Entry& called = library_.entries[entry];
  if (called.selector == kNoSelector || inputs.first == nullptr ||
      inputs.first->struct_size < kFirstTensorSize)
    return ONNX2SO_OK;
  const onnx2so_tensor& selector = inputs[called.selector];
  if (selector.memory == ONNX2SO_MEMORY_CUDA) {
    return shared_.error.fail(ONNX2SO_ERROR_UNSUPPORTED, "input ", called.selector,
                              " chooses the branch that runs, so it must be in the host's memory");
  }
  if (selector.data != nullptr && selector.bytes > 0 &&
      *static_cast<const char*>(selector.data) == 0)
    entry = called.otherwise;
  return ONNX2SO_OK;
}

onnx2so_status Context::prepare(int64_t entry, Inputs inputs, Outputs outputs, size_t* workspace) {
  if (isRunning_) return checkProcess();
  shared_.error.clear();
  if (const onnx2so_status status = choose(entry, inputs)) return status;
  Runner& chosen = runner(entry);
  const StringPorts* strings = chosen.plan().strings;
  return explain(strings != nullptr ? strings->prepare(chosen, inputs, outputs, workspace)
                                    : chosen.prepare(inputs, outputs, workspace));
}

onnx2so_status Context::wait() {
  if (const onnx2so_status status = checkProcess()) return status;
  if (shared_.device == nullptr) return ONNX2SO_OK;
  const Memory::Visit visit(shared_.memory);
  onnx2so_status status = ONNX2SO_OK;
  for (int64_t k = 0; k < library_.entries.size && status == ONNX2SO_OK; ++k)
    status = runner(k).wait();
  return status;
}

/// A failure on the device is reported by the notes of one plan, so only one entry may have runs
/// queued. Strings are on the host, so their run is never only queued.
onnx2so_status Context::run(int64_t entry, Inputs inputs, Outputs outputs, Runner::Return when) {
  onnx2so_status status = checkProcess();
  if (status == ONNX2SO_OK) status = choose(entry, inputs);
  if (status != ONNX2SO_OK) return status;
  const StringPorts* strings = runner(entry).plan().strings;
  const bool mayQueue = when == Runner::Return::WhenQueued && strings == nullptr;
  const Memory::Visit visit(shared_.memory);
  for (int64_t k = 0; k < library_.entries.size && status == ONNX2SO_OK; ++k) {
    if (k != entry || !mayQueue) status = runner(k).wait();
  }
  if (status != ONNX2SO_OK) return status;

  const int64_t held = heldBytes();
  shared_.watch.begin();
  isRunning_ = true;
  status = strings != nullptr ? strings->run(runner(entry), inputs, outputs)
                              : runner(entry).run(inputs, outputs, when);
  isRunning_ = false;
  if (status != ONNX2SO_OK && heldBytes() > held) releaseMemory();
  return explain(status);
}

void Context::resetState() {
  if (shared_.state != nullptr && !isRunning_) shared_.state->reset();
}

/// `index` is the first that the caller asks for.
onnx2so_status Context::withState(size_t index, const auto& call) {
  if (const onnx2so_status status = wait()) return status;
  if (shared_.state == nullptr)
    return shared_.error.fail(ONNX2SO_ERROR_ARGUMENT, "there is no state ", index,
                              "; the model has 0");
  const Memory::Visit visit(shared_.memory);
  return explain(call(*shared_.state));
}

onnx2so_status Context::readState(size_t index, onnx2so_tensor* tensor) {
  return withState(index, [&](State& state) { return state.read(index, tensor, shared_.error); });
}

onnx2so_status Context::setStates(const size_t* indices, Inputs tensors) {
  if (tensors.count == 0) return wait();
  return withState(indices != nullptr ? indices[0] : 0,
                   [&](State& state) { return state.set(indices, tensors, shared_.error); });
}

onnx2so_status Context::truncateState(int64_t length) {
  if (isRunning_) return checkProcess();
  shared_.error.clear();
  return shared_.state != nullptr ? shared_.state->truncate(length, shared_.error)
                                  : shared_.error.fail(ONNX2SO_ERROR_UNSUPPORTED, kNothingToCut);
}

onnx2so_status Context::selectRows(Table<onnx2so_row> rows, const size_t* indices, size_t count) {
  return withState(0, [&](State& state) -> onnx2so_status {
    Text& error = shared_.error;
    if (rows.data == nullptr && rows.size != 0)
      return error.fail(ONNX2SO_ERROR_ARGUMENT, "the array of rows is null");
    for (const onnx2so_row& row : rows) {
      Context* source = of(row.context);
      if (source == nullptr || source == this) continue;
      if (&source->library_ != &library_)
        return error.fail(ONNX2SO_ERROR_ARGUMENT, "a row comes from a context of another library");
      if (const onnx2so_status status = source->wait()) return error.fail(status, source->error());
    }
    const auto stateOf = [](const onnx2so_context* other) -> const State& {
      return *of(other)->shared_.state;
    };
    return state.selectRows({rows, stateOf}, indices, count, error);
  });
}

}  // namespace onnx2so::runtime
