#include "frontend/operators/microsoft/attention.h"

#include <limits>

#include "frontend/operators/attention_steps.h"
#include "frontend/operators/microsoft/families.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

/// Which of `keys` each row of the batch has, from a list that starts with where each row ends. A
/// list of twice the batch goes on to where each starts, and one of 3 * batch + 2 to sums that
/// only a GPU kernel needs.
Tensor keysInRange(Tensor list, Index batch, Index keys) {
  const Index length = list.dim(0);
  const auto distance = [&](Index wanted) { return max(length - wanted, wanted - length); };
  list.builder().require(-min(distance(batch), min(distance(2 * batch), distance(3 * batch + 2))),
                         fmt::format("a mask of {} lengths does not fit a batch of {}",
                                     toString(length), toString(batch)));
  return list.builder().map({batch, keys}, [&](const Point& out) {
    const Scalar key = valueOf(out[1], list.element());
    const Scalar hasStart = within(batch + out[0], length) & nonNegative(2 * batch - length);
    const Scalar start = guard(hasStart, list({batch + out[0]}), like(key, 0));
    return cast(lessEqual(start, key) & less(key, list({out[0]})), list.element());
  });
}

/// Megatron's mask has a row and a column for every position that a sequence may reach.
Tensor partFor(Tensor scores, Tensor mask) {
  const Index queries = scores.dim(2), keys = scores.dim(3);
  mask.builder().require(min(min(mask.dim(2), mask.dim(3)) - keys, keys - queries),
                         fmt::format("a mask of shape {} does not cover scores of shape {}",
                                     toString(mask.shape()), toString(scores.shape())));
  return view(mask, {mask.dim(0), mask.dim(1), queries, keys},
              [&](const Point& at) { return with(at, 2, keys - queries + at[2]); });
}

/// Padding lowers a score by a finite amount, so a row that is all padding still has an answer.
Tensor withPadding(OnnxNode& node, Tensor scores, int which) {
  const double penalty = node.has("mask_filter_value") ? node.real("mask_filter_value") : -10000;
  if (!node.hasInput(which)) return scores;
  Tensor mask = node.inputOfRankAtLeast(which, 1);
  if (mask.rank() > 3) mask = partFor(scores, node.inputOfRank(which, 4));
  if (mask.rank() == 1) mask = keysInRange(mask, scores.dim(0), scores.dim(3));
  while (mask.rank() < 4) mask = unsqueeze(mask, 1);
  const Scalar none = Scalar::real(scores.element(), 0);
  const Tensor bias = ir::elementwise({mask}, [&](Elements flag) {
    return select(less(like(flag[0], 0), flag[0]), none, like(none, penalty));
  });
  return biased(scores, bias, "the mask");
}

std::optional<Tensor> attentionBiasOf(OnnxNode& node, std::optional<int> which) {
  return which && node.hasInput(*which) ? std::optional(node.inputOfRank(*which, 4)) : std::nullopt;
}

/// The scores with every bias and mask. The queries follow the `past` keys. Where there are more
/// new keys than queries, onnxruntime lets the last query see them all.
Tensor logitsOf(OnnxNode& node, Tensor query, Tensor keys, Index past, int mask,
                std::optional<Tensor> bias) {
  Tensor scores = withPadding(node, scoresOf(query, keys, attentionScaleOf(node)), mask);
  if (bias) scores = biased(scores, *bias, "attention_bias");
  if (!node.flag("unidirectional")) return scores;
  const bool hasSpareKeys = !provablyLessEqual(keys.dim(2) - past, query.dim(2));
  return masked(scores, [&](const Point& at) {
    const Scalar isLast =
        hasSpareKeys ? nonNegative(at[2] + 1 - query.dim(2)) : Scalar::boolean(false);
    return isCausallyVisible(at, Scalar::of(past)) | isLast;
  });
}

/// In the output `qk`, a key that a causal query cannot see has the lowest float.
Tensor shownLogits(OnnxNode& node, Tensor logits) {
  if (!node.flag("unidirectional")) return logits;
  return mapElements(
      logits, [](Scalar x) { return max(x, like(x, std::numeric_limits<float>::lowest())); });
}

Tensor outputOf(Tensor logits, Tensor values) {
  return mergeHeads(weightedSums(softmax(logits, {3}), values));
}

