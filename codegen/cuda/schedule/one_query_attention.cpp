// Attention for very few queries, as in decoding. A key is used too seldom to be worth a place in
// shared memory, so it is read where it lies, and the time is that of the loads.
//
//     a block for each query, and each split of the keys; a team of threads has one key at a time:
//         for each iteration:
//             load several keys and their values at once
//             advance an online softmax, whose peak the warp has in common
//         merge the warps through shared memory, and the splits through the workspace

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "codegen/cuda/schedule/fragments.h"
#include "codegen/cuda/schedule/online_softmax.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using loop::Value;
using loop::Variable;

constexpr int kThreads = 512, kWarps = kThreads / kWarp;
constexpr int kMostDepth = 1024;
/// How many vectors of keys, and as many of values, a thread has under way.
constexpr int kVectorsInFlight = 6;
/// Joining splits takes about as long as this many iterations.
constexpr int kIterationsPerSplit = 2;
constexpr int kMostSplits = 16;

/// How a team's members share the elements of a key or of a value.
struct Spread {
  Spread(int64_t length, int members)
      : width(length % kLanes == 0 ? kLanes : 1),
        vectors(static_cast<int>(length / width)),
        perMember((vectors + members - 1) / members) {}

  int width, vectors, perMember;
};

int membersFor(int64_t length) { return powerOfTwoFor(Spread(length, 1).vectors, 1, kWarp); }

class OneQueryKernel {
 public:
  OneQueryKernel(const KernelForm& form, const SoftmaxForm& softmax, const Chip& gpu)
      : softmax_(softmax),
        attention_(softmax.attention),
        team_{membersFor(std::max(attention_.depth.value(), softmax.attention.columns().value()))},
        depth_(attention_.depth.value(), team_.size),
        columns_(softmax.attention.columns().value(), team_.size),
        keysPerTeam_(
            std::max(kVectorsInFlight / std::max(depth_.perMember, columns_.perMember), 1)),
        keysPerIteration_(keysPerTeam_ * kThreads / team_.size),
        mostBlocks_(gpu.multiprocessors),
        rows_(product(softmax.attention.heads()) * softmax.attention.queries()),
        splits_(max(
            min(min(ceilDiv(attention_.keys, kIterationsPerSplit * keysPerIteration_), kMostSplits),
                floorDiv(mostBlocks_, max(rows_, 1))),
            1)),
        block_(form, rows_ * splits_, kThreads, Start::Early),
        builder_(block_.builder()),
        head_(block_.placeIn(
            pointOfHead(softmax.attention.heads(), {softmax.attention.queries(), splits_}))),
        query_(head_.rbegin()[1]),
        split_(head_.back()),
        peak_(builder_.literal(DType::F32, {}).like(-FLT_MAX)),
        total_(builder_.literal(DType::F32, {})) {
    head_.resize(head_.size() - 2);
    while (std::ssize(weighted_) < columns_.perMember)
      weighted_.emplace_back(builder_.literal(DType::F32, {}, columns_.width));
  }

  Variant emit() {
    const Point steps = subscriptsOf(depth_), columns = subscriptsOf(columns_);
    const Index iterations = ceilDiv(attention_.keys, keysPerIteration_);
    const Index own = builder_.let(ceilDiv(iterations - split_, splits_), iterations + 1);
    prefetch(steps, columns);
    block_.awaitInputs();
    for (const Index step : steps)
      block_.preload(at(softmax_.query, pointOfHead(head_, {query_, 0, 0, step})));
    builder_.loop(0, own, iterations, [&](Index iteration) {
      block_.keepRolled();
      advance(builder_.let(iteration * splits_ + split_, iterations), steps, columns);
    });
    finish(mergeWarps());
    return block_.finish(1);
  }

 private:
  Value emitAt(Scalar scalar, std::initializer_list<Index> rest) {
    return block_.emitter().emit(at(scalar, pointOfHead(head_, rest)));
  }

  Index vectorOf(int k) const { return k * team_.size + block_.memberOf(team_); }

