// The attentions whose heads share keys and values, and which keep those in a KvCache.

#include <limits>

#include "frontend/operators/attention_steps.h"
#include "frontend/operators/microsoft/attention.h"
#include "frontend/operators/microsoft/families.h"
#include "frontend/operators/microsoft/kv_cache.h"
#include "frontend/operators/microsoft/vocabulary.h"
#include "frontend/operators/normalization.h"
#include "ir/serial/builder.h"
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
  kKeyScales,
  kValueScales,
  kQueryNorm,
  kKeyNorm,
  kRealQueries,
};

/// The queries, the keys and the values of this step, in heads.
std::vector<Tensor> operandsOf(OnnxNode& node) {
  const int64_t heads = headCount(node, "num_heads"), shared = headCount(node, "kv_num_heads");
  const Tensor query = node.inputOfRank(kQuery, 3);
  if (!node.hasInput(kKey) && !node.hasInput(kValue)) {
    return split(splitHeads(query, heads + 2 * shared), 1, {heads, shared, shared});
  }
  const Shape shape = {query.dim(0), node.inputOfRank(kKey, 3).dim(1),
                       floorDiv(query.dim(2), heads) * shared};
  return {splitHeads(query, heads), splitHeads(node.inputOfShape(kKey, shape), shared),
          splitHeads(node.inputOfShape(kValue, shape), shared)};
}

/// Qwen3's RMS norm of each head, if the node has the weights `which`.
Tensor normalized(OnnxNode& node, Tensor x, int which, std::string_view ownEpsilon) {
  const double shared = node.real("qk_norm_epsilon");
  const double epsilon = node.has(ownEpsilon) ? node.real(ownEpsilon) : shared;
  if (!node.hasInput(which)) return x;
  return normalizeByRms(x, {3}, epsilon, node.inputOfShape(which, {x.dim(3)})).result;
}

/// An input with an integer for each row of the batch. Some exporters keep an axis of size 1.
Tensor byRow(OnnxNode& node, int which, std::string_view name) {
  const Tensor given = node.input(which);
  const Index batch = node.input(kQuery).dim(0);
  node.builder().requireEqual(
      ir::product(given.shape()), batch,
      fmt::format("'{}' must have an element for each row of the batch", name));
  return cast(reshape(given, {batch}), DType::I64);
}

CacheStep stepOf(OnnxNode& node, const std::vector<Tensor>& operands, Tensor last, int total) {
  return {last, node.knownIndex(total),
          node.hasInput(kPastKey) ? node.inputOfRank(kPastKey, 4).dim(2) : 0, operands[0].dim(2),
          operands[1].dim(2)};
}

/// The input `which`, with `fresh` written into it.
Tensor updated(OnnxNode& node, const KvCache& cache, int which, Tensor fresh) {
  if (!node.hasInput(kPastKey) && !node.hasInput(kPastValue)) return cache.updated({}, fresh);
  const Tensor past = node.inputOfShape(which, with(fresh.shape(), 2, cache.step().past));
  if (past.element() != fresh.element() && !(isFloat(past.element()) && isFloat(fresh.element())))
    fail("a cache of {} does not fit the attributes of its quantisation", nameOf(past.element()));
  return node.isState(which) && !cache.step().window ? cache.overwritten(past, fresh)
                                                     : cache.updated(past, fresh);
}

/// [batch, queries]
Tensor ownPositions(const KvCache& cache) {
  const CacheStep& step = cache.step();
  return step.last.builder().map({step.last.dim(0), step.queries}, [&](const Point& out) {
    return cache.start(out[0]) + Scalar::of(out[1]);
  });
}

/// Turns the queries and the keys among `operands`.
void rotate(std::vector<Tensor>& operands, const Angles& angles, bool interleaved) {
  for (const int k : {0, 1}) {
    const auto fitted = [&](Tensor part) {
      return part.builder().map(with(part.shape(), 1, operands[k].dim(2)), part);
    };
    operands[k] = rotated(operands[k], {fitted(angles.cosines), fitted(angles.sines)}, interleaved);
  }
}

