#include <cmath>

#include "frontend/operators/attention_steps.h"
#include "frontend/operators/linear_attention.h"
#include "frontend/operators/table.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyLengths };

/// [batch, heads, length, size], also from [batch, length, heads * size].
Tensor headsOf(OnnxNode& node, int which, std::string_view countAttribute) {
  if (node.input(kQuery).rank() != 3) {
    node.ignore(countAttribute);
    return node.inputOfRank(which, 4);
  }
  return splitHeads(node.inputOfRank(which, 3), headCount(node, countAttribute));
}

Tensor withPast(OnnxNode& node, int which, int past) {
  const Tensor fresh = headsOf(node, which, "kv_num_heads");
  return node.hasInput(past) ? appended(node.input(past), fresh) : fresh;
}

/// What the mask input adds to the scores. From opset 24, keys beyond its end are hidden.
Tensor biasOf(OnnxNode& node, Tensor scores) {
  const Tensor mask = node.inputOfRankAtLeast(kMask, 1);
  const int last = mask.rank() - 1;
  const Shape shape = node.opset() < 24 ? mask.shape() : with(mask.shape(), last, scores.dim(3));
  node.builder().require(shape[last] - mask.dim(last), "'attn_mask' is longer than the keys");
  const Scalar hidden = Scalar::real(scores.element(), -INFINITY);
  return node.builder().map(shape, [&](const Point& out) {
    const Scalar bias = mask.element() == DType::Bool ? select(mask(out), like(hidden, 0), hidden)
                                                      : cast(mask(out), scores.element());
    return guard(within(out[last], mask.dim(last)), bias, hidden);
  });
}

/// How many keys a query sees on one side of its own position, if there is a limit.
std::optional<Scalar> reachOf(OnnxNode& node, std::string_view name) {
  const int64_t size = node.integerOr(name, -1);
  if (size < -1) fail("'{}' must be -1 or more, but is {}", name, size);
  if (size == -1 || size > ir::kMaxElements) return std::nullopt;
  return Scalar::of(size);
}

/// The queries follow the past. In a padded cache they are the last of their row's real keys.
Tensor logitsOf(OnnxNode& node, Tensor scores) {
  const bool causal = node.flag("is_causal");
  const auto left = reachOf(node, "left_window_size"), right = reachOf(node, "right_window_size");
  const Index past = node.hasInput(kPastKey) ? node.input(kPastKey).dim(2) : 0;
  std::optional<Tensor> lengths;
  if (node.hasInput(kKeyLengths)) lengths = node.inputOfShape(kKeyLengths, {scores.dim(0)});
  if (node.hasInput(kMask)) scores = biased(scores, biasOf(node, scores), "attn_mask");
  return masked(scores, [&](const Point& out) {
    Scalar first = Scalar::of(past), isVisible = Scalar::boolean(true);
    if (lengths) {
      const Scalar length = (*lengths)({out[0]});
      if (!node.hasInput(kPastKey)) first = length - Scalar::of(scores.dim(2));
      isVisible = less(Scalar::of(out[3]), length);
    }
    if (causal) isVisible = isVisible & isCausallyVisible(out, first);
    if (right) isVisible = isVisible & isCausallyVisible(out, first + *right);
    if (left) isVisible = isVisible & !isCausallyVisible(out, first - *left - 1.0);
    return isVisible;
  });
}

/// A softmax that gives zeros for a row with no visible key. The terms of any other row include a
/// 1, so the bound on their sum changes nothing.
Tensor softmaxOfVisible(Tensor logits) {
  const Tensor peak =
      mapElements(reduce(Arithmetic::Max, logits, {3}, KeepDims::Yes),
                  [&](Scalar x) { return select(equal(x, like(x, -INFINITY)), like(x, 0), x); });
  const Tensor terms = apply(Arithmetic::Exp, logits - peak);
  return terms / mapElements(reduce(Arithmetic::Add, terms, {3}, KeepDims::Yes),
                             [](Scalar sum) { return max(sum, like(sum, 1)); });
}

std::optional<double> scaleOf(OnnxNode& node) {
  return node.has("scale") ? std::optional(node.real("scale")) : std::nullopt;
}

