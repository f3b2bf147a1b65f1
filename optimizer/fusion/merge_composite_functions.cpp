#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/rewrite/regions.h"
#include "optimizer/analysis/dependencies.h"
#include "optimizer/fusion/outline.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// An acyclic graph whose edges can be contracted as long as it stays so. It keeps its nodes ranked
/// in a topological order, so a search for a cycle sees only those between the ends of an edge.
class Contraction {
 public:
  /// Each node's predecessors have lower numbers.
  explicit Contraction(const std::vector<std::vector<int>>& predecessors)
      : nodes_(predecessors.size()) {
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      nodes_[node].leader = nodes_[node].rank = node;
      for (const int earlier : predecessors[node]) link(earlier, node);
    }
  }

  /// The node that stands for all that have been merged with `node`.
  int leaderOf(int node) {
    while (nodes_[node].leader != node) {
      node = nodes_[node].leader = nodes_[nodes_[node].leader].leader;
    }
    return node;
  }

  /// Merges the ends of an edge, unless they are one already or a longer path joins them too.
  bool merge(int from, int to) {
    from = leaderOf(from);
    to = leaderOf(to);
    if (from == to) return false;
    const std::set<int> ancestors = between(to, from, &Node::in);
    if (std::ranges::any_of(ancestors, [&](int node) { return nodes_[node].in.contains(from); })) {
      return false;
    }
    rerank(ancestors, from, to, between(from, to, &Node::out));
    const auto edgesOf = [&](int node) { return nodes_[node].in.size() + nodes_[node].out.size(); };
    if (edgesOf(from) < edgesOf(to)) std::swap(from, to);
    absorb(from, to);
    return true;
  }

 private:
  struct Node {
    int leader, rank;
    std::set<int> in, out;
  };

  void link(int from, int to) {
    if (from == to) return;
    nodes_[from].out.insert(to);
    nodes_[to].in.insert(from);
  }

  /// What `edges` lead to from `start`, among the nodes that rank between it and `limit`.
  std::set<int> between(int start, int limit, std::set<int> Node::* edges) const {
    const auto [low, high] = std::minmax(nodes_[start].rank, nodes_[limit].rank);
    std::set<int> found;
    for (std::vector<int> waiting{start}; !waiting.empty();) {
      const Node& node = nodes_[waiting.back()];
      waiting.pop_back();
      for (const int next : node.*edges) {
        const int rank = nodes_[next].rank;
        if (low < rank && rank < high && found.insert(next).second) waiting.push_back(next);
      }
    }
    return found;
  }

  /// Shares out their ranks anew, so that the ends of the edge have one between the two sets.
  void rerank(const std::set<int>& before, int from, int to, const std::set<int>& after) {
    std::vector<int> ranks{nodes_[from].rank, nodes_[to].rank}, order;
    for (const std::set<int>* part : {&before, &after}) {
      const auto first = order.insert(order.end(), part->begin(), part->end());
      std::ranges::sort(first, order.end(), {}, [&](int node) { return nodes_[node].rank; });
    }
    for (const int node : order) ranks.push_back(nodes_[node].rank);
    std::ranges::sort(ranks);
    order.insert(order.begin() + std::ssize(before), {from, to});
    for (size_t k = 0; k < order.size(); ++k) nodes_[order[k]].rank = ranks[k];
  }

  void absorb(int kept, int gone) {
    nodes_[gone].leader = kept;
    for (const int node : std::exchange(nodes_[gone].in, {})) {
      nodes_[node].out.erase(gone);
      link(node, kept);
    }
    for (const int node : std::exchange(nodes_[gone].out, {})) {
      nodes_[node].in.erase(gone);
      link(kept, node);
    }
  }

  std::vector<Node> nodes_;
};

/// Empty unless `op` calls a composite.
std::string backendFor(const Operation& op) {
  const auto* call = op.as<Call>();
  return call != nullptr ? backendOf(call->callee->composite) : "";
}

void findRegions(const Region& region, std::vector<Group>& groups) {
  std::vector<std::string> backends;
  for (const auto& op : region.operations) backends.push_back(backendFor(*op));
  const std::vector<std::vector<int>> dependencies = analysis::dependenciesOf(region);
  Contraction graph(dependencies);
  // A path that was in the way may lie inside a region once that has grown.
  for (bool changed = true; std::exchange(changed, false);) {
    for (int node = 0; node < std::ssize(backends); ++node) {
      if (backends[node].empty()) continue;
      for (const int earlier : dependencies[node]) {
        if (backends[earlier] == backends[node]) changed |= graph.merge(earlier, node);
      }
    }
  }
  std::map<int, size_t> groupOfLeader;
  for (int node = 0; node < std::ssize(backends); ++node) {
    if (backends[node].empty()) continue;
    const auto [entry, isNew] = groupOfLeader.emplace(graph.leaderOf(node), groups.size());
    if (isNew) groups.emplace_back();
    groups[entry->second].operations.push_back(region.operations[node].get());
  }
}

}  // namespace

Pass mergeCompositeFunctions() {
  return {"MergeCompositeFunctions", [](const Module& module, const PassContext&) {
            std::vector<Group> groups;
            forEachRegion(*module.main, [&](const Region& region) { findRegions(region, groups); });
            std::map<std::string, int> counts;
            const auto label = [&](size_t group, Function& function) {
              const Operation& first = *groups[group].operations.front();
              function.backend = backendFor(first);
              function.onGpu = first.as<Call>()->callee->onGpu;
              function.name = function.backend + "_" + std::to_string(counts[function.backend]++);
            };
            return module.withMain(outline(*module.main, groups, label));
          }};
}

}  // namespace onnx2so::transform