/// [batch, queries]. A first prompt reads only the first of `position_ids`, and counts on from it.
/// Where the rows of that are too long, onnxruntime reads its elements in order.
Tensor positionsOf(OnnxNode& node, const KvCache& cache) {
  if (!node.hasInput(kPositions)) return ownPositions(cache);
  ir::Builder& builder = node.builder();
  const CacheStep& step = cache.step();
  const Shape shape = {step.last.dim(0), step.queries};
  const Tensor given = node.inputOfRank(kPositions, 2);
  const Index isPrompt = step.realQueries ? -1 : step.queries - step.total;
  const Index fits = min(ir::equality(given.dim(0), shape[0]), given.dim(1) - shape[1]);
  builder.require(max(min(isPrompt, ir::product(given.shape()) - 1), fits),
                  fmt::format("'position_ids' must have the shape {}, but has {}", toString(shape),
                              toString(given.shape())));
  return builder.map(shape, [&](const Point& out) {
    return guard(nonNegative(isPrompt), given({0, 0}) + Scalar::of(out[1]),
                 given(delinearize(linearize(out, shape), given.shape())));
  });
}

/// Padding may lie past the end of the tables.
Tensor withoutPadding(Tensor positions, std::optional<Tensor> realQueries) {
  if (!realQueries) return positions;
  return positions.builder().map(positions.shape(), [&](const Point& at) {
    return select(less(Scalar::of(at[1]), (*realQueries)({at[0]})), positions(at), Scalar::of(0));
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

/// Which keys of a cache each query sees.
struct Visibility {
  const KvCache& cache;
  bool causal = true;
  /// Negative for none.
  int64_t window = -1;

  Scalar operator()(const Point& score) const {
    const Scalar key = Scalar::of(score[3]), origin = cache.origin(score[0]);
    const Scalar first = cache.start(score[0]) - origin;
    const Scalar isReal = lessEqual(key, cache.last(score[0]) - origin);
    const Scalar before = causal ? isReal & isCausallyVisible(score, first) : isReal;
    return window < 0 ? before : before & less(first + Scalar::of(score[2] - window), key);
  }

  Tensor orZero(Tensor x) const {
    return x.builder().map(x.shape(), [&](const Point& at) {
      return select((*this)(at), x(at), Scalar::real(x.element(), 0));
    });
  }
};

Tensor weightsOf(OnnxNode& node, Tensor scores, const Visibility& isVisible) {
  const bool smooth = node.integer("smooth_softmax") == 1;
  const Tensor logits = masked(scores, isVisible);
  const Shape heads = {scores.dim(1)};
  if (node.hasInput(kSinks)) return softmaxBeside(node.inputOfShape(kSinks, heads), logits);
  if (smooth) return softmaxBeside(expand(scalarLike(logits, 0), heads), logits);
  const Tensor weights = softmax(logits, {3});
  // The window of a padded query may hold no key, and its NaN would reach the next layer's cache.
  return isVisible.window < 0 ? weights : isVisible.orZero(weights);
}

/// The bias has a column for each position, also for those that a sliding cache has dropped.
Tensor biasOf(OnnxNode& node, const KvCache& cache, Tensor scores) {
  const Tensor bias = node.inputOfRank(kAttentionBias, 4);
  if (!cache.step().window) return bias;
  const Index total = cache.step().total;
  const Tensor all = expand(bias, with(scores.shape(), 3, total));
  return node.builder().map(scores.shape(), [&](const Point& at) {
    const Index position = Index::checked(cache.origin(at[0]), total) + at[3];
    return guard(within(position, total), all(with(at, 3, position)),
                 Scalar::real(all.element(), 0));
  });
}

/// That of keys or values that are like `fresh`, if there is any.
std::optional<CacheQuantization> quantizationOf(OnnxNode& node, std::string_view attribute,
                                                int which, Tensor fresh) {
  const Shape all = {fresh.dim(1), 1, fresh.dim(3)};
  const auto shape = node.choice<std::optional<Shape>>(
      attribute, {{"NONE", std::nullopt}, {"PER_TENSOR", Shape{}}, {"PER_CHANNEL", all}});
  const int64_t bits = node.integerOr("kv_cache_bit_width", 0);
  if (!shape) return std::nullopt;
  if (bits != 4 && bits != 8) fail("'kv_cache_bit_width' must be 4 or 8, but is {}", bits);
  return CacheQuantization{bits, expand(reshape(node.input(which), *shape), all)};
}

Results importGroupQueryAttention(OnnxNode& node) {
  const bool causal = node.flag("causal"), interleaved = node.flag("rotary_interleaved");
  const int64_t window = std::min(node.integer("local_window_size"), ir::kMaxDimension);
  if (window >= 0 && !causal) fail("'local_window_size' needs 'causal'");
  node.keepHalves({kPastKey, kPastValue, kCosines, kSines});
  std::vector<Tensor> operands = operandsOf(node);
  operands[0] = normalized(node, operands[0], kQueryNorm, "q_norm_epsilon");
  operands[1] = normalized(node, operands[1], kKeyNorm, "k_norm_epsilon");

  CacheStep step = stepOf(node, operands, byRow(node, kLastPositions, "seqlens_k"), kTotalLength);
  if (node.hasInput(kRealQueries)) step.realQueries = byRow(node, kRealQueries, "query_seqlens");
  if (node.flag("sliding_window_cache")) step.window = window;
  if (step.window && window < 1) fail("'sliding_window_cache' needs a 'local_window_size'");
  const KvCache cache(step);
  if (node.flag("do_rotary")) {
    const Tensor positions = withoutPadding(positionsOf(node, cache), step.realQueries);
    rotate(operands, anglesAt(node, kCosines, positions), interleaved);
  }
  const auto ofKeys = quantizationOf(node, "k_quant_type", kKeyScales, operands[1]);
  const auto ofValues = quantizationOf(node, "v_quant_type", kValueScales, operands[2]);
  const Tensor keys =
      updated(node, cache, kPastKey, ofKeys ? ofKeys->quantized(operands[1]) : operands[1]);
  const Tensor values =
      updated(node, cache, kPastValue, ofValues ? ofValues->quantized(operands[2]) : operands[2]);

  const std::optional<double> scale = attentionScaleOf(node);
  Tensor scores = ofKeys ? scoresOf(ofKeys->scaled(operands[0]),
                                    cast(ofKeys->integersOf(cache.used(keys)), DType::F32), scale)
                         : scoresOf(operands[0], cache.used(keys), scale);
  scores = softCapped(scores, node.real("softcap"));
  if (node.hasInput(kAttentionBias))
    scores = biased(scores, biasOf(node, cache, scores), "attention_bias");
  const Visibility isVisible{cache, causal, window};
  const Tensor weights = weightsOf(node, scores, isVisible);
  const Tensor sums =
      ofValues ? ofValues->scaled(weightedSums(weights, ofValues->integersOf(cache.used(values))))
               : weightedSums(weights, cache.used(values));

  std::vector<Tensor> results = {mergeHeads(sums), cache.present(keys), cache.present(values)};
  const int64_t shown = node.integerOr("qk_output", 0);
  if (shown < 0 || shown > 2 || (shown != 0 && step.window))
    fail("'qk_output' cannot be {} here", shown);
  if (shown != 0) results.push_back(shown == 1 ? isVisible.orZero(scores) : weights);
  return Results(results);
}

/// Bool [layouts, blocks, blocks], from the compressed sparse rows of each layout.
Tensor denseLayouts(Tensor starts, Tensor columns, Index blocks) {
  ir::SerialBuilder s(starts.builder(), {starts, columns}, {starts.dim(0), blocks});
  const Index layout = s.point()[0], row = s.point()[1], entries = columns.dim(1);
  const ir::Buffer isSet = s.result(DType::Bool, {starts.dim(0), blocks, blocks});
  const auto startOf = [&](Index which) {
    return s.let(cast(starts({layout, which}), DType::I64), entries + 1);
  };
  s.loop(blocks, [&](Index column) { isSet.store({layout, row, column}, Scalar::boolean(false)); });
  const Index begin = startOf(row), end = startOf(row + 1);
  s.loop(begin, end, entries, [&](Index entry) {
    const Index column = s.let(cast(columns({layout, entry}), DType::I64), starts.dim(1) - 1);
    s.when(within(column, blocks),
           [&] { isSet.store({layout, row, column}, Scalar::boolean(true)); });
  });
  return s.finish().front();
}

/// A causal attention whose heads take turns with some layouts, which hide blocks of the scores.
/// Hidden blocks are computed and then masked, so the layouts save no time.
Results importSparseAttention(OnnxNode& node) {
  constexpr int kRowStarts = 5, kColumns = 6, kTotal = 7, kLengths = 8, kTables = 9;
  node.keepHalves({kPastKey, kPastValue, kTables, kTables + 1});
  std::vector<Tensor> operands = operandsOf(node);
  const Tensor lengths = byRow(node, kLengths, "key_total_sequence_lengths");
  const KvCache cache(stepOf(node, operands, lengths - scalarLike(lengths, 1), kTotal));
  const Tensor positions = ownPositions(cache);
  const bool interleaved = node.flag("rotary_interleaved");
  if (node.flag("do_rotary")) rotate(operands, anglesAt(node, kTables, positions), interleaved);
  const Tensor keys = updated(node, cache, kPastKey, operands[1]);
  const Tensor values = updated(node, cache, kPastValue, operands[2]);

  const int64_t blockSize = positiveSize(node, "sparse_block_size");
  const Index blocks = ceilDiv(cache.step().total, blockSize);
  const Tensor starts = node.inputOfRank(kRowStarts, 2);
  node.builder().require(min(starts.dim(0), starts.dim(1) - blocks) - 1,
                         "'block_row_indices' must have a layout that covers all the keys");
  const Tensor columns =
      node.inputOfShape(kColumns, {starts.dim(0), node.inputOfRank(kColumns, 2).dim(1)});
  const Tensor layouts = denseLayouts(starts, columns, blocks);

  const Tensor scores = scoresOf(operands[0], cache.used(keys), attentionScaleOf(node));
  const Tensor sparse = node.builder().map(scores.shape(), [&](const Point& at) {
    const Index query = Index::checked(positions({at[0], at[2]}), cache.step().total);
    const Point block = {mod(at[1], starts.dim(0)), floorDiv(query, blockSize),
                         floorDiv(at[3], blockSize)};
    // A finite score leaves an answer for a query whose blocks are all hidden.
    return select(layouts(block), scores(at),
                  like(scores(at), std::numeric_limits<float>::lowest()));
  });
  const Tensor weights = softmax(masked(sparse, Visibility{cache}), {3});
  return {mergeHeads(weightedSums(weights, cache.used(values))), keys, values};
}

constexpr Prototype kGroupQueryAttention = {
    "query: T=float, key?: T, value?: T, past_key?: C=f16|bf16|f32|f64|i8|u8, past_value?: C, "
    "seqlens_k: i32, total_sequence_length: i32, cos_cache?: T, sin_cache?: T, position_ids?: i64, "
    "attention_bias?: T, head_sink?: T, k_scale?: f32, v_scale?: f32, q_norm_weight?: T, "
    "k_norm_weight?: T, query_seqlens?: i32",
    "causal = 1, local_window_size = -1, qk_norm_epsilon = 1e-6, smooth_softmax = -1, softcap = "
    "0.0",
    "T, C, C, T"};
constexpr Prototype kSparseAttention = {
    "query: T=float, key?: T, value?: T, past_key: T, past_value: T, block_row_indices: i32, "
    "block_col_indices: i32, total_sequence_length: i32, key_total_sequence_lengths: i32, "
    "cos_cache?: T, sin_cache?: T",
    "", "T, T, T"};

constexpr Operator kOperators[] = {
    {"com.microsoft.GroupQueryAttention", Since{1}, importGroupQueryAttention,
     kGroupQueryAttention},
    {"com.microsoft.SparseAttention", Since{1}, importSparseAttention, kSparseAttention},
};

}  // namespace

std::span<const Operator> microsoftGroupQueryOperators() { return kOperators; }

}  // namespace onnx2so::frontend
