#include "driver/verify/rounding_noise.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "driver/verify/low_precision.h"
#include "ir/error.h"
#include "ir/expr/float_format.h"
#include "ir/serial/program.h"
#include "optimizer/passes.h"

namespace onnx2so::driver {
namespace {

using namespace ir;

/// Of float32.
constexpr double kEpsilon = 0x1p-23;
/// Noise must exceed the real rounding of both operands, or it would seldom reach what that reaches
/// once, such as the far side of a steep function.
constexpr double kRoundoffsOfNoise = 4;

/// Uniform in [-1, 1], by SplitMix64's finaliser. Equal values get equal errors, so ties stay ties.
double errorFor(double value, uint64_t seed) {
  uint64_t bits = std::bit_cast<uint64_t>(value) + seed * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return static_cast<int32_t>(bits >> 32) * 0x1p-31;
}

/// A value with at most 8 significant bits, or a whole number that may be a size, is taken to be
/// exact. The largest floats stand for infinity in masks, and may not become it. There is no branch
/// here, since after a ReLU none could be predicted.
double perturbed(double value, double relative, uint64_t seed) {
  const double magnitude = std::abs(value);
  const int isShort = std::bit_cast<uint64_t>(value) << 19 == 0;
  const int isWhole = int{magnitude < 0x1p20} & int{(magnitude + 0x1p52) - 0x1p52 == magnitude};
  const int moves = int{magnitude < 1e38} & ~(isShort | isWhole);
  return value * (1 + moves * relative * errorFor(value, seed));
}

/// Leaves alone the floats of a byte, and what would overflow.
Array mapFloats(const Array& array, const auto& change) {
  const DType element = array.element();
  if (!isFloat(element) || byteSize(element) == 1) return array;
  std::vector<std::byte> bytes(array.bytes().begin(), array.bytes().end());
  if (element == DType::F32) {
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, &bytes[offset], sizeof value);
      value = static_cast<float>(change(value));
      std::memcpy(&bytes[offset], &value, sizeof value);
    }
  } else {
    for (int64_t i = 0; i < array.count(); ++i) {
      const Number moved = Number::ofReal(element, change(array.at(i).real()));
      if (std::isfinite(moved.real())) moved.store(element, &bytes[i * byteSize(element)]);
    }
  }
  return {element, array.dims(), std::move(bytes)};
}

Array perturbed(const Array& array, double relative, uint64_t seed) {
  return mapFloats(array, [&](double value) { return perturbed(value, relative, seed); });
}

/// Zeros do not count, as their products are exact. It looks at a sample of a large tensor.
bool isNearlyAllMoved(const Array& before, const Array& after) {
  int64_t moved = 0, unmoved = 0;
  for (int64_t i = 0; i < before.count(); i += before.count() / 4096 | 1) {
    if (before.at(i) != after.at(i)) {
      ++moved;
    } else if (before.at(i).bits != 0) {
      ++unmoved;
    }
  }
  return moved > 10 * unmoved;
}

/// The quantised value that is `step` from `value`, or else `value`.
Number neighbour(DType element, Number value, int64_t step) {
  if (!isFloat(element)) {
    return {
        std::clamp(value.bits + step, Number::lowest(element).bits, Number::highest(element).bits)};
  }
  if (byteSize(element) > 1)
    return Number::ofReal(element, value.real() + static_cast<double>(step));
  const FloatFormat format = formatOf(element);
  const uint32_t code = format.encode(value.real());
  const int64_t magnitude = (code & ~format.signBit()) + step;
  if (magnitude <= 0 || magnitude > format.largestCode() || !std::isfinite(value.real()))
    return value;
  return Number::ofReal(element, format.decode(code + step));
}

/// Whether a quantiser gives the quantised values themselves, and not something made of them.
bool givesSteps(const Operation& op) {
  const DType element = op.tensorType().element;
  if (isInteger(element)) return byteSize(element) <= 2;
  return isFloat(element) && (byteSize(element) == 1 || op.as<Map>()->body.is(Arithmetic::Round));
}

/// Half of the quantised values go one step up or down.
Array movedByAStep(const Array& array, uint64_t seed) {
  constexpr int64_t kSteps[] = {-1, 0, 0, 1};
  const int size = byteSize(array.element());
  std::vector<std::byte> bytes(array.bytes().size());
  std::mt19937_64 engine(seed);
  for (int64_t i = 0; i < array.count(); ++i)
    neighbour(array.element(), array.at(i), kSteps[engine() % 4])
        .store(array.element(), &bytes[i * size]);
  return {array.element(), array.dims(), std::move(bytes)};
}

