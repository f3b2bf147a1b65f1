// The cache of GroupQueryAttention, in which each row of the batch has a length of its own:
//
//     0          start      start + new      total      capacity
//     | the past  | this step | zeros          | zeros    |
//
// A row's start follows from its last position. A prompt starts at 0, and its padding lies after
// that position.
//
// A sliding cache has room for a window and a little more. Whenever it is full it drops all that is
// older than the window, so what a row has dropped, its origin, follows from its length too. A step
// is appended to the whole cache, and the present cache is cut from that.
#pragma once

#include <optional>

#include "frontend/operators/formulas.h"

namespace onnx2so::frontend {

/// What a node says of one step.
struct CacheStep {
  /// I64 [batch]: the position of each row's last token.
  Tensor last;
  /// No row is longer.
  Index total;
  /// The lengths of the past cache, of the queries, and of the new keys. There is a key for each
  /// query, or none if the cache is that of an earlier layer and has them already.
  Index past, queries, keys;
  /// I64 [batch]: how many of the queries are not padding, if the node says.
  std::optional<Tensor> realQueries{};
  /// Set for a sliding cache.
  std::optional<int64_t> window{};
};

/// Positions are I64. The run fails if a step does not fit.
class KvCache {
 public:
  explicit KvCache(const CacheStep& step);

  const CacheStep& step() const { return step_; }
  Scalar last(Index row) const { return last_({row}); }
  /// The position of a row's first query.
  Scalar start(Index row) const { return starts_({row}); }
  /// That of the first key in its cache.
  Scalar origin(Index row) const { return originOf(start(row)); }

  /// `past` with `fresh` written into it. Both are [batch, heads, length, size].
  Tensor updated(std::optional<Tensor> past, Tensor fresh) const;
  /// The same in a form that can stay in place. It leaves what `past` has after a row's new keys,
  /// as onnxruntime does where the two share a buffer.
  Tensor overwritten(Tensor past, Tensor fresh) const;
  /// The part of an updated cache that any row attends to, and the part that the next step needs.
  Tensor used(Tensor updated) const;
  Tensor present(Tensor updated) const;

 private:
  Scalar originOf(Scalar length) const;
  Tensor startsOf(Index count) const;

  CacheStep step_;
  Tensor last_, starts_;
};

/// A cache of symmetric integers: I8, or two of 4 bits in a U8, each 8 more than its value.
struct CacheQuantization {
  int64_t bits;
  /// [heads, 1, size]
  Tensor scales;

  Tensor quantized(Tensor x) const;
  /// The integers of a cache, as I8.
  Tensor integersOf(Tensor cache) const;
  /// `x` times the scales, which its consecutive heads share. Applied to the queries and to the
  /// results, it spares dequantising the whole cache.
  Tensor scaled(Tensor x) const;
};

}  // namespace onnx2so::frontend
