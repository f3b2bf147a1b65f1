#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ir/definition.h"
#include "ir/expr/float_format.h"
#include "ir/kernel/anchor.h"
#include "ir/precision.h"
#include "ir/rewrite/rewriter.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using Values = std::unordered_set<Value>;
/// The type that each value is to be stored in.
using Types = std::unordered_map<Value, DType>;

/// If its readers want different types, it stays wide.
void want(Types& types, Value value, DType type) {
  DType& wanted = types.try_emplace(value, type).first->second;
  if (wanted != type) wanted = DType::F32;
}

const Function* kernelOf(const Operation& op) {
  const auto* call = op.as<Call>();
  const bool isFused =
      call != nullptr && call->callee->isKernel && !call->callee->body.results[0]->is<Serial>();
  return isFused ? call->callee.get() : nullptr;
}

bool hasAnchor(const Function& kernel, Anchor anchor) {
  return std::ranges::any_of(kernel.body.operations,
                             [&](const auto& op) { return anchorOf(*op) == anchor; });
}

/// The constant that `element` multiplies or divides its first argument by.
std::optional<double> scaleOf(Scalar element) {
  const bool scales = (element.is(Arithmetic::Mul) || element.is(Arithmetic::Div)) &&
                      isFloat(element.type()) && element.argument(1).isConstant();
  return scales ? std::optional(std::abs(element.argument(1).number().real())) : std::nullopt;
}

bool changesRange(const Function& kernel) {
  bool found = false;
  for (const auto& op : kernel.body.operations) {
    if (const auto* map = op->as<Map>())
      forEachPart(map->body,
                  [&](Scalar part) { found |= !isModerateScale(scaleOf(part).value_or(1)); });
  }
  return found;
}

/// Whether `element` is one of the elements that it loads, perhaps scaled a little.
bool onlyMoves(Scalar element) {
  if (element.kind() == Scalar::Kind::Guard)
    return std::ranges::all_of(element.arguments().subspan(1), onlyMoves);
  if (const std::optional<double> scale = scaleOf(element))
    return isModerateScale(*scale) && onlyMoves(element.argument(0));
  return element.isConstant() || element.kind() == Scalar::Kind::Load;
}

bool onlyMoves(const Operation& op) {
  const std::optional<Definition> definition = definitionOf(op);
  return !definition || (!definition->combiner && onlyMoves(definition->body));
}

void noteSources(Value value, Values& sources) {
  if (!sources.insert(value).second || !onlyMoves(*value)) return;
  for (const Value operand : value->operands) noteSources(operand, sources);
}

/// What tensor cores multiply, with the type that they would round it to anyway.
Types factorsOf(const Function& kernel) {
  Types factors;
  for (const auto& op : kernel.body.operations) {
    if (anchorOf(*op) != Anchor::Contraction || op->tensorType().element != DType::F32 ||
        provablyLessEqual(product(definitionOf(*op)->extents), kLeastDepthToRound - 1)) {
      continue;
    }
    Values sources;
    for (const Value operand : op->operands) noteSources(operand, sources);
    for (const Value source : sources)
      want(factors, source, storageTypeOf(precisionOf(op->attributes)));
  }
  return factors;
}

/// Going backwards: the factors, and the layers' outputs on their way to becoming one. What only a
/// norm or a residual sum reads stays wide, since that is where a model's largest values lie.
Types chooseHalves(const Region& main) {
  std::vector<Value> calls;
  Values escaping(main.results.begin(), main.results.end());
  forEachOperation(main, [&](const Operation& op) {
    if (kernelOf(op) != nullptr) return calls.push_back(&op);
    escaping.insert(op.operands.begin(), op.operands.end());
    for (const Region& region : op.regions)
      escaping.insert(region.results.begin(), region.results.end());
  });

  Types halves;
  for (const Value call : std::views::reverse(calls)) {
    const Function& kernel = *kernelOf(*call);
    const Types factors = factorsOf(kernel);
    const bool handsOn = halves.contains(call) && halves.at(call) != DType::F32 &&
                         !hasAnchor(kernel, Anchor::Contraction) &&
                         !hasAnchor(kernel, Anchor::Row) && !changesRange(kernel);
    const bool moves =
        std::ranges::all_of(kernel.body.operations, [](const auto& op) { return onlyMoves(*op); });
    for (size_t k = 0; k < call->operands.size(); ++k) {
      const Value operand = call->operands[k];
      const Function* source = kernelOf(*operand);
      if (escaping.contains(operand) || (source == nullptr && !operand->is<Constant>()) ||
          operand->tensorType().element != DType::F32) {
        continue;
      }
      const bool isOfLayer =
          source != nullptr &&
          (moves || hasAnchor(*source, Anchor::Contraction) || hasAnchor(*source, Anchor::Window));
      if (const auto factor = factors.find(kernel.body.parameters[k].get());
          factor != factors.end()) {
        want(halves, operand, factor->second);
      } else if (handsOn && isOfLayer) {
        want(halves, operand, halves.at(call));
      }
    }
  }
  std::erase_if(halves, [](const auto& entry) { return entry.second == DType::F32; });
  return halves;
}

