// With Winograd's method applied to rows and then to columns, the sum over channels becomes n * n
// matmuls:
//
//     x [N, C, H, W]  --map-->  [n, n, tiles, C]  --matmul-->  [n, n, tiles, O]  --map-->  y
//
// In floats the last map falls back on the direct method for a tile of too wide a range.

#include <algorithm>
#include <map>

#include "ir/kernel/anchor.h"
#include "ir/kernel/scaled_weights.h"
#include "ir/known_values.h"
#include "ir/rewrite/rewriter.h"
#include "ir/target/cost_model.h"
#include "optimizer/analysis/quantized_operand.h"
#include "optimizer/passes.h"
#include "optimizer/transform/winograd_methods.h"
#include "optimizer/transform/winograd_range.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using winograd::Line;
using winograd::Method;

/// Element (row, column) of `transform` applied to the columns and then the rows of a square.
Scalar transformed(Line (*transform)(const Line&), int64_t size,
                   const std::function<Scalar(int64_t, int64_t)>& element, Index row,
                   Index column) {
  std::vector<Line> halfway;
  for (int64_t j = 0; j < size; ++j) {
    Line line;
    for (int64_t i = 0; i < size; ++i) line.push_back(element(i, j));
    halfway.push_back(transform(line));
  }
  Line rows;
  for (size_t i = 0; i < halfway[0].size(); ++i) {
    Line line;
    for (const Line& done : halfway) line.push_back(done[i]);
    rows.push_back(pick(column, transform(line)));
  }
  return pick(row, rows);
}

/// [N, tiles down, tiles across]
Shape tilesOf(const TensorType& result, int64_t outputs) {
  const Shape& shape = result.shape;
  return {shape[0], ceilDiv(shape[2], outputs), ceilDiv(shape[3], outputs)};
}

/// `op` as a plain reduction, whose filters have the output channels last.
Tensor directly(Tensor x, const Operation& op, const Array& filters) {
  Builder& builder = x.builder();
  const Layout layout = Layout::permuted(filters.type().shape, std::array{2, 3, 1, 0});
  const Definition conv = *definitionOf(op);
  return builder.tensor(
      builder.add(Reduce{op.tensorType().shape, Arithmetic::Add, conv.extents, conv.body},
                  {x.value(), builder.add(Constant{filters}, {}, layout)}));
}

/// `filters` are the transform of `plain`.
Value convolve(Rewriter& rewriter, const Operation& op, const Method& method, const Array& plain,
               const Array& filters) {
  Builder& builder = rewriter.builder();
  const Tensor x = rewriter.tensor(op.operands[0]);
  const std::vector<WindowAxis>& window = op.as<Conv>()->window;
  const TensorType& result = op.tensorType();
  const int64_t m = method.outputs, n = method.points();
  const Shape tiles = tilesOf(result, m);

  const auto cornerOf = [&](const Point& tile) -> Point {
    return {tile[0], tile[1] * m * method.stride - window[0].padBefore,
            tile[2] * m * method.stride - window[1].padBefore};
  };

  const Tensor inputs = builder.map({n, n, product(tiles), x.dim(1)}, [&](const Point& out) {
    const Point corner = cornerOf(delinearize(out[2], tiles));
    const auto pixel = [&](int64_t i, int64_t j) {
      const Index row = corner[1] + i, column = corner[2] + j;
      return guard(within(row, x.dim(2)) & within(column, x.dim(3)),
                   cast(x({corner[0], out[3], row, column}), filters.element()),
                   Scalar::integer(filters.element(), 0));
    };
    return transformed(method.fromInput, n, pixel, out[0], out[1]);
  });
  // The transforms magnify errors, so they allow nothing coarser than this.
  const Precision precision = std::min(op.as<Conv>()->precision, Precision::Tf32);
  const Tensor products = builder.tensor(builder.add(
      Matmul{result.element, precision}, {inputs.value(), builder.constant(filters).value()}));

  std::optional<winograd::RangeTest> test;
  std::optional<Tensor> direct;
  if (isFloat(result.element)) {
    test.emplace(x, inputs, plain, method, tiles, cornerOf);
    direct = directly(x, op, plain);
  }
  const auto outputAt = [&](const Point& out) {
    const Point tile{out[0], floorDiv(out[2], m), floorDiv(out[3], m)};
    const auto productAt = [&](int64_t i, int64_t j) {
      return products({i, j, linearize(tile, tiles), out[1]});
    };
    const Scalar fast = transformed(method.toOutput, n, productAt, mod(out[2], m), mod(out[3], m));
    return test && direct ? guard(test->isTooWide(tile), (*direct)(out), fast) : fast;
  };
  const Tensor y = builder.map(result.shape, outputAt, result.layout);
  if (method.multiple == 1) return y.value();
  const auto exactAt = [&](const Point& out) { return winograd::divideByMultiple(y(out), method); };
  return builder.map(result.shape, exactAt, result.layout).value();
}

/// How much faster the direct method may multiply than the transformed matrices may.
double advantageOfRounding(const Operation& op, const Target& target) {
  if (op.as<Conv>()->precision != Precision::BF16) return 1;
  const auto rateOf = [](const Instruction* row) { return row != nullptr ? row->rate : 1; };
  const Index depth = op.operands[1]->tensorType().shape[1];
  return std::max(
      rateOf(instructionForBfloat16(target, depth)) / rateOf(instructionForInt16(target)), 1.0);
}

