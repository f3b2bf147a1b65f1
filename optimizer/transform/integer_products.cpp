// Each operand is stored as `value - shift`, in the type that the machine multiplies best:
//
// - With a dot product of bytes, the shift is 0 or ±128 and only changes the signedness. What is
//   left of the zero points, a and b, is taken off afterwards:
//
//       sum of (x - a) * (w - b)  =  sum of x * w  -  a * sum of w  -  b * sum of (x - a)
//
// - Otherwise the type is I16, the shift is the zero point, and nothing is left.
//
// Sums wrap as I32 does, so both give the same bits.
//
// On a CPU, weights of 4 bits with a scale for each column are widened too, and so take more room.
// A depthwise convolution is left alone. It decodes its bytes as it loads them and sums in float32,
// which was measured to be a tenth faster than I16.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/kernel/anchor.h"
#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"
#include "optimizer/analysis/quantized_operand.h"
#include "optimizer/passes.h"
#include "optimizer/transform/merge_groups.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::QuantizedOperand;

/// A longer sum might wrap, where the floats that it stands for would not.
constexpr int64_t kMaxDepth = INT32_MAX / (255 * 255);
/// How many maps may lie between constants and weights.
constexpr int kMaxStepsToWeights = 4;
constexpr size_t kMaxValuesInSoftmax = 24;
constexpr int kSummed = -1;

struct Storage {
  DType type;
  /// An I16.
  Scalar shift;

  bool operator==(const Storage&) const = default;

  Scalar encode(Scalar value) const {
    return type == value.type() ? value : cast(cast(value, DType::I16) - shift, type);
  }
  Scalar decode(Scalar stored, DType original) const {
    return cast(cast(stored, DType::I16) + shift, original);
  }
};

Storage storageOf(const QuantizedOperand& operand, DType type) {
  if (type == DType::I16) return {type, cast(operand.zero, type)};
  if (bitWidth(operand.value.type()) < 8) return {type, Scalar::integer(DType::I16, 0)};
  const int64_t shift = Number::lowest(operand.value.type()).bits - Number::lowest(type).bits;
  return {type, Scalar::integer(DType::I16, shift)};
}

struct Factor {
  QuantizedOperand quantized;
  Shape shape;
  /// For each of its axes, the axis of the result or kSummed.
  std::vector<int> places;
  /// The innermost axis of the sum.
  int depthAxis;
  Storage storage;

  /// The zero point of what is stored, as an I32.
  Scalar zeroLeft() const {
    if (storage.type == DType::I16) return Scalar::integer(DType::I32, 0);
    return cast(quantized.zero, DType::I32) - cast(storage.shift, DType::I32);
  }
  bool isCentred() const { return zeroLeft() == Scalar::integer(DType::I32, 0); }

  Shape summedExtents() const {
    Shape extents;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (places[axis] == kSummed) extents.push_back(shape[axis]);
    }
    return extents;
  }

  /// Its subscripts at a point of the result and of the sum, which may be left out.
  Point pointAt(const Point& out, const Point& along = {}) const {
    Point point;
    for (size_t next = 0; const int place : places)
      point.push_back(place != kSummed ? out[place] : along.empty() ? 0 : along[next++]);
    return point;
  }
};

std::optional<Factor> factorOf(const Operation& op, int which) {
  const std::optional<QuantizedOperand> quantized = analysis::asQuantized(op.operands[which]);
  if (!quantized) return std::nullopt;
  const Shape& shape = op.operands[which]->tensorType().shape;
  const int rank = static_cast<int>(shape.size());
  Factor factor{*quantized, shape, std::vector(rank, kSummed), 1,
                storageOf(*quantized, DType::I16)};
  if (op.is<Conv>()) {
    factor.places[0] = which;
  } else {
    factor.depthAxis = rank - 1 - which;
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != factor.depthAxis) factor.places[axis] = axis + op.tensorType().rank() - rank;
    }
  }
  for (int axis = 0; const Index variable : axesOf(shape)) {
    const bool varies = quantized->zero.dependsOn(variable) || quantized->scale.dependsOn(variable);
    if (factor.places[axis++] == kSummed && varies) return std::nullopt;
  }
  return factor;
}

bool isWeight(Value value, int steps = kMaxStepsToWeights) {
  const auto isSource = [&](Value operand) { return isWeight(operand, steps - 1); };
  return value->is<Constant>() ||
         (steps > 0 && value->is<Map>() && std::ranges::all_of(value->operands, isSource));
}

