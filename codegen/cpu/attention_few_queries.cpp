// Attention of very few queries, as in decoding. Packing would cost more than it saves, so the keys
// and the values are read where they lie, by GEMVs.
//
// The heads of a bundle (below) read their keys and values together. A work item is one chunk of a
// bundle's keys, so that even one KV head keeps several threads busy:
//
//     phase 0   unless the mask rules out the whole chunk: its scores, their peak and terms, and
//     the
//               sums of its values by those
//     phase 1   for some of the bundle's heads, the result from the sums of all the chunks
//
// If the weights are some other function than a softmax, one chunk has all the keys.

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "codegen/cpu/attention_rows.h"
#include "codegen/cpu/schedules.h"
#include "codegen/cpu/tasks.h"
#include "codegen/loop/vector_math.h"
#include "codegen/lower/lanes.h"
#include "codegen/lower/softmax.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Address;
using loop::Value;
using loop::Variable;

/// Each query head of a KV head needs registers of its own.
constexpr int kMostSharers = 8;
constexpr int64_t kMostHeadsInBundle = 24;
/// Memory is slow to give shorter runs of bytes.
constexpr int64_t kBytesInRun = 1024;
/// Of a chunk's keys, as float32.
constexpr int64_t kBytesInChunk = 64 << 10;