  /// Of this member's vectors. Those beyond the last repeat it.
  Point subscriptsOf(const Spread& spread) {
    Point subscripts;
    for (int k = 0; k < spread.perMember; ++k) {
      subscripts.push_back(builder_.let(min(vectorOf(k), spread.vectors - 1), spread.vectors) *
                               spread.width +
                           laneAxis(spread.width));
    }
    return subscripts;
  }

  Value onlyIf(Index condition, Value value, double otherwise) {
    if (provablyLessEqual(0, condition)) return value;
    return select(builder_.nonNegative(condition), value, value.like(otherwise));
  }

  Index keyOf(Index iteration, int k) const {
    return (iteration * keysPerTeam_ + k) * (kThreads / team_.size) + block_.teamOf(team_);
  }

  /// Most of a cache is older than the previous kernel, so L2 can fetch it while that runs.
  void prefetch(const Point& steps, const Point& columns) {
    for (int k = 0; k < keysPerTeam_; ++k) {
      block_.when(attention_.keys - 1 - keyOf(split_, k), [&] {
        const Index key = builder_.let(keyOf(split_, k), attention_.keys);
        for (const Scalar element :
             {at(softmax_.key, pointOfHead(head_, {0, 0, key, steps[0]})),
              at(*attention_.output.weight, pointOfHead(head_, {0, columns[0], key}))}) {
          const Scalar load = beforeWidening(element);
          if (load.kind() == Scalar::Kind::Load && !block_.form().offsetOf(load).readsData())
            builder_.intrinsic("prefetchToL2", {block_.emitter().addressOf(load)});
        }
      });
    }
  }

  void advance(Index iteration, const Point& steps, const Point& columns) {
    const Scalar value = *attention_.output.weight;
    Point spare, keys;
    for (int k = 0; k < keysPerTeam_; ++k) {
      const Index key = keyOf(iteration, k);
      spare.push_back(attention_.keys - 1 - key);
      keys.push_back(builder_.let(min(key, attention_.keys - 1), attention_.keys));
      for (const Index step : steps) emitAt(softmax_.key, {0, 0, keys[k], step});
      for (const Index column : columns) emitAt(value, {0, column, keys[k]});
      block_.preload(at(softmax_.reducedLogit, pointOfHead(head_, {query_, 0, keys[k]})));
    }

    const Value before = peak_.get();
    Value peak = before;
    std::vector<Value> logits;
    for (int k = 0; k < keysPerTeam_; ++k) {
      Value score = before.like(0);
      for (int v = 0; v < depth_.perMember; ++v) {
        const Value key = emitAt(softmax_.key, {0, 0, keys[k], steps[v]});
        const Value query = emitAt(softmax_.query, {query_, 0, 0, steps[v]});
        Value part = before.like(0);
        for (int lane = 0; lane < depth_.width; ++lane)
          part = mulAdd(extract(query, lane), extract(key, lane), part);
        part = onlyIf(depth_.vectors - 1 - vectorOf(v), part, 0);
        score = v == 0 ? part : score + part;
      }
      block_.emitter().define(at(attention_.score, pointOfHead(head_, {query_, 0, keys[k]})),
                              block_.combine(team_, Arithmetic::Add, score));
      logits.push_back(
          onlyIf(spare[k], emitAt(softmax_.reducedLogit, {query_, 0, keys[k]}), -INFINITY));
      peak = greaterOf(peak, logits[k]);
    }
    for (int distance = team_.size; distance < kWarp; distance *= 2)
      peak = greaterOf(peak, block_.shuffle(peak, distance));
    peak_.set(peak);

    const Value factor = termOf(softmax_, before, peak);
    total_.set(total_.get() * factor);
    for (const Variable& sum : weighted_) sum.set(sum.get() * factor);
    for (int k = 0; k < keysPerTeam_; ++k) {
      const Value term = termOf(softmax_, logits[k], peak);
      total_.set(total_.get() + term);
      for (int v = 0; v < columns_.perMember; ++v) {
        const Value own = onlyIf(spare[k], emitAt(value, {0, columns[v], keys[k]}), 0);
        weighted_[v].set(mulAdd(term, own, weighted_[v].get()));
      }
    }
  }

  /// A partial row in memory is its weighted sums, its peak and its total.
  int64_t pitch() const {
    return ceilDiv(softmax_.attention.columns() + 2, kLanes).value() * kLanes;
  }

