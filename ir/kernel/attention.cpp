#include "ir/kernel/attention.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/expr/substitution.h"

namespace onnx2so::ir {
namespace {

bool isMatmul(const Stage& stage) {
  return stage.anchor == Anchor::Contraction && stage.extents.size() == 1 &&
         stage.body.is(Arithmetic::Mul);
}

/// Follows `scalar` back to the first stage, with `key` for the axis of each reduction on the way.
/// Gives whether those are all over one row, and each stage is read at one point, which it notes.
bool staysWithinRow(const KernelForm& form, Scalar scalar, Index key,
                    std::unordered_map<const Stage*, Scalar>& reads) {
  return std::ranges::all_of(loadsOf(scalar), [&](Scalar load) {
    const Stage* stage = form.stageOf(load);
    if (stage == nullptr) return true;
    const auto [earlier, isFirstRead] = reads.emplace(stage, load);
    if (!isFirstRead || stage == &form.stages.front()) return earlier->second == load;
    return stage->anchor == Anchor::Row && stage->extents == Shape{key.atom()->extent()} &&
           !load.dependsOn(key) && staysWithinRow(form, form.stepOf(load, {key}), key, reads);
  });
}

bool contains(Scalar root, Scalar wanted) {
  bool found = false;
  forEachPart(root, [&](Scalar part) { found |= part == wanted; });
  return found;
}

bool isFloatCast(Scalar part) {
  return part.is(Arithmetic::Cast) && isFloat(part.type()) && isFloat(part.argument(0).type());
}

/// `scaled` without its positive constant factors, which go into `factor`.
Scalar withoutFactors(Scalar scaled, double& factor) {
  if (!scaled.is(Arithmetic::Mul) && !scaled.is(Arithmetic::Div)) return scaled;
  for (const int side : {1, 0}) {
    if (!scaled.argument(side).isConstant() || (side == 0 && scaled.is(Arithmetic::Div))) continue;
    const double constant = scaled.argument(side).number().real();
    const double all = scaled.is(Arithmetic::Mul) ? factor * constant : factor / constant;
    if (isModerateScale(all)) return withoutFactors(scaled.argument(1 - side), factor = all);
  }
  return scaled;
}

/// Whether `part` is `term` times what is the same for all keys. That may be 0 where a NaN would
/// be, since one NaN among a softmax's weights makes them all so.
bool isLinearIn(Scalar term, Scalar part, Index key) {
  if (part == term) return true;
  const auto isLinear = [&](int which) { return isLinearIn(term, part.argument(which), key); };
  const auto isOfRow = [&](int which) { return !part.argument(which).dependsOn(key); };
  if (isFloatCast(part)) return isLinear(0);
  if (part.is(Arithmetic::Div)) return isLinear(0) && isOfRow(1);
  if (part.is(Arithmetic::Mul)) return (isLinear(0) && isOfRow(1)) || (isOfRow(0) && isLinear(1));
  if (part.kind() != Scalar::Kind::Select) return false;
  const auto isZero = [&](int which) {
    return part.argument(which) == Scalar::real(part.type(), 0);
  };
  const auto isNumber = [&](int which) {
    return equal(part.argument(which), part.argument(which));
  };
  const Scalar condition = part.argument(0);
  return (isZero(1) && isLinear(2) && (isOfRow(0) || condition == !isNumber(2))) ||
         (isZero(2) && isLinear(1) && (isOfRow(0) || condition == isNumber(1)));
}

Scalar maskOf(Scalar logit, Scalar score, double limit) {
  if (!contains(logit, score)) return lessEqual(logit, Scalar::real(logit.type(), limit));
  const auto ofArgument = [&](int which) { return maskOf(logit.argument(which), score, limit); };
  if (logit.is(Arithmetic::Add)) return ofArgument(0) | ofArgument(1);
  if (isFloatCast(logit)) return ofArgument(0);
  if (logit.kind() == Scalar::Kind::Select && !contains(logit.argument(0), score))
    return select(logit.argument(0), ofArgument(1), ofArgument(2));
  return Scalar::boolean(false);
}

}  // namespace

Decision<AttentionForm> attentionFormOf(const KernelForm& form) {
  const std::optional<TiledForm> output = lastStageOf(form);
  if (!output || form.stages.size() < 2 || output->gates.count != 1)
    return Declined{"it does not end in a matmul and an epilogue"};
  const Stage &first = form.stages.front(), &last = form.stages.back();
  if (!isMatmul(first) || !isMatmul(last) || first.type.element != last.type.element)
    return Declined{"it is not two matmuls of one type"};

  const int rank = last.type.rank();
  const Index key = Index::axis(rank, last.extents[0]), k = Index::axis(rank + 1, first.extents[0]);
  if (key.isConstant()) return Declined{"there is only one key"};
  const Scalar weight = last.body.argument(0);
  const std::vector<Scalar> loads = loadsOf(weight);
  const auto stageOf = [&](Scalar load) { return form.stageOf(load); };
  const auto score = std::ranges::find(loads, &first, stageOf);
  if (score == loads.end() || std::ranges::any_of(loadsOf(last.body.argument(1)), stageOf))
    return Declined{"the second matmul does not weigh values by their own scores"};

  const Point axes = axesOf(last.type.shape);
  const Index row = axes[rank - 2], column = axes[rank - 1];
  const auto isOfHead = [&](Index subscript) {
    return !subscript.dependsOn(row) && !subscript.dependsOn(key) && !subscript.dependsOn(column) &&
           !subscript.readsData();
  };
  Point point = score->subscripts();
  std::unordered_map<const Stage*, Scalar> reads;
  if (point.back() != key || point.rbegin()[1] != row ||
      !std::all_of(point.begin(), point.end() - 2, isOfHead) ||
      !staysWithinRow(form, weight, key, reads)) {
    return Declined{"a weight depends on more than the scores of its own row"};
  }

  point.push_back(k);
  AttentionForm attention{*output,
                          *score,
                          at(first.body.argument(0), point),
                          at(first.body.argument(1), point),
                          key,
                          last.extents[0],
                          k,
                          first.extents[0]};
  // The weights may be padded, but the schedules do not skip padding.
  attention.output.input = weight;
  attention.output.conditions.clear();
  return attention;
}

std::optional<SoftmaxForm> softmaxFormOf(const KernelForm& form, const AttentionForm& attention) {
  const Scalar weight = attention.output.input, score = attention.score;
  std::vector<Scalar> reductions = loadsOf(weight);
  std::erase_if(reductions, [&](Scalar load) { return load == score || !form.stageOf(load); });
  std::ranges::sort(reductions, {}, &Scalar::operand);
  if (score.type() != DType::F32 || form.stages.size() != 4 || reductions.size() != 2 ||
      form.stageOf(reductions[0])->combiner != Arithmetic::Max ||
      form.stageOf(reductions[1])->combiner != Arithmetic::Add) {
    return std::nullopt;
  }
  const Scalar logit = form.stepOf(reductions[0], {attention.key});
  const Scalar term = form.stepOf(reductions[1], {attention.key});
  if (!term.is(Arithmetic::Exp) || !term.argument(0).is(Arithmetic::Sub) ||
      term.argument(0).argument(0) != logit || logit.type() != DType::F32 ||
      term.argument(0).argument(1).dependsOn(attention.key) ||
      !isLinearIn(term, weight, attention.key)) {
    return std::nullopt;
  }

  double scale = 1, slope = 1;
  const Scalar query = withoutFactors(attention.query, scale);
  const Scalar key = withoutFactors(attention.keyElement, scale);
  Substitution rescale;
  rescale.setLoads([&](Scalar load, Point subscripts) {
    if (load == score && scale != 1) return score * Scalar::real(DType::F32, scale);
    return Scalar::load(load.operand(), load.type(), std::move(subscripts));
  });
  const Scalar reduced = withoutFactors(rescale(logit), slope);
  return SoftmaxForm{attention,
                     logit,
                     term,
                     reductions[0],
                     reductions[1],
                     query,
                     key,
                     reduced,
                     slope,
                     maskOf(logit, score, -INFINITY),
                     maskOf(logit, score, SoftmaxForm::kNegligibleLogit)};
}

}  // namespace onnx2so::ir