/// Calls `visit` on what `value` is computed from by maps alone, as far back as a softmax reaches.
void forEachSource(Value value, const std::function<void(Value)>& visit) {
  std::vector<Value> sources{value};
  for (size_t next = 0; next < std::min(sources.size(), kMaxValuesInSoftmax); ++next) {
    const Value source = sources[next];
    if (!source->is<Map>()) {
      visit(source);
      continue;
    }
    std::ranges::copy_if(source->operands, std::back_inserter(sources), [&](Value operand) {
      return !operand->is<Constant>() && std::ranges::count(sources, operand) == 0;
    });
  }
}

/// The matmuls that feed the maximum of a row, or that take a sum in. They may be part of an
/// attention, which is better left whole.
std::unordered_set<Value> matmulsAroundSoftmaxes(const Function& function) {
  std::unordered_set<Value> matmuls;
  forEachOperation(function.body, [&](const Operation& op) {
    const auto* reduce = op.as<Reduce>();
    if (reduce != nullptr && reduce->combiner == Arithmetic::Max && !op.operands.empty())
      forEachSource(op.operands[0], [&](Value source) { matmuls.insert(source); });
    if (!op.is<Matmul>()) return;
    forEachSource(op.operands[0], [&](Value source) {
      if (source->is<Reduce>() && source->as<Reduce>()->combiner == Arithmetic::Add)
        matmuls.insert(&op);
    });
  });
  return matmuls;
}

struct IntegerMatmul {
  Factor input, weights;
  const Instruction* instruction;
};

/// The instruction for inputs of either kind of byte, or for both operands in I16.
const Instruction& instructionFor(const Target& target, Index depth, bool takesBytes) {
  const auto available = target.gpus.empty() ? std::span(target.instructions) : gpuInstructions();
  const auto fastest = [&](DType input, DType weight) {
    return &fastestOf(available,
                      {input, weight, DType::I32, depth, Precision::F32, /*mayPad=*/true});
  };
  const Instruction* best = fastest(DType::I16, DType::I16);
  for (const DType input : {DType::U8, DType::I8}) {
    const Instruction* bytes = fastest(input, DType::I8);
    if (takesBytes && bytes->rate > best->rate) best = bytes;
  }
  return *best;
}

std::optional<IntegerMatmul> integerMatmulOf(const Operation& op, const Target& target,
                                             const std::unordered_set<Value>& attentions) {
  const bool mergesGroups = op.is<Conv>() && target.gpus.empty() && groupsPerPanel(op) > 1;
  if (anchorOf(op) != Anchor::Contraction && !mergesGroups) return std::nullopt;
  const DType type = op.tensorType().element;
  const auto hasType = [&](Value operand) { return operand->tensorType().element == type; };
  if ((type != DType::I32 && type != DType::F32) || !std::ranges::all_of(op.operands, hasType))
    return std::nullopt;
  std::optional<Factor> input = factorOf(op, 0), weights = factorOf(op, 1);
  if (!input || !weights) return std::nullopt;
  const auto isSmall = [](const Factor& f) { return bitWidth(f.quantized.value.type()) < 8; };
  if (isSmall(*input) || (isSmall(*weights) && !target.gpus.empty())) return std::nullopt;
  const bool staysFloat = !isWeight(weights->quantized.values()) &&
                          (op.is<Conv>() || !target.gpus.empty() || attentions.contains(&op));
  if (type == DType::F32 &&
      (staysFloat || !provablyLessEqual(product(weights->summedExtents()), kMaxDepth))) {
    return std::nullopt;
  }
  Factor byteWeights = *weights;
  byteWeights.storage = storageOf(weights->quantized, DType::I8);
  // The sums of a convolution's inputs would be another convolution.
  const Instruction& instruction = instructionFor(target, input->shape[input->depthAxis],
                                                  op.is<Matmul>() || byteWeights.isCentred());
  if (instruction.right == DType::I8) {
    input->storage = storageOf(input->quantized, instruction.left);
    return IntegerMatmul{*input, byteWeights, &instruction};
  }
  // A GPU has no fast way with I16.
  if (!target.gpus.empty()) return std::nullopt;
  return IntegerMatmul{*input, *weights, &instruction};
}

/// `x` at `start` within a tensor of `shape`, which is otherwise `fill`.
Tensor embedded(Tensor x, const Shape& shape, const Point& start, Scalar fill) {
  return x.builder().map(shape, [&](Point point) {
    Scalar inside = Scalar::boolean(true);
    for (int axis = 0; axis < x.rank(); ++axis) {
      point[axis] = point[axis] - start[axis];
      if (shape[axis] != x.dim(axis)) inside = inside & within(point[axis], x.dim(axis));
    }
    return guard(inside, x(point), fill);
  });
}

