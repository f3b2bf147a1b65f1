// The compiler is built for the baseline of its architecture, but a library uses the widest vectors
// that the CPU has. So the probes are written once for any width, and chosen when they run.

#include "driver/run/machine_limits.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <thread>
#include <vector>

namespace onnx2so::driver {
namespace {

constexpr size_t kMiB = 1 << 20;
constexpr size_t kHugePage = 2 * kMiB;
constexpr size_t kFloatsInLine = 16;
constexpr int64_t kIterations = 1 << 20;

/// `kChains` independent sums hide the latency of an instruction, and must fit the registers.
template <int kLanes, int kChains>
struct Probes {
  using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

  /// Keeps the compiler from leaving out the work that gave `vectors`.
  [[gnu::always_inline]] static void keep(std::span<const Vector> vectors) {
    for (const Vector& vector : vectors) [[maybe_unused]]
      const volatile Vector kept = vector;
  }

  /// Returns the operations that it did.
  [[gnu::always_inline]] static double multiplyAndAdd() {
    const volatile float unknown = 1e-9F;
    const float factor = unknown;
    Vector sums[kChains];
    for (Vector& sum : sums) sum = Vector{} + unknown;
    for (int64_t iteration = 0; iteration < kIterations; ++iteration) {
#pragma unroll
      for (int chain = 0; chain < kChains; ++chain) sums[chain] += sums[chain] * factor;
    }
    keep(sums);
    return 2.0 * kLanes * kChains * kIterations;
  }

  /// Reads `streams` parts of `data` side by side. Returns the bytes that it read.
  [[gnu::always_inline]] static double read(std::span<const float> data, size_t streams) {
    constexpr size_t kVectorsInLine = kFloatsInLine / kLanes;
    // An odd number of lines apart, the streams fall in different sets of a cache.
    const size_t lines = (data.size() / kFloatsInLine / streams - 1) | 1;
    const auto* vectors = reinterpret_cast<const Vector*>(data.data());
    Vector sums[kVectorsInLine] = {};
    for (size_t line = 0; line < lines; ++line) {
      for (size_t stream = 0; stream < streams; ++stream) {
        const Vector* next = vectors + (stream * lines + line) * kVectorsInLine;
        for (size_t k = 0; k < kVectorsInLine; ++k) sums[k] += next[k];
      }
    }
    keep(sums);
    return static_cast<double>(streams * lines * kFloatsInLine * sizeof(float));
  }
};

// Each of these calls `probe` with the Probes of an instruction set, in code compiled for that set.
// It must be inlined to get that code.
#ifdef __x86_64__
[[gnu::target("avx512f"), clang::min_vector_width(512)]]
double withAvx512(const auto& probe) {
  return probe(Probes<16, 14>());
}

[[gnu::target("avx2,fma")]]
double withAvx2(const auto& probe) {
  return probe(Probes<8, 14>());
}

double withWidestVectors(const auto& probe) {
  if (__builtin_cpu_supports("avx512f")) return withAvx512(probe);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return withAvx2(probe);
  return probe(Probes<4, 14>());
}
#else
double withWidestVectors(const auto& probe) { return probe(Probes<4, 24>()); }
#endif

/// What all the threads get done in a second, at best. `work` returns what one of them did.
double bestRate(int threads, int trials, const std::function<double(int thread)>& work) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const Clock::time_point start = Clock::now();
    std::vector<std::jthread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
    const double done = threads * work(0);
    others.clear();
    best = std::max(best, done / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

double multiplyAndAdd(int /*thread*/) {
  return withWidestVectors([](auto probes) __attribute__((always_inline)) {
    return decltype(probes)::multiplyAndAdd();
  });
}

double measureMemory(int threads) {
  const size_t lastCache = std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 0L);
  const size_t bytes = std::clamp(4 * lastCache, 256 * kMiB, 1024 * kMiB) / kHugePage * kHugePage;
  const std::unique_ptr<float, decltype(&std::free)> block(
      static_cast<float*>(std::aligned_alloc(kHugePage, bytes)), &std::free);
  if (!block) throw std::bad_alloc();
  madvise(block.get(), bytes, MADV_HUGEPAGE);
  const std::span<float> data(block.get(), bytes / sizeof(float));
  std::ranges::fill(data, 1);

  const size_t share = data.size() / threads / kFloatsInLine * kFloatsInLine;
  double best = 0;
  for (const size_t streams : {1, 4, 12}) {
    const auto read = [&](int thread) {
      return withWidestVectors([&](auto probes) __attribute__((always_inline)) {
        return decltype(probes)::read(data.subspan(thread * share, share), streams);
      });
    };
    best = std::max(best, bestRate(threads, 3, read));
  }
  return best;
}

}  // namespace

MachineLimits measureLimits(int threads) {
  return {bestRate(threads, 12, multiplyAndAdd), measureMemory(threads)};
}

void runYardstick() { multiplyAndAdd(0); }

}  // namespace onnx2so::driver