/// A model has millions of these, so a float in the format's normal range is rounded by its bits.
Array rounded(const Array& floats, DType half) {
  const FloatFormat wide = formatOf(DType::F32), format = formatOf(half);
  const int dropped = wide.fractionBits - format.fractionBits;
  const uint32_t gap = (wide.bias - format.bias) << format.fractionBits;
  const uint32_t leastNormal = format.fractionMask() + 1, largest = format.largestCode();
  const std::span<const std::byte> from = floats.bytes();
  std::vector<std::byte> to(from.size() / 2);
  for (size_t k = 0; k < to.size(); k += 2) {
    uint32_t bits = 0;
    std::memcpy(&bits, &from[2 * k], sizeof bits);
    const uint32_t size = bits & ~wide.signBit();
    const uint32_t nearest =
        ((size + (1U << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped) - gap;
    const auto code = static_cast<uint16_t>(nearest > leastNormal && nearest <= largest
                                                ? nearest | (bits ^ size) >> format.bits
                                                : format.encode(std::bit_cast<float>(bits)));
    std::memcpy(&to[k], &code, sizeof code);
  }
  return {half, floats.dims(), std::move(to)};
}

Value converted(Builder& builder, Value tensor, DType element) {
  const TensorType& type = tensor->tensorType();
  if (type.element == element) return tensor;
  const Scalar body = cast(Scalar::load(0, type.element, axesOf(type.shape)), element);
  return builder.add(Map{type.shape, body}, {tensor}, type.layout);
}

/// `kernel` for `operands`, which it widens, and with a result of `element` if there is one.
FunctionPtr adapted(const Function& kernel, std::span<const Value> operands,
                    std::optional<DType> element) {
  Builder builder(Builder::Folding::Off);
  std::vector<Value> arguments;
  for (const Value operand : operands) arguments.push_back(builder.parameter(operand->type));
  for (size_t k = 0; k < arguments.size(); ++k)
    arguments[k] =
        converted(builder, arguments[k], kernel.body.parameters[k]->tensorType().element);
  std::vector<Value> results = Rewriter(builder).splice(kernel.body, arguments);
  if (element) results[0] = converted(builder, results[0], *element);
  const DType stored = results[0]->tensorType().element;

  Function copy = builder.finish(kernel.name, std::move(results));
  copy.isKernel = true;
  copy.onGpu = kernel.onGpu;
  std::ranges::copy_if(kernel.overwritable, std::back_inserter(copy.overwritable),
                       [&](int k) { return operands[k]->tensorType().element == stored; });
  return std::make_shared<const Function>(std::move(copy));
}

}  // namespace

Pass storeHalves() {
  return {"StoreHalves", [](const Module& module, const PassContext&) {
            const Types halves = chooseHalves(module.main->body);
            if (halves.empty()) return module;
            const auto isHalf = [&](Value value) { return halves.contains(value); };
            const auto rule = [&](Rewriter& rewriter, const Operation& op) -> Value {
              if (op.is<Constant>() && isHalf(&op)) {
                return rewriter.builder().add(
                    Constant{rounded(op.as<Constant>()->value, halves.at(&op))}, {},
                    op.tensorType().layout);
              }
              if (!isHalf(&op) && std::ranges::none_of(op.operands, isHalf)) return nullptr;
              const std::vector<Value> operands = rewriter.operandsOf(op);
              const auto element = isHalf(&op) ? std::optional(halves.at(&op)) : std::nullopt;
              return rewriter.builder().add(Call{adapted(*kernelOf(op), operands, element)},
                                            operands);
            };
            return module.withMain(rewrite(*module.main, rule));
          }};
}

}  // namespace onnx2so::transform
