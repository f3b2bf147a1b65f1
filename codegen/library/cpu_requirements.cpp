#include "codegen/library/cpu_requirements.h"

#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Support/Regex.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>

#include "codegen/llvm/cpu.h"
#include "codegen/llvm/opcodes.h"
#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

using enum runtime::FeatureWord;

constexpr uint64_t bit(int position) { return uint64_t{1} << position; }

// Extensions that add operands or registers to common instructions have no names of their own.
constexpr const char* kAnyOpcode = ".";
constexpr const char* kVectorOpcode = "^[VK]";

// Only what LLVM may choose for arithmetic is listed. Asking for the rest of a CPU's features, such
// as those for cryptography, would refuse virtual machines that hide them. In the names of x86's
// opcodes, Z marks the encoding of AVX-512.
constexpr CpuFeature kX86Features[] = {
    {"sse3", Cpuid1Ecx, bit(0), "^(ADDSUB|HADD|HSUB|ISTT|LDDQU|MOV(D|SH|SL)DUP)"},
    {"ssse3", Cpuid1Ecx, bit(9), "^P(ABS|ALIGNR|HADD|HSUB|MADDUBSW|MULHRSW|SHUFB|SIGN)"},
    {"sse4.1", Cpuid1Ecx, bit(19),
     "^(P?BLEND|DPP|EXTRACTPS|INSERTPS|MOVNTDQA|MPSADBW|ROUND|PACKUSDW|PCMPEQQ|PEXTR|PHMINPOS|"
     "PINSR[BDQ]|PM(AX|IN)(SB|SD|UD|UW)|PMOV[SZ]X|PMUL(DQ|LD)|PTEST)"},
    {"sse4.2", Cpuid1Ecx, bit(20), "^(CRC32|PCMP(GTQ|[EI]STR))"},
    {"popcnt", Cpuid1Ecx, bit(23), "^POPCNT"},
    {"avx", Cpuid1Ecx, bit(28), kVectorOpcode},
    {"avx", Xcr0, bit(1) | bit(2), kVectorOpcode},
    {"avx2", Cpuid7Ebx, bit(5), kVectorOpcode},
    {"fma", Cpuid1Ecx, bit(12), "^VFN?M(ADD|SUB)"},
    {"f16c", Cpuid1Ecx, bit(29), "^VCVT(PH2PS|PS2PH)"},
    {"movbe", Cpuid1Ecx, bit(22), "^MOVBE"},
    {"bmi", Cpuid7Ebx, bit(3), "^(ANDN[0-9]|BEXTR|BLS(I|MSK|R)|TZCNT)"},
    {"bmi2", Cpuid7Ebx, bit(8), "^(BZHI|MULX|PDEP|PEXT[0-9]|RORX|SARX|SH[LR]X)"},
    {"lzcnt", CpuidExtended1Ecx, bit(5), "^LZCNT"},
    {"avx512f", Cpuid7Ebx, bit(16), kVectorOpcode},
    {"avx512f", Xcr0, bit(5) | bit(6) | bit(7), kVectorOpcode},
    {"avx512dq", Cpuid7Ebx, bit(17), kVectorOpcode},
    {"avx512cd", Cpuid7Ebx, bit(28), "^VP(BROADCASTM|CONFLICT|LZCNT)"},
    {"avx512bw", Cpuid7Ebx, bit(30), kVectorOpcode},
    {"avx512vl", Cpuid7Ebx, bit(31), kVectorOpcode},
    {"avx512ifma", Cpuid7Ebx, bit(21), "^VPMADD52[HL]UQZ"},
    {"avx512vbmi", Cpuid7Ecx, bit(1), "^VP(ERM([IT]2)?B|MULTISHIFT)"},
    {"avx512vbmi2", Cpuid7Ecx, bit(6), "^VP((COMPRESS|EXPAND)[BW]|SH[LR]D)"},
    {"avx512vnni", Cpuid7Ecx, bit(11), "^VPDP(BUSD|WSSD)S?Z"},
    {"avx512bitalg", Cpuid7Ecx, bit(12), "^VP(OPCNT[BW]|SHUFBIT)"},
    {"avx512vpopcntdq", Cpuid7Ecx, bit(14), "^VPOPCNT[DQ]"},
    {"avx512bf16", Cpuid7Subleaf1Eax, bit(5), "^V.*BF16.*Z"},
    {"avx512fp16", Cpuid7Edx, bit(23), "^V(MOVW|.*[PS]H[XZ2])"},
    {"gfni", Cpuid7Ecx, bit(8), "GF2P8"},
    {"avxvnni", Cpuid7Subleaf1Eax, bit(4), "^VPDP(BUSD|WSSD)S?[Yr]"},
    {"avxifma", Cpuid7Subleaf1Eax, bit(23), "^VPMADD52[HL]UQ[Yr]"},
    {"avxvnniint8", Cpuid7Subleaf1Edx, bit(4), "^VPDPB(SS|SU|UU)D"},
    {"avxneconvert", Cpuid7Subleaf1Edx, bit(5), "^V(BCSTNE|CVTNE([EO]|PS2BF16[Yr]))"},
    {"avxvnniint16", Cpuid7Subleaf1Edx, bit(10), "^VPDPW(SU|US|UU)D"},
    {"amx-tile", Cpuid7Edx, bit(24), "TILE"},
    {"amx-bf16", Cpuid7Edx, bit(22), "^TDPBF16"},
    {"amx-int8", Cpuid7Edx, bit(25), "^TDPB[SU]"},
    // Asking changes the process, so it comes after the others.
    {"amx-tile", TilePermission, bit(0), "TILE"},
    {"egpr", Cpuid7Subleaf1Edx, bit(21), kAnyOpcode},
    {"egpr", Xcr0, bit(19), kAnyOpcode},
    {"sse4a", CpuidExtended1Ecx, bit(6), "^(EXTRQ|INSERTQ|MOVNTS[SD])"},
    {"xop", CpuidExtended1Ecx, bit(11), kVectorOpcode},
    {"fma4", CpuidExtended1Ecx, bit(16), "^VFN?M[A-Z]+4"},
    {"tbm", CpuidExtended1Ecx, bit(21), "^(BEXTRI|BLC|BLSFILL|BLSIC|T1MSKC|TZMSK)"},
};

