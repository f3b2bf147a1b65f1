#include <algorithm>

#include "ir/definition.h"
#include "ir/expr/substitution.h"
#include "ir/kernel/anchor.h"
#include "ir/kernel/pixels_last.h"
#include "ir/kernel/scaled_weights.h"
#include "ir/rewrite/rewriter.h"
#include "optimizer/analysis/decoding.h"
#include "optimizer/passes.h"
#include "optimizer/transform/small_integers.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// The order in which a kernel walks its weights: the axes `outer`, then the panels that `column`
/// is cut into, then the axes `inner`, and last the columns of one panel. Each of those has
/// `together` neighbours along the last of `inner`. A GPU reads whole columns, so it has no panels.
struct Walk {
  std::vector<int> outer;
  int column;
  std::vector<int> inner;
  int together = 1;
  bool hasPanels = true;
};

Layout packed(const Shape& shape, const Walk& walk) {
  const auto& [outer, column, inner, together, hasPanels] = walk;
  if (!hasPanels) {
    std::vector<int> order = outer;
    order.push_back(column);
    order.insert(order.end(), inner.begin(), inner.end());
    return Layout::permuted(shape, order);
  }
  const Point axes = axesOf(shape);
  Layout layout;
  const auto push = [&](Index subscript, Index extent) {
    layout.subscripts.push_back(subscript);
    layout.extents.push_back(extent);
  };
  for (const int axis : outer) push(axes[axis], shape[axis]);
  push(floorDiv(axes[column], Target::kPanelWidth), ceilDiv(shape[column], Target::kPanelWidth));
  for (const int axis : inner) {
    const int step = axis == inner.back() ? together : 1;
    push(floorDiv(axes[axis], step), ceilDiv(shape[axis], step));
  }
  push(mod(axes[column], Target::kPanelWidth), Target::kPanelWidth);
  if (together > 1) push(mod(axes[inner.back()], together), together);
  return layout;
}

std::vector<int> range(int first, int end) {
  std::vector<int> values;
  for (int value = first; value < end; ++value) values.push_back(value);
  return values;
}

Walk walkOf(const Operation& op, const Target& target) {
  const TensorType& weights = op.operands[1]->tensorType();
  const int rank = weights.rank();
  Walk walk{range(0, rank - 2), rank - 1, {rank - 2}};
  if (op.is<Conv>()) {
    // It sums over its taps, and within a tap over the input channels.
    walk = {{}, 0, range(2, rank)};
    walk.inner.push_back(1);
  }
  walk.hasPanels = target.gpus.empty();
  if (!walk.hasPanels) return walk;
  const Multiplication multiplication{op.operands[0]->tensorType().element, weights.element,
                                      op.tensorType().element, weights.shape[walk.inner.back()],
                                      precisionOf(op.attributes)};
  walk.together = target.instructionFor(multiplication).tile.depth;
  return walk;
}

Layout layoutOfWeights(const Operation& op, const Shape& shape, Walk walk) {
  if (anchorOf(op) == Anchor::Contraction) return packed(shape, walk);
  walk.inner.push_back(walk.column);
  return Layout::permuted(shape, walk.inner);
}

/// How `walk`, over weights with `axes`, goes through a constant that they read at `subscripts`.
/// Gives nothing unless an axis of the constant is that of the columns.
std::optional<Walk> walkThrough(const Point& subscripts, const Point& axes, const Walk& walk) {
  const auto column = std::ranges::find(subscripts, axes[walk.column]);
  if (column == subscripts.end() || column->isConstant()) return std::nullopt;
  Walk through{{}, static_cast<int>(column - subscripts.begin()), {}, 1, walk.hasPanels};
  // An axis of the constant goes by the innermost of `walk.inner` that moves it.
  const auto placeOf = [&](int axis) {
    size_t place = walk.inner.size();
    while (place > 0 && !subscripts[axis].dependsOn(axes[walk.inner[place - 1]])) --place;
    return place;
  };
  for (int axis = 0; axis < std::ssize(subscripts); ++axis) {
    if (axis != through.column)
      (placeOf(axis) == 0 ? through.outer : through.inner).push_back(axis);
  }
  std::ranges::stable_sort(through.inner, {}, placeOf);
  if (!through.inner.empty() && subscripts[through.inner.back()] == axes[walk.inner.back()])
    through.together = walk.together;
  return through;
}

/// A contraction decodes each panel as it comes to it, so it is the constants that are packed. For
/// any other kernel the weights are decoded beforehand, into its layout.
Value packDecoded(Builder& builder, const Operation& op, const Shape& shape, const Walk& walk,
                  Definition decoding, const Target& target) {
  if (anchorOf(op) != Anchor::Contraction) {
    return builder.add(Map{shape, decoding.body}, decoding.inputs,
                       layoutOfWeights(op, shape, walk));
  }
  const Point axes = axesOf(shape);
  Point along;
  for (const int axis : walk.inner) along.push_back(axes[axis]);
  const std::optional<ScaledWeights> scaled =
      scaledWeightsOf(decoding.body, along, axes[walk.column], precisionOf(op.attributes), target);
  const Instruction* halves = bfloat16Of(decoding.body, precisionOf(op.attributes))
                                  ? instructionForBfloat16(target, shape[walk.inner.back()])
                                  : nullptr;
  for (const Scalar load : loadsOf(decoding.body)) {
    Value& input = decoding.inputs[load.operand()];
    if (auto through = walkThrough(load.subscripts(), axes, walk)) {
      if (scaled && load == scaled->words) through->together = scaled->instruction->tile.depth;
      if (halves != nullptr) through->together = halves->tile.depth;
      input = builder.add(input->attributes, {}, packed(input->tensorType().shape, *through));
    }
  }
  return builder.add(Map{shape, decoding.body}, decoding.inputs);
}

Value pack(Rewriter& rewriter, const Operation& op, const PassContext& context) {
  if (!op.is<Matmul>() && !op.is<Conv>()) return nullptr;
  std::vector<Value> operands = rewriter.operandsOf(op);
  Value& weights = operands[1];
  const Shape shape = weights->tensorType().shape;
  const Walk walk = walkOf(op, context.target);
  if (weights->is<Constant>()) {
    if (op.is<Conv>() && op.as<Conv>()->groups == 1 && walk.hasPanels &&
        hasPixelsLast(op.tensorType()))
      return nullptr;
    weights = rewriter.builder().add(weights->attributes, {}, layoutOfWeights(op, shape, walk));
  } else {
    std::optional<Definition> decoding = analysis::decodingOf(weights);
    if (!decoding || decoding->inputs.empty() || !staticDims(shape)) return nullptr;
    shareBytes(rewriter.builder(), *context.evaluator, *decoding, axesOf(shape)[walk.inner.back()]);
    weights = packDecoded(rewriter.builder(), op, shape, walk, *decoding, context.target);
  }
  return rewriter.copy(op, std::move(operands), op.tensorType().layout);
}

}  // namespace

Pass packWeights() {
  return {"PackWeights", [](const Module& module, const PassContext& context) {
            const auto rule = [&](Rewriter& rewriter, const Operation& op) {
              return pack(rewriter, op, context);
            };
            return module.withMain(rewrite(*module.main, rule));
          }};
}

}  // namespace onnx2so::transform
