#include "frontend/operators/microsoft/kv_cache.h"

#include "frontend/operators/microsoft/packing.h"
#include "frontend/operators/quantized.h"
#include "ir/type_rules.h"

namespace onnx2so::frontend {
namespace {

constexpr Packing kNibbles{4};

}  // namespace

KvCache::KvCache(const CacheStep& step)
    : step_(step),
      last_(mapElements(step.last,
                        [&](Scalar last) { return Scalar::of(Index::checked(last, step.total)); })),
      starts_(startsOf(step.queries)) {
  ir::Builder& builder = last_.builder();
  builder.require(max(ir::equality(step.keys, step.queries), step.realQueries ? -1 : -step.keys),
                  "there must be a key for each query, or none");
  if (step.window) {
    builder.require(step.past - *step.window, "a sliding cache must have room for its window");
  } else {
    builder.require(step.total - step.queries,
                    "'total_sequence_length' is less than the number of queries");
  }
}

/// Where each row's part of a step of `count` tokens begins.
Tensor KvCache::startsOf(Index count) const {
  return last_.builder().map(last_.shape(), [&](const Point& row) {
    const Scalar length = last_(row) + 1.0;
    if (!step_.realQueries) return max(length - Scalar::of(count), like(length, 0));
    const Index real = Index::checked((*step_.realQueries)(row), count + 1);
    return Scalar::of(Index::checked(length - Scalar::of(real), step_.total + 1));
  });
}

Scalar KvCache::originOf(Scalar length) const {
  if (!step_.window) return Scalar::of(0);
  const Scalar dropped = Scalar::of(max(step_.past - *step_.window, 0) + 1);
  const Scalar excess = max(length - Scalar::of(step_.past), like(length, 0));
  return (excess + dropped - 1.0) / dropped * dropped;
}

Tensor KvCache::updated(std::optional<Tensor> past, Tensor fresh) const {
  if (past) fresh = cast(fresh, past->element());
  const Tensor firsts = mapElements(startsOf(step_.keys), [&](Scalar first) {
    return Scalar::of(Index::checked(first - originOf(first), step_.past + 1));
  });
  const Index length = step_.window ? step_.past + step_.keys : max(step_.past, step_.total);
  return fresh.builder().map(with(fresh.shape(), 2, length), [&](const Point& out) {
    const Index token = out[2] - Index::checked(firsts({out[0]}), step_.past + 1);
    Scalar isFresh = within(token, fresh.dim(2));
    if (step_.realQueries)
      isFresh = isFresh & less(Scalar::of(token), (*step_.realQueries)({out[0]}));
    const Scalar recent =
        guard(isFresh, fresh(with(out, 2, token)), Scalar::real(fresh.element(), 0));
    return past ? guard(nonNegative(-1 - token) & within(out[2], step_.past), (*past)(out), recent)
                : recent;
  });
}

Tensor KvCache::overwritten(Tensor past, Tensor fresh) const {
  const Tensor firsts = mapElements(startsOf(step_.keys), [&](Scalar first) {
    return Scalar::of(Index::checked(first, step_.past + 1));
  });
  ir::Builder& builder = past.builder();
  return builder.tensor(
      builder.add(ir::Update{2, max(step_.past, step_.total)},
                  {past.value(), cast(fresh, past.element()).value(), firsts.value()}));
}

Tensor KvCache::used(Tensor updated) const {
  if (step_.window) return updated;
  return updated.builder().map(with(updated.shape(), 2, step_.total), updated);
}

Tensor KvCache::present(Tensor updated) const {
  if (!step_.window) return updated;
  const Index length = updated.dim(2);
  const Tensor shifts = updated.builder().map(
      last_.shape(), [&](const Point& row) { return originOf(last_(row) + 1.0) - origin(row[0]); });
  return updated.builder().map(with(updated.shape(), 2, step_.past), [&](const Point& out) {
    const Index source = out[2] + Index::checked(shifts({out[0]}), length + 1);
    return guard(within(source, length), updated(with(out, 2, source)),
                 Scalar::real(updated.element(), 0));
  });
}

/// onnxruntime divides by 1 in place of a scale of 0.
Tensor CacheQuantization::quantized(Tensor x) const {
  const auto integer = [&](const Point& at) {
    const Scalar scale = scales({at[1], 0, at[3]});
    return quantizeElement(x(at), select(equal(scale, like(scale, 0)), like(scale, 1), scale),
                           Scalar::integer(bits == 8 ? DType::I8 : DType::I4, 0));
  };
  if (bits == 8) return x.builder().map(x.shape(), integer);
  x.builder().requireEqual(mod(x.dim(3), 2), 0, "a cache of 4 bits needs heads of an even size");
  return x.builder().map(with(x.shape(), 3, floorDiv(x.dim(3), 2)), [&](const Point& at) {
    return kNibbles.pack([&](int64_t place) {
      return cast(integer(with(at, 3, 2 * at[3] + place)), DType::I32) + kNibbles.middle();
    });
  });
}

Tensor CacheQuantization::integersOf(Tensor cache) const {
  if (bits == 8) return cache;
  return cache.builder().map(with(cache.shape(), 3, scales.dim(2)), [&](const Point& at) {
    return cast(kNibbles.read(cache, at) - kNibbles.middle(), DType::I8);
  });
}

Tensor CacheQuantization::scaled(Tensor x) const {
  const Index group = floorDiv(x.dim(1), scales.dim(0));
  return x.builder().map(x.shape(), [&](const Point& at) {
    return x(at) * cast(scales({floorDiv(at[1], group), 0, at[3]}), x.element());
  });
}

}  // namespace onnx2so::frontend