/// It also takes what only onnxruntime's CUDA kernel does: `past_present_share_buffer`, a mask of
/// rank 4, and `do_rotary`.
Results importAttention(OnnxNode& node) {
  node.keepHalves({1});
  const Tensor x = node.inputOfRank(0, 3), weights = node.inputOfRank(1, 2);
  Tensor projected = matmul(x, weights);
  if (node.hasInput(2)) projected = projected + node.inputOfShape(2, {weights.dim(1)});
  return attendToProjection(node, projected,
                            {.mask = 3,
                             .past = 4,
                             .attentionBias = 5,
                             .pastLength = 6,
                             .rotates = node.flag("do_rotary")});
}

enum Input : uint8_t { kQuery, kKey, kValue };

/// Where the other inputs of an attention with no projection are. The past values follow the keys.
struct MultiHeadInputs {
  int bias, mask, attentionBias, pastKey, pastLength, cacheIndirection;
};

/// The `count` tensors [batch, length, width] in an input [batch, length, heads, count, size].
std::vector<Tensor> unpacked(OnnxNode& node, int which, int count, int64_t heads) {
  const Shape given = node.inputOfRank(which, 5).shape();
  const Tensor packed = node.inputOfShape(which, {given[0], given[1], heads, count, given[4]});
  std::vector<Tensor> parts = split(packed, 3, Shape(count, 1));
  for (Tensor& part : parts) part = reshape(part, {given[0], given[1], heads * given[4]});
  return parts;
}

/// The queries, the keys and the values, in heads. Those that come in heads have their bias.
std::vector<Tensor> operandsOf(OnnxNode& node, int bias) {
  const int64_t heads = headCount(node, "num_heads");
  std::vector<Tensor> parts;
  if (!node.hasInput(kKey)) {
    parts = unpacked(node, kQuery, 3, heads);
  } else if (!node.hasInput(kValue)) {
    parts = unpacked(node, kKey, 2, heads);
    parts.insert(parts.begin(), node.inputOfRank(kQuery, 3));
  } else {
    const int rank = node.input(kKey).rank() == 4 ? 4 : 3;
    parts = {node.inputOfRank(kQuery, 3), node.inputOfRank(kKey, rank),
             node.inputOfRank(kValue, rank)};
  }
  if (node.hasInput(bias)) {
    Shape widths;
    for (const Tensor& x : parts) widths.push_back(x.rank() == 4 ? heads * x.dim(3) : x.dim(2));
    const Tensor all = node.inputOfShape(bias, {widths[0] + widths[1] + widths[2]});
    const std::vector<Tensor> biases = split(all, 0, widths);
    for (size_t k = 0; k < parts.size(); ++k) {
      if (parts[k].rank() == 3) parts[k] = parts[k] + biases[k];
    }
  }
  for (Tensor& part : parts) {
    if (part.rank() == 3) part = splitHeads(part, heads);
  }
  return parts;
}

/// Keys or values as the next step needs them, and as this one attends to them.
struct Cached {
  Tensor present, used;
};

/// `buffer` with `fresh` written over its positions from `past` on.
Cached writeInto(Tensor buffer, Tensor fresh, Index past) {
  ir::Builder& builder = buffer.builder();
  const Index capacity = buffer.dim(2), total = past + fresh.dim(2);
  buffer = requireShape(buffer, with(fresh.shape(), 2, capacity),
                        fmt::format("a cache of shape {} does not fit heads of shape {}",
                                    toString(buffer.shape()), toString(fresh.shape())));
  builder.require(min(past, capacity - total),
                  "'past_sequence_length' must leave room in the cache for the new keys");
  const Tensor present = builder.map(buffer.shape(), [&](const Point& at) {
    const Index token = at[2] - past;
    return guard(within(token, fresh.dim(2)), cast(fresh(with(at, 2, token)), buffer.element()),
                 buffer(at));
  });
  return {present, builder.map(with(fresh.shape(), 2, total), present)};
}

/// GPT-NeoX's rotary embedding of tokens that follow `past` others. Its frequencies fall from 1
/// towards 1 / 10,000.
Tensor rotatedAfter(Index past, Tensor x, int64_t declared) {
  const Index size = declared != 0 ? declared : x.dim(3);
  const Tensor radians = x.builder().map({1, x.dim(2), floorDiv(size, 2)}, [&](const Point& at) {
    const Scalar exponent = valueOf(2 * at[2], x.element()) / valueOf(size, x.element());
    return valueOf(past + at[1], x.element()) /
           apply(Arithmetic::Pow, like(exponent, 10000), exponent);
  });
  const Angles angles = {apply(Arithmetic::Cos, radians), apply(Arithmetic::Sin, radians)};
  requireTurning(angles, declared, x);
  return rotated(x, angles, /*interleaved=*/false);
}

