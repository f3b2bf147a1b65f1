// The cost model of one core of a CPU, by which passes choose methods and schedules make plans. It
// is a roofline: work takes the longer of its arithmetic and its traffic, and part of the shorter.
//
//     arithmetic   two vectors of FMA in a cycle, times the instruction's rate
//     traffic      kBytesPerCycle, for what no cache holds from one use to the next
//
// A dynamic size counts as `nominal` says. Where the best plan depends much on one, a schedule
// makes a variant for each range of it instead.
#pragma once

#include <algorithm>

#include "ir/target/target.h"

namespace onnx2so::ir {

/// What one core gets from memory: about 20 GB/s.
inline constexpr double kBytesPerCycle = 6;
/// The share of the shorter of arithmetic and traffic that is not hidden behind the longer.
inline constexpr double kUnhidden = 0.3;

inline double multiplyAddsPerCycle(const Target& target, const Instruction& instruction) {
  const VectorUnit& vectors = target.vectors;
  return vectors.lanesOf(DType::F32) * (vectors.isSplit ? 1 : 2) * instruction.rate;
}

inline double rooflineCycles(double arithmeticCycles, double bytes) {
  const double traffic = bytes / kBytesPerCycle;
  return std::max(arithmeticCycles, traffic) + kUnhidden * std::min(arithmeticCycles, traffic);
}

/// Whether weights that are read again and again stay in some cache. The activations that pass
/// meanwhile take the last third.
inline bool staysInCache(const Target& target, Index bytes) {
  return nominal(bytes) <= (target.caches.l2 + target.caches.l3) * 2 / 3;
}

}  // namespace onnx2so::ir
