#include "runtime/cpu.h"

#include "runtime/os.h"

namespace onnx2so::runtime {

#if defined(__x86_64__)

namespace {

struct CpuidResult {
  uint32_t eax, ebx, ecx, edx;
};

CpuidResult rawCpuid(uint32_t leaf, uint32_t subleaf) {
  CpuidResult out;
  asm("cpuid"
      : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx)
      : "a"(leaf), "c"(subleaf));
  return out;
}

/// Past its last leaf a processor may answer with another leaf's bits.
CpuidResult cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  const uint32_t lastLeaf = rawCpuid(leaf & 0x80000000, 0).eax;
  return leaf <= lastLeaf ? rawCpuid(leaf, subleaf) : CpuidResult{};
}

uint64_t readXcr0() {
  constexpr uint32_t kHasXgetbv = 1U << 27;
  if ((cpuid(1).ecx & kHasXgetbv) == 0) return 0;
  uint32_t low;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

}  // namespace

uint64_t readFeatureWord(FeatureWord word) {
  switch (word) {
    case FeatureWord::Cpuid1Ecx: return cpuid(1).ecx;
    case FeatureWord::Cpuid7Ebx: return cpuid(7).ebx;
    case FeatureWord::Cpuid7Ecx: return cpuid(7).ecx;
    case FeatureWord::Cpuid7Edx: return cpuid(7).edx;
    case FeatureWord::Cpuid7Subleaf1Eax: return cpuid(7, 1).eax;
    case FeatureWord::Cpuid7Subleaf1Edx: return cpuid(7, 1).edx;
    case FeatureWord::CpuidExtended1Ecx: return cpuid(0x80000001).ecx;
    case FeatureWord::Xcr0: return readXcr0();
    case FeatureWord::TilePermission: return os::requestTileRegisters() ? 1 : 0;
    case FeatureWord::Hwcap:
    case FeatureWord::Hwcap2: return 0;
  }
  return 0;
}

#else

uint64_t readFeatureWord(FeatureWord word) {
  constexpr uint64_t kAtHwcap = 16;
  constexpr uint64_t kAtHwcap2 = 26;
  if (word == FeatureWord::Hwcap) return os::auxiliaryValue(kAtHwcap);
  if (word == FeatureWord::Hwcap2) return os::auxiliaryValue(kAtHwcap2);
  return 0;
}

#endif

}  // namespace onnx2so::runtime
