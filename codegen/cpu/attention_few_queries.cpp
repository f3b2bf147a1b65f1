// Attention of very few queries, as in decoding. Packing would cost more than it saves, so the keys
// and the values are read where they lie, by GEMVs.
//
// A work item is one head. The heads of a bundle (below) read their keys and values together, and
// split the keys among their work items, so that even one KV head keeps several threads busy:
//
//     phase 0   the scores of its share of the keys, for all the heads of the bundle
//     phase 1   the weights of its own head
//     phase 2   the weighted sums of its share of the values, for all the heads
//     phase 3   the result of its own head, from the sums of all shares

#include <fmt/format.h>

#include <algorithm>

#include "codegen/cpu/attention_rows.h"
#include "codegen/cpu/schedules.h"
#include "codegen/cpu/tasks.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// Each query head of a KV head needs registers of its own.
constexpr int kMostSharers = 8;
constexpr int64_t kMostHeadsInBundle = 24;
/// Memory is slow to give shorter runs of bytes.
constexpr int64_t kBytesInRun = 1024;

/// A bundle is neighbouring query heads that read the cache in one pass.
struct FewQueriesPlan {
  /// How many have the same keys and values, as in grouped-query attention.
  int sharers = 1;
  /// How many KV heads it has. Several are read together if their keys are interleaved in memory,
  /// as in a cache that has positions outermost.
  int64_t kvHeads = 1;

  int64_t heads() const { return kvHeads * sharers; }
};

bool sharesKeysAndValues(const AttentionForm& attention, Index head, int count) {
  const Index member = laneAxis(count);
  const Index group = Index::axis(head.atom()->id, floorDiv(head.atom()->extent(), count));
  Substitution grouped;
  grouped.set(head, group * count + member);
  return !grouped(attention.keyElement).dependsOn(member) &&
         !grouped(*attention.output.weight).dependsOn(member);
}

/// The bytes of one key, if those of other heads lie between it and the next.
std::optional<int64_t> bytesOfInterleavedKey(const KernelForm& form,
                                             const AttentionForm& attention) {
  for (const Scalar load : loadsOf(attention.keyElement)) {
    const std::optional<Index> stride = strideOf(form.offsetOf(load), attention.key);
    if (stride && nominal(*stride) > nominal(attention.depth))
      return nominal(attention.depth) * byteSize(load.type());
  }
  return std::nullopt;
}

FewQueriesPlan planFewQueries(const KernelForm& form, const AttentionForm& attention) {
  const Shape heads = attention.heads();
  FewQueriesPlan plan;
  if (heads.empty() || heads.back() == 1) return plan;
  const auto fits = [&](int64_t count) {
    return count <= kMostHeadsInBundle && mod(heads.back(), count) == 0;
  };
  for (int count = 2; count <= kMostSharers; ++count) {
    if (fits(count) && sharesKeysAndValues(attention, axesOf(heads).back(), count))
      plan.sharers = count;
  }
  const int64_t bytes = bytesOfInterleavedKey(form, attention).value_or(kBytesInRun);
  for (int64_t count = 2; count <= kMostHeadsInBundle && count * bytes <= kBytesInRun; ++count) {
    if (fits(count * plan.sharers)) plan.kvHeads = count;
  }
  return plan;
}

class FewQueriesSchedule {
 public:
  FewQueriesSchedule(const KernelForm& form, const kind::Attention& attention,
                     const FewQueriesPlan& plan, const Target& target)
      : emitter_(form, target.vectors),
        rows_(emitter_, attention),
        attention_(attention.form),
        plan_(plan),
        target_(target),
        type_(attention_.score.type()),
        line_(loop::kLineBytes / byteSize(type_)) {}

  loop::Program run() {
    Shape grid = attention_.heads();
    grid.push_back(min(attention_.queries(), 1));
    const Index perKey = attention_.depth + attention_.columns() + AttentionRows::kSoftmaxCost;
    const Index cycles =
        floorDiv(max(queries(), 2) * attention_.keys * perKey, 2 * target_.vectors.lanesOf(type_));
    loop::Program program = parallelFor(builder(), grid, cycles, [&](const Point& item) {
      rows_.head.assign(item.begin(), item.end() - 1);
      emitHead();
    });
    if (plan_.heads() > 1) program.phases = 4;
    return program;
  }

