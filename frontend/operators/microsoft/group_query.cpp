// GroupQueryAttention keeps a cache in which each row of the batch has a length of its own:
//
//     0          start      start + new      total      capacity
//     | the past  | this step | zeros          | zeros    |
//
// `seqlens_k` holds each row's last position, from which its start follows. A prompt starts at 0,
// and its padding lies after that position.

#include "frontend/operators/attention_steps.h"
#include "frontend/operators/microsoft/attention.h"
#include "frontend/operators/microsoft/families.h"
#include "ir/text/print.h"
#include "ir/type_rules.h"

namespace onnx2so::frontend {
namespace {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kAttentionBias,
  kSinks,
  kFirstUnsupported,
};

void refuseExtensions(OnnxNode& node) {
  for (int which = kFirstUnsupported; which < node.inputCount(); ++which) {
    if (node.hasInput(which)) fail("the inputs after 'head_sink' are not supported");
  }
  if (node.flag("sliding_window_cache")) fail("'sliding_window_cache' is not supported");
  for (const char* name : {"k_quant_type", "v_quant_type"}) node.choice<int>(name, {{"NONE", 0}});
  // These describe the inputs that have just been refused.
  for (const char* name :
       {"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"}) {
    node.ignore(name);
  }
}

/// The queries, the keys and the values of this step, in heads.
std::vector<Tensor> operandsOf(OnnxNode& node) {
  const int64_t heads = headCount(node, "num_heads"), shared = headCount(node, "kv_num_heads");
  const Tensor query = node.inputOfRank(kQuery, 3);
  if (!node.hasInput(kKey) && !node.hasInput(kValue)) {
    return split(splitHeads(query, heads + 2 * shared), 1, {heads, shared, shared});
  }
  const Shape shape = with(query.shape(), 2, floorDiv(query.dim(2), heads) * shared);
  return {splitHeads(query, heads), splitHeads(node.inputOfShape(kKey, shape), shared),
          splitHeads(node.inputOfShape(kValue, shape), shared)};
}

/// Where this step lies in each row of the cache.
class Cache {
 public:
  Cache(OnnxNode& node, Index batch, Index fresh)
      : node_(&node),
        total_(node.knownIndex(kTotalLength)),
        past_(node.hasInput(kPastKey) ? node.inputOfRank(kPastKey, 4).dim(2) : 0),
        last_(lastPositions(batch)),
        starts_(mapElements(last_, [&](Scalar last) {
          const Scalar start = max(last + Scalar::of(1 - fresh), like(last, 0));
          return Scalar::of(Index::checked(start, past_ + 1));
        })) {
    node.builder().require(total_ - fresh,
                           "'total_sequence_length' is less than the number of queries");
  }

  Index total() const { return total_; }
  Scalar last(Index row) const { return last_({row}); }
  Scalar start(Index row) const { return starts_({row}); }
  Scalar position(Index row, Index query) const { return start(row) + Scalar::of(query); }

  /// The input `which`, with `fresh` written into it.
  Tensor updated(int which, Tensor fresh) const {
    std::optional<Tensor> past;
    if (node_->hasInput(kPastKey) || node_->hasInput(kPastValue)) {
      past = node_->inputOfShape(which, with(fresh.shape(), 2, past_));
      fresh = cast(fresh, past->element());
    }
    const Shape shape = with(fresh.shape(), 2, max(past_, total_));
    return fresh.builder().map(shape, [&](const Point& out) {
      const Index step = out[2] - Index::checked(starts_({out[0]}), past_ + 1);
      const Scalar recent = guard(within(step, fresh.dim(2)), fresh(with(out, 2, step)),
                                  Scalar::real(fresh.element(), 0));
      return past ? guard(nonNegative(-1 - step) & within(out[2], past_), (*past)(out), recent)
                  : recent;
    });
  }

  /// The part of an updated cache that any row uses.
  Tensor used(Tensor cache) const {
    return cache.builder().map(with(cache.shape(), 2, total_), cache);
  }

