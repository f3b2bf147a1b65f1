#include "tests/codegen/kernels/harness.h"

#include "codegen/llvm/cpu.h"
#include "ir/interpreter/interpreter.h"
#include "ir/text/print.h"
#include "tests/cuda/emulator/controls.h"

namespace onnx2so::test {
namespace {

using namespace ir;

Target hostLike(Architecture architecture, const char* cpu) {
  const Target other = codegen::targetForCpu(architecture, cpu);
  Target target = hostTarget();
  target.vectors.bytes = other.vectors.bytes;
  target.vectors.registers = other.vectors.registers;
  target.vectors.isSplit = false;
  target.instructions = other.instructions;
  // Small caches make small tests take the paths of large layers.
  target.caches.l1 = 4096;
  target.caches.l2 = 16384;
  return target;
}

}  // namespace

void PrintTo(const Machine& machine, std::ostream* out) { *out << machine.name; }

std::vector<Machine> machines() {
  const Architecture architecture = codegen::hostArchitecture();
  const char* baseline = architecture == Architecture::X86_64 ? "x86-64" : "generic";
  return {{"Host", hostTarget()},
          {"Baseline", codegen::targetForCpu(architecture, baseline)},
          {"Avx2", hostLike(Architecture::X86_64, "haswell")},
          {"Avx512", hostLike(Architecture::X86_64, "cascadelake")},
          {"Neon", hostLike(Architecture::AArch64, "neoverse-n1")},
          {"I8mm", hostLike(Architecture::AArch64, "neoverse-v1")}};
}

Module moduleOf(const std::function<std::vector<Tensor>(Builder&)>& build) {
  Builder builder;
  std::vector<Value> results;
  for (const Tensor& result : build(builder)) results.push_back(result.value());
  Module module{std::make_shared<const Function>(builder.finish("main", results))};
  for (size_t k = 0; k < module.main->body.parameters.size(); ++k) {
    module.inputNames.push_back("in" + std::to_string(k));
  }
  for (size_t k = 0; k < results.size(); ++k)
    module.outputNames.push_back("out" + std::to_string(k));
  return module;
}

Tensor input(Builder& builder, const Shape& shape, DType element) {
  return builder.tensor(builder.parameter(TensorType{element, shape}));
}

Tensor weights(Builder& builder, Dice& dice, const Shape& shape, double scale) {
  std::vector<double> values(product(shape).value());
  for (double& value : values) value = scale * static_cast<double>(dice.between(-999, 999)) / 999;
  return builder.constant(arrayOf(DType::F32, *staticDims(shape), values));
}

CompiledModule compile(const Module& module, const Target& target, int level) {
  return CompiledModule(optimized(module, level, target), target);
}

testing::AssertionResult matchesReference(const Module& module, const Target& target, int level,
                                          const std::vector<Sizes>& sizes, Tolerance tolerance) {
  CompiledModule compiled = compile(module, target, level);
  for (const Sizes& size : sizes) {
    const std::vector<Array> inputs = randomInputs(module, 1, size);
    compiled.setThreads(1);
    emulator::emulatorControls.isReversed = 0;
    const std::vector<Array> outputs = compiled.run(inputs);
    testing::AssertionResult result = areClose(outputs, interpret(module, inputs), tolerance);
    compiled.setThreads(3);
    emulator::emulatorControls.isReversed = 1;
    if (result && outputs != compiled.run(inputs)) {
      result = testing::AssertionFailure()
               << "the result depends on the number or order of threads";
    }
    if (!result) {
      return result << "\nat O" << level << " with " << testing::PrintToString(size) << " in\n"
                    << toString(module).substr(0, 4000);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace onnx2so::test
