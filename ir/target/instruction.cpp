#include "ir/target/instruction.h"

#include <array>

namespace onnx2so::ir {
namespace {

using enum DType;
using enum Instruction::Method;

constexpr Instruction kPlain = {"mul+add", F32, F32, F32, {1, 0, 1}, 0.5, Separate};

// To test a new row, add a CPU that has it to `machines()` in "tests/codegen/kernels/harness.cpp".
// The tests of the schedules then run it on any host, since the emitter writes out an instruction
// that the host lacks. "tests/deployment/test_machines.py" checks the real one, under qemu.
//
// The CPUs' instructions for bfloat16 take subnormal numbers as zeros.
// clang-format off
constexpr Instruction kX86[] = {
    // name       left right sum  tile       rate  method      features, intrinsic, accuracy
    {"vfmadd",     F32, F32, F32, {1, 0, 1}, 1,    Fused,      "+fma"},
    {"vfmadd",     F64, F64, F64, {1, 0, 1}, 0.5,  Fused,      "+fma"},
    {"pmaddwd",    I16, I16, I32, {1, 0, 2}, 1.4,  Separate},
    {"vpdpwssd",   I16, I16, I32, {1, 0, 2}, 2,    Fused,      "+avxvnni",              "llvm.x86.avx512.vpdpwssd.{}"},
    {"vpdpwssd",   I16, I16, I32, {1, 0, 2}, 2,    Fused,      "+avx512vnni,+avx512vl", "llvm.x86.avx512.vpdpwssd.{}"},
    {"pmaddwd",    U8,  I8,  I32, {1, 0, 4}, 0.9,  Widened},
    {"pmaddubsw",  U8,  I8,  I32, {1, 0, 4}, 1.7,  Saturating, "+avx2"},
    {"vpdpbusd",   U8,  I8,  I32, {1, 0, 4}, 4,    Fused,      "+avxvnni",              "llvm.x86.avx512.vpdpbusd.{}"},
    {"vpdpbusd",   U8,  I8,  I32, {1, 0, 4}, 4,    Fused,      "+avx512vnni,+avx512vl", "llvm.x86.avx512.vpdpbusd.{}"},
    {"pmaddwd",    I8,  U8,  I32, {1, 0, 4}, 0.9,  Widened},
    {"pmaddubsw",  I8,  U8,  I32, {1, 0, 4}, 1.7,  Saturating, "+avx2"},
    {"vpdpbusd",   I8,  U8,  I32, {1, 0, 4}, 4,    Fused,      "+avxvnni",              "llvm.x86.avx512.vpdpbusd.{}"},
    {"vpdpbusd",   I8,  U8,  I32, {1, 0, 4}, 4,    Fused,      "+avx512vnni,+avx512vl", "llvm.x86.avx512.vpdpbusd.{}"},
    {"tdpbusd",    U8,  I8,  I32, {16, 16, 4}, 32, Tiled,      "+amx-int8",             "llvm.x86.tdpbusd"},
    // Only AMD's cores, which SSE4a tells, run it as often as an FMA.
    {"vdpbf16ps",  BF16, BF16, F32, {1, 0, 2}, 1,  Fused,      "+avx512bf16,+avx512vl", "llvm.x86.avx512bf16.dpbf16ps.{}", Precision::BF16},
    {"vdpbf16ps",  BF16, BF16, F32, {1, 0, 2}, 2,  Fused,      "+avx512bf16,+sse4a",    "llvm.x86.avx512bf16.dpbf16ps.{}", Precision::BF16},
    {"tdpbf16ps",  BF16, BF16, F32, {16, 16, 2}, 16, Tiled,    "+amx-bf16",             "llvm.x86.tdpbf16ps", Precision::BF16},
};

constexpr Instruction kAArch64[] = {
    {"fmla",       F32, F32, F32, {1, 0, 1}, 1,    Fused},
    {"fmla",       F64, F64, F64, {1, 0, 1}, 0.5,  Fused},
    {"smlal",      I16, I16, I32, {1, 0, 1}, 1,    Fused},
    {"smull",      I8,  I8,  I32, {1, 0, 4}, 0.9,  Widened},
    {"sdot",       I8,  I8,  I32, {1, 4, 4}, 4,    Fused,      "+dotprod", "llvm.aarch64.neon.sdot"},
    {"smmla",      I8,  I8,  I32, {2, 2, 8}, 8,    Fused,      "+i8mm",    "llvm.aarch64.neon.smmla"},
    {"bfmmla",     BF16, BF16, F32, {2, 2, 4}, 3,  Fused,      "+bf16",    "llvm.aarch64.neon.bfmmla", Precision::BF16},
};

constexpr Instruction kGpu[] = {
    {"plain",      F32,  F32,  F32, {1, 0, 1},   1.0 / 16, Fused},
    {"3xtf32",     F32,  F32,  F32, {16, 8, 8},  1.0 / 6,  Split, "", "Tf32"},
    {"tf32",       F32,  F32,  F32, {16, 8, 8},  0.5,      Fused, "", "Tf32", Precision::Tf32},
    {"f16",        F16,  F16,  F32, {16, 8, 16}, 1,        Fused, "", "F16"},
    {"bf16",       BF16, BF16, F32, {16, 8, 16}, 1,        Fused, "", "BF16"},
    {"int8",       U8,   I8,   I32, {16, 8, 32}, 2,        Fused, "", "U8"},
    {"int8",       I8,   I8,   I32, {16, 8, 32}, 2,        Fused, "", "I8"},
};
// clang-format on

template <const auto& kTable>
constexpr auto kRowsOf = [] {
  std::array<const Instruction*, std::size(kTable)> rows{};
  for (size_t k = 0; k < rows.size(); ++k) rows[k] = &kTable[k];
  return rows;
}();

bool suits(const Instruction& row, const Multiplication& wanted) {
  const auto& [left, right, sum, depth, precision, mayPad, mayStage] = wanted;
  if (row.left != left || row.right != right || row.sum != sum ||
      !satisfies(row.accuracy, precision)) {
    return false;
  }
  if (row.method == Tiled && (!mayStage || depth.constant().value_or(0) == 0)) return false;
  if (row.method != Saturating) return mayPad || mod(depth, row.tile.depth) == 0;
  return depth.constant().value_or(0) > 0 && depth.value() % Instruction::kCheckedDepth == 0;
}

}  // namespace

Instructions instructionsOf(Architecture architecture) {
  return architecture == Architecture::X86_64 ? Instructions(kRowsOf<kX86>) : kRowsOf<kAArch64>;
}

Instructions gpuInstructions() { return kRowsOf<kGpu>; }

const Instruction& fastestOf(Instructions available, const Multiplication& multiplication) {
  const Instruction* best = nullptr;
  for (const Instruction* row : available) {
    if (suits(*row, multiplication) && (best == nullptr || row->rate > best->rate)) best = row;
  }
  return best != nullptr ? *best : kPlain;
}

}  // namespace onnx2so::ir