/// Rewrites one matmul or convolution.
class Multiplier {
 public:
  /// Quantised values that have been given another type where they are computed.
  struct Retyped {
    Storage storage;
    Value stored = nullptr;
  };
  using Retypings = std::unordered_map<Value, Retyped>;

  Multiplier(Rewriter& rewriter, const Operation& op, IntegerMatmul matmul,
             const PassContext& context)
      : rewriter_(rewriter),
        evaluator_(*context.evaluator),
        op_(op),
        input_(std::move(matmul.input)),
        weights_(std::move(matmul.weights)) {
    const auto* conv = op.as<Conv>();
    if (!context.target.gpus.empty() || (conv != nullptr && conv->groups > 1)) return;
    extraDepth_ = mod(-input_.shape[input_.depthAxis], matmul.instruction->tile.depth);
  }

  Value run(const Retypings& retypings) {
    const Tensor x = storedInput(retypings), w = storedWeights();
    Tensor sums = multiply(x, w);
    const Tensor inputZero = parameter(input_, input_.zeroLeft());
    if (!input_.isCentred()) sums = sums - inputZero * sumsOf(weights_, w);
    if (!weights_.isCentred()) {
      const Scalar depth = cast(Scalar::of(input_.shape[input_.depthAxis]), DType::I32);
      const Tensor centred = sumsOf(input_, x) - inputZero * full(builder(), {}, depth);
      sums = sums - parameter(weights_, weights_.zeroLeft()) * centred;
    }
    const Tensor scale =
        parameter(input_, input_.quantized.scale) * parameter(weights_, weights_.quantized.scale);
    const auto scaled = [](std::span<const Scalar> e) { return cast(e[0], e[1].type()) * e[1]; };
    return elementwise({sums, scale}, scaled).value();
  }

 private:
  Builder& builder() const { return rewriter_.builder(); }

  /// An expression of `factor`, for a body in the new function.
  Scalar renewed(const Factor& factor, Scalar old) const {
    return Substitution().setLoads([&](Scalar load, Point subscripts) {
      return rewriter_.tensor(factor.quantized.inputs[load.operand()])(std::move(subscripts));
    })(old);
  }

  Tensor tensorOf(const Factor& factor, Scalar element) const {
    return builder().map(factor.shape, [&](const Point&) { return renewed(factor, element); });
  }

  Tensor storedInput(const Retypings& retypings) const {
    const auto known = retypings.find(input_.quantized.values());
    if (known == retypings.end() || known->second.storage != input_.storage)
      return tensorOf(input_, input_.storage.encode(input_.quantized.value));
    const Tensor stored = builder().tensor(known->second.stored);
    return view(stored, input_.shape,
                [&](const Point&) { return input_.quantized.value.subscripts(); });
  }

  Shape deepened(const Factor& factor) const {
    Shape shape = factor.shape;
    shape[factor.depthAxis] = shape[factor.depthAxis] + extraDepth_;
    return shape;
  }

  /// The values are padded before they are widened, so that they are folded and stay bytes.
  Tensor storedWeights() const {
    const Shape shape = deepened(weights_);
    const Storage storage{weights_.storage.type, renewed(weights_, weights_.storage.shift)};
    const Tensor values =
        embedded(tensorOf(weights_, weights_.quantized.value), shape, Point(shape.size()),
                 cast(storage.shift, weights_.quantized.value.type()));
    return builder().map(shape, [&](const Point& point) { return storage.encode(values(point)); });
  }

  /// A convolution pads with zeros, so any other zero point is put around its input first.
  Tensor multiply(Tensor x, Tensor w) const {
    Shape shape = deepened(input_);
    Point start(shape.size());
    Attributes attributes = Matmul{DType::I32};
    if (op_.is<Conv>()) {
      Conv conv = *op_.as<Conv>();
      conv.accumulator = DType::I32;
      for (size_t k = 0; k < conv.window.size() && !input_.isCentred(); ++k) {
        start[k + 2] = std::exchange(conv.window[k].padBefore, 0);
        shape[k + 2] = shape[k + 2] + start[k + 2] + std::exchange(conv.window[k].padAfter, 0);
      }
      attributes = conv;
    }
    const Scalar zero = cast(renewed(input_, input_.zeroLeft()), x.element());
    x = embedded(x, shape, start, zero);
    if (anchorOf(op_) != Anchor::Contraction)
      return convolveMergingGroups(std::get<Conv>(attributes), x, w, groupsPerPanel(op_),
                                   evaluator_);
    return builder().tensor(builder().add(attributes, {x.value(), w.value()}));
  }

