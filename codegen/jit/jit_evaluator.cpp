#include "codegen/jit/jit_evaluator.h"

#include <algorithm>
#include <new>
#include <optional>
#include <unordered_map>

#include "codegen/compile_engine.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/jit/gpu_runner.h"
#include "codegen/jit/object_loader.h"
#include "codegen/llvm/cpu.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/interpreter/serial.h"
#include "runtime/plan.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

std::shared_ptr<std::byte> allocate(Index bytes) {
  static constexpr std::align_val_t kAlignment{runtime::kAlignment};
  return {static_cast<std::byte*>(operator new(bytes.value(), kAlignment)),
          [](std::byte* data) { operator delete(data, kAlignment); }};
}

Function kernelOf(const Attributes& operation, std::span<const Array> inputs) {
  Builder builder(Builder::Folding::Off);
  std::vector<Value> operands;
  for (const Array& input : inputs) operands.push_back(builder.parameter(input.type()));
  Function kernel = builder.finish("kernel", {builder.add(operation, std::move(operands))});
  kernel.isKernel = true;
  return kernel;
}

Target targetWith(const GpuRunner* runner) {
  Target target = targetForCpu(hostArchitecture(), "native");
  if (runner == nullptr) return target;
  target.gpus = {runner->gpu()};
  cuda::requireToolkit(target.gpus);
  return target;
}

}  // namespace

class JitEvaluator::Kernels {
 public:
  /// `gpu` may be null.
  explicit Kernels(std::unique_ptr<GpuRunner> gpu)
      : gpu_(std::move(gpu)), engine_(targetWith(gpu_.get())) {}

  /// Gives nothing if a check of data fails.
  std::optional<std::vector<Array>> run(Function function, std::span<const Array> inputs) {
    const Operation& op = *function.body.results[0];
    function.onGpu = gpu_ && !op.is<Serial>();
    const Kernel kernel = engine_.lower(function);
    std::vector<std::span<std::byte>> buffers;
    for (const Array& input : inputs)
      buffers.emplace_back(const_cast<std::byte*>(input.bytes().data()), input.bytes().size());
    std::vector<Array> results;
    for (const Type& part : op.type.isTensor() ? std::span(&op.type, 1) : op.type.parts()) {
      const TensorType& type = part.tensor();
      const std::shared_ptr<std::byte> storage = allocate(type.storedBytes());
      buffers.emplace_back(storage.get(), type.storedBytes().value());
      results.emplace_back(type.element, staticDims(type.shape).value(), storage);
    }
    const bool succeeded = function.onGpu ? gpu_->run(engine_, kernel, buffers, inputs.size())
                                          : runHere(kernel, buffers);
    return succeeded ? std::optional(std::move(results)) : std::nullopt;
  }

  size_t count() const { return code_.size() + (gpu_ ? gpu_->kernelCount() : 0); }

 private:
  bool runHere(const Kernel& kernel, std::span<const std::span<std::byte>> buffers) {
    // Since all sizes are constant, it has no other.
    const Kernel::Variant& variant = kernel.variants.at(0);
    std::vector<void*> starts;
    for (const std::span<std::byte> buffer : buffers) starts.push_back(buffer.data());
    const std::shared_ptr<std::byte> scratch = allocate(variant.scratchBytes);
    const std::shared_ptr<std::byte> common = allocate(variant.commonBytes);
    starts.push_back(common.get());
    std::vector<int64_t> dims;
    for (const Index argument : kernel.symbols) dims.push_back(argument.value());
    for (int64_t& phase = dims.emplace_back(0); phase < variant.phases.value(); ++phase) {
      if (codeOf(kernel)(starts.data(), dims.data(), scratch.get(), 0, variant.tasks.value(), 0) !=
          0)
        return false;
    }
    return true;
  }

  runtime::KernelFunction codeOf(const Kernel& kernel) {
    if (const auto known = code_.find(kernel.name); known != code_.end()) return known->second;
    if (!loader_) loader_.emplace();
    void* address = loader_->load(engine_.emitObject(kernel), kernel.variants[0].symbol);
    return code_[kernel.name] = reinterpret_cast<runtime::KernelFunction>(address);
  }

  std::unique_ptr<GpuRunner> gpu_;
  CompileEngine engine_;
  std::optional<ObjectLoader> loader_;
  std::unordered_map<std::string, runtime::KernelFunction> code_;
};

JitEvaluator::JitEvaluator(int64_t leastSteps)
    : leastSteps_(std::max<int64_t>(leastSteps, 1)), kernels_(std::make_unique<Kernels>(nullptr)) {}

JitEvaluator::JitEvaluator(Precision onGpu, int64_t leastSteps)
    : leastSteps_(std::max<int64_t>(leastSteps, 1)),
      precision_(onGpu),
      kernels_(std::make_unique<Kernels>(std::make_unique<GpuRunner>())) {}

JitEvaluator::~JitEvaluator() = default;

Array JitEvaluator::evaluate(const Definition& definition, const Shape& shape,
                             std::span<const Array> inputs) const {
  if (!definition.combiner)
    return evaluateNamed(Map{shape, definition.body}, definition, shape, inputs);
  return evaluateNamed(Reduce{shape, *definition.combiner, definition.extents, definition.body},
                       definition, shape, inputs);
}

Array JitEvaluator::evaluateNamed(const Attributes& operation, const Definition& definition,
                                  const Shape& shape, std::span<const Array> inputs) const {
  const int64_t steps = (product(shape) * product(definition.extents)).value();
  if (steps >= leastSteps_ && !definition.isView()) {
    if (auto results = kernels_->run(kernelOf(allowing(precision_, operation), inputs), inputs))
      return results->front();
  }
  return referenceEvaluator().evaluate(definition, shape, inputs);
}

std::vector<Array> JitEvaluator::evaluateSerial(const Serial& serial,
                                                std::span<const Array> inputs) const {
  const SerialProgram& program = *serial.program;
  if ((product(program.grid) * workPerPoint(program, leastSteps_)).value() >= leastSteps_) {
    if (auto results = kernels_->run(kernelOf(serial, inputs), inputs)) return std::move(*results);
  }
  return followSerial(program, inputs);
}

size_t JitEvaluator::kernelCount() const { return kernels_->count(); }

}  // namespace onnx2so::codegen
