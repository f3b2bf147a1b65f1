#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "ir/target/target.h"
#include "ir/tensor_ops.h"
#include "tests/codegen/compiled_module.h"
#include "tests/support/arrays.h"
#include "tests/support/dice.h"

namespace onnx2so::test {

/// A machine whose schedules can run on the host.
struct Machine {
  std::string name;
  ir::Target target;
};

void PrintTo(const Machine& machine, std::ostream* out);

/// The host, its architecture's baseline, and the host with the registers and the instructions
/// of AVX2, AVX-512, NEON and i8mm. LLVM splits or spills what does not fit, so those schedules
/// give their values anywhere.
std::vector<Machine> machines();

/// The module whose `main` has the results that `build` gives.
ir::Module moduleOf(const std::function<std::vector<ir::Tensor>(ir::Builder&)>& build);
ir::Tensor input(ir::Builder& builder, const ir::Shape& shape, ir::DType element = ir::DType::F32);
/// A constant with elements in [-scale, scale].
ir::Tensor weights(ir::Builder& builder, Dice& dice, const ir::Shape& shape, double scale = 1);

CompiledModule compile(const ir::Module& module, const ir::Target& target, int level = 3);

/// Whether the library gives the reference values at each of `sizes`, and the same bits on one
/// thread and on three, or with a GPU's threads in either order.
testing::AssertionResult matchesReference(const ir::Module& module, const ir::Target& target,
                                          int level, const std::vector<Sizes>& sizes = {{}},
                                          Tolerance tolerance = {});

}  // namespace onnx2so::test
