// Decides which operations share a kernel, from how each reads its inputs.
//
// 1. Each tiled anchor takes, as its epilogue, the maps that follow it in storage order.
//
//        view -> matmul -+-> sigmoid -+-> mul
//                        +------------+
//
// 2. Going backwards, an operation joins the group that holds all of its readers, unless it would
//    be computed much more often there. A reduction joins if it is needed once per row.
//
//        x -+-> max -+-> sub -> exp -+-> sum -+-> div
//           +--------+               +--------+
//
// In both, a group's last operation post-dominates the rest, so diamonds fuse and no cycle can
// arise. Views cost nothing and are copied into every group that reads them. So are a map that
// widens 16-bit floats, and one that decodes constants, which a contraction evaluates as it packs
// each panel of its weights.
//
// Before all that, each attention ("optimizer/fusion/attention.h") becomes one tiled anchor. It
// copies its operands before it multiplies them, and evaluates cheap elementwise maps on the way.
// So do the three steps of Winograd's method, where "optimizer/fusion/winograd.h" says so. On a
// GPU, where a launch costs more than arithmetic, it evaluates any maps of its queries, and the
// cheapest maps are computed however often they are read.
//
// The reductions that decide on the fallback of a map in blocks (see ir::Fallback), or compute it,
// join that map, so that they are computed only on demand.
//
// On a CPU, what would have to gather its lanes is stored rather than computed again and again; see
// "optimizer/fusion/access_costs.h".
//
// A map that widens bytes goes with its reader if it can, so that it is the bytes that are stored.
//
// The epilogue of a matmul of gates ("ir/kernel/gates.h") may have several results, as an LSTM
// cell has. It ends before anything else reads one of them, so no cycle can arise there either.

#include "optimizer/fusion/partition.h"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "ir/expr/substitution.h"
#include "ir/kernel/anchor.h"
#include "ir/kernel/gates.h"
#include "ir/serial/program.h"
#include "optimizer/analysis/dataflow.h"
#include "optimizer/fusion/access_costs.h"
#include "optimizer/fusion/attention.h"
#include "optimizer/fusion/cheap_maps.h"
#include "optimizer/fusion/winograd.h"

namespace onnx2so::transform {
namespace {

using namespace ir;
using analysis::Dataflow;

/// These bound the size of a kernel's code, and the depth of its expressions.
constexpr size_t kMaxMembers = 96;
constexpr size_t kMaxAccesses = 16;
/// A row is in cache, so each of a few passes over it may compute its elements again.
constexpr int kMaxPassesOverRow = 4;

/// One place where a group reads a tensor.
struct Access {
  /// In the axes of the group's result and of its reductions.
  Point subscripts;
  /// How often it is evaluated, at nominal sizes.
  double count;
  /// Where in the result's storage the element being computed lies, outside any reduction.
  std::optional<Index> position;
  /// Numbers the side of a guard that it is on, from 1. Two sides share no values.
  int side = 0;
  bool insideTiles = false;
  /// Whether it is made for the weights of a contraction.
  bool forWeights = false;
  /// Whether it is made for the queries of an attention.
  bool forQueries = false;