bool rounds(Scalar body) {
  static constexpr Arithmetic kExact[] = {Arithmetic::Bitcast, Arithmetic::Neg,  Arithmetic::Abs,
                                          Arithmetic::Floor,   Arithmetic::Ceil, Arithmetic::Round,
                                          Arithmetic::Min,     Arithmetic::Max};
  bool found = false;
  forEachPart(body, [&](Scalar part) {
    if (part.kind() != Scalar::Kind::Apply || !isFloat(part.type())) return;
    if (part.is(Arithmetic::Cast)) {
      found |= bitWidth(part.type()) < bitWidth(part.argument(0).type());
    } else {
      found |= std::ranges::count(kExact, part.op()) == 0;
    }
  });
  return found;
}

/// Engines approximate these, and the sigmoid, to an absolute error instead of a relative one.
bool isBoundedFunction(Scalar body) {
  std::set<Arithmetic> used;
  forEachPart(body, [&](Scalar part) {
    if (part.kind() == Scalar::Kind::Apply) used.insert(part.op());
  });
  return used.contains(Arithmetic::Tanh) || used.contains(Arithmetic::Erf) ||
         used.contains(Arithmetic::Sin) || used.contains(Arithmetic::Cos) ||
         (used.contains(Arithmetic::Exp) && used.contains(Arithmetic::Div));
}

/// The errors lead away from zero, so that a logarithm of the result stays finite.
Array withAbsoluteErrors(const Array& array, double most, uint64_t seed) {
  return mapFloats(array, [&](double value) {
    return std::abs(value) < 1 ? value + std::copysign(most * errorFor(value, seed), value) : value;
  });
}

/// If `definition` is a table of interpolation weights, which are functions of the distance from a
/// coordinate to a tap: the largest coordinate. Otherwise 0.
int64_t largestCoordinate(const Definition& definition, const Shape& shape) {
  bool measuresDistance = false;
  int64_t largest = 0;
  for (const Index extent : shape) largest = std::max(largest, extent.value());
  forEachPart(definition.body, [&](Scalar part) {
    measuresDistance |= part.is(Arithmetic::Abs) && isFloat(part.type());
    const Atom* atom = part.kind() == Scalar::Kind::Index ? part.index().atom() : nullptr;
    if (atom != nullptr && atom->kind == Atom::Kind::Mod)
      largest = std::max(largest, floorDiv(atom->a, atom->b).bounds().high);
  });
  const bool readsOnlyScales = std::ranges::all_of(
      loadsOf(definition.body), [](Scalar load) { return load.variables().empty(); });
  return measuresDistance && readsOnlyScales && !definition.body.variables().empty() ? largest : 0;
}

/// The errors are a share of the root mean square, as those of integers with a common scale are.
Array asIfCompressed(const Array& weights, double share, uint64_t seed) {
  double squares = 0;
  mapFloats(weights,
            [&](double value) { return squares += std::isfinite(value) ? value * value : 0; });
  const double most = share * std::sqrt(squares / static_cast<double>(weights.count()));
  return mapFloats(weights, [&](double value) { return value + most * errorFor(value, seed); });
}

/// Each operation then has the precision that the library gave it.
Module withRounding(const Module& module, const Rounding& rounding) {
  if (rounding.products == Precision::F32 && rounding.ofNodes.empty()) return module;
  return transform::sequential({transform::inferType(), transform::setPrecision()})(
      module, {.precision = rounding.products, .precisionsOfNodes = rounding.ofNodes});
}

class NoisyEvaluator final : public Evaluator {
 public:
  NoisyEvaluator(const Evaluator& inner, const Noise& noise, uint64_t seed)
      : inner_(inner),
        relative_(noise.relative),
        movesCoordinates_(noise.movesCoordinates),
        seed_(seed) {}

