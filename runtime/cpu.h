// What differs between x86-64 and AArch64 processors.
#pragma once

#include "runtime/support.h"

namespace onnx2so::runtime {

/// A word whose bits say which instructions the processor and the kernel support.
enum class FeatureWord : int32_t {
  // x86-64: the leaf and register of CPUID, and the registers that the kernel saves.
  Cpuid1Ecx,
  Cpuid7Ebx,
  Cpuid7Ecx,
  Cpuid7Edx,
  Cpuid7Subleaf1Eax,
  Cpuid7Subleaf1Edx,
  CpuidExtended1Ecx,
  Xcr0,
  // AArch64: from the auxiliary vector.
  Hwcap,
  Hwcap2,
  /// x86-64: reading it asks the kernel for AMX's registers, and gives 1 if it agrees.
  TilePermission,
};

/// Zero where this processor has no such word.
uint64_t readFeatureWord(FeatureWord word);

/// Tells the processor that this thread is waiting in a loop.
inline void spinHint() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

/// While this lives, the thread rounds to nearest, keeps denormals and traps on nothing. Then its
/// own modes and flags come back.
class StandardFloatingPoint : Pinned {
 public:
#if defined(__x86_64__)
  StandardFloatingPoint() : saved_(__builtin_ia32_stmxcsr()) {
    if ((saved_ & ~kFlags) != kStandardModes) __builtin_ia32_ldmxcsr(kStandardModes);
  }
  ~StandardFloatingPoint() {
    if (__builtin_ia32_stmxcsr() != saved_) __builtin_ia32_ldmxcsr(saved_);
  }

 private:
  static constexpr uint32_t kFlags = 0x3f;
  static constexpr uint32_t kStandardModes = 0x1f80;
  uint32_t saved_;
#else
  StandardFloatingPoint()
      : modes_(__builtin_arm_rsr64("fpcr")), flags_(__builtin_arm_rsr64("fpsr")) {
    if (modes_ != 0) __builtin_arm_wsr64("fpcr", 0);
  }
  ~StandardFloatingPoint() {
    if (modes_ != 0) __builtin_arm_wsr64("fpcr", modes_);
    __builtin_arm_wsr64("fpsr", flags_);
  }

 private:
  uint64_t modes_;
  uint64_t flags_;
#endif
};

}  // namespace onnx2so::runtime