  bool guarded() const { return side != 0; }
  bool readsData() const { return std::ranges::any_of(subscripts, &Index::readsData); }
};

struct Draft {
  /// Nodes; the greatest is the root.
  std::set<int> members{};
  bool tiled = false;
  /// The first matmul of an attention.
  std::optional<int> scores{};
  bool hasWindow = false;
  /// The axes of the result that tell its rows apart, once something is computed per row.
  std::optional<std::set<int>> row{};
  int nextAxis = 0;
};

double countOf(std::span<const Index> shape) {
  double count = 1;
  for (const Index extent : shape) count *= static_cast<double>(nominal(extent));
  return count;
}

/// The loads in `body` that some guard may skip.
std::vector<Scalar> guardedLoads(Scalar body) {
  std::vector<Scalar> loads;
  forEachPart(body, [&](Scalar part) {
    if (part.kind() != Scalar::Kind::Guard) return;
    for (const Scalar side : part.arguments().subspan(1)) {
      std::ranges::copy(loadsOf(side), std::back_inserter(loads));
    }
  });
  return loads;
}

/// Such a view is there to be stored, for a kernel that reads each element many times.
bool onlyChangesLayout(const TensorType& type, const Definition& view) {
  const TensorType& source = view.inputs[view.body.operand()]->tensorType();
  return source.shape == type.shape && source.layout != type.layout &&
         view.body.subscripts() == axesOf(type.shape);
}

/// `op` with what it needs to be copied into a function: a `get_item` brings its `split`.
void appendOperation(std::vector<Value>& operations, Value op) {
  if (op->is<GetItem>() && std::ranges::find(operations, op->operands[0]) == operations.end()) {
    operations.push_back(op->operands[0]);
  }
  operations.push_back(op);
}

class Partitioner {
 public:
  Partitioner(const Region& region, const std::unordered_set<Value>& leftOut, const Target& target)
      : flow_(region, leftOut),
        target_(target),
        forGpu_(!target.gpus.empty()),
        claimedBy_(nodes().size(), kNobody),
        perRow_(nodes().size()) {}

  std::vector<Group> run(std::vector<Remark>& remarks) {
    const int count = static_cast<int>(nodes().size());
    for (const Dataflow::Node& node : nodes()) anchors_.push_back(anchorOf(*node.op));
    for (int node = 0; node < count; ++node) perRow_[node] = isPerRow(node);
    for (int node = 0; node < count; ++node) {
      if (const Decision<std::set<int>> attention = attentionFrom(flow_, node)) {
        claimChain({.members = *attention, .tiled = true, .scores = node});
      } else {
        remarks.push_back({nodes()[node].op->origin, attention.reason()});
      }
      claimChain({.members = winogradConvFrom(flow_, node, target_), .tiled = true});
    }
    for (const int node : claimingOrder()) {
      const bool endsChain =
          claimedBy_[node] != kNobody && *drafts_[claimedBy_[node]].members.rbegin() == node;
      if (!isTiled(anchors_[node]) || servesFallback(flow_, node)) continue;
      if (endsChain) {
        claim(claimedBy_[node], plainEpilogueOf(node));
      } else if (claimedBy_[node] == kNobody) {
        claimEpilogue(node);
      }
    }
    for (int node = count; node-- > 0;) place(node);
    std::vector<Group> groups;
    for (int draft = 0; draft < std::ssize(drafts_); ++draft) groups.push_back(finish(draft));
    return groups;
  }

 private:
  static constexpr int kNobody = -1;

  const std::vector<Dataflow::Node>& nodes() const { return flow_.nodes(); }
  const TensorType& typeOf(int node) const { return nodes()[node].op->tensorType(); }

