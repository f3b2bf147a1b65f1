#include "optimizer/analysis/gated_matmuls.h"

#include <algorithm>
#include <map>
#include <set>

#include "optimizer/analysis/dataflow.h"
#include "optimizer/analysis/decoding.h"

namespace onnx2so::analysis {
namespace {

using namespace ir;

/// How many elementwise maps are followed from a matmul.
constexpr size_t kMaxFollowed = 16;

/// Whether `subscripts` are `point` in one of the consecutive parts that a split makes.
bool isInPart(Point subscripts, const Point& point, Gates gates) {
  const std::optional<int64_t> shift = (subscripts.back() - point.back()).constant();
  subscripts.back() = point.back();
  return subscripts == point && shift && *shift >= 0 && *shift < gates.count * gates.width &&
         *shift % gates.width == 0;
}

class Finder {
 public:
  Finder(const Region& region, bool takesDecoded)
      : flow_(region), takesDecoded_(takesDecoded), taken_(flow_.nodes().size()) {}

  std::vector<GatedMatmul> run() {
    const int count = static_cast<int>(flow_.nodes().size());
    // Of two matmuls that are added before a split, the later one gets the epilogue.
    for (int node = count; node-- > 0;) {
      if (isCandidate(node)) findSplit(node);
    }
    for (int node = 0; node < count; ++node) {
      if (isCandidate(node) && !taken_[node]) joinSiblings(node);
    }
    std::erase_if(found_, [](const GatedMatmul& gated) { return gated.gates.count < 2; });
    return std::move(found_);
  }

 private:
  const Dataflow::Node& at(int node) const { return flow_.nodes()[node]; }
  const Shape& shapeOf(int node) const { return at(node).op->tensorType().shape; }

  bool isCandidate(int node) const {
    const Operation& op = *at(node).op;
    return op.is<Matmul>() && (takesDecoded_ || op.operands[1]->is<Constant>()) &&
           columnsOf(op.operands[1]);
  }

  /// Whether each load that `node` makes of one of `sources` has subscripts that `fit`.
  bool reads(int node, const std::set<int>& sources, const auto& fit) const {
    const Definition& definition = at(node).definition;
    return !definition.combiner && std::ranges::all_of(loadsOf(definition.body), [&](Scalar load) {
      const std::optional<int> source = flow_.nodeOf(definition.inputs[load.operand()]);
      return !source || !sources.contains(*source) || fit(load.subscripts());
    });
  }

  /// `sources` all have one shape.
  bool isElementwise(int node, const std::set<int>& sources) const {
    const Point axes = axesOf(shapeOf(node));
    return at(node).op->is<Map>() && shapeOf(node) == shapeOf(*sources.begin()) &&
           reads(node, sources, [&](const Point& subscripts) { return subscripts == axes; });
  }

  /// A part that is only moved on, as an attention's queries are, is no gate.
  bool readsGates(int node, const std::set<int>& whole, Gates gates) const {
    const Point axes = axesOf(shapeOf(node));
    const auto fits = [&](const Point& subscripts) { return isInPart(subscripts, axes, gates); };
    const auto computes = [&](int reader) { return isElementwise(reader, {node}); };
    return reads(node, whole, fits) &&
           (!at(node).definition.isView() ||
            (!at(node).escapes && std::ranges::all_of(at(node).readers, computes)));
  }

  void findSplit(int matmul) {
    GatedMatmul gated{.gates = {}, .matmuls = {at(matmul).op}};
    std::set<int> whole{matmul}, waiting{matmul};
    std::vector<int> visited;
    while (!waiting.empty()) {
      const int node = visited.emplace_back(waiting.extract(waiting.begin()).value());
      if (taken_[node] || whole.size() > kMaxFollowed) return;
      if (node == matmul || isElementwise(node, whole)) {
        if (at(node).escapes) return;
        if (node != matmul) gated.beforeSplit.push_back(at(node).op);
        whole.insert(node);
        waiting.insert(at(node).readers.begin(), at(node).readers.end());
        continue;
      }
      const std::optional<Gates> gates = Gates::between(shapeOf(matmul), shapeOf(node));
      if (!gates || !readsGates(node, whole, *gates)) return;
      if (!gated.partReaders.empty() && *gates != gated.gates) return;
      gated.gates = *gates;
      gated.partReaders.push_back(at(node).op);
    }
    if (gated.partReaders.empty()) return;
    for (const int node : visited) taken_[node] = true;
    found_.push_back(std::move(gated));
  }

  /// `matmul` and the maps that are computed from it element by element.
  std::set<int> followersOf(int matmul) const {
    std::set<int> followers{matmul};
    for (auto node = followers.begin(); node != followers.end(); ++node) {
      for (const int reader : at(*node).readers) {
        if (followers.size() <= kMaxFollowed && isElementwise(reader, followers))
          followers.insert(reader);
      }
    }
    return followers;
  }

  static bool admits(const GatedMatmul& gated, const Operation& matmul) {
    const Operation& first = *gated.matmuls.front();
    return gated.gates.count < Gates::kMaxCount && first.operands[0] == matmul.operands[0] &&
           first.attributes == matmul.attributes &&
           first.operands[1]->type == matmul.operands[1]->type &&
           canJoinColumns(first.operands[1], matmul.operands[1]);
  }

  /// Adds `matmul` to the siblings whose followers its own meet, or has it wait for later ones.
  void joinSiblings(int matmul) {
    const std::set<int> followers = followersOf(matmul);
    const Value op = at(matmul).op;
    size_t chosen = found_.size();
    for (const int node : followers) {
      for (const size_t gated : reachedBy_[node]) {
        if (admits(found_[gated], *op)) chosen = std::min(chosen, gated);
      }
    }
    if (chosen == found_.size()) found_.push_back({{0, shapeOf(matmul).back().value()}, {}});
    found_[chosen].matmuls.push_back(op);
    ++found_[chosen].gates.count;
    for (const int node : followers) reachedBy_[node].push_back(chosen);
  }

  Dataflow flow_;
  bool takesDecoded_;
  std::vector<GatedMatmul> found_;
  /// By node: whether it belongs to a matmul that is split.
  std::vector<bool> taken_;
  /// By node: the sets of siblings that it follows from.
  std::map<int, std::vector<size_t>> reachedBy_;
};

}  // namespace

std::vector<GatedMatmul> findGatedMatmuls(const Region& region, bool takesDecoded) {
  return Finder(region, takesDecoded).run();
}

}  // namespace onnx2so::analysis
