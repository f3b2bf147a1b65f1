#include <algorithm>
#include <unordered_map>

#include "ir/definition.h"
#include "ir/expr/substitution.h"
#include "ir/rewrite/regions.h"
#include "ir/rewrite/rewriter.h"
#include "ir/tensor_ops.h"
#include "optimizer/analysis/gated_matmuls.h"
#include "optimizer/passes.h"
#include "optimizer/transform/joined_weights.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::GatedMatmul;

/// `sources` are one matrix that has the gates side by side, or a matrix for each gate.
JoinedWeights interleaved(const std::vector<Value>& sources, Gates gates) {
  const int64_t columns = gates.count * gates.width, each = columns / std::ssize(sources);
  std::vector<JoinedWeights::Run> runs;
  for (int64_t start = 0; start < gates.width; start += Target::kPanelWidth) {
    const int64_t length = std::min(gates.width - start, Target::kPanelWidth);
    for (int64_t column = start; column < columns; column += gates.width)
      runs.push_back({column / each, column % each, length});
  }
  return {sources, runs};
}

class Interleaver {
 public:
  Interleaver(const Function& function, bool takesDecoded) {
    forEachRegion(function, [&](const Region& region) { add(region, takesDecoded); });
  }

  bool hasWork() const { return !gated_.empty(); }

  /// What stood before a split is also copied as it was, and then dropped as unused.
  Value operator()(Rewriter& rewriter, const Operation& op) {
    const auto found = gatedOf_.find(&op);
    if (found == gatedOf_.end()) return nullptr;
    const GatedMatmul& gated = gated_[found->second];
    if (&op == gated.matmuls.front()) multiply(rewriter, gated);
    if (op.is<Matmul>()) return gated.matmuls.size() > 1 ? parts_.at(&op)[0].value() : nullptr;
    if (op.tensorType().shape.back() == gated.gates.width) {
      return computePart(rewriter, op, gated.gates, 0).value();
    }
    std::vector<Tensor> parts;
    for (int64_t gate = 0; gate < gated.gates.count; ++gate) {
      parts.push_back(computePart(rewriter, op, gated.gates, gate));
    }
    parts_.emplace(&op, std::move(parts));
    return nullptr;
  }

 private:
  void add(const Region& region, bool takesDecoded) {
    for (GatedMatmul& gated : analysis::findGatedMatmuls(region, takesDecoded)) {
      for (const auto* list : {&gated.matmuls, &gated.beforeSplit, &gated.partReaders}) {
        for (const Value op : *list) gatedOf_.emplace(op, gated_.size());
      }
      gated_.push_back(std::move(gated));
    }
  }

  /// The iterations of an unrolled loop share their weights, and go on doing so.
  const JoinedWeights& weightsOf(const GatedMatmul& gated) {
    std::vector<Value> sources;
    for (const Value matmul : gated.matmuls) sources.push_back(matmul->operands[1]);
    for (const auto& [from, gates, weights] : made_) {
      if (from == sources && gates == gated.gates) return weights;
    }
    made_.push_back({sources, gated.gates, interleaved(sources, gated.gates)});
    return made_.back().weights;
  }

  void multiply(Rewriter& rewriter, const GatedMatmul& gated) {
    const Operation& first = *gated.matmuls.front();
    const Value weights = weightsOf(gated).addTo(rewriter.builder());
    const Tensor whole =
        rewriter.builder().tensor(rewriter.copy(first, {rewriter[first.operands[0]], weights}, {}));
    Shape shape = whole.shape();
    shape.back() = gated.gates.width;
    for (int64_t gate = 0; gate < gated.gates.count; ++gate) {
      const Value matmul = gated.matmuls[gate % gated.matmuls.size()];
      rewriter.builder().setOrigin(matmul->origin);
      parts_[matmul].push_back(
          view(whole, shape, [&](const Point& out) { return gated.gates.pointOf(gate, out); }));
    }
  }

  /// The columns of `op` from those of `gate` on, computed from the parts of what it reads.
  Tensor computePart(Rewriter& rewriter, const Operation& op, Gates gates, int64_t gate) const {
    const Definition definition = definitionOf(op).value();
    Shape shape = op.tensorType().shape;
    shape.back() = gates.width;
    return rewriter.builder().map(shape, [&](const Point& out) {
      Point point = out;
      point.back() = out.back() + gate * gates.width;
      const auto read = [&](Scalar load, Point subscripts) {
        const Value input = definition.inputs[load.operand()];
        const auto parts = parts_.find(input);
        if (parts == parts_.end() || gatedOf_.at(input) != gatedOf_.at(&op)) {
          return rewriter.tensor(input)(std::move(subscripts));
        }
        return parts->second.at((subscripts.back() - out.back()).value() / gates.width)(out);
      };
      return Substitution().setAxes(point).setLoads(read)(definition.body);
    });
  }

  struct Weights {
    std::vector<Value> from;
    Gates gates;
    JoinedWeights weights;
  };

  std::vector<GatedMatmul> gated_;
  std::unordered_map<Value, size_t> gatedOf_;
  /// The gates that stand for a matmul, or for a map before a split.
  std::unordered_map<Value, std::vector<Tensor>> parts_;
  std::vector<Weights> made_;
};

}  // namespace

Pass interleaveGates() {
  return {"InterleaveGates", [](const Module& module, const PassContext& context) {
            const Interleaver interleaver(*module.main, !context.target.gpus.empty());
            if (!interleaver.hasWork()) return module;
            return module.withMain(rewrite(*module.main, interleaver));
          }};
}

}  // namespace onnx2so::transform