/// The methods that beat the direct one, by their cycles.
std::map<double, Method> cheaperMethods(const Operation& op, const Target& target) {
  // The direct method is favoured, since it is smaller and more exact.
  constexpr double kFavour = 0.9;
  // Filters of bytes take up to eight times the room once they are transformed, in I16. Where the
  // machine multiplies bytes by one instruction, as with VNNI, they may grow only to this size.
  constexpr double kMostForBytes = 2e6;
  const auto size = [](Index index) { return static_cast<double>(nominal(index)); };
  const auto& [given, filters, layout] = op.operands[1]->tensorType();
  const DType type = winograd::transformedType(given);
  const auto instructionFor = [&](DType input, DType weight) -> const Instruction& {
    return target.instructionFor(
        {input, weight, op.tensorType().element, filters[1], Precision::F32, false, true});
  };
  const Instruction& plain = instructionFor(op.operands[0]->tensorType().element, given);
  const auto cyclesFor = [&](const Instruction& instruction, double products, double bytes) {
    return rooflineCycles(products / multiplyAddsPerCycle(target, instruction), bytes);
  };
  // Each channel that is left over from the vectors costs as much as a vector.
  const int64_t width = target.vectors.lanesOf(type);
  const auto lanesFor = [&](Index count) { return count + mod(count, width) * (width - 1); };
  const double channels = size(lanesFor(filters[0]) + lanesFor(filters[1]));
  const double pairs = size(filters[0] * filters[1]);
  const double pixels = size(product(tilesOf(op.tensorType(), 1)));
  const double direct = cyclesFor(plain, 9 * pairs * pixels / advantageOfRounding(op, target),
                                  9 * pairs * (isFloat(given) ? byteSize(given) : 1));
  std::map<double, Method> methods;
  for (const Method& method : winograd::methodsFor(type)) {
    const double points = size(method.points() * method.points());
    const double values = points * size(product(tilesOf(op.tensorType(), method.outputs)));
    const double bytes = points * pairs * byteSize(type);
    const double cycles = cyclesFor(instructionFor(type, type), values * pairs, bytes) +
                          method.cyclesPerValue * values * channels;
    if (method.stride == op.as<Conv>()->window[0].stride && cycles < kFavour * direct &&
        (given == type || plain.method != Instruction::Method::Fused || bytes <= kMostForBytes)) {
      methods.emplace(cycles, method);
    }
  }
  return methods;
}

bool hasChannelsLast(const TensorType& type) { return type.storageOrder().back() == 1; }

bool qualifies(const Operation& op) {
  const auto* conv = op.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->window.size() != 2) return false;
  const TensorType &input = op.operands[0]->tensorType(), &filters = op.operands[1]->tensorType();
  const auto isRegular = [&](const WindowAxis& axis) {
    return axis.stride == conv->window[0].stride && axis.dilation == 1;
  };
  const auto bothAre = [&](DType type) { return input.element == type && filters.element == type; };
  const bool isFloats = bothAre(DType::F32) && conv->accumulator == DType::F32;
  const bool isBytes = input.element == DType::U8 && filters.element == DType::I8;
  const bool isIntegers = (bothAre(DType::I16) || isBytes) && conv->accumulator == DType::I32;
  return (isFloats || isIntegers) && filters.shape[2] == 3 && filters.shape[3] == 3 &&
         std::ranges::all_of(conv->window, isRegular) && hasChannelsLast(input) &&
         hasChannelsLast(op.tensorType());
}

/// Integers may still have to be widened. Floats that are stored compressed stay so.
std::optional<Array> valueOf(Value filters, const Evaluator& evaluator) {
  if (const auto* constant = filters->as<Constant>()) return constant->value;
  const TensorType& type = filters->tensorType();
  if (!filters->is<Map>() || isFloat(type.element) || !staticDims(type.shape)) return std::nullopt;
  const auto isSymbol = [](const Atom* atom) { return atom->kind == Atom::Kind::Symbol; };
  if (std::ranges::any_of(filters->as<Map>()->body.variables(), isSymbol)) return std::nullopt;
  std::vector<Array> inputs;
  for (const Value operand : filters->operands) {
    if (!operand->is<Constant>()) return std::nullopt;
    inputs.push_back(operand->as<Constant>()->value);
  }
  return evaluator.evaluate(*definitionOf(*filters), type.shape, inputs);
}

Value convolveIfCheaper(Rewriter& rewriter, const Operation& op, const PassContext& context) {
  if (!qualifies(op)) return nullptr;
  const std::map<double, Method> methods = cheaperMethods(op, context.target);
  const auto filters = methods.empty() ? std::nullopt : valueOf(op.operands[1], *context.evaluator);
  if (!filters) return nullptr;
  if (isFloat(filters->element()) && !winograd::RangeTest::suits(*filters, op.as<Conv>()->window))
    return nullptr;
  for (const auto& [cycles, method] : methods) {
    if (isInteger(filters->element())) {
      const auto [low, high] = analysis::rangeOf(op.operands[0]);
      if (!winograd::isExact(method, *filters, std::max(-low, high))) continue;
    }
    if (const auto transformed = winograd::transformFilters(*filters, method))
      return convolve(rewriter, op, method, *filters, *transformed);
  }
  return nullptr;
}

}  // namespace

Pass useWinograd() {
  return {"UseWinograd", [](const Module& module, const PassContext& context) {
            const auto rule = [&](Rewriter& rewriter, const Operation& op) {
              return convolveIfCheaper(rewriter, op, context);
            };
            return module.withMain(rewrite(*module.main, rule));
          }};
}

}  // namespace onnx2so::transform