 private:
  Tensor lastPositions(Index batch) const {
    // Some exporters keep an axis of size 1.
    const Tensor given = node_->input(kLastPositions);
    node_->builder().requireEqual(ir::product(given.shape()), batch,
                                  "'seqlens_k' must have an element for each row of the batch");
    return mapElements(cast(reshape(given, {batch}), DType::I64),
                       [&](Scalar last) { return Scalar::of(Index::checked(last, total_)); });
  }

  OnnxNode* node_;
  Index total_;
  Index past_;
  Tensor last_;
  Tensor starts_;
};

/// [batch, queries]. A first prompt reads only the first of `position_ids`, and counts on from it.
Tensor positionsOf(OnnxNode& node, const Cache& cache, Tensor query) {
  ir::Builder& builder = node.builder();
  const Shape shape = {query.dim(0), query.dim(2)};
  if (!node.hasInput(kPositions))
    return builder.map(shape, [&](const Point& out) { return cache.position(out[0], out[1]); });
  const Tensor given = node.inputOfRank(kPositions, 2);
  const Index isPrompt = shape[1] - cache.total();
  const Index fits =
      min(ir::equality(given.dim(0), shape[0]), ir::equality(given.dim(1), shape[1]));
  builder.require(max(min(isPrompt, ir::product(given.shape()) - 1), fits),
                  fmt::format("'position_ids' must have the shape {}, but has {}", toString(shape),
                              toString(given.shape())));
  return builder.map(shape, [&](const Point& out) {
    return guard(nonNegative(isPrompt), given({0, 0}) + Scalar::of(out[1]), given(out));
  });
}

/// The softmax of each row with one more logit, its head's sink, whose own weight is dropped.
Tensor softmaxBeside(Tensor sinks, Tensor logits) {
  const Tensor sink = reshape(cast(sinks, logits.element()), {sinks.dim(0), 1, 1});
  const Tensor peak =
      apply(Arithmetic::Max, reduce(Arithmetic::Max, logits, {3}, KeepDims::Yes), sink);
  const Tensor terms = apply(Arithmetic::Exp, logits - peak);
  return terms /
         (reduce(Arithmetic::Add, terms, {3}, KeepDims::Yes) + apply(Arithmetic::Exp, sink - peak));
}

Tensor weightsOf(OnnxNode& node, const Cache& cache, Tensor scores) {
  const bool causal = node.flag("causal"), smooth = node.integer("smooth_softmax") == 1;
  const int64_t window = std::min(node.integer("local_window_size"), ir::kMaxDimension);
  if (window >= 0 && !causal) fail("'local_window_size' needs 'causal'");
  const auto isVisible = [&](const Point& at) {
    const Scalar key = Scalar::of(at[3]), own = cache.position(at[0], at[2]);
    const Scalar isReal = lessEqual(key, cache.last(at[0]));
    const Scalar before = causal ? isReal & isCausallyVisible(at, cache.start(at[0])) : isReal;
    return window < 0 ? before : before & less(own - Scalar::of(window), key);
  };
  const Tensor logits = masked(scores, isVisible);
  const Shape heads = {scores.dim(1)};
  if (node.hasInput(kSinks)) return softmaxBeside(node.inputOfShape(kSinks, heads), logits);
  if (smooth) return softmaxBeside(expand(scalarLike(logits, 0), heads), logits);
  const Tensor weights = softmax(logits, {3});
  if (window < 0) return weights;
  // The window of a padded query may hold no key, and its NaN would reach the next layer's cache.
  return node.builder().map(weights.shape(), [&](const Point& at) {
    return select(isVisible(at), weights(at), Scalar::real(weights.element(), 0));
  });
}

Results importGroupQueryAttention(OnnxNode& node) {
  refuseExtensions(node);
  if (node.flag("qk_output")) fail("'qk_output' is not supported");
  node.keepHalves({kPastKey, kPastValue, kCosines, kSines});
  const std::vector<Tensor> operands = operandsOf(node);
  Tensor query = operands[0], freshKeys = operands[1];
  const Cache cache(node, query.dim(0), query.dim(2));
  const bool interleaved = node.flag("rotary_interleaved");
  if (node.flag("do_rotary")) {
    const Angles angles = anglesAt(node, kCosines, positionsOf(node, cache, query));
    query = rotated(query, angles, interleaved);
    freshKeys = rotated(freshKeys, angles, interleaved);
  }
  const Tensor keys = cache.updated(kPastKey, freshKeys);
  const Tensor values = cache.updated(kPastValue, operands[2]);

  Tensor scores = scoresOf(query, cache.used(keys), attentionScaleOf(node));
  scores = softCapped(scores, node.real("softcap"));
  if (node.hasInput(kAttentionBias)) {
    scores = biased(scores, node.inputOfRank(kAttentionBias, 4), "attention_bias");
  }
  const Tensor sums = weightedSums(weightsOf(node, cache, scores), cache.used(values));
  return {mergeHeads(sums), keys, values};
}

/// The input of RotaryEmbedding in heads. Where all of a head turns, the tables give its size.
Tensor rotaryHeadsOf(OnnxNode& node) {
  node.ignore("num_heads");
  if (node.input(0).rank() == 4) return node.input(0);
  const Tensor x = node.inputOfRank(0, 3);
  if (node.flag("rotary_embedding_dim")) return splitHeads(x, headCount(node, "num_heads"));
  const Index size = 2 * node.inputOfRank(2, 2).dim(1);
  return splitHeads(x, max(floorDiv(x.dim(2), max(size, 1)), 1));
}

/// One position stands for consecutive ones from there on.
Tensor rotaryPositionsOf(OnnxNode& node, Tensor x) {
  if (node.input(1).rank() > 1) return node.inputOfRank(1, 2);
  const Tensor first = node.scalarInput(1);
  return node.builder().map({x.dim(0), x.dim(2)},
                            [&](const Point& out) { return first({}) + Scalar::of(out[1]); });
}

Results importRotaryEmbedding(OnnxNode& node) {
  node.ignore("is_packed_batching");
  node.keepHalves({2, 3});
  if (node.real("scale") != 1) fail("a 'scale' other than 1 is not supported");
  const Tensor x = rotaryHeadsOf(node);
  const Angles angles = anglesAt(node, 2, rotaryPositionsOf(node, x));
  requireTurning(angles, node.integer("rotary_embedding_dim"), x);
  const Tensor y = rotated(x, angles, node.flag("interleaved"));
  return {node.input(0).rank() == 3 ? mergeHeads(y) : y};
}

constexpr Prototype kGroupQueryAttention = {
    "query: T=float, key?: T, value?: T, past_key?: T, past_value?: T, seqlens_k: i32, "
    "total_sequence_length: i32, cos_cache?: T, sin_cache?: T, position_ids?: i64, "
    "attention_bias?: T, head_sink?: T, k_scale?: float, v_scale?: float, q_norm_weight?: T, "
    "k_norm_weight?: T, query_seqlens?: i32",
    "causal = 1, local_window_size = -1, smooth_softmax = -1, softcap = 0.0", "T, T, T, T"};
constexpr Prototype kRotaryEmbedding = {
    "input: T=float, position_ids: i64, cos_cache: T, sin_cache: T",
    "rotary_embedding_dim = 0, scale = 1.0"};

constexpr Operator kOperators[] = {
    {"com.microsoft.GroupQueryAttention", Since{1}, importGroupQueryAttention,
     kGroupQueryAttention},
    {"com.microsoft.RotaryEmbedding", Since{1}, importRotaryEmbedding, kRotaryEmbedding},
};

}  // namespace

std::span<const Operator> microsoftGroupQueryOperators() { return kOperators; }

}  // namespace onnx2so::frontend
