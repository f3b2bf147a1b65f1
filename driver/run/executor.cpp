#include "driver/run/executor.h"

#include <random>

#include "driver/run/library_call.h"
#include "ir/error.h"
#include "ir/model/interface.h"
#include "ir/model/seed.h"

namespace onnx2so::driver {
namespace {

class LibraryExecutor final : public Executor {
 public:
  LibraryExecutor(const Library& library, int threads, std::optional<uint64_t> seed)
      : Executor(exposedSignatureOf(library)), context_(library, threads, {.seed = seed}) {}

  std::vector<ir::PortValue> run(std::span<const ir::PortValue> inputs) override {
    try {
      LibraryCall call(context_, inputs);
      call.run();
      return call.results();
    } catch (const RunError& error) {
      throw CompileError(error.what());
    }
  }

  void resetState() override { context_.resetState(); }

 private:
  Context context_;
};

class InterpreterExecutor final : public Executor {
 public:
  InterpreterExecutor(ir::Module module, std::shared_ptr<const ir::Evaluator> evaluator,
                      uint64_t seed, ir::Observer observer)
      : Executor(signatureOf(module)),
        module_(std::move(module)),
        evaluator_(std::move(evaluator)),
        seed_(seed),
        observer_(std::move(observer)) {}

  std::vector<ir::PortValue> run(std::span<const ir::PortValue> inputs) override {
    std::vector<ir::Array> arguments = argumentsFor(module_, inputs, state_);
    setSeed(module_, arguments, seed_);
    const std::vector<ir::Array> results =
        ir::interpret(module_, arguments, *evaluator_, observer_);
    std::vector<ir::PortValue> outputs = outputsFrom(module_, results);
    state_.assign(results.end() - std::ssize(stateOf(module_)), results.end());
    return outputs;
  }

  void resetState() override { state_.clear(); }

 private:
  ir::Module module_;
  std::shared_ptr<const ir::Evaluator> evaluator_;
  uint64_t seed_;
  ir::Observer observer_;
  std::vector<ir::Array> state_;
};

uint64_t seedFromSystem() {
  std::random_device system;
  return std::uniform_int_distribution<uint64_t>()(system);
}

}  // namespace

std::unique_ptr<Executor> libraryExecutor(const Library& library, int threads,
                                          std::optional<uint64_t> seed) {
  return std::make_unique<LibraryExecutor>(library, threads, seed);
}

std::unique_ptr<Executor> interpreterExecutor(ir::Module module,
                                              std::shared_ptr<const ir::Evaluator> evaluator,
                                              std::optional<uint64_t> seed, ir::Observer observer) {
  return std::make_unique<InterpreterExecutor>(std::move(module), std::move(evaluator),
                                               seed ? *seed : seedFromSystem(),
                                               std::move(observer));
}

}  // namespace onnx2so::driver
