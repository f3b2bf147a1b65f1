#include "provider/partition.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <set>

namespace onnx2so::provider {
namespace {

class Partitioner {
 public:
  Partitioner(const ort::Graph* graph, const Nodes& candidates, const Judge& judge,
              const OnLeftOut& onLeftOut)
      : graph_(graph),
        claimed_(candidates.begin(), candidates.end()),
        judge_(judge),
        onLeftOut_(onLeftOut) {}

  std::vector<Nodes> run() {
    while (true) {
      std::vector<Nodes> groups = stages();
      const auto stands = [&](const Nodes& group) {
        return taken_.contains(group) || check(group);
      };
      if (std::ranges::all_of(groups, stands)) return groups;
    }
  }

 private:
  /// Stages alternate between our nodes and others', and each node is in the first that it can be.
  std::vector<Nodes> stages() const {
    std::map<const ort::ValueInfo*, int> stageOf;
    std::map<int, Nodes> ours;
    for (const ort::Node* node : ort::kGraphNodes(graph_)) {
      int stage = 0;
      for (const ort::ValueInfo* value : readsOf(node)) stage = std::max(stage, stageOf[value]);
      if ((stage % 2 == 1) != claimed_.contains(node)) ++stage;
      for (const ort::ValueInfo* value : writesOf(node)) stageOf[value] = stage;
      if (claimed_.contains(node)) ours[stage].push_back(node);
    }
    const auto groups = std::views::values(ours);
    return {groups.begin(), groups.end()};
  }

  void leaveOut(const ort::Node* node, const std::string& reason) {
    if (claimed_.erase(node) > 0) onLeftOut_(node, reason);
  }

  std::optional<std::string> refusalOf(Nodes nodes) const {
    Subgraph subgraph = Subgraph::of(graph_, std::move(nodes));
    if (subgraph.outputs.empty()) subgraph.outputs = writesOf(subgraph.nodes.back());
    return judge_(subgraph);
  }

  /// Either takes `group`, or leaves out some of its nodes.
  bool check(const Nodes& group) {
    if (!hasPlainPorts(group)) return false;
    std::optional<std::string> reason = refusalOf(group);
    if (!reason) return taken_.insert(group).second;

    // The last node of the shortest refused prefix is at fault.
    ptrdiff_t good = 0, bad = std::ssize(group);
    while (bad - good > 1) {
      const ptrdiff_t middle = (good + bad) / 2;
      const auto refusal = refusalOf({group.begin(), group.begin() + middle});
      (refusal ? bad : good) = middle;
      if (refusal) reason = refusal;
    }
    const ort::Node* culprit = group[good];
    leaveOut(culprit, *reason);
    if (!refusalOf({culprit})) return false;
    // Its like in each layer of the model is found without a search.
    for (const ort::Node* node : group | std::views::drop(bad)) {
      if (std::strcmp(ort::kOperatorType(node), ort::kOperatorType(culprit)) != 0) continue;
      if (const auto refusal = refusalOf({node})) leaveOut(node, *refusal);
    }
    return false;
  }

  bool hasPlainPorts(const Nodes& group) {
    const Subgraph subgraph = Subgraph::of(graph_, group);
    std::set<const ort::ValueInfo*> others(subgraph.inputs.begin(), subgraph.inputs.end());
    others.insert(subgraph.outputs.begin(), subgraph.outputs.end());
    std::erase_if(others, isPlainTensor);
    const auto isOther = [&](const ort::ValueInfo* value) { return others.contains(value); };
    for (const ort::Node* node : group) {
      if (std::ranges::any_of(readsOf(node), isOther) ||
          std::ranges::any_of(writesOf(node), isOther))
        leaveOut(node, "only tensors of numbers can pass between onnxruntime and a library");
    }
    return others.empty();
  }

  const ort::Graph* graph_;
  std::set<const ort::Node*> claimed_;
  std::set<Nodes> taken_;
  const Judge& judge_;
  const OnLeftOut& onLeftOut_;
};

}  // namespace

std::vector<Nodes> partition(const ort::Graph* graph, const Nodes& candidates, const Judge& judge,
                             const OnLeftOut& onLeftOut) {
  return Partitioner(graph, candidates, judge, onLeftOut).run();
}

}  // namespace onnx2so::provider