  /// The shape of the result, with 1 for each axis but those of `factor` that are `wanted`.
  Shape shapeFor(const Factor& factor, const std::function<bool(Index axis)>& wanted) const {
    Shape shape(op_.tensorType().rank(), 1);
    for (size_t k = 0; const Index axis : axesOf(factor.shape)) {
      const int place = factor.places[k++];
      if (place != kSummed && wanted(axis)) shape[place] = op_.tensorType().shape[place];
    }
    return shape;
  }

  /// A scale or a zero point, as a tensor that broadcasts against the result.
  Tensor parameter(const Factor& factor, Scalar element) const {
    const Shape shape = shapeFor(factor, [&](Index axis) { return element.dependsOn(axis); });
    return builder().map(
        shape, [&](const Point& out) { return at(renewed(factor, element), factor.pointAt(out)); });
  }

  Tensor sumsOf(const Factor& factor, Tensor stored) const {
    return builder().reduce(shapeFor(factor, [](Index) { return true; }), Arithmetic::Add,
                            factor.summedExtents(), [&](const Point& out, const Point& along) {
                              return cast(stored(factor.pointAt(out, along)), DType::I32);
                            });
  }

  Rewriter& rewriter_;
  const Evaluator& evaluator_;
  const Operation& op_;
  Factor input_, weights_;
  /// Fills the last lane of the sum.
  Index extraDepth_;
};

/// Where a map computes quantised values, it goes on to give them the type that their first matmul
/// wants. Other readers convert them back, so that only one copy is stored.
Multiplier::Retypings planRetypings(const Function& function, const Target& target,
                                    const std::unordered_set<Value>& attentions) {
  Multiplier::Retypings retypings;
  forEachOperation(function.body, [&](const Operation& op) {
    const std::optional<IntegerMatmul> matmul = integerMatmulOf(op, target, attentions);
    if (!matmul) return;
    const Value values = matmul->input.quantized.values();
    const Storage& storage = matmul->input.storage;
    if (values->is<Map>() && storage.shift.isConstant() &&
        storage.type != values->tensorType().element) {
      retypings.try_emplace(values, Multiplier::Retyped{storage});
    }
  });
  return retypings;
}

Value retype(Rewriter& rewriter, const Operation& op, Multiplier::Retyped& retyped) {
  using Elements = std::span<const Scalar>;
  const Tensor values = rewriter.builder().tensor(rewriter.copy(op));
  const Storage& storage = retyped.storage;
  const Tensor stored = elementwise({values}, [&](Elements e) { return storage.encode(e[0]); });
  retyped.stored = stored.value();
  return elementwise({stored}, [&](Elements e) { return storage.decode(e[0], values.element()); })
      .value();
}

/// A map that dequantises retyped values need not convert them back first.
Value readRetyped(Rewriter& rewriter, const Operation& op, const Multiplier::Retypings& retypings) {
  const auto* map = op.as<Map>();
  if (map == nullptr || op.operands.size() != 1 || map->body.type() != DType::F32) return nullptr;
  const auto found = retypings.find(op.operands[0]);
  const auto quantized = found != retypings.end() ? analysis::asQuantized(&op) : std::nullopt;
  if (!quantized || quantized->values() != found->first || !quantized->zero.isConstant() ||
      !quantized->scale.isConstant()) {
    return nullptr;
  }
  const auto& [storage, stored] = found->second;
  const Scalar zero = cast(quantized->zero, DType::F32) - cast(storage.shift, DType::F32);
  const Scalar value = Scalar::load(0, storage.type, quantized->value.subscripts());
  return rewriter.builder().add(
      Map{map->shape, (cast(value, DType::F32) - zero) * quantized->scale}, {stored});
}

}  // namespace

Pass useIntegerProducts() {
  return {"UseIntegerProducts", [](const Module& module, const PassContext& context) {
            const std::unordered_set<Value> attentions = matmulsAroundSoftmaxes(*module.main);
            Multiplier::Retypings retypings =
                planRetypings(*module.main, context.target, attentions);
            const auto rule = [&](Rewriter& rewriter, const Operation& op) -> Value {
              if (retypings.contains(&op)) return retype(rewriter, op, retypings.at(&op));
              const std::optional<IntegerMatmul> matmul =
                  integerMatmulOf(op, context.target, attentions);
              if (!matmul) return readRetyped(rewriter, op, retypings);
              return Multiplier(rewriter, op, *matmul, context).run(retypings);
            };
            return module.withMain(rewrite(*module.main, rule));
          }};
}

}  // namespace onnx2so::transform
