#include "python/runtime/contexts.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "runtime/thread_pool.h"

namespace onnx2so::python {
namespace {

namespace nb = nanobind;

/// A run that asked for the GIL more often would be slowed by Python's other threads.
constexpr std::chrono::milliseconds kSignalInterval{100};

int forks() {
  static int count = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

std::shared_ptr<onnx2so_pool> newPool(const std::filesystem::path& file, int threads) {
  onnx2so_pool* pool = runtime::ThreadPool::create(threads);
  if (pool == nullptr) throw driver::LoadError(file, "a thread could not be started");
  return {pool, pool->destroy};
}

/// The number of cores that a thread may use can change.
std::shared_ptr<onnx2so_pool> sharedPool(const std::filesystem::path& file) {
  static auto& pools = *new std::map<int, std::weak_ptr<onnx2so_pool>>;
  const int threads = runtime::threadsForThisProcess();
  std::shared_ptr<onnx2so_pool> pool = pools[threads].lock();
  if (!pool) pools[threads] = pool = newPool(file, threads);
  return pool;
}

bool isForGpu(const driver::Library& library) {
  const nb::object build = nb::module_::import_("json").attr("loads")(library.api().manifest());
  return build.attr("get")("target").equal(nb::str("cuda"));
}

}  // namespace

Contexts::Contexts(const std::filesystem::path& file, int threads, driver::ContextOptions options)
    : entries_(driver::Library(file).entries()),
      threads_(threads),
      options_(options),
      forksAtTurn_(forks()) {
  const driver::Library& library = entries_.front();
  const bool takesPool = library.api().abi_version >= 6 && !isForGpu(library);
  takesTurns_ = !takesPool || !library.state().empty();
  if (takesPool && threads <= runtime::kMaxThreads)
    pool_ = threads == 0 ? sharedPool(file) : newPool(file, threads);
  options_.pool = pool_.get();
  threads_ = slots_.emplace_back(library, threads, options_).context.threads();
}

const std::vector<driver::Library>& Contexts::entries() const {
  if (entries_.empty()) throw driver::RunError("the session is closed");
  return entries_;
}

int Contexts::threads() const {
  entries();
  return threads_;
}

std::optional<size_t> Contexts::peakBytes(int32_t memory) {
  const Lease lease(*this, 0);
  const std::optional<size_t> own = lease->peakBytes(memory);
  return own && memory == ONNX2SO_MEMORY_CONTEXT ? std::max(*own, peakBytes_) : own;
}

void Contexts::cancel() {
  for (Slot& slot : slots_) {
    slot.context.requireAbi6("cancelling");
    // The flag reaches a run that has yet to begin.
    slot.isCancelled = true;
    slot.context.library().api().cancel(slot.context.get());
  }
}

void Contexts::releaseMemory() {
  const Lease lease(*this, 0);
  lease->requireAbi6("releasing memory");
  dropIdle();
  lease->library().api().release_memory(lease->get());
}

void Contexts::close() {
  entries_.clear();
  dropIdle();
}

void Contexts::dropIdle() {
  slots_.remove_if([](const Slot& slot) { return slot.user == 0; });
  if (slots_.empty()) pool_.reset();
}

Contexts::Lease::Lease(Contexts& owner, size_t entry, const Limits& limits)
    : owner_(owner), limits_(limits) {
  if (owner.takesTurns_) takeTurn();
  const driver::Library& library = owner.entries()[entry];
  const auto idle = std::ranges::find(owner.slots_, 0, &Slot::user);
  slot_ = idle != owner.slots_.end()
              ? &*idle
              : &owner.slots_.emplace_back(library, owner.threads_, owner.options_);
  slot_->user = PyThread_get_thread_ident();
  slot_->isCancelled.store(false, std::memory_order_relaxed);
  slot_->context.enter(library);
}

Contexts::Lease::~Lease() {
  slot_->user = 0;
  slot_->peakBytes = slot_->context.peakBytes(ONNX2SO_MEMORY_CONTEXT).value_or(0);
  size_t together = 0;
  for (const Slot& slot : owner_.slots_) together += slot.peakBytes;
  owner_.peakBytes_ = std::max(owner_.peakBytes_, together);
  if (owner_.entries_.empty()) owner_.dropIdle();
}

void Contexts::Lease::takeTurn() {
  turn_ = std::unique_lock(owner_.turn_, std::try_to_lock);
  if (!turn_ && owner_.forksAtTurn_ != forks())
    throw driver::RunError(
        "another thread was using this session when the process forked; load the library again");
  if (!turn_ && !owner_.slots_.empty() && owner_.slots_.front().user == PyThread_get_thread_ident())
    throw driver::RunError(
        "a signal's handler cannot use the session whose run it has interrupted");
  while (!turn_) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (limits_.deadline && Clock::now() >= *limits_.deadline)
      throw driver::RunError("the run took longer than its timeout, in waiting for its turn");
    const Unlocked unlocked;
    static_cast<void>(turn_.try_lock_for(kSignalInterval / 10));
  }
  owner_.forksAtTurn_ = forks();
}

/// It needs the GIL. An exception counts as a yes.
bool Contexts::Lease::isTerminated() {
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return limits_.runOptions.is_valid() && nb::bool_(limits_.runOptions.attr("terminate"));
  } catch (nb::python_error& error) {
    raised_.emplace(std::move(error));
    return true;
  }
}

/// Only the main thread handles signals.
int32_t Contexts::Lease::interrupt(void* lease) {
  Lease& self = *static_cast<Lease*>(lease);
  if (self.slot_->isCancelled) return 1;
  if (!self.limits_.runOptions.is_valid() && syscall(SYS_gettid) != getpid()) return 0;
  const Clock::time_point now = Clock::now();
  if (self.lastAsked_ == Clock::time_point()) self.lastAsked_ = now;
  if (now - self.lastAsked_ < kSignalInterval) return 0;
  self.lastAsked_ = now;
  return self.unlocked_->relocked([&] { return self.isTerminated(); }) ? 1 : 0;
}

void Contexts::Lease::run(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs,
                          bool waits) {
  driver::Context& context = slot_->context;
  const onnx2so_api& api = context.library().api();
  if (limits_.deadline) context.requireAbi6("a timeout");
  if (api.abi_version >= 6) {
    using Seconds = std::chrono::duration<double>;
    api.set_timeout(
        context.get(),
        limits_.deadline ? std::max(Seconds(*limits_.deadline - Clock::now()).count(), 1e-9) : 0);
    api.set_interrupt(context.get(), interrupt, this);
  }
  try {
    if (limits_.runOptions.is_valid() && isTerminated())
      throw driver::RunError("the run was cancelled");
    Unlocked unlocked;
    unlocked_ = &unlocked;
    waits ? context.run(inputs, outputs) : context.queueRun(inputs, outputs);
  } catch (const driver::RunError&) {
    if (!raised_) throw;
  }
  if (raised_) throw nb::python_error(std::move(*raised_));
}

}  // namespace onnx2so::python