  void storeTotals(const loop::Address& row, Value peak, Value total) {
    builder_.store(row + softmax_.attention.columns(), joined(std::array{peak, total}));
  }

  PartialRow loadRow(const loop::Address& row, Index column) {
    const Value both = builder_.load(row + softmax_.attention.columns(), 2);
    return {extract(both, 0), extract(both, 1), builder_.load(row + column, 1)};
  }

  /// Gives where the warps' rows are.
  loop::Address mergeWarps() {
    const Team teams{kWarp / team_.size, team_.size};
    const auto ofWarp = [&](Value value) {
      for (int distance = teams.stride; distance < kWarp; distance *= 2)
        value = value + block_.shuffle(value, distance);
      return value;
    };
    const loop::Address rows = builder_.allocate(DType::F32, kWarps * pitch());
    const loop::Address own = rows + floorDiv(block_.thread(), kWarp) * pitch();
    for (int v = 0; v < columns_.perMember; ++v) {
      const Value sum = ofWarp(weighted_[v].get());
      block_.when(min(-block_.memberOf(teams), columns_.vectors - 1 - vectorOf(v)),
                  [&] { builder_.store(own + vectorOf(v) * columns_.width, sum); });
    }
    const Value total = ofWarp(total_.get());
    block_.when(-mod(block_.thread(), kWarp), [&] { storeTotals(own, peak_.get(), total); });
    block_.barrier();
    return rows;
  }

  /// Shares out the columns, and merges for each the first `count` of `most` rows.
  void forEachColumn(const loop::Address& rows, int most, Index count,
                     const std::function<void(Index column, const PartialRow&)>& visit) {
    block_.share(block_.everyone(), softmax_.attention.columns(), [&](Index column) {
      std::vector<PartialRow> parts;
      for (int k = 0; k < most; ++k) {
        const auto [peak, total, weighted] = loadRow(rows + min(k, count - 1) * pitch(), column);
        parts.push_back(
            {peak, onlyIf(count - 1 - k, total, 0), onlyIf(count - 1 - k, weighted, 0)});
      }
      visit(column, merged(softmax_, parts));
    });
  }

  void finish(const loop::Address& ofWarps) {
    const auto write = [&](Index column, const PartialRow& row) {
      const Point point = pointOfHead(head_, {query_, column});
      block_.emitter().finish(attention_.output, point, {normalised(block_, softmax_, point, row)});
    };
    block_.when(1 - splits_, [&] { forEachColumn(ofWarps, kWarps, kWarps, write); });
    block_.when(splits_ - 2, [&] {
      const Index number = builder_.let(block_.number(), mostBlocks_);
      const loop::Address own =
          block_.allocateInWorkspace(DType::F32, mostBlocks_ * pitch()) + number * pitch();
      forEachColumn(ofWarps, kWarps, kWarps, [&](Index column, const PartialRow& row) {
        builder_.store(own + column, row.weighted);
        block_.when(-column, [&] { storeTotals(own, row.peak, row.total); });
      });
      builder_.branch(block_.arrivesLast(number - split_, splits_),
                      [&] { forEachColumn(own + -split_ * pitch(), kMostSplits, splits_, write); });
    });
  }

  const SoftmaxForm& softmax_;
  const AttentionForm& attention_;
  Team team_;
  Spread depth_, columns_;
  int keysPerTeam_, keysPerIteration_;
  /// If the keys are split.
  int64_t mostBlocks_;
  Index rows_, splits_;
  ThreadBlock block_;
  loop::Builder& builder_;
  Point head_;
  Index query_, split_;
  Variable peak_, total_;
  std::vector<Variable> weighted_;
};

}  // namespace

bool suitsOneQuery(const SoftmaxForm& softmax) {
  const auto suits = [](Index size) {
    return size.isConstant() && size.value() >= 1 && size.value() <= kMostDepth;
  };
  return suits(softmax.attention.depth) && suits(softmax.attention.columns());
}

Variant scheduleOneQuery(const KernelForm& form, const SoftmaxForm& softmax, const Chip& gpu) {
  return OneQueryKernel(form, softmax, gpu).emit();
}

}  // namespace onnx2so::codegen::cuda