  Array evaluate(const Definition& definition, const Shape& shape,
                 std::span<const Array> inputs) const override {
    const bool accumulates =
        definition.combiner == Arithmetic::Add || definition.combiner == Arithmetic::Mul;
    const bool isInexact = accumulates || rounds(definition.body);
    const Array result = inner_.evaluate(definition, shape, operands(inputs, isInexact));
    // The errors of the terms average out, but those of the partial sums do not.
    if (accumulates && relative_ > 0) return perturbed(result, errorOfSum(definition), ~seed_);
    if (const int64_t coordinate = movesCoordinates_ ? largestCoordinate(definition, shape) : 0)
      return withAbsoluteErrors(result, kEpsilon * static_cast<double>(coordinate), seed_);
    const bool isApproximate =
        relative_ > 0 && !definition.combiner && isBoundedFunction(definition.body);
    return isApproximate ? withAbsoluteErrors(result, kEpsilon, seed_) : result;
  }

  /// An error in one factor of each product is enough, and spares copying the weights.
  Array evaluateNamed(const Attributes& operation, const Definition& definition, const Shape& shape,
                      std::span<const Array> inputs) const override {
    std::vector<Array> factors(inputs.begin(), inputs.end());
    const double error = std::max(errorOfSum(definition),
                                  kRoundoffsOfNoise * unitRoundoffOf(precisionOf(operation)));
    for (size_t k = 0; relative_ > 0 && k < factors.size(); ++k) {
      factors[k] = perturbed(inputs[k], error, seed_);
      if (isNearlyAllMoved(inputs[k], factors[k])) break;
    }
    return inner_.evaluateNamed(operation, definition, shape, factors);
  }

  std::vector<Array> evaluateSerial(const Serial& serial,
                                    std::span<const Array> inputs) const override {
    bool isInexact = false;
    forEachExpression(*serial.program,
                      [&](Scalar value, const Shape&) { isInexact |= rounds(value); });
    return inner_.evaluateSerial(serial, operands(inputs, isInexact));
  }

 private:
  /// The rounding errors of a long sum add up as a random walk does.
  double errorOfSum(const Definition& definition) const {
    return std::max(relative_, kEpsilon / 2 * std::sqrt(product(definition.extents).value()));
  }

  std::vector<Array> operands(std::span<const Array> inputs, bool isInexact) const {
    std::vector<Array> arrays;
    for (const Array& input : inputs)
      arrays.push_back(isInexact && relative_ > 0 ? perturbed(input, relative_, seed_) : input);
    return arrays;
  }

  const Evaluator& inner_;
  double relative_;
  bool movesCoordinates_;
  uint64_t seed_;
};

}  // namespace

NoisyRuns::NoisyRuns(const Module& module, const Evaluator& evaluator,
                     std::span<const PortValues> runs, const Rounding& rounding)
    : module_(withRounding(module, rounding)),
      rounding_(rounding),
      evaluator_(evaluator),
      runs_(runs) {}

const PortValues& NoisyRuns::clean() {
  if (clean_) return *clean_;
  LoopLimit unlimited(module_, INT64_MAX);
  clean_ = interpret({0}, unlimited);
  loopWork_ = unlimited.spent();
  return *clean_;
}

std::optional<PortValues> NoisyRuns::sample(const Noise& noise) {
  clean();
  LoopLimit limit(module_, 4 * loopWork_ + 1000);
  try {
    return interpret(noise, limit);
  } catch (const CompileError&) {
    return std::nullopt;
  }
}

PortValues NoisyRuns::interpret(const Noise& noise, LoopLimit& limit) {
  const uint64_t seed = ++seed_;
  const std::unordered_set<Value> quantisers =
      noise.movesSteps ? activationQuantisers(module_) : std::unordered_set<Value>();
  uint64_t stepSeed = seed << 32;
  const auto observe = [&](const Function& function, const Operation& op,
                           const SymbolValues& symbols, Array& value) {
    limit(function, op, symbols, value);
    if (quantisers.contains(&op) && givesSteps(op)) value = movedByAStep(value, stepSeed++);
    if (noise.relative > 0 && rounding_.movesWeights(op))
      value = asIfCompressed(value, rounding_.weights, seed);
  };
  const std::unique_ptr<Executor> interpreter = interpreterExecutor(
      module_, std::make_shared<NoisyEvaluator>(evaluator_, noise, seed), kVerifySeed, observe);
  PortValues outputs;
  for (const PortValues& inputs : runs_) outputs = interpreter->run(inputs);
  return outputs;
}

}  // namespace onnx2so::driver
