#include "provider/kernel.h"

#include <algorithm>
#include <cstring>
#include <list>

#include "provider/status.h"

namespace onnx2so::provider {
namespace {

/// A context, and the call of onnxruntime that it serves.
struct Runner {
  Runner(const driver::Library& library, onnx2so_pool* pool)
      : context(library, 0, {.pool = pool, .parallelFor = parallelFor, .executorData = this}) {}

  static void parallelFor(void* runner, onnx2so_job job, void* data, int32_t count) {
    std::pair work(job, data);
    const auto one = [](void* given, size_t index) {
      const auto& [function, argument] = *static_cast<decltype(work)*>(given);
      function(argument, static_cast<int32_t>(index));
    };
    ort::call(ort::kKernelParallelFor, static_cast<Runner*>(runner)->call, +one,
              static_cast<size_t>(count), size_t{0}, &work);
  }

  ort::KernelContext* call = nullptr;
  driver::Context context;
};

onnx2so_tensor blank(int32_t memory) {
  onnx2so_tensor tensor{};
  tensor.struct_size = sizeof tensor;
  tensor.memory = memory;
  return tensor;
}

void* allocateOutput(ort::KernelContext* call, size_t position, const onnx2so_tensor& like) {
  auto* value = ort::get<ort::Value*>(ort::kKernelOutput, call, position, like.shape,
                                      static_cast<size_t>(like.rank));
  if (value == nullptr) throw driver::RunError("onnxruntime has no place for an output");
  const auto info = ort::create<ort::ShapeInfo>(ort::kGetTensorTypeAndShape, value);
  if (ort::get<int>(ort::kGetTensorElementType, info.get()) != static_cast<int>(like.type))
    throw driver::RunError("an output has another type than onnxruntime expects");
  return ort::get<void*>(ort::kGetTensorMutableData, value);
}

bool overlap(const onnx2so_tensor& a, const onnx2so_tensor& b) {
  const auto start = [](const onnx2so_tensor& x) { return reinterpret_cast<uintptr_t>(x.data); };
  return start(a) < start(b) + b.bytes && start(b) < start(a) + a.bytes;
}

}  // namespace

/// A library, with as many contexts as have been needed at once.
struct Kernel::Variant {
  Variant(driver::Library loaded, onnx2so_pool* pool) : library(std::move(loaded)), pool(pool) {
    idle.emplace_back(library, pool);
  }

  /// The use of one runner.
  struct Lease {
    explicit Lease(Variant& owner) : owner(owner) {
      const std::scoped_lock lock(owner.mutex);
      if (owner.idle.empty()) owner.idle.emplace_back(owner.library, owner.pool);
      held.splice(held.end(), owner.idle, owner.idle.begin());
    }
    ~Lease() {
      const std::scoped_lock lock(owner.mutex);
      owner.idle.splice(owner.idle.begin(), held);
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    Variant& owner;
    std::list<Runner> held;
  };

  driver::Library library;
  onnx2so_pool* pool;
  std::mutex mutex;
  std::list<Runner> idle;
};

Kernel::Kernel(driver::Library library, Ports ports, Recompile recompile,
               std::shared_ptr<onnx2so_pool> pool)
    : ports_(std::move(ports)),
      recompile_(std::move(recompile)),
      pool_(std::move(pool)),
      first_(std::make_unique<Variant>(std::move(library), pool_.get())) {
  createState = [](NodeComputeInfo* self, ort::NodeContext*, void** state) -> ort::Status* {
    *state = self;
    return nullptr;
  };
  compute = [](NodeComputeInfo* self, void*, ort::KernelContext* call) {
    return statusOf([&] { static_cast<Kernel*>(self)->run(call); });
  };
  releaseState = [](NodeComputeInfo*, void*) {};
}

Kernel::~Kernel() = default;

Kernel::Variant& Kernel::variantFor(std::span<const onnx2so_tensor> inputs) {
  std::vector<int32_t> ranks;
  for (const onnx2so_tensor& input : inputs) ranks.push_back(input.rank);
  const std::scoped_lock lock(compiling_);
  std::unique_ptr<Variant>& variant = variants_[ranks];
  if (variant == nullptr) variant = std::make_unique<Variant>(recompile_(ranks), pool_.get());
  return *variant;
}

void Kernel::run(ort::KernelContext* call) {
  std::vector<std::vector<int64_t>> shapes;
  std::vector<onnx2so_tensor> inputs;
  for (const size_t position : ports_.inputs) {
    const auto* value = ort::get<const ort::Value*>(ort::kKernelInput, call, position);
    const auto info = ort::create<ort::ShapeInfo>(ort::kGetTensorTypeAndShape, value);
    onnx2so_tensor& input = inputs.emplace_back(blank(ONNX2SO_MEMORY_CALLER));
    input.type = static_cast<onnx2so_type>(ort::get<int>(ort::kGetTensorElementType, info.get()));
    input.shape = shapes.emplace_back(ort::dimsOf(info.get())).data();
    input.rank = static_cast<int32_t>(shapes.back().size());
    input.data = const_cast<void*>(ort::kTensorData(value));
    input.bytes = ort::kTensorBytes(value);
  }

  std::vector outputs(ports_.outputs.size(), blank(ONNX2SO_MEMORY_CALLER));
  std::optional<Variant::Lease> lease(std::in_place, *first_);
  try {
    lease->held.front().context.prepare(inputs, outputs);
  } catch (const driver::RunError&) {
    if (!recompile_) throw;
    lease.emplace(variantFor(inputs));
    lease->held.front().context.prepare(inputs, outputs);
  }
  std::vector<void*> places(outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].memory == ONNX2SO_MEMORY_CONTEXT) continue;
    outputs[k].data = places[k] = allocateOutput(call, ports_.outputs[k], outputs[k]);
    // A caller may bind an output to the buffer of an input, as a cache's present to its past.
    if (std::ranges::any_of(inputs, [&](const auto& input) { return overlap(input, outputs[k]); }))
      outputs[k].memory = ONNX2SO_MEMORY_CONTEXT;
  }
  Runner& runner = lease->held.front();
  runner.call = call;
  runner.context.run(inputs, outputs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].memory == ONNX2SO_MEMORY_CALLER) continue;
    void* place =
        places[k] != nullptr ? places[k] : allocateOutput(call, ports_.outputs[k], outputs[k]);
    if (outputs[k].bytes > 0) std::memcpy(place, outputs[k].data, outputs[k].bytes);
  }
}

}  // namespace onnx2so::provider
