#include <algorithm>
#include <map>
#include <set>

#include "ir/kernel/pixels_last.h"
#include "ir/kernel/scaled_weights.h"
#include "ir/rewrite/rewriter.h"
#include "ir/target/cost_model.h"
#include "optimizer/analysis/decoding.h"
#include "optimizer/passes.h"
#include "optimizer/transform/weight_encoding.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// The error of I16 grows with the root of a block's length, and reaches TF32's at about 800.
constexpr int64_t kBlockOfWords = 640, kBlockOfBytes = 128;

struct Method {
  Precision precision;
  const Instruction* instruction;
  EncodedWeights::Format format;
};

/// Those that `op` allows and the target has.
std::vector<Method> methodsFor(const Operation& op, const Matrices& matrices,
                               const Target& target) {
  std::vector<Method> methods;
  const auto addScaled = [&](Precision precision, const Instruction* instruction, DType codes,
                             int64_t longest) {
    if (instruction == nullptr || instruction->isPlain()) return;
    const Shape block = matrices.blockUpTo(longest, instruction->tile.depth);
    if (mod(block.back(), instruction->tile.depth) == 0)
      methods.push_back({precision, instruction, {codes, block, /*isBalanced=*/true}});
  };
  const Precision allowed = precisionOf(op.attributes);
  addScaled(Precision::Int16, instructionForInt16(target), DType::I16, kBlockOfWords);
  if (allowed == Precision::Int8)
    addScaled(allowed, &instructionForBytes(target, 8), DType::U8, kBlockOfBytes);
  const Instruction* halves = instructionForBfloat16(target, matrices.sum.back());
  if (allowed == Precision::BF16 && halves != nullptr)
    methods.push_back({allowed, halves, {DType::BF16}});
  return methods;
}

/// The fastest, by the cycles that a row of the input takes, unless floats are about as fast.
std::optional<Method> chooseMethod(const Operation& op, const Matrices& matrices,
                                   const Target& target) {
  constexpr double kPerBlock = 14, kPerVectorOfInput = 2.5, kPerVectorOfSums = 1, kFavour = 0.9;
  const auto real = [](Index count) { return static_cast<double>(nominal(count)); };
  const double width = target.vectors.lanesOf(DType::F32), depth = real(matrices.depth);
  const double columns = real(matrices.columns), products = depth * columns;
  const double rows =
      real(op.tensorType().elementCount()) / columns / real(product(matrices.batch));
  const auto cyclesOf = [&](const Instruction& instruction, double overhead) {
    return rooflineCycles(rows * (products / multiplyAddsPerCycle(target, instruction) + overhead),
                          products * byteSize(instruction.right));
  };
  double least =
      kFavour * cyclesOf(target.instructionFor({DType::F32, DType::F32, DType::F32, 1}), 0);
  std::optional<Method> best;
  for (const Method& method : methodsFor(op, matrices, target)) {
    const Shape& block = method.format.block;
    const double blocks = block.empty() ? 0 : depth / real(product(block));
    const double cycles =
        cyclesOf(*method.instruction, blocks * (kPerBlock + kPerVectorOfSums * columns / width) +
                                          kPerVectorOfInput * depth / width);
    if (cycles >= least) continue;
    least = cycles;
    best = method;
  }
  return best;
}

bool qualifies(const Operation& op) {
  const auto isReal = [](Value value) { return value->tensorType().element == DType::F32; };
  const Precision precision = precisionOf(op.attributes);
  return precision != Precision::F32 && precision != Precision::Int16 && isReal(&op) &&
         isReal(op.operands[0]) && staticDims(op.operands[1]->tensorType().shape) &&
         (op.is<Matmul>() || (op.as<Conv>()->groups == 1 && !hasPixelsLast(op.tensorType())));
}

/// The number of elements, if `value` is one constant of 16-bit floats, perhaps behind maps.
std::optional<int64_t> halvesIn(Value value) {
  const std::optional<Definition> decoding = analysis::decodingOf(value);
  if (!decoding || decoding->inputs.size() != 1) return std::nullopt;
  const Array& stored = decoding->inputs[0]->as<Constant>()->value;
  const bool isHalf = isFloat(stored.element()) && byteSize(stored.element()) == 2;
  return isHalf ? std::optional(stored.count()) : std::nullopt;
}

class Scaler {
 public:
  Scaler(const Function& function, const PassContext& context) : context_(context) {
    forEachOperation(function.body, [&](const Operation& op) {
      for (const Scalar load : op.is<Map>() ? loadsOf(op.as<Map>()->body) : std::vector<Scalar>()) {
        if (std::ranges::none_of(load.subscripts(), &Index::readsData)) continue;
        if (const auto count = halvesIn(op.operands[load.operand()])) tables_.insert(*count);
      }
    });
  }

  Value operator()(Rewriter& rewriter, const Operation& op) {
    if (!qualifies(op) || tables_.contains(halvesIn(op.operands[1]).value_or(-1))) return nullptr;
    const Matrices matrices(op);
    if (matrices.columns < Target::kPanelWidth || matrices.depth < kLeastDepthToRound ||
        product(matrices.batch) == 0)
      return nullptr;
    const std::optional<Method> method = chooseMethod(op, matrices, context_.target);
    if (!method) return nullptr;
    // The iterations of an unrolled loop share their weights.
    const auto [known, isNew] =
        encodings_.try_emplace({op.operands[1]->id, matrices.areFilters, method->precision});
    std::optional<EncodedWeights>& encoded = known->second;
    if (const auto weights = isNew ? floatsOf(op.operands[1], *context_.evaluator) : std::nullopt)
      encoded = EncodedWeights::of(matrices, *weights, method->format);
    if (!encoded) return nullptr;
    Builder& builder = rewriter.builder();
    return builder.add(withPrecision(method->precision, op.attributes),
                       {rewriter[op.operands[0]], encoded->addTo(builder)}, op.tensorType().layout);
  }

 private:
  const PassContext& context_;
  /// The sizes of the embeddings that have 16 bits. Weights of such a size are probably tied to
  /// one, and had better stay equal to it than be stored again.
  std::set<int64_t> tables_;
  std::map<std::tuple<int, bool, Precision>, std::optional<EncodedWeights>> encodings_;
};

}  // namespace

Pass scaleWeights() {
  return {"ScaleWeights", [](const Module& module, const PassContext& context) {
            bool hasWork = false;
            forEachOperation(module.main->body,
                             [&](const Operation& op) { hasWork |= qualifies(op); });
            return hasWork ? module.withMain(rewrite(*module.main, Scaler(*module.main, context)))
                           : module;
          }};
}

}  // namespace onnx2so::transform
