// Least significant digit first. An entry is its key above its position, in one U64.

#include "frontend/operators/radix_sort.h"

namespace onnx2so::frontend {

using namespace ir;

constexpr int kKeyBits = 32, kDigitBits = 8;
constexpr int64_t kDigits = kKeyBits / kDigitBits, kBuckets = 1 << kDigitBits;

std::function<Index(Index)> radixSort(SerialBuilder& program, Index length,
                                      const std::function<Scalar(Index)>& key) {
  const auto word = [](int64_t value) { return Scalar::integer(DType::U64, value); };
  const auto digitOf = [&](Scalar entry, Index digit) {
    const Scalar shift = cast(Scalar::of(kKeyBits + digit * kDigitBits), DType::U64);
    return Index::checked(
        cast(apply(Arithmetic::Shr, entry, shift) & word(kBuckets - 1), DType::I64), kBuckets);
  };
  const Buffer entries = program.local(DType::U64, {2, length});
  const Buffer places = program.local(DType::I64, {kDigits, kBuckets});
  const auto advance = [&](const Point& bucket) {
    places.store(bucket, places(bucket) + Scalar::of(1));
  };

  places.fill(Scalar::of(0));
  program.loop(length, [&](Index position) {
    const Scalar high = apply(Arithmetic::Shl, cast(key(position), DType::U64), word(kKeyBits));
    entries.store({0, position}, high | cast(Scalar::of(position), DType::U64));
  });
  program.loop(length, [&](Index position) {
    const Scalar entry = program.let(entries({0, position}));
    for (int64_t digit = 0; digit < kDigits; ++digit) advance({digit, digitOf(entry, digit)});
  });
  program.loop(kDigits, [&](Index digit) {
    const Variable start = program.variable(Scalar::of(0));
    program.loop(kBuckets, [&](Index bucket) {
      const Scalar count = program.let(places({digit, bucket}));
      places.store({digit, bucket}, start);
      start.set(start + count);
    });
    program.loop(length, [&](Index position) {
      const Scalar entry = program.let(entries({mod(digit, 2), position}));
      const Point bucket{digit, digitOf(entry, digit)};
      const Index place = program.let(places(bucket), length);
      advance(bucket);
      entries.store({mod(digit + 1, 2), place}, entry);
    });
  });
  return [=](Index rank) {
    return Index::checked(cast(cast(entries({0, rank}), DType::U32), DType::I64), length);
  };
}

}  // namespace onnx2so::frontend