/// A bundle is neighbouring query heads that read the cache in one pass.
struct FewQueriesPlan {
  /// How many have the same keys and values, as in grouped-query attention.
  int sharers = 1;
  /// How many KV heads it has. Several are read together if their keys are interleaved in memory,
  /// as in a cache that has positions outermost.
  int64_t kvHeads = 1;
  /// The keys of a chunk, or 0 for all.
  int64_t chunk = 0;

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

FewQueriesPlan planBundles(const KernelForm& form, const AttentionForm& attention) {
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

FewQueriesPlan planFewQueries(const KernelForm& form, const kind::Attention& attention) {
  constexpr uint64_t kShortest = 32, kLongest = 512;
  FewQueriesPlan plan = planBundles(form, attention.form);
  const int64_t bytes =
      plan.kvHeads * std::max<int64_t>(nominal(attention.form.depth), 1) * byteSize(DType::F32);
  if (isOnline(attention))
    plan.chunk = std::clamp(std::bit_floor<uint64_t>(kBytesInChunk / bytes), kShortest, kLongest);
  return plan;
}

class FewQueriesSchedule {
 public:
  FewQueriesSchedule(const KernelForm& form, const kind::Attention& attention,
                     const FewQueriesPlan& plan, const Target& target)
      : emitter_(form, target.vectors),
        rows_(emitter_, attention),
        attention_(attention.form),
        softmax_(attention.softmax),
        plan_(plan),
        target_(target),
        type_(attention_.score.type()),
        line_(loop::kLineBytes / byteSize(type_)),
        width_(target.vectors.lanesOf(type_)),
        chunkKeys_(plan.chunk != 0 ? plan.chunk : attention_.keys),
        chunks_(plan.chunk != 0 ? max(ceilDiv(attention_.keys, plan.chunk), 1) : 1),
        query_(allocateRows(attention_.depth)),
        scores_(allocateRows(chunkKeys_)),
        sums_(allocateRows(attention_.columns())) {}

  loop::Program run() {
    Shape bundles = attention_.heads();
    if (plan_.heads() > 1) bundles.back() = floorDiv(bundles.back(), plan_.heads());
    Shape grid = bundles;
    grid.insert(grid.end(), {min(attention_.queries(), 1), chunks_});
    const Index bytesPerKey =
        plan_.kvHeads * (attention_.depth + attention_.columns()) * byteSize(type_);
    const Index cycles = floorDiv(min(chunkKeys_, attention_.keys) * bytesPerKey, kBytesPerCycle);
    const Index perBundle = queries() * chunks_ * plan_.heads();
    const Address parts = builder().allocateCommon(
        type_, plan_.chunk != 0 ? product(bundles) * perBundle * sums_.pitch : 0);
    const Index phases = min(chunks_, 2);

    loop::Program program = parallelFor(builder(), grid, cycles, [&](const Point& item) {
      bundle_.assign(item.begin(), item.end() - 2);
      builder().loop(0, attention_.queries(), queries(), [&](Index row) {
        row_ = row;
        if (plan_.chunk == 0) return emitWhole();
        parts_ = ScratchRows{parts, sums_.pitch}.from(linearize(bundle_, bundles) * perBundle +
                                                      row * chunks_ * plan_.heads());
        emitter_.when(nonNegative(-builder().phase()), [&] { emitChunk(item.back()); });
        emitter_.when(nonNegative(builder().phase() + 1 - phases), [&] {
          const auto boundary = [&](Index chunk) {
            return floorDiv(chunk * plan_.heads(), chunks_);
          };
          builder().loop(boundary(item.back()), boundary(item.back() + 1), plan_.heads(),
                         [&](Index place) { combine(place); });
        });
      });
    });
    program.phases = phases;
    return program;
  }

 private:
  static constexpr int64_t kBytesPerCycle = 6;

  loop::Builder& builder() { return emitter_.builder(); }
  Index queries() const { return min(attention_.queries(), kFewQueries); }
  Value flag(bool value) { return emitter_.emit(Scalar::boolean(value)); }

  /// For each head. One more line keeps them out of each other's cache sets.
  ScratchRows allocateRows(Index columns) {
    const Index pitch = (ceilDiv(columns, line_) + 1) * line_;
    return {builder().allocate(type_, pitch * plan_.heads()), pitch};
  }

  /// A chunk's sums for one head, and in their last line its peak and its total.
  ScratchRows partOf(Index chunk, Index place) const {
    return parts_.from(chunk * plan_.heads() + place);
  }
  Address peakOf(Index chunk, Index place) const {
    return partOf(chunk, place).at(0, sums_.pitch - 2);
  }
  Address totalOf(Index chunk, Index place) const { return peakOf(chunk, place) + 1; }

  void select(Index place) {
    rows_.head = bundle_;
    if (plan_.heads() > 1) rows_.head.back() = bundle_.back() * plan_.heads() + place;
  }

  void forEachHead(const std::function<void(Index place)>& body) {
    builder().loop(plan_.heads(), [&](Index place) {
      select(place);
      body(place);
    });
  }

  void multiply(const ScratchRows& left, const std::function<ComputedMatrix()>& matrix,
                const ScratchRows& result) {
    const auto ofKvHead = [&](Index kvHead) {
      select(kvHead * plan_.sharers);
      return matrix();
    };
    emitGemv(emitter_, target_, left, plan_.sharers, {plan_.kvHeads, ofKvHead}, result);
  }

  /// `weigh` turns the scores of a head into what its values are multiplied by.
  void attend(Index first, Index count, const std::function<void(Index place)>& weigh,
              const ScratchRows& sums) {
    forEachHead([&](Index place) { rows_.copyQuery(row_, query_.at(place)); });
    multiply(query_, [&] { return rows_.keys().someColumns(first, count); }, scores_);
    forEachHead(weigh);
    multiply(scores_, [&] { return rows_.values().someRows(first, count); }, sums);
  }

  void emitWhole() {
    attend(0, attention_.keys, [&](Index place) { rows_.weigh(row_, scores_.at(place)); }, sums_);
    forEachHead([&](Index place) { rows_.finish(row_, sums_.from(place)); });
  }

  void emitChunk(Index chunk) {
    const Index first = chunk * plan_.chunk;
    const Index count = builder().let(min(attention_.keys - first, plan_.chunk), plan_.chunk + 1);
    builder().branch(
        isNeeded(first, count),
        [&] {
          attend(
              first, count, [&](Index place) { storeTerms(chunk, place, first, count); },
              partOf(chunk, 0));
        },
        [&] {
          builder().loop(plan_.heads(), [&](Index place) {
            const Value zero = builder().literal(type_, {});
            builder().store(peakOf(chunk, place), zero.like(AttentionRows::kLowest));
            builder().store(totalOf(chunk, place), zero);
          });
        });
  }

  Value areMasked(Index first, Index count) {
    const Variable masked(flag(true));
    forEachVector(builder(), 0, count, attention_.keys, {width_, 1}, [&](Index key, int) {
      masked.set(masked.get() &
                 all(emitter_.emit(rows_.atKey(softmax_->isNegligible, row_, first + key))));
    });
    return masked.get();
  }

  /// A row whose keys are all masked by a finite number weighs them alike, and so needs them. In
  /// any other row, the first or the last is nearly always visible.
  Value isNeeded(Index first, Index count) {
    const Scalar mask = softmax_->isNegligible;
    if (mask.isConstant()) return flag(true);
    const bool variesByHead =
        plan_.heads() > 1 && mask.dependsOn(axesOf(attention_.heads()).back());
    const Variable needed(builder().nonNegative(-count));
    builder().loop(variesByHead ? plan_.heads() : 1, [&](Index place) {
      select(place);
      builder().branch(!needed.get(), [&] {
        builder().branch(
            areMasked(first, count),
            [&] {
              builder().branch(areMasked(0, 1) & areMasked(attention_.keys - 1, 1),
                               [&] { needed.set(areMasked(0, attention_.keys)); });
            },
            [&] { needed.set(flag(true)); });
      });
    });
    return needed.get();
  }

  /// They are divided by the length of a chunk, so that no sum of values overflows. One that would
  /// then be subnormal adds nothing to a softmax, and would make each of its products slow.
  void storeTerms(Index chunk, Index place, Index first, Index count) {
    const Value peak = rows_.storeLogits(row_, scores_.at(place), first, count);
    const Variable total(builder().literal(type_, {}, width_));
    const auto length = static_cast<double>(plan_.chunk);
    builder().loop(0, ceilDiv(count, width_), plan_.chunk, [&](Index vector) {
      const Address logits = scores_.at(place, vector * width_);
      const Value terms = flushedExp(builder().load(logits, width_) - peak);
      total.set(total.get() + terms);
      builder().store(logits,
                      loop::select(terms < terms.like(0x1p-126 * length), terms.like(0), terms) *
                          terms.like(1 / length));
    });
    builder().store(peakOf(chunk, place), peak);
    builder().store(totalOf(chunk, place), foldLanes(Arithmetic::Add, total.get(), 1));
  }

  void combine(Index place) {
    select(place);
    const Value zero = builder().literal(type_, {});
    const auto isZero = [&](Value value) { return apply(Arithmetic::Eq, value, zero); };
    const Variable peak(zero.like(AttentionRows::kLowest)), total(zero);
    const auto forEachChunk = [&](const std::function<void(Index chunk, Value factor)>& body) {
      builder().loop(chunks_, [&](Index chunk) {
        builder().branch(!isZero(builder().load(totalOf(chunk, place), 1)), [&] {
          body(chunk, flushedExp(builder().load(peakOf(chunk, place), 1) - peak.get()));
        });
      });
    };
    const auto setSums = [&](const std::function<Value(Index column)>& value) {
      builder().loop(ceilDiv(attention_.columns(), width_), [&](Index vector) {
        builder().store(sums_.at(0, vector * width_), splat(value(vector * width_), width_));
      });
    };
    builder().loop(chunks_, [&](Index chunk) {
      peak.set(greaterOf(peak.get(), builder().load(peakOf(chunk, place), 1)));
    });
    forEachChunk([&](Index chunk, Value factor) {
      total.set(mulAdd(builder().load(totalOf(chunk, place), 1), factor, total.get()));
    });
    const Value weight =
        weightOfPeak(emitter_, *softmax_, rows_.pointAt(row_), peak.get(), total.get());
    const Value start = normalised(emitter_, *softmax_, zero, weight);
    setSums([&](Index) { return start; });
    builder().branch(!isZero(weight), [&] {
      forEachChunk([&](Index chunk, Value factor) {
        const Value share = factor * weight * zero.like(static_cast<double>(plan_.chunk));
        setSums([&](Index column) {
          return mulAdd(builder().load(partOf(chunk, place).at(0, column), width_), share,
                        builder().load(sums_.at(0, column), width_));
        });
      });
    });
    rows_.finish(row_, sums_);
  }

  ElementEmitter emitter_;
  AttentionRows rows_;
  const AttentionForm& attention_;
  const std::optional<SoftmaxForm>& softmax_;
  FewQueriesPlan plan_;
  const Target& target_;
  DType type_;
  /// The elements in a line of the cache, and in a vector.
  int64_t line_;
  int width_;
  Index chunkKeys_, chunks_;
  ScratchRows query_, scores_, sums_;
  /// The bundle and the query that are being emitted, and the parts of their chunks.
  Point bundle_;
  Index row_;
  ScratchRows parts_;
};

}  // namespace

Variant scheduleFewQueries(const KernelForm& form, const kind::Attention& attention,
                           const Target& target) {
  const FewQueriesPlan plan = planFewQueries(form, attention);
  return {FewQueriesSchedule(form, attention, plan, target).run(),
          fmt::format("up to {} queries by GEMV, {} heads of {} KV heads together{}", kFewQueries,
                      plan.heads(), plan.kvHeads,
                      plan.chunk != 0 ? fmt::format(", chunks of {} keys", plan.chunk) : "")};
}

}  // namespace onnx2so::codegen
