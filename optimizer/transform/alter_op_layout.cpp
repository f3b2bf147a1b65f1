#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "ir/definition.h"
#include "ir/expr/substitution.h"
#include "ir/kernel/anchor.h"
#include "ir/kernel/pixels_last.h"
#include "ir/rewrite/regions.h"
#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"
#include "optimizer/analysis/boundaries.h"
#include "optimizer/analysis/dataflow.h"
#include "optimizer/analysis/growth.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using Order = std::vector<int>;

/// Fewer channels do not fill a vector, so they are not worth a copy.
constexpr int64_t kMinChannels = 8;

Order logicalOrder(const TensorType& type) {
  Order order(type.rank());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order withLast(const TensorType& type, int axis) {
  Order order = logicalOrder(type);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

/// How far `subscript` typically moves when `axis` goes from 0 to 1. Unlike a stride, that is
/// defined under a remainder too.
int64_t firstStep(Index subscript, Index axis) {
  const auto when = [&](Index value) { return Substitution().set(axis, value)(subscript); };
  return std::abs(nominal(when(1) - when(0)));
}

/// The order of the axes of `result` that walks `source` from its start to its end, if reading it
/// at `subscripts` uses them all.
std::optional<Order> orderOfReading(const TensorType& result, const TensorType& source,
                                    const Point& subscripts) {
  const Order stored = source.storageOrder();
  // An axis goes by the innermost stored axis that it moves, and then by how far it moves that.
  std::vector<std::pair<int, int64_t>> keys;
  for (const Index axis : axesOf(result.shape)) {
    int place = source.rank();
    while (place > 0 && !subscripts[stored[place - 1]].dependsOn(axis)) --place;
    if (place == 0 && !axis.isConstant()) return std::nullopt;
    keys.emplace_back(place, place > 0 ? -firstStep(subscripts[stored[place - 1]], axis) : 0);
  }
  Order order = logicalOrder(result);
  std::ranges::stable_sort(order, {}, [&](int axis) { return keys[axis]; });
  return order;
}

/// Follows the largest operand; among equals, one that is not row-major for want of a choice.
Order inheritedOrder(const Rewriter& rewriter, const Operation& op, const Definition& definition) {
  Order best = logicalOrder(op.tensorType());
  std::pair<int64_t, bool> bestWeight{-1, false};
  for (const Scalar load : loadsOf(definition.body)) {
    const Value input = rewriter[definition.inputs[load.operand()]];
    const TensorType& source = input->tensorType();
    const std::pair weight(nominal(source.elementCount()), !source.layout.isRowMajor());
    if (input->is<Constant>() || weight <= bestWeight) continue;
    if (auto order = orderOfReading(op.tensorType(), source, load.subscripts())) {
      best = std::move(*order);
      bestWeight = weight;
    }
  }
  return best;
}

/// An axis, of both the result and an operand, that a kernel would like to be contiguous.
struct Channels {
  int operand, axis;
};

/// For an interpolation, which takes several pixels of an image at places that data gives. Its
/// channels share those places.
std::optional<Channels> sampledChannelsOf(const Operation& op, const Definition& definition) {
  const std::vector<Scalar> loads = loadsOf(definition.body);
  const auto isSample = [](Scalar load) {
    return load.subscripts().size() > 2 && load.subscripts().back().readsData();
  };
  const auto sample = std::ranges::find_if(loads, isSample);
  const TensorType& type = op.tensorType();
  if (sample == loads.end() || std::ssize(sample->subscripts()) != type.rank() ||
      !provablyLessEqual(kMinChannels, type.shape[1]))
    return std::nullopt;
  const Index channel = axesOf(type.shape)[1];
  int64_t samples = 0;
  for (const Scalar load : loads) {
    const Point& subscripts = load.subscripts();
    const auto moves =
        std::ranges::count_if(subscripts, [&](Index s) { return s.dependsOn(channel); });
    const bool isOfImage = load.operand() == sample->operand();
    if (isOfImage ? moves != 1 || subscripts[1] != channel : moves != 0) return std::nullopt;
    samples += isOfImage ? nominal(product(definition.extents)) : 0;
  }
  const Value image = definition.inputs[sample->operand()];
  const bool paysForCopy =
      image->is<Constant>() ||
      samples * nominal(type.elementCount()) >= 2 * nominal(image->tensorType().elementCount());
  return samples > 1 && paysForCopy ? std::optional(Channels{sample->operand(), 1}) : std::nullopt;
}

/// A window does not slide along its channels.
std::optional<Channels> channelsOf(const Operation& op, const Definition& definition) {
  if (op.is<Conv>()) return Channels{0, 1};
  const std::vector<Scalar> loads = loadsOf(definition.body);
  if (anchorOf(op) != Anchor::Window || loads.size() != 1 || loads[0].operand() != 0)
    return sampledChannelsOf(op, definition);
  const Point axes = axesOf(op.tensorType().shape);
  const Point& subscripts = loads[0].subscripts();
  for (int axis = std::ssize(axes); axis-- > 0 && subscripts.size() == axes.size();) {
    if (subscripts[axis] == axes[axis] &&
        provablyLessEqual(kMinChannels, op.tensorType().shape[axis])) {
      return Channels{0, axis};
    }
  }
  return std::nullopt;
}

/// A copy of `value` that is stored in `order`.
Value reordered(Builder& builder, Value value, const Order& order) {
  const TensorType& type = value->tensorType();
  if (value->is<Constant>())
    return builder.add(value->attributes, {}, Layout::permuted(type.shape, order));
  return builder.add(Map{type.shape, Scalar::load(0, type.element, axesOf(type.shape))}, {value},
                     Layout::permuted(type.shape, order));
}

bool needsCopy(Value input, int channelAxis) {
  const TensorType& type = input->tensorType();
  const Point axes = axesOf(type.shape);
  // Narrow integers are multiplied several channels at a time.
  const bool isNarrow = isInteger(type.element) && byteSize(type.element) < 4;
  return nominal(type.shape[channelAxis]) >= (isNarrow ? 2 : kMinChannels) &&
         strideOf(type.offsetOf(axes), axes[channelAxis]) != Index(1);
}

/// The runtime joins many operands by copying each whole, if the axis is stored first.
Value joinAlongFirst(Rewriter& rewriter, const Operation& op, bool mustBeRowMajor) {
  const TensorType& type = op.tensorType();
  const int axis = op.as<Concat>()->axis;
  Order order = logicalOrder(type);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  std::vector<Tensor> parts;
  for (const Value operand : op.operands)
    parts.push_back(transpose(rewriter.tensor(operand), order));
  const Tensor joined = concat(parts, 0);
  const auto element = [&](Point point) {
    std::rotate(point.begin(), point.begin() + axis, point.begin() + axis + 1);
    return joined(point);
  };
  const Layout layout = mustBeRowMajor ? Layout() : Layout::permuted(type.shape, order);
  return rewriter.builder().map(type.shape, element, layout).value();
}

/// The values that leave their region in the order in which they are, perhaps through maps, and
/// that no tiled kernel reads on the way.
std::unordered_set<Value> leavingInOrder(const Function& function) {
  std::unordered_set<Value> leaving;
  forEachRegion(function, [&](const Region& region) {
    const analysis::Dataflow flow(region);
    for (auto node = flow.nodes().rbegin(); node != flow.nodes().rend(); ++node) {
      bool leaves = node->escapes.has_value(), meetsTiles = false;
      for (const int place : node->readers) {
        const auto& [reader, definition, readers, escapes] = flow.nodes()[place];
        const auto isInOrder = [&](Scalar load) {
          return definition.inputs[load.operand()] == node->op &&
                 analysis::readsInOrder(reader->tensorType(), node->op->tensorType(),
                                        load.subscripts());
        };
        meetsTiles |= isTiled(anchorOf(*reader));
        leaves |=
            leaving.contains(reader) && std::ranges::any_of(loadsOf(definition.body), isInOrder);
      }
      if (leaves && !meetsTiles) leaving.insert(node->op);
    }
  });
  return leaving;
}

/// The lanes that the lines of an image leave idle, in hundredths of those that they use. A signal
/// of unknown length is taken to be long.
int64_t idlePercentOf(const Shape& image) {
  const int64_t length = image.back().constant().value_or(0);
  if (length == 0) return image.size() == 3 ? 0 : 50;
  return (Target::kPanelWidth + mod(Index(-length), Target::kPanelWidth).value()) * 100 / length;
}

/// Whether a CPU's convolution had better keep the pixels last. It then copies each window of its
/// input, and is spared the transposition of its input and its result, and any idle lanes.
bool suitsPixelsLast(const Operation& op, Value input, bool leavesInOrder) {
  const auto* conv = op.as<Conv>();
  const Shape& filters = op.operands[1]->tensorType().shape;
  const TensorType& type = op.tensorType();
  if (conv->groups != 1 || !isFloat(type.element) || filters[0] == 1 ||
      !input->tensorType().layout.isRowMajor() || !op.operands[1]->is<Constant>() ||
      !hasPixelsLast({type.element, type.shape}))
    return false;
  // These are for each pixel, in the time that it takes to copy an element.
  constexpr int64_t kTransposed = 3, kGathered = 6, kProductsPerCopy = 4;
  const int64_t outputs = nominal(filters[0]),
                depth = nominal(product(std::span(filters).subspan(1)));
  const int64_t idle = nominal(mod(-filters[0], Target::kPanelWidth));
  const int64_t ofChannelsLast = kTransposed * ((needsCopy(input, 1) ? nominal(filters[1]) : 0) +
                                                (leavesInOrder ? outputs : 0)) +
                                 idle * depth / kProductsPerCopy;
  return depth * (conv->window.back().stride == 1 ? 1 : kGathered) +
             (leavesInOrder ? 0 : kTransposed * outputs) +
             idlePercentOf(type.shape) * outputs * depth / (100 * kProductsPerCopy) <
         ofChannelsLast;
}

/// A tiled kernel runs in the layout that suits it, with a copy on either side if need be.
Value chooseLayout(Rewriter& rewriter, const Operation& op, bool mustBeRowMajor) {
  const std::optional<Definition> definition = definitionOf(op);
  if (!definition || op.is<Matmul>()) return nullptr;
  if (analysis::isLongConcat(op) &&
      product(std::span(op.tensorType().shape).first(op.as<Concat>()->axis)) != 1)
    return joinAlongFirst(rewriter, op, mustBeRowMajor);
  const std::optional<Channels> channels = channelsOf(op, *definition);
  if (mustBeRowMajor && !channels && !isTiled(anchorOf(op))) return nullptr;

  const TensorType& type = op.tensorType();
  std::vector<Value> operands = rewriter.operandsOf(op);
  const Order order =
      channels ? withLast(type, channels->axis) : inheritedOrder(rewriter, op, *definition);
  if (channels && needsCopy(operands[channels->operand], channels->axis))
    operands[channels->operand] = reordered(rewriter.builder(), operands[channels->operand], order);
  const Value result = rewriter.copy(op, std::move(operands), Layout::permuted(type.shape, order));
  return mustBeRowMajor ? reordered(rewriter.builder(), result, logicalOrder(type)) : result;
}

}  // namespace

Pass alterOpLayout() {
  return {"AlterOpLayout", [](const Module& module, const PassContext& context) {
            const std::unordered_set<Value> fixed =
                analysis::boundaryValues(*module.main, module.main->body.results);
            const std::unordered_set<Value> leaving = leavingInOrder(*module.main);
            const auto choose = [&](Rewriter& rewriter, const Operation& op) -> Value {
              if (op.is<Conv>() && context.target.gpus.empty() &&
                  suitsPixelsLast(op, rewriter[op.operands[0]], leaving.contains(&op)))
                return nullptr;
              return chooseLayout(rewriter, op, fixed.contains(&op));
            };
            return module.withMain(rewrite(*module.main, choose));
          }};
}

}  // namespace onnx2so::transform
