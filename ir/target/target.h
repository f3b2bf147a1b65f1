#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/target/instruction.h"

namespace onnx2so::ir {

/// The vector registers of a core, or of a GPU's thread.
struct VectorUnit {
  int bytes = 16;
  int registers = 16;
  /// Whether a vector goes through the arithmetic units as two halves, at half the usual rate.
  bool isSplit = false;
  /// Whether one instruction converts a vector between F16 and F32.
  bool convertsHalves = false;

  /// Narrow types count as the 32 bits that they are usually computed with.
  int lanesOf(DType type) const { return bytes / std::max(byteSize(type), 4); }
};

/// The data caches of one core, in bytes. `l3` is its share of the cache that cores have in common.
struct Caches {
  int64_t l1 = int64_t{32} << 10, l2 = int64_t{512} << 10, l3 = int64_t{3} << 20;
};

/// The machine that code is made for. "codegen/llvm/cpu.h" describes real CPUs, and
/// "codegen/cuda/chip.h" the GPUs.
struct Target {
  Architecture architecture = Architecture::X86_64;
  /// LLVM's name for the CPU, and its features as in "+avx2,+fma".
  std::string cpu = "x86-64";
  std::string features{};

  VectorUnit vectors{};
  Caches caches{};
  /// The rows of its architecture's table that the CPU has.
  std::vector<const Instruction*> instructions{};

  /// The NVIDIA GPUs that kernels are also made for, as in "sm_90". Empty for the CPU alone.
  std::vector<std::string> gpus{};

  /// Weights are packed in panels of this many columns. It is the same for all instruction sets,
  /// so that they can share one copy.
  static constexpr int64_t kPanelWidth = 16;

  const Instruction& instructionFor(const Multiplication& multiplication) const {
    return fastestOf(instructions, multiplication);
  }
};

}  // namespace onnx2so::ir