constexpr CpuFeature kArmFeatures[] = {
    {"fullfp16", Hwcap, bit(9) | bit(10), "^(F|[SU]CVTF).*(H|16|h$)"},
    {"rdm", Hwcap, bit(12), "^SQRDML[AS]H"},
    {"complxnum", Hwcap, bit(14), "^FC(ADD|MLA)"},
    {"sha3", Hwcap, bit(17), "^(BCAX|EOR3|RAX1|XAR)"},
    {"dotprod", Hwcap, bit(20), "^[SU]DOT"},
    {"sve", Hwcap, bit(22), kAnyOpcode},
    {"fp16fml", Hwcap, bit(23), "^FML[AS]L"},
    {"sve2", Hwcap2, bit(1), kAnyOpcode},
    {"fptoint", Hwcap2, bit(8), "^FRINT(32|64)"},
    {"i8mm", Hwcap2, bit(13), "^(SU|US)DOT|MMLA"},
    {"bf16", Hwcap2, bit(14), "^BF(CVT|DOT|M+LA)"},
    {"cssc", Hwcap2, bit(34), "^(ABS|CNT|CTZ|[SU]M(AX|IN))[WX]"},
    {"mops", Hwcap2, bit(43), "^(CPYF?[PME]|(MOPS)?SETG?[PME])"},
};

std::span<const CpuFeature> featuresOf(ir::Architecture architecture) {
  switch (architecture) {
    case ir::Architecture::X86_64: return kX86Features;
    case ir::Architecture::AArch64: return kArmFeatures;
  }
  ONNX2SO_UNREACHABLE();
}

}  // namespace

std::vector<CpuFeature> requiredFeatures(const ir::Target& target) {
  const std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(target);
  std::vector<CpuFeature> required;
  for (const CpuFeature& feature : featuresOf(target.architecture)) {
    if (machine->getMCSubtargetInfo()->checkFeatures("+" + std::string(feature.name))) {
      required.push_back(feature);
    }
  }
  return required;
}

std::vector<CpuFeature> requiredFeatures(const ir::Target& target,
                                         std::span<const std::string> objects) {
  std::vector<CpuFeature> required = requiredFeatures(target);
  if (required.empty()) return required;
  const std::vector<std::string> opcodes = opcodesIn(objects, target);
  std::erase_if(required, [&](const CpuFeature& feature) {
    const llvm::Regex pattern(feature.opcodes);
    ONNX2SO_CHECK(pattern.isValid());
    return std::ranges::none_of(opcodes, [&](const auto& name) { return pattern.match(name); });
  });
  return required;
}

bool hasAll(const ir::Target& target, std::span<const CpuFeature> features) {
  const std::vector<CpuFeature> own = requiredFeatures(target);
  return std::ranges::all_of(features, [&](const CpuFeature& feature) {
    return std::ranges::count(own, feature.name, &CpuFeature::name) != 0;
  });
}

}  // namespace onnx2so::codegen