/// A beam search leaves each key in the row of the beam that made it, and has a table of those.
/// onnxruntime follows the table only in a step of one token.
class Beams {
 public:
  Beams(OnnxNode& node, int which, Tensor query, Index past)
      : table_(node.inputOfRank(which, 3)), isStep_(within(query.dim(2) - 1, 1)), past_(past) {
    const char* error = "'cache_indirection' must have an entry for each row and past position";
    node.builder().requireEqual(table_.dim(0) * table_.dim(1), query.dim(0), error);
    node.builder().require(table_.dim(2) - past, error);
  }

  /// What each row attends to, of the keys or values that lie in `cache`.
  Tensor gathered(Tensor cache) const {
    const Index rows = cache.dim(0), width = max(table_.dim(1), 1);
    const Tensor sources = cache.builder().map({rows, cache.dim(2)}, [&](const Point& at) {
      const Index request = floorDiv(at[0], width);
      const Scalar beam = cast(table_({request, mod(at[0], width), at[1]}), DType::I64);
      return guard(isStep_ & within(at[1], past_),
                   Scalar::of(request * width + Index::checked(beam, width)), Scalar::of(at[0]));
    });
    return view(cache, cache.shape(), [&](const Point& at) {
      return with(at, 0, Index::checked(sources({at[0], at[2]}), rows));
    });
  }

  /// onnxruntime reads a bias by request, not by row.
  Tensor byRequest(Tensor bias) const {
    return bias.builder().map(bias.shape(), [&](const Point& at) {
      return select(isStep_, bias(with(at, 0, floorDiv(at[0], max(table_.dim(1), 1)))), bias(at));
    });
  }

 private:
  Tensor table_;
  Scalar isStep_;
  Index past_;
};

/// With a `past_sequence_length`, the past is a buffer that the new keys and values go into.
Results attendToBuffers(OnnxNode& node, const MultiHeadInputs& inputs,
                        const std::vector<Tensor>& operands) {
  const Index past = node.knownIndex(inputs.pastLength);
  Cached keys = writeInto(node.inputOfRank(inputs.pastKey, 4), operands[1], past);
  Cached values = writeInto(node.inputOfRank(inputs.pastKey + 1, 4), operands[2], past);
  std::optional<Tensor> bias = attentionBiasOf(node, inputs.attentionBias);
  if (node.hasInput(inputs.cacheIndirection)) {
    const Beams beams(node, inputs.cacheIndirection, operands[0], past);
    keys.used = beams.gathered(keys.used);
    values.used = beams.gathered(values.used);
    if (bias) bias = beams.byRequest(*bias);
  }
  const Tensor logits = logitsOf(node, operands[0], keys.used, past, inputs.mask, bias);
  return {outputOf(logits, values.used), keys.present, values.present, shownLogits(node, logits)};
}

Results attendInHeads(OnnxNode& node, const MultiHeadInputs& inputs) {
  const int pastKey = inputs.pastKey, pastValue = pastKey + 1;
  node.keepHalves({pastKey, pastValue});
  const std::vector<Tensor> operands = operandsOf(node, inputs.bias);
  const bool hasPast = node.hasInput(pastKey) || node.hasInput(pastValue);
  if (hasPast && node.hasInput(inputs.pastLength)) return attendToBuffers(node, inputs, operands);
  const auto after = [&](int past, Tensor fresh) {
    return hasPast ? appended(node.inputOfRank(past, 4), fresh) : fresh;
  };
  const Tensor keys = after(pastKey, operands[1]), values = after(pastValue, operands[2]);
  const Index past = keys.dim(2) - operands[1].dim(2);
  const Tensor logits = logitsOf(node, operands[0], keys, past, inputs.mask,
                                 attentionBiasOf(node, inputs.attentionBias));
  return {outputOf(logits, values), keys, values, shownLogits(node, logits)};
}

Results importMultiHeadAttention(OnnxNode& node) {
  return attendInHeads(node, {.bias = 3,
                              .mask = 4,
                              .attentionBias = 5,
                              .pastKey = 6,
                              .pastLength = 8,
                              .cacheIndirection = 9});
}

