#include "driver/run/divergence.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <map>
#include <unordered_set>

#include "codegen/cuda/schedule/recurrence.h"
#include "driver/manifest.h"
#include "ir/error.h"
#include "ir/expr/substitution.h"
#include "ir/interpreter/inputs.h"
#include "ir/interpreter/interpreter.h"
#include "ir/kernel/transfer.h"

namespace onnx2so::driver {
namespace {

void expectSameBuild(bool holds) {
  if (!holds) throw CompileError("the library does not have the kernels that this model gives");
}

/// A result of one execution of a kernel, as the kernel stored it.
struct Launch {
  size_t step;
  size_t result;
  std::vector<std::byte> stored;
};

std::deque<Launch> recordLaunches(Context& context, std::span<const ir::PortValue> inputs) {
  struct Recording {
    const Context& context;
    std::vector<Step> steps;
    std::deque<Launch> launches{};
    /// An exception may not pass through the library.
    std::exception_ptr failure{};
  };
  const onnx2so_observer record = [](void* data, size_t step) {
    auto& [observed, steps, launches, failure] = *static_cast<Recording*>(data);
    if (failure || !steps[step].isKernel) return;
    try {
      for (size_t result = 0;; ++result) {
        // An empty result may have no address, so only the size tells whether there is one.
        size_t size = SIZE_MAX;
        const auto* bytes = static_cast<const std::byte*>(
            observed.library().api().step_result(observed.get(), result, &size));
        if (size == SIZE_MAX) break;
        launches.push_back({step, result, {bytes, bytes + size}});
      }
    } catch (const std::bad_alloc&) {
      failure = std::current_exception();
    }
  };
  Recording recording{context, stepsOf(context.library(), nullptr)};
  context.library().api().observe(context.get(), record, &recording);
  LibraryCall(context, inputs).run();
  context.library().api().observe(context.get(), nullptr, nullptr);
  if (recording.failure) std::rethrow_exception(recording.failure);
  return std::move(recording.launches);
}

/// The value of a tensor of `type` that is stored as `bytes`.
ir::Array readStored(std::vector<std::byte> bytes, const ir::TensorType& type,
                     const ir::SymbolValues& symbols) {
  ir::Substitution sizes;
  for (const auto& [symbol, size] : symbols) sizes.set(symbol, size);
  expectSameBuild(sizes(type.storedBytes()) == std::ssize(bytes));
  const ir::Shape shape = sizes(type.shape);
  if (type.layout.isRowMajor() || bytes.empty())
    return {type.element, ir::staticDims(shape).value(), std::move(bytes)};
  const ir::Array stored(type.element, ir::staticDims(sizes(type.layout.extents)).value(),
                         std::move(bytes));
  const ir::Scalar element = sizes(ir::Scalar::load(0, type.element, type.layout.subscripts));
  return ir::referenceEvaluator().evaluate({{}, element}, shape, {&stored, 1});
}

/// A last bit may send a few quantised values to the next step.
bool hasOnlyFlips(const ir::Array& found, const ir::Array& expected) {
  if (!ir::isInteger(expected.element()) || ir::byteSize(expected.element()) > 2) return false;
  const std::vector<Outlier> outliers = outliersOf(found, expected, {});
  return std::ssize(outliers) <= expected.count() / 100 &&
         std::ranges::all_of(outliers, [](const Outlier& outlier) { return outlier.excess <= 1; });
}

/// A kernel may round the operands of its products.
Tolerance toleranceFor(const ir::Operation& op, Tolerance tolerance) {
  constexpr double kRoundings = 4;
  const auto* call = op.as<ir::Call>();
  if (call == nullptr) return tolerance;
  for (const auto& member : call->callee->body.operations) {
    const ir::Precision precision = precisionOf(member->attributes);
    if (precision != ir::Precision::F32) {
      tolerance.relative =
          std::max(tolerance.relative.value_or(0), kRoundings * unitRoundoffOf(precision));
    }
  }
  return tolerance;
}

/// What a kernel of the plan computes.
struct Source {
  size_t kernel;
  /// A call of `main`, or a loop of which a persistent kernel gives `fields`.
  ir::Value op;
  std::vector<int> fields{};
};

/// By step. The kernels of a plan are the calls of `main`, in the order in which they are written.
/// After those of a loop come its persistent kernels, if it has any.
std::map<size_t, Source> sourcesOfKernels(const ir::Function& main, std::span<const Step> steps) {
  std::vector<size_t> kernels;
  for (size_t step = 0; step < steps.size(); ++step) {
    if (steps[step].isKernel) kernels.push_back(step);
  }
  std::map<size_t, Source> sources;
  const auto add = [&](const ir::Operation& op, std::vector<int> fields) {
    const size_t kernel = sources.size();
    expectSameBuild(kernel < kernels.size());
    sources.emplace(kernels[kernel], Source{kernel, &op, std::move(fields)});
  };
  ir::forEachOperation(main.body, [&](const ir::Operation& op) {
    if (op.is<ir::Call>() && !isTransfer(*op.as<ir::Call>()->callee)) add(op, {});
    if (op.is<ir::Loop>() && sources.size() < kernels.size() &&
        steps[kernels[sources.size()]].kind == codegen::cuda::kRecurrenceKind) {
      for (const auto& call : codegen::cuda::recurrentCallsOf(op)) add(op, call.fields);
    }
  });
  expectSameBuild(sources.size() == kernels.size());
  return sources;
}

/// Puts the results of a loop's persistent kernels in the order of its fields, in which the
/// interpreter shows them.
void sortByField(std::deque<Launch>& launches, const std::map<size_t, Source>& sources) {
  for (auto first = launches.begin(); first != launches.end();) {
    const ir::Value op = sources.at(first->step).op;
    const int64_t count = op->is<ir::Loop>() ? std::ssize(op->type.fields()) : 1;
    expectSameBuild(count <= launches.end() - first);
    std::ranges::sort(first, first + count, {}, [&](const Launch& launch) {
      return sources.at(launch.step).fields.at(launch.result);
    });
    first += count;
  }
}

}  // namespace

ir::Module moduleBehind(const Library& library, const ModelSource& model,
                        const frontend::ImportOptions& given) {
  if (library.entries().size() > 1) throw CompileError("the library has several entries");
  return optimize(model, optionsInManifest(library.api().manifest(), given));
}

std::optional<Divergence> findDivergence(const Library& library, const ir::Module& module,
                                         std::span<const ir::PortValue> inputs,
                                         const ir::Evaluator& evaluator, Tolerance tolerance,
                                         int threads) {
  // The interpreter's fresh state has this seed.
  Context context(library, threads, {.seed = 0});
  std::deque<Launch> launches = recordLaunches(context, inputs);
  const std::vector<Step> steps = stepsOf(library, &context);
  const std::map<size_t, Source> sources = sourcesOfKernels(*module.main, steps);
  sortByField(launches, sources);
  std::unordered_set<ir::Value> calls;
  for (const auto& [step, source] : sources) {
    if (source.op->is<ir::Call>()) calls.insert(source.op);
  }
  tolerance.guessesTerms = true;

  std::optional<Divergence> first;
  const auto follow = [&](const ir::Function&, const ir::Operation& op,
                          const ir::SymbolValues& symbols, ir::Array& value) {
    const ir::Value next = launches.empty() ? nullptr : sources.at(launches.front().step).op;
    if (next != &op) {
      // Persistent kernels show nothing of a loop's iterations.
      expectSameBuild(!calls.contains(&op) || (next != nullptr && next->is<ir::Loop>()));
      return;
    }
    const size_t step = launches.front().step;
    const auto& [kernel, source, fields] = sources.at(step);
    const size_t field =
        fields.empty() ? launches.front().result : fields.at(launches.front().result);
    const ir::Type& type = op.type.isTensor() ? op.type : op.type.fields().at(field);
    ir::Array found = readStored(std::move(launches.front().stored), type.tensor(), symbols);
    launches.pop_front();
    if (!first) {
      const Comparison comparison = compare(found, value, toleranceFor(op, tolerance));
      if (!comparison.agrees() && !hasOnlyFlips(found, value))
        first = {kernel, steps[step], comparison.difference};
    }
    value = std::move(found);
  };
  try {
    ir::interpret(module, argumentsFor(module, inputs), evaluator, follow);
  } catch (const CompileError&) {
    // What goes wrong after a wrong result, such as a bad index, is only its consequence.
    if (!first) throw;
  }
  return first;
}

}  // namespace onnx2so::driver