 private:
  loop::Builder& builder() { return emitter_.builder(); }
  Index queries() const { return min(attention_.queries(), kFewQueries); }
  /// One more line keeps the rows out of each other's cache sets.
  Index pitchFor(Index columns) const { return (ceilDiv(columns, line_) + 1) * line_; }

  ScratchRows allocateCommonRows(Index count, Index columns) {
    return {builder().allocateCommon(type_, pitchFor(columns) * count), pitchFor(columns)};
  }

  void emitHead() {
    const Shape heads = attention_.heads();
    const int64_t count = plan_.heads();
    const Index head = count > 1 ? rows_.head.back() : 0, own = mod(head, count);
    const Index leader = linearize(rows_.head, heads) - own, lines = product(heads) * queries();
    const ScratchRows query{builder().allocate(type_, pitchFor(attention_.depth) * count),
                            pitchFor(attention_.depth)};
    const ScratchRows scores = allocateCommonRows(lines, attention_.keys);
    const ScratchRows sums = allocateCommonRows(lines * count, attention_.columns());

    // A share is whole lines of the cache, so that no two threads write to one.
    const Index keyLines = ceilDiv(attention_.keys, line_);
    const auto boundary = [&](Index share) {
      return builder().let(floorDiv(share * keyLines, count), keyLines + 1) * line_;
    };
    const Index first = boundary(own), end = min(boundary(own + 1), attention_.keys);
    const Index keyCount = builder().let(max(end - first, 0), attention_.keys + 1);

    const auto select = [&](Index place) {
      if (count > 1) rows_.head.back() = head - own + place;
    };
    const auto multiplyBy = [&](const std::function<ComputedMatrix()>& matrix,
                                const ScratchRows& left, const ScratchRows& result) {
      const auto ofKvHead = [&](Index kvHead) {
        select(kvHead * plan_.sharers);
        return matrix();
      };
      emitGemv(emitter_, target_, left, plan_.sharers, {plan_.kvHeads, ofKvHead}, result);
      select(own);
    };
    builder().loop(0, attention_.queries(), queries(), [&](Index row) {
      const Index line = row * product(heads) + leader;
      const ScratchRows ownScores = scores.from(line, first);
      inPhase(0, [&] {
        builder().loop(count, [&](Index place) {
          select(place);
          rows_.copyQuery(row, query.at(place));
        });
        multiplyBy([&] { return rows_.keys().someColumns(first, keyCount); }, query, ownScores);
      });
      inPhase(1, [&] { rows_.weigh(row, scores.at(line + own)); });
      inPhase(2, [&] {
        multiplyBy([&] { return rows_.values().someRows(first, keyCount); }, ownScores,
                   sums.from((line + own) * count));
      });
      inPhase(3,
              [&] { rows_.finish(row, {sums.at(line * count + own), sums.pitch * count}, count); });
    });
  }

  /// A head that is alone in its bundle needs only one phase.
  void inPhase(int phase, const std::function<void()>& body) {
    if (plan_.heads() == 1) return body();
    emitter_.when(within(builder().phase() - phase, 1), body);
  }

  ElementEmitter emitter_;
  AttentionRows rows_;
  const AttentionForm& attention_;
  FewQueriesPlan plan_;
  const Target& target_;
  DType type_;
  /// The elements in a line of the cache.
  int64_t line_;
};

}  // namespace

Variant scheduleFewQueries(const KernelForm& form, const kind::Attention& attention,
                           const Target& target) {
  const FewQueriesPlan plan = planFewQueries(form, attention.form);
  return {FewQueriesSchedule(form, attention, plan, target).run(),
          fmt::format("up to {} queries by GEMV, {} heads of {} KV heads together", kFewQueries,
                      plan.heads(), plan.kvHeads)};
}

}  // namespace onnx2so::codegen