/// The same, in another order. Its inputs and outputs say all that its flags and `beam_width` do.
Results importDecoderMaskedMultiHeadAttention(OnnxNode& node) {
  for (const char* flag : {"past_present_share_buffer", "output_qk"}) node.ignore(flag);
  return attendInHeads(node, {.bias = 10,
                              .mask = 3,
                              .attentionBias = 4,
                              .pastKey = 5,
                              .pastLength = 7,
                              .cacheIndirection = 9});
}

constexpr Prototype kAttention = {
    .inputs =
        "input: T=float, weights: T, bias?: T, mask_index?: i32, past?: T, attention_bias?: T, "
        "past_sequence_length?: i32",
    .outputs = "T, T"};
constexpr Prototype kDecoderMaskedMultiHeadAttention = {
    .inputs =
        "query: T=float, key: T, value: T, mask_index?: i32, attention_bias?: T, past_key?: T, "
        "past_value?: T, past_sequence_length?: i32, beam_width?: i32, cache_indirection?: i32, "
        "bias?: T",
    .outputs = "T, T, T, T"};
constexpr Prototype kMultiHeadAttention = {
    .inputs =
        "query: T=float, key?: T, value?: T, bias?: T, key_padding_mask?: i32, attention_bias?: T, "
        "past_key?: T, past_value?: T, past_sequence_length?: i32, cache_indirection?: i32",
    .outputs = "T, T, T, T"};

constexpr Operator kOperators[] = {
    {"com.microsoft.Attention", Since{1}, importAttention, kAttention},
    {"com.microsoft.DecoderMaskedMultiHeadAttention", Since{1},
     importDecoderMaskedMultiHeadAttention, kDecoderMaskedMultiHeadAttention},
    {"com.microsoft.MultiHeadAttention", Since{1}, importMultiHeadAttention, kMultiHeadAttention},
};

}  // namespace

std::optional<double> attentionScaleOf(OnnxNode& node) {
  const double scale = node.has("scale") ? node.real("scale") : 0;
  return scale == 0 ? std::nullopt : std::optional(scale);
}

Results attendToProjection(OnnxNode& node, Tensor projected, const AttentionInputs& inputs) {
  const std::vector<int64_t> given = node.integers("qkv_hidden_sizes");
  const Index all = projected.dim(2);
  const Shape widths =
      given.empty() ? Shape(3, floorDiv(all, 3)) : Shape(given.begin(), given.end());
  const std::string error = fmt::format("a projection of width {} does not split into {}",
                                        toString(all), toString(widths));
  if (widths.size() != 3) throw CompileError(error);
  node.builder().requireEqual(widths[0] + widths[1] + widths[2], all, error);

  std::vector<Tensor> parts = split(projected, 2, widths);
  for (Tensor& part : parts) part = splitHeads(part, headCount(node, "num_heads"));
  const bool hasPast = node.hasInput(inputs.past);
  const bool isBuffer = node.flag("past_present_share_buffer") && hasPast;
  if (isBuffer && !inputs.pastLength) fail("'past_present_share_buffer' is not supported");
  const Index earlier = isBuffer  ? node.knownIndex(*inputs.pastLength)
                        : hasPast ? node.inputOfRank(inputs.past, 5).dim(3)
                                  : 0;
  const int64_t turning = node.integerOr("rotary_embedding_dim", 0);
  if (inputs.rotates) {
    if (turning < 0) fail("'rotary_embedding_dim' cannot be {}", turning);
    for (const int k : {0, 1}) parts[k] = rotatedAfter(earlier, parts[k], turning);
  }

  const auto cached = [&](int half) -> Cached {
    const Tensor fresh = parts[1 + half];
    if (!hasPast) return {fresh, fresh};
    const Tensor both = cast(node.inputOfRank(inputs.past, 5), projected.element());
    node.builder().requireEqual(both.dim(0), 2, "the first size of 'past' must be 2");
    const Tensor past = squeeze(split(both, 0, {1, 1})[half], 0);
    if (isBuffer) return writeInto(past, fresh, earlier);
    const Tensor joined = appended(past, fresh);
    return {joined, joined};
  };
  const Cached keys = cached(0), values = cached(1);
  const Tensor logits = logitsOf(node, parts[0], keys.used, earlier, inputs.mask,
                                 attentionBiasOf(node, inputs.attentionBias));
  const Tensor output = cast(outputOf(logits, values.used), projected.element());
  if (!node.wantsOutput(1)) return {output};
  return {output, stack({keys.present, values.present}, 0)};
}

std::span<const Operator> microsoftAttentionOperators() { return kOperators; }

}  // namespace onnx2so::frontend