Results importAttention(OnnxNode& node) {
  node.keepHalves({kPastKey, kPastValue});
  const Tensor query = headsOf(node, kQuery, "q_num_heads");
  const Tensor keys = withPast(node, kKey, kPastKey), values = withPast(node, kValue, kPastValue);
  const DType type = query.element();
  const DType precision =
      node.has("softmax_precision") ? accumulatorOf(node.elementType("softmax_precision")) : type;

  const Tensor scores = scoresOf(query, keys, scaleOf(node));
  const Tensor capped = softCapped(scores, node.real("softcap"));
  const Tensor logits = logitsOf(node, capped);
  const Tensor weights = cast(softmaxOfVisible(cast(logits, precision)), type);
  Tensor y = weightedSums(weights, values);
  if (node.input(kQuery).rank() == 3) y = mergeHeads(y);

  const Tensor stages[] = {scores, capped, logits, weights};
  const int64_t shown = node.integer("qk_matmul_output_mode");
  if (shown < 0 || shown >= std::ssize(stages)) fail("'qk_matmul_output_mode' cannot be {}", shown);
  return {y, keys, values, stages[shown]};
}

/// `x` after the graph in the attribute `name`, if there is one.
Tensor modified(OnnxNode& node, std::string_view name, Tensor x) {
  if (!node.has(name)) return x;
  const std::vector<ir::Value> results = node.importGraph(name, std::vector{x.value()});
  const std::string error =
      fmt::format("the graph '{}' must give one tensor of {} with the shape {}", name,
                  nameOf(x.element()), toString(x.shape()));
  if (results.size() != 1 || !results[0]->type.isTensor()) throw CompileError(error);
  const Tensor result = node.builder().tensor(results[0]);
  if (result.element() != x.element()) throw CompileError(error);
  return requireShape(result, x.shape(), error);
}

Results importFlexAttention(OnnxNode& node) {
  const Tensor query = node.inputOfRank(kQuery, 4);
  const DType type = query.element();
  const DType precision =
      node.has("softmax_precision") ? node.elementType("softmax_precision") : type;
  const Tensor scores = cast(scoresOf(query, node.inputOfRank(kKey, 4), scaleOf(node)), precision);
  const Tensor weights =
      modified(node, "prob_mod", softmax(modified(node, "score_mod", scores), {3}));
  return {weightedSums(cast(weights, type), node.inputOfRank(kValue, 4))};
}

/// Without positions, the tables are the angles themselves.
Results importRotaryEmbedding(OnnxNode& node) {
  node.keepHalves({1, 2});
  const Tensor x = headsOf(node, 0, "num_heads");
  const Angles angles = node.hasInput(3) ? anglesAt(node, 1, node.inputOfRank(3, 2))
                                         : Angles{node.inputOfRank(1, 3), node.inputOfRank(2, 3)};
  requireTurning(angles, node.integer("rotary_embedding_dim"), x);
  const Tensor y = rotated(x, angles, node.flag("interleaved"));
  return {node.input(0).rank() == 3 ? mergeHeads(y) : y};
}

/// Writes `update` into a cache along `axis`, from a position of its own in each row of the batch.
Results importTensorScatter(OnnxNode& node) {
  node.keepHalves({0});
  const Tensor cache = node.inputOfRankAtLeast(0, 2);
  const int axis = node.axis("axis", cache.rank());
  if (axis == 0) fail("'axis' cannot be that of the batch");
  const Index capacity = cache.dim(axis), length = node.inputOfRank(1, cache.rank()).dim(axis);
  const Tensor update =
      cast(node.inputOfShape(1, with(cache.shape(), axis, length)), cache.element());
  node.builder().require(capacity - length, "'update' is longer than the cache");
  const bool circular = node.choice<bool>("mode", {{"linear", false}, {"circular", true}});
  const Tensor starts = node.hasInput(2) ? node.inputOfShape(2, {cache.dim(0)})
                                         : full(node.builder(), {cache.dim(0)}, Scalar::of(0));
  const Tensor checked = mapElements(starts, [&](Scalar given) {
    return Scalar::of(
        circular ? wrapAndCheck(apply(Arithmetic::Rem, given, Scalar::of(max(capacity, 1))),
                                max(capacity, 1))
                 : Index::checked(given, capacity - length + 1));
  });
  return {node.builder().tensor(node.builder().add(
      ir::Update{axis, capacity, circular}, {cache.value(), update.value(), checked.value()}))};
}

/// A GPU can run the steps of the definition, and cannot run the serial program.
Results importStandardLinearAttention(OnnxNode& node) {
  return node.prefersParallelForm() ? node.importDefinition() : importLinearAttention(node);
}

constexpr Operator kOperators[] = {
    {"Attention", Since{23}, importAttention},
    {"ai.onnx.preview.FlexAttention", Since{1}, importFlexAttention},
    {"LinearAttention", Since{27}, importStandardLinearAttention},
    {"RotaryEmbedding", Since{23}, importRotaryEmbedding},
    {"TensorScatter", Since{24}, importTensorScatter},
};

}  // namespace

std::span<const Operator> attentionOperators() { return kOperators; }

}  // namespace onnx2so::frontend