  /// Where two anchors meet, as in a residual block, the later one gets the sum. On a GPU it is the
  /// one after the longer chain of anchors, so that a shortcut's convolution can run beside that
  /// chain. Matmuls still go first there, since one that has gates must get them.
  std::vector<int> claimingOrder() const {
    std::vector<int> order(nodes().size()), depths(nodes().size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (!forGpu_) return order;
    for (size_t node = 0; node < depths.size(); ++node) {
      depths[node] += isTiled(anchors_[node]) ? 1 : 0;
      for (const int reader : nodes()[node].readers)
        depths[reader] = std::max(depths[reader], depths[node]);
    }
    std::ranges::stable_sort(order, std::greater(), [&](int node) {
      return nodes()[node].op->is<Matmul>() ? INT_MAX : depths[node];
    });
    return order;
  }

  /// Whether it is a row's reduction, or is computed from one element by element, as a mean is.
  bool isPerRow(int node) const {
    const Anchor anchor = anchors_[node];
    if (anchor != Anchor::None) return anchor == Anchor::Row;
    return std::ranges::any_of(nodes()[node].definition.inputs, [&](Value input) {
      const std::optional<int> source = flow_.nodeOf(input);
      return source && perRow_[*source] &&
             typeOf(*source).elementCount() == typeOf(node).elementCount();
    });
  }

  bool continuesEpilogue(int node, const std::set<int>& epilogue) const {
    const auto& [op, definition, readers, escapes] = nodes()[node];
    if (!op->is<Map>() || claimedBy_[node] != kNobody) return false;
    return std::ranges::all_of(loadsOf(definition.body), [&](Scalar load) {
      const std::optional<int> source = flow_.nodeOf(definition.inputs[load.operand()]);
      return !source || !epilogue.contains(*source) ||
             analysis::readsInOrder(typeOf(node), typeOf(*source), load.subscripts());
    });
  }

  bool belongsToReader(int node) const {
    const auto& [op, definition, readers, escapes] = nodes()[node];
    if (escapes || readers.size() != 1 || !widensBytes(*op)) return false;
    const Anchor anchor = anchors_[readers[0]];
    return !isTiled(anchor) || anchor == Anchor::Window;
  }

  /// Takes readers in order, and keeps them up to the last that post-dominates the anchor.
  std::set<int> plainEpilogueOf(int anchor) const {
    std::set<int> taken, kept, waiting{anchor};
    while (!waiting.empty() && taken.size() < kMaxMembers) {
      const int node = waiting.extract(waiting.begin()).value();
      if (node != anchor && !continuesEpilogue(node, taken)) break;
      taken.insert(node);
      if (waiting.empty() && !belongsToReader(node)) kept = taken;
      if (nodes()[node].escapes) break;
      waiting.insert(nodes()[node].readers.begin(), nodes()[node].readers.end());
    }
    return kept;
  }

  /// Takes readers in order while they are elementwise on the gates, if the anchor is read only so.
  std::optional<std::set<int>> gatedEpilogueOf(int anchor) const {
    const auto& [op, definition, readers, escapes] = nodes()[anchor];
    if (!op->is<Matmul>() || escapes || readers.empty()) return std::nullopt;
    const Shape& shape = typeOf(readers.front()).shape;
    const std::optional<Gates> gates = Gates::between(typeOf(anchor).shape, shape);
    if (!gates) return std::nullopt;

    std::set<int> taken, waiting(readers.begin(), readers.end());
    const auto continues = [&](int node) {
      const Definition& reader = nodes()[node].definition;
      const auto readsGates = [&](Scalar load) {
        return reader.inputs[load.operand()] != nodes()[anchor].op ||
               gates->gateAt(load.subscripts(), axesOf(shape));
      };
      return typeOf(node).shape == shape && typeOf(node).layout.isRowMajor() &&
             continuesEpilogue(node, taken) &&
             std::ranges::all_of(loadsOf(reader.body), readsGates);
    };
    for (int end = INT_MAX; !waiting.empty() && taken.size() < kMaxMembers;) {
      const int node = waiting.extract(waiting.begin()).value();
      if (node >= end || !continues(node)) break;
      taken.insert(node);
      end = std::min(end, nodes()[node].escapes.value_or(end));
      waiting.insert(nodes()[node].readers.begin(), nodes()[node].readers.end());
    }
    if (!taken.contains(readers.back())) return std::nullopt;
    taken.insert(anchor);
    return taken;
  }

  void claim(int draft, const std::set<int>& members) {
    for (const int node : members) claimedBy_[node] = draft;
    drafts_[draft].members.insert(members.begin(), members.end());
  }

  void claimChain(const Draft& chain) {
    const auto isTaken = [&](int node) { return claimedBy_[node] != kNobody; };
    if (chain.members.empty() || std::ranges::any_of(chain.members, isTaken)) return;
    drafts_.push_back(chain);
    claim(static_cast<int>(drafts_.size()) - 1, chain.members);
  }

  void claimEpilogue(int anchor) {
    const std::optional<std::set<int>> gated = gatedEpilogueOf(anchor);
    drafts_.push_back({.tiled = true, .hasWindow = anchors_[anchor] == Anchor::Window});
    claim(static_cast<int>(drafts_.size()) - 1, gated ? *gated : plainEpilogueOf(anchor));
  }

  void place(int node) {
    const std::map<int, std::vector<Access>> readBy = accesses_[nodes()[node].op];
    const bool isFree = claimedBy_[node] == kNobody && !nodes()[node].escapes && !readBy.empty() &&
                        (readBy.size() == 1 || nodes()[node].definition.isView() ||
                         widensHalves(*nodes()[node].op) || decodesConstants(*nodes()[node].op) ||
                         repeatsFreely(node));
    const auto admitted = [&](const auto& entry) {
      return admits(drafts_[entry.first], node, entry.second);
    };
    if (isFree && std::ranges::all_of(readBy, admitted)) {
      for (const auto& [draft, accesses] : readBy) join(draft, node, accesses);
      return;
    }
    if (claimedBy_[node] == kNobody) {
      claimedBy_[node] = static_cast<int>(drafts_.size());
      drafts_.emplace_back();
    }
    const TensorType& type = typeOf(node);
    Draft& draft = drafts_[claimedBy_[node]];
    draft.nextAxis = std::max(draft.nextAxis, type.rank());
    draft.members.insert(node);
    const Point axes = axesOf(type.shape);
    join(claimedBy_[node], node, {{axes, countOf(type.shape), type.offsetOf(axes)}});
  }

  /// The row that `node` would be computed once for, if it is read in that way.
  std::optional<std::set<int>> rowOf(const Draft& draft, int node,
                                     const std::vector<Access>& accesses) const {
    if (!perRow_[node] || draft.tiled) return std::nullopt;
    const int rank = typeOf(*draft.members.rbegin()).rank();
    const Point& subscripts = accesses.front().subscripts;
    const auto isAlike = [&](const Access& a) {
      return !a.guarded() && a.subscripts == subscripts;
    };
    if (!std::ranges::all_of(accesses, isAlike)) return std::nullopt;
    std::set<int> row;
    for (const Index subscript : subscripts) {
      if (subscript.isConstant()) continue;
      const Atom* axis = subscript.atom();
      if (axis == nullptr || axis->kind != Atom::Kind::Axis || axis->id >= rank)
        return std::nullopt;
      row.insert(axis->id);
    }
    return !draft.row || draft.row == row ? std::optional(row) : std::nullopt;
  }

  /// What reads a row's reduction stays where that reduction can join it.
  bool readsRow(int node) const {
    return std::ranges::any_of(nodes()[node].definition.inputs, [&](Value input) {
      const std::optional<int> source = flow_.nodeOf(input);
      return source && perRow_[*source];
    });
  }

  bool repeatsFreely(int node) const {
    const Operation& op = *nodes()[node].op;
    return forGpu_ && (isCheapUnaryMap(op) || expandsCheaply(op)) && !readsRow(node);
  }

  /// Whether a CPU would be slower with `node` inside the group than with a pass over memory.
  bool isBetterStored(const Draft& draft, int node, const std::vector<Access>& accesses) const {
    const auto& [op, definition, readers, escapes] = nodes()[node];
    const TensorType& type = typeOf(node);
    if (anchors_[node] != Anchor::None) return false;
    if (std::ranges::any_of(accesses, &Access::insideTiles)) {
      const auto isConv = [&](int reader) { return nodes()[reader].op->is<Conv>(); };
      return definition.isView() &&
             dividesInInnerLoop(type, definition, std::ranges::any_of(readers, isConv));
    }
    // An interpolation has its channels last, with a copy on either side if need be.
    if (definition.isView() && onlyChangesLayout(type, definition) &&
        std::ranges::any_of(accesses, &Access::readsData))
      return true;
    const auto isOutOfOrder = [&](const Access& access) {
      return access.position != type.offsetOf(access.subscripts);
    };
    if (isInterpolation(definition) && !type.layout.isRowMajor() &&
        std::ranges::any_of(accesses, isOutOfOrder))
      return true;
    // Only a loop in a stencil's own order can peel its borders.
    if (op->is<Map>() && guardedLoads(definition.body).size() > 1 &&
        std::ranges::any_of(accesses, isOutOfOrder))
      return true;
    return draft.row && accesses.size() > 1 &&
           (gathersLanes(type, definition) || dividesForGuard(definition, accesses[0].subscripts));
  }

  bool admits(const Draft& draft, int node, const std::vector<Access>& accesses) const {
    if (servesFallback(flow_, node)) return true;
    if (draft.members.size() >= kMaxMembers || accesses.size() > kMaxAccesses) return false;
    const Definition& definition = nodes()[node].definition;
    if (!forGpu_ && isBetterStored(draft, node, accesses)) return false;
    if (std::ranges::any_of(accesses, &Access::insideTiles)) {
      // A GEMV reads each element once, so the experts of a mixture need not be copied for it.
      if (!forGpu_ && gathersRows(definition) && accesses.size() == 1 &&
          accesses[0].count <= countOf(typeOf(node).shape) && !draft.scores && !draft.hasWindow)
        return true;
      if (!definition.isView() && decodesConstants(*nodes()[node].op)) {
        return std::ranges::all_of(accesses, &Access::forWeights);
      }
      if (draft.scores && isCheapUnaryMap(*nodes()[node].op)) return true;
      if (forGpu_ && anchors_[node] == Anchor::None && !readsRow(node) &&
          std::ranges::all_of(accesses, &Access::forQueries))
        return true;
      if (draft.hasWindow && widensBytes(*nodes()[node].op)) return true;
      return definition.isView() && !onlyChangesLayout(typeOf(node), definition);
    }
    if (widensHalves(*nodes()[node].op) || definition.isView()) return true;
    if (const auto row = rowOf(draft, node, accesses))
      return forGpu_ ||
             !transposesRows(typeOf(node), definition, typeOf(*draft.members.rbegin()), *row);
    if (definition.combiner) return false;
    if ((draft.tiled || std::ranges::any_of(accesses, &Access::guarded)) && readsRow(node))
      return false;
    if (repeatsFreely(node)) return true;
    const double once = countOf(typeOf(node).shape);
    double total = 0;
    for (const Access& access : accesses) {
      if (access.count > once) return false;
      total += access.count;
    }
    return total <= once * (draft.row ? kMaxPassesOverRow : 1);
  }

  /// Adds `node` to a group that reads it through `accesses`, and notes how it reads its inputs.
  void join(int place, int node, const std::vector<Access>& accesses) {
    Draft& draft = drafts_[place];
    const auto& [op, definition, readers, escapes] = nodes()[node];
    const auto row = rowOf(draft, node, accesses);
    if (row && (definition.combiner || accesses.front().count > countOf(typeOf(node).shape))) {
      draft.row = row;
    }
    draft.members.insert(node);
    const Point along = axesOf(definition.extents, draft.nextAxis);
    draft.nextAxis += static_cast<int>(along.size());
    const std::vector<Scalar> guarded = guardedLoads(definition.body);

    for (Access outer : accesses) {
      if (row && draft.row) outer.count = countOf(typeOf(node).shape);
      if (definition.combiner) outer.position.reset();
      outer.count *= countOf(definition.extents);
      outer.insideTiles |= isTiled(anchors_[node]);
      outer.subscripts.insert(outer.subscripts.end(), along.begin(), along.end());
      for (const Scalar load : loadsOf(definition.body)) {
        const Value input = definition.inputs[load.operand()];
        Access inner = outer;
        inner.subscripts = at(load.subscripts(), outer.subscripts);
        inner.forWeights |= anchors_[node] == Anchor::Contraction && load.operand() == 1;
        inner.forQueries |= node == draft.scores && load.operand() == 0;
        if (std::ranges::find(guarded, load) != guarded.end()) inner.side = ++sides_;
        if (op->is<Concat>()) {
          inner.count *= countOf(input->tensorType().shape);
          inner.count /= std::max(countOf(typeOf(node).shape), 1.0);
        }
        record(accesses_[input][place], inner);
      }
    }
  }

  /// Reads at the same subscripts are one value in the kernel.
  static void record(std::vector<Access>& accesses, const Access& access) {
    const auto isSame = [&](const Access& other) {
      return other.subscripts == access.subscripts && other.position == access.position &&
             other.side == access.side && other.insideTiles == access.insideTiles &&
             other.forWeights == access.forWeights && other.forQueries == access.forQueries;
    };
    if (std::ranges::none_of(accesses, isSame)) accesses.push_back(access);
  }

  /// Whether each element of `input` is read only to compute the result's element at its place.
  bool canOverwrite(int place, Value input) {
    const Draft& draft = drafts_[place];
    const TensorType &result = typeOf(*draft.members.rbegin()), &type = input->tensorType();
    if (draft.row || draft.scores || type.element != result.element ||
        type.storedBytes() != result.storedBytes()) {
      return false;
    }
    return std::ranges::all_of(accesses_[input][place], [&](const Access& access) {
      return access.position == type.offsetOf(access.subscripts);
    });
  }

  Group finish(int place) {
    const std::set<int>& members = drafts_[place].members;
    Group group;
    for (const int node : members) {
      appendOperation(group.operations, nodes()[node].op);
      for (const Value input : nodes()[node].definition.inputs) {
        const bool isInner = members.contains(flow_.nodeOf(input).value_or(kNobody));
        if (isInner || std::ranges::count(group.overwritable, input) > 0) continue;
        if (!input->is<Constant>() && canOverwrite(place, input)) {
          group.overwritable.push_back(input);
        }
      }
    }
    return group;
  }

  Dataflow flow_;
  const Target& target_;
  bool forGpu_;
  std::vector<Draft> drafts_;
  /// By node: the draft that it is the root of, or the anchor or epilogue.
  std::vector<int> claimedBy_;
  std::vector<Anchor> anchors_;
  std::vector<bool> perRow_;
  int sides_ = 0;
  /// By tensor and then by draft.
  std::unordered_map<Value, std::map<int, std::vector<Access>>> accesses_;
};

}  // namespace

std::vector<Group> partitionSingly(const Region& region, const std::unordered_set<Value>& leftOut) {
  std::vector<Group> groups;
  for (const auto& op : region.operations) {
    if ((definitionOf(*op) || op->is<Serial>()) && !leftOut.contains(op.get()))
      appendOperation(groups.emplace_back().operations, op.get());
  }
  return groups;
}

std::vector<Group> partitionForFusion(const Region& region,
                                      const std::unordered_set<Value>& leftOut,
                                      const Target& target, std::vector<Remark>& remarks) {
  std::vector<Group> groups = Partitioner(region, leftOut, target).run(remarks);
  for (const auto& op : region.operations) {
    if (!op->is<Serial>()) continue;
    groups.push_back({{op.get()}});
    const auto copied = initialCopyOf(*op->as<Serial>()->program, tensorsOf(*op));
    const Value source = copied ? op->operands[copied->operand()] : nullptr;
    if (target.gpus.empty() && std::ranges::count(op->operands, source) == 1)
      groups.back().overwritable = {source};
  }
  return groups;
}

}  // namespace onnx2so::transform
