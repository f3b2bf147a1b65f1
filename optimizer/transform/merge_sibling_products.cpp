#include <algorithm>
#include <unordered_map>

#include "ir/rewrite/regions.h"
#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"
#include "optimizer/analysis/dataflow.h"
#include "optimizer/analysis/decoding.h"
#include "optimizer/fusion/cheap_maps.h"
#include "optimizer/passes.h"
#include "optimizer/transform/joined_weights.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::Dataflow;

struct Sibling {
  Value matmul;
  /// The matmul, or its sum with `bias`.
  Value result;
  std::optional<Array> bias{};

  int64_t columns() const { return matmul->tensorType().shape.back().value(); }
};

using Family = std::vector<Sibling>;

/// The constant that `op` adds to each row of `product`, if that is all it does.
std::optional<Array> biasIn(const Operation& op, Value product) {
  const auto* map = op.as<Map>();
  const Shape& shape = product->tensorType().shape;
  if (map == nullptr || map->shape != shape || !map->body.is(Arithmetic::Add)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Scalar sum = map->body.argument(side), term = map->body.argument(1 - side);
    if (sum.kind() != Scalar::Kind::Load || term.kind() != Scalar::Kind::Load) break;
    const auto* bias = op.operands[term.operand()]->as<Constant>();
    if (op.operands[sum.operand()] == product && sum.subscripts() == axesOf(shape) &&
        bias != nullptr && bias->value.count() == shape.back() && !term.subscripts().empty() &&
        bias->value.dims().back() == shape.back() &&
        term.subscripts().back() == axesOf(shape).back())
      return bias->value;
  }
  return std::nullopt;
}

class FamilyFinder {
 public:
  explicit FamilyFinder(const Region& region) : flow_(region) {}

  std::vector<Family> run() const {
    std::vector<Family> families;
    for (const Dataflow::Node& node : flow_.nodes()) {
      const std::optional<Sibling> sibling = siblingAt(node);
      if (!sibling) continue;
      const auto admits = [&](const Family& family) {
        const Operation& first = *family.front().matmul;
        return first.operands[0] == node.op->operands[0] &&
               first.attributes == node.op->attributes &&
               analysis::canJoinColumns(first.operands[1], node.op->operands[1]);
      };
      const auto family = std::ranges::find_if(families, admits);
      (family != families.end() ? *family : families.emplace_back()).push_back(*sibling);
    }
    std::erase_if(families, [](const Family& family) { return family.size() < 2; });
    return families;
  }

 private:
  std::optional<Sibling> siblingAt(const Dataflow::Node& node) const {
    if (!node.op->is<Matmul>() || !analysis::columnsOf(node.op->operands[1])) return std::nullopt;
    Sibling sibling{node.op, node.op};
    const Dataflow::Node* last = &node;
    if (!node.escapes && node.readers.size() == 1) {
      const Dataflow::Node& reader = flow_.nodes()[node.readers.front()];
      sibling.bias = biasIn(*reader.op, node.op);
      if (sibling.bias) last = &reader;
    }
    sibling.result = last->op;
    return needsNoEpilogue(*last, false) ? std::optional(sibling) : std::nullopt;
  }

  /// Whether some reader keeps what follows `node` from being an epilogue, or takes it in itself.
  /// Otherwise it would become a kernel of its own.
  bool needsNoEpilogue(const Dataflow::Node& node, bool isScaled) const {
    return !node.escapes && std::ranges::any_of(node.readers, [&](int place) {
      const Dataflow::Node& reader = flow_.nodes()[place];
      const Operation& op = *reader.op;
      if (reader.definition.isView()) {
        const bool isPart =
            nominal(op.tensorType().elementCount()) < nominal(node.op->tensorType().elementCount());
        return (isPart && !isScaled) || needsNoEpilogue(reader, isScaled);
      }
      if (op.is<Map>()) return isCheapUnaryMap(op) && needsNoEpilogue(reader, true);
      // Of the tiled kernels, only an attention evaluates maps as it reads.
      const bool hasWeights =
          op.is<Conv>() || (op.is<Matmul>() && analysis::decodingOf(op.operands[1]));
      return !isScaled || !hasWeights;
    });
  }

  Dataflow flow_;
};

/// A sibling that has no bias gets what leaves every number as it is, a negative zero too.
Array joinedBiases(const Family& family) {
  const DType element = family.front().result->tensorType().element;
  const Number nothing = Number::ofReal(element, -0.0);
  std::vector<Number> values;
  for (const Sibling& sibling : family) {
    for (int64_t k = 0; k < sibling.columns(); ++k)
      values.push_back(sibling.bias ? sibling.bias->at(k) : nothing);
  }
  return Array::ofNumbers(element, {std::ssize(values)}, values);
}

class Merger {
 public:
  explicit Merger(const Function& function) {
    forEachRegion(function, [&](const Region& region) {
      for (Family& family : FamilyFinder(region).run())
        families_.emplace(family.front().matmul, std::move(family));
    });
  }

  bool hasWork() const { return !families_.empty(); }

  /// A matmul whose sum with a bias is replaced is copied as it was, and then dropped as unused.
  Value operator()(Rewriter& rewriter, const Operation& op) {
    if (const auto family = families_.find(&op); family != families_.end())
      merge(rewriter, family->second);
    const auto part = parts_.find(&op);
    return part != parts_.end() ? part->second : nullptr;
  }

 private:
  void merge(Rewriter& rewriter, const Family& family) {
    Builder& builder = rewriter.builder();
    std::vector<Value> sources;
    std::vector<JoinedWeights::Run> runs;
    for (const Sibling& sibling : family) {
      runs.push_back({std::ssize(sources), 0, sibling.columns()});
      sources.push_back(sibling.matmul->operands[1]);
    }
    const Operation& first = *family.front().matmul;
    const Value weights = JoinedWeights(sources, runs).addTo(builder);
    Tensor whole = builder.tensor(rewriter.copy(first, {rewriter[first.operands[0]], weights}, {}));
    const auto hasBias = [](const Sibling& sibling) { return sibling.bias.has_value(); };
    if (std::ranges::any_of(family, hasBias))
      whole = whole + builder.constant(joinedBiases(family));

    int64_t start = 0;
    for (const Sibling& sibling : family) {
      Shape shape = whole.shape();
      shape.back() = sibling.columns();
      builder.setOrigin(sibling.matmul->origin);
      parts_[sibling.result] = view(whole, shape, [&](Point point) {
                                 point.back() = point.back() + start;
                                 return point;
                               }).value();
      start += sibling.columns();
    }
  }

  /// By the first matmul.
  std::unordered_map<Value, Family> families_;
  /// What stands for each sibling's result.
  std::unordered_map<Value, Value> parts_;
};

}  // namespace

Pass mergeSiblingProducts() {
  return {"MergeSiblingProducts", [](const Module& module, const PassContext&) {
            const Merger merger(*module.main);
            return merger.hasWork() ? module.withMain(rewrite(*module.main, merger)) : module;
          }};
}

}  // namespace onnx2so::transform
