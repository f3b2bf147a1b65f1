// Attention with an online softmax, whose scores never leave registers (FlashAttention).
//
//     a block for each tile of queries of a head; a warp has 16 of them, and one slice of the keys:
//         for each iteration of the pipeline, unless all of this warp's logits are masked:
//             scores = queries * keys
//             peak, total, weighted are rescaled to the new maximum of each row
//             weighted += terms * values
//         merge the slices, through shared memory; normalise; the epilogue
//
// A short sequence has too few queries to fill a GPU, which is why warps also share out the keys.

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "codegen/cuda/schedule/attention_operands.h"
#include "codegen/cuda/schedule/fragments.h"
#include "codegen/cuda/schedule/online_softmax.h"
#include "codegen/cuda/schedule/output_tile.h"
#include "codegen/cuda/schedule/pipeline.h"
#include "codegen/cuda/schedule/size_ranges.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using loop::Value;
using loop::Variable;

constexpr int kMostDepth = 512, kMostColumns = 128;
constexpr int kStages = 2;
/// Terms are scaled by this power of two, so that small ones stay normal in float16.
constexpr int kHalfBias = 10;
/// The four threads that have the columns of one row of a fragment.
constexpr Team kQuad{4};

int roundUp(int64_t size, int multiple) {
  return static_cast<int>(ceilDiv(size, multiple).value()) * multiple;
}

/// The sizes of a head in shared memory.
struct Heads {
  const Instruction* mma;
  int elementBytes, depth, columns;
  /// How many elements of a key and its value wait in registers, for want of cp.async.
  int held = 0;
};

struct FlashPlan {
  int queryWarps, slices, keysPerWarp;

  int queries() const { return queryWarps * kFragmentRows; }
  int keys() const { return slices * keysPerWarp; }
  int warps() const { return queryWarps * slices; }
};

/// A row of `merging` holds its weighted sums, its peak and its total.
int pitchOf(const Heads& heads) { return heads.columns + kFragmentColumns; }

int sharedBytesOf(const FlashPlan& plan, const Heads& heads) {
  const auto bytesOf = [&](int lines, int length) {
    return lines * length * heads.elementBytes + std::max(lines, length) * kVectorBytes;
  };
  return std::max(bytesOf(plan.queries(), heads.depth) +
                      kStages *
                          (bytesOf(plan.keys(), heads.depth) + bytesOf(plan.keys(), heads.columns)),
                  plan.slices * plan.queries() * pitchOf(heads) * 4) +
         kSlabBytes;
}

int registersOf(const FlashPlan& plan, const Heads& heads) {
  const int copies = isSplit(heads.mma) ? 2 : 1;
  return heads.columns / 2 * copies + plan.keysPerWarp * (copies + 1) / 2 + 64 +
         2 * plan.keys() * heads.held / (plan.warps() * kWarp);
}

std::vector<FlashPlan> plansFor(const Heads& heads, const Chip& gpu) {
  std::vector<FlashPlan> plans;
  for (const int queryWarps : {1, 2, 3, 4, 5, 6, 8}) {
    for (const int slices : {1, 2, 4}) {
      for (const int keys : {16, 32, 64}) {
        const FlashPlan plan{queryWarps, slices, keys};
        if (plan.warps() >= 4 && plan.warps() <= 12 &&
            sharedBytesOf(plan, heads) <= gpu.sharedBytesPerBlock() &&
            registersOf(plan, heads) <= std::min(248, 2048 / roundUp(plan.warps(), 4))) {
          plans.push_back(plan);
        }
      }
    }
  }
  return plans;
}

/// As for a GEMM, the time is that of the throughput or of the latency, whichever is longer.
double cyclesOf(const FlashPlan& plan, const Heads& heads, int64_t count, int64_t queries,
                int64_t keys, const Chip& gpu) {
  constexpr double kIteration = 350, kMerge = 120, kSoftmaxPerKey = 5, kDependentIssue = 2.2;
  const double blocks = double(count) * std::ceil(double(queries) / plan.queries());
  const double perMultiprocessor = std::ceil(blocks / gpu.multiprocessors);
  const double iterations = std::ceil(double(keys) / plan.keys());
  const double resident =
      std::max(1, std::min(gpu.sharedBytes / (sharedBytesOf(plan, heads) + 1024),
                           2048 / (plan.warps() * registersOf(plan, heads))));
  const double bytesPerKey = (heads.depth + heads.columns) * heads.elementBytes;
  // Of one scheduler, for one warp's keys.
  const double work = plan.keysPerWarp * (kSoftmaxPerKey + 4 * kFragmentRows * bytesPerKey / 2 *
                                                               costOf(heads.mma) / gpu.mmaRate);
  const double busy =
      std::hypot(work * plan.warps() / 4, plan.keys() * bytesPerKey / gpu.l2Rate / 2);
  const double merge = kMerge * plan.slices;
  return std::hypot(perMultiprocessor * (iterations * busy + merge),
                    std::ceil(perMultiprocessor / resident) *
                        (iterations * (kIteration + work * kDependentIssue) + merge + 1500));
}

class FlashKernel {
 public:
  FlashKernel(const KernelForm& form, const SoftmaxForm& softmax, const Heads& heads,
              const FlashPlan& plan)
      : softmax_(softmax),
        attention_(softmax.attention),
        heads_(heads),
        plan_(plan),
        grid_(pointOfHead(softmax.attention.heads(),
                          {ceilDiv(softmax.attention.queries(), plan.queries()),
                           ceilDiv(softmax.attention.columns(), heads.columns)})),
        block_(form, product(grid_), plan.warps() * kWarp, Start::Early),
        builder_(block_.builder()),
        cores_(block_, heads.mma),
        head_(block_.placeIn(grid_)),
        firstQuery_(head_.rbegin()[1] * plan.queries()),
        firstColumn_(head_.back() * heads.columns),
        slice_(floorDiv(block_.thread(), kWarp * plan.queryWarps)),
        firstRow_(mod(floorDiv(block_.thread(), kWarp), plan.queryWarps) * kFragmentRows),
        bias_(heads.mma->left == DType::F16 ? kHalfBias : 0) {
    head_.resize(head_.size() - 2);
    const Value zero = builder_.literal(DType::F32, {});
    for (const int half : {0, 1}) {
      const Index row = firstQuery_ + firstRow_ + 8 * half + cores_.row();
      rows_.push_back(
          {builder_.let(min(row, softmax.attention.queries() - 1), softmax.attention.queries()),
           Variable(zero.like(-FLT_MAX)), Variable(zero)});
    }
    while (std::ssize(weighted_) < heads.columns / kFragmentColumns)
      weighted_.emplace_back(splat(zero, 4));
  }

  Variant emit() {
    const AttentionOperands operands(block_.form(), attention_, softmax_.query, softmax_.key,
                                     heads_.mma, head_);
    Fetcher queries(block_, operands.queries, plan_.queries(), heads_.depth);
    Fetcher keys(block_, operands.keys, plan_.keys(), heads_.depth);
    Fetcher values(block_, operands.values, heads_.columns, plan_.keys());
    const std::vector<Pipeline::Stream> streams{
        {&keys, [&](Index iteration) { return std::pair(iteration * plan_.keys(), Index(0)); }},
        {&values,
         [&](Index iteration) { return std::pair(firstColumn_, iteration * plan_.keys()); }}};

    const int64_t ofQueries = roundUp(queries.bytes(), kSlabBytes);
    const loop::Address area = builder_.allocate(
        DType::U8, std::max<int64_t>(ofQueries + Pipeline::bytesFor(streams, kStages),
                                     plan_.slices * plan_.queries() * pitchOf(heads_) * 4));
    const Index iterations = ceilDiv(attention_.keys, plan_.keys());
    Pipeline pipeline(block_, streams, area + ofQueries, iterations, {kStages, kStages - 1});
    const OutputTile output(block_, {firstQuery_, firstColumn_, plan_.queries(), heads_.columns,
                                     softmax_.attention.queries(), softmax_.attention.columns()});
    block_.awaitInputs();
    // Without keys no iteration would wait for the copies.
    block_.when(attention_.keys - 1, [&] {
      const Fetcher::Pending pending = queries.request(area, firstQuery_, 0);
      pipeline.requestFirstStages();
      queries.land(pending);
    });
    pipeline.run(
        [&](Index iteration, const std::vector<Tile>& tiles, const auto& meanwhile) {
          meanwhile();
          unlessMasked(iteration, [&] {
            std::vector<Value> logits =
                logitsOf(scoresOf(queries.tileAt(area), tiles[0]), iteration);
            addValues(logits, tiles[1]);
          });
        },
        [&](Index iteration) { locateKeys(iteration); });
    finish(output, viewAs(area, DType::F32));
    return block_.finish(1);
  }

 private:
  struct Row {
    Index query;
    Variable peak, total;
  };

  int fragments() const { return plan_.keysPerWarp / kFragmentColumns; }
  Index firstKeyOf(Index iteration) const {
    return iteration * plan_.keys() + slice_ * plan_.keysPerWarp;
  }

  /// Finds the points of this thread's scores, and requests what their logits read, such as a mask.
  /// Keys beyond the last repeat it.
  void locateKeys(Index iteration) {
    const int width = mod(attention_.keys, 2) == 0 ? 2 : 1;
    const Index vectors = floorDiv(attention_.keys, width);
    points_.clear();
    for (int fragment = 0; fragment < fragments(); ++fragment) {
      Point own;
      for (int k = 0; k < 2; k += width) {
        const Index key = firstKeyOf(iteration) + fragment * kFragmentColumns + cores_.column() + k;
        own.push_back(builder_.let(min(floorDiv(key, width), vectors - 1), vectors) * width +
                      laneAxis(width));
      }
      for (const Row& row : rows_) {
        for (const Index key : own) points_.push_back(pointOfHead(head_, {row.query, 0, key}));
      }
    }
    for (const Point& point : points_) block_.preload(at(softmax_.reducedLogit, point));
  }

  void unlessMasked(Index iteration, const std::function<void()>& body) {
    Scalar isMasked = Scalar::boolean(true);
    for (const Point& point : points_) isMasked = isMasked & at(softmax_.isMasked, point);
    const Index hasKeys = attention_.keys - 1 - firstKeyOf(iteration);
    if (isMasked.isConstant()) return block_.when(hasKeys, body);
    const Value isIdle = all(block_.emitter().emit(isMasked | !nonNegative(hasKeys)));
    builder_.branch(!builder_.intrinsic("allInWarp", {}, {isIdle}, DType::Bool, 1), body);
  }

  std::vector<Value> scoresOf(const Tile& queries, const Tile& keys) {
    std::vector<Value> scores(fragments(), builder_.literal(DType::F32, {}, 4));
    for (int step = 0; step < heads_.depth; step += kInstructionBytes / heads_.elementBytes) {
      std::vector<Fragment> right;
      for (int key = 0; key < plan_.keysPerWarp; key += 2 * kFragmentColumns)
        right.push_back(cores_.loadRight(keys, slice_ * plan_.keysPerWarp + key, step));
      cores_.multiply(std::array{cores_.loadLeft(queries, firstRow_, step)}, right, scores);
    }
    return scores;
  }

  /// The reduced logits, which are -inf for keys beyond the last.
  std::vector<Value> logitsOf(const std::vector<Value>& scores, Index iteration) {
    ElementEmitter& emitter = block_.emitter();
    const int perFragment = static_cast<int>(points_.size()) / fragments(), width = 4 / perFragment;
    std::vector<Variable> logits;
    for (int fragment = 0; fragment < fragments(); ++fragment) {
      std::vector<Value> parts;
      for (int k = 0; k < perFragment; ++k) {
        const Point& point = points_[fragment * perFragment + k];
        emitter.define(at(attention_.score, point),
                       width == 2 ? pairOf(scores[fragment], 2 * k) : extract(scores[fragment], k));
        parts.push_back(splat(emitter.emit(at(softmax_.reducedLogit, point)), width));
      }
      logits.emplace_back(joined(parts));
    }
    const Index spare = attention_.keys - firstKeyOf(iteration);
    block_.when(
        mod(attention_.keys, plan_.keysPerWarp) == 0 ? -1 : plan_.keysPerWarp - 1 - spare, [&] {
          for (int fragment = 0; fragment < fragments(); ++fragment) {
            const Index last = spare - 1 - fragment * kFragmentColumns - cores_.column();
            const Value a = builder_.nonNegative(last), b = builder_.nonNegative(last - 1);
            const Value own = logits[fragment].get();
            logits[fragment].set(select(joined(std::array{a, b, a, b}), own, own.like(-INFINITY)));
          }
        });
    std::vector<Value> values;
    for (const Variable& logit : logits) values.push_back(logit.get());
    return values;
  }

  /// The lanes of a fragment, for a value of each of its two rows.
  static Value byRow(const std::vector<Value>& ofRows) {
    return joined(std::array{ofRows[0], ofRows[0], ofRows[1], ofRows[1]});
  }

  /// Turns logits into terms, and gives the factors by which earlier terms have shrunk.
  Value advanceSoftmax(std::vector<Value>& logits) {
    std::vector<Value> peaks, factors;
    for (int half = 0; half < 2; ++half) {
      const Value before = rows_[half].peak.get();
      Value peak = before;
      for (const Value logit : logits)
        peak = greaterOf(peak, greaterOf(extract(logit, 2 * half), extract(logit, 2 * half + 1)));
      for (const int distance : {1, 2}) peak = greaterOf(peak, block_.shuffle(peak, distance));
      rows_[half].peak.set(peak);
      peaks.push_back(peak);
      factors.push_back(termOf(softmax_, before, peak));
    }
    for (Value& logit : logits) logit = termOf(softmax_, logit, byRow(peaks), bias_);
    Value sums = logits[0];
    for (size_t k = 1; k < logits.size(); ++k) sums = sums + logits[k];
    for (int half = 0; half < 2; ++half) {
      const Variable& total = rows_[half].total;
      total.set(mulAdd(total.get(), factors[half],
                       extract(sums, 2 * half) + extract(sums, 2 * half + 1)));
    }
    return byRow(factors);
  }

  /// Split operands are summed for one iteration only, since tensor cores truncate as they add.
  void addValues(std::vector<Value>& logits, const Tile& values) {
    const Value factors = advanceSoftmax(logits);
    const bool flushes = isSplit(heads_.mma);
    std::vector<Value> sums;
    for (const Variable& sum : weighted_)
      sums.push_back(flushes ? factors.like(0) : sum.get() * factors);
    const int perStep = kInstructionBytes / heads_.elementBytes;
    for (int key = 0; key < plan_.keysPerWarp; key += perStep) {
      const auto terms =
          std::span(logits).subspan(key / kFragmentColumns, perStep / kFragmentColumns);
      const std::array left{cores_.leftFrom(terms, values.element)};
      for (int column = 0; column < heads_.columns; column += 2 * kFragmentColumns) {
        cores_.multiply(
            left, std::array{cores_.loadRightFor(values, column, slice_ * plan_.keysPerWarp + key)},
            std::span(sums).subspan(column / kFragmentColumns, 2));
      }
    }
    for (size_t k = 0; k < sums.size(); ++k)
      weighted_[k].set(flushes ? mulAdd(weighted_[k].get(), factors, sums[k]) : sums[k]);
  }

  void finish(const OutputTile& output, const loop::Address& merging) {
    const auto rowAt = [&](Index slice, Index row) {
      return merging + (slice * plan_.queries() + row) * pitchOf(heads_);
    };
    block_.barrier();
    for (int half = 0; half < 2; ++half) {
      const loop::Address row = rowAt(slice_, firstRow_ + 8 * half + cores_.row());
      for (int k = 0; k < std::ssize(weighted_); ++k)
        builder_.store(row + (k * kFragmentColumns + cores_.column()),
                       pairOf(weighted_[k].get(), 2 * half));
      const Value total = block_.combine(kQuad, Arithmetic::Add, rows_[half].total.get());
      block_.when(-cores_.column(), [&] {
        builder_.store(row + heads_.columns, joined(std::array{rows_[half].peak.get(), total}));
      });
    }
    block_.barrier();

    const auto preload = [&](const OutputTile::Item& item) {
      for (const Scalar epilogue : attention_.output.epilogues)
        block_.preload(at(epilogue, pointOfHead(head_, {item.row, item.column})));
    };
    output.forEach(preload, [&](const OutputTile::Item& item) {
      std::vector<PartialRow> parts;
      for (int slice = 0; slice < plan_.slices; ++slice) {
        const loop::Address row = rowAt(slice, item.rowInTile);
        const Value both = builder_.load(row + heads_.columns, 2);
        parts.push_back({extract(both, 0), extract(both, 1),
                         builder_.load(row + item.columnInTile, output.width())});
      }
      const Point point = pointOfHead(head_, {item.row, item.column});
      block_.emitter().finish(attention_.output, point, {resultOf(merged(softmax_, parts), point)});
    });
  }

  /// What split operands leave not finite is computed again, as the model's formulas say.
  Value resultOf(PartialRow row, const Point& point) {
    if (bias_ != 0) {
      row.total = row.total * row.total.like(std::ldexp(1, -bias_));
      row.weighted = row.weighted * row.weighted.like(std::ldexp(1, -bias_));
    }
    if (!isSplit(heads_.mma)) return normalised(block_, softmax_, point, row);
    const Variable result(builder_, DType::F32, row.weighted.lanes);
    builder_.branch(
        all(apply(Arithmetic::Abs, row.weighted) < row.weighted.like(INFINITY)),
        [&] { result.set(normalised(block_, softmax_, point, row)); },
        [&] { result.set(recomputed(block_, softmax_, point)); });
    return result.get();
  }

  const SoftmaxForm& softmax_;
  const AttentionForm& attention_;
  Heads heads_;
  FlashPlan plan_;
  /// The heads, the tiles of queries, and those of columns.
  Shape grid_;
  ThreadBlock block_;
  loop::Builder& builder_;
  TensorCores cores_;
  Point head_;
  Index firstQuery_, firstColumn_;
  /// Of this warp, within the block.
  Index slice_, firstRow_;
  int bias_;
  std::vector<Row> rows_;
  std::vector<Variable> weighted_;
  /// Of this iteration's scores, in the order of their fragments' lanes.
  std::vector<Point> points_;
};

}  // namespace

void offerFlashAttention(Choice& choice, const KernelForm& form, const SoftmaxForm& softmax,
                         const Chip& gpu) {
  const Index depth = softmax.attention.depth, keys = softmax.attention.keys;
  if (!provablyLessEqual(depth, kMostDepth)) return;
  const Instruction* mma = mmaFor(form, softmax.query, softmax.key, kMostDepth);
  if (mma->isPlain()) return;
  // The values of a model of 16-bit floats may not have been rounded to their range.
  const DType type = operandTypeOf(mma, softmax.query);
  if (form.precision() <= Precision::Tf32 &&
      type != beforeWidening(*softmax.attention.output.weight).type() && !isSplit(mma)) {
    mma = &fastestOf(gpuInstructions(), {DType::F32, DType::F32, DType::F32, 0, Precision::Tf32});
  }
  const int size = byteSize(operandTypeOf(mma, softmax.query));
  Heads heads{mma, size,
              roundUp(std::max<int64_t>(depth.bounds().high, 1), kInstructionBytes / size),
              roundUp(std::min<int64_t>(softmax.attention.columns().bounds().high, kMostColumns),
                      kFragmentRows)};
  const AttentionOperands operands(form, softmax.attention, softmax.query, softmax.key, mma,
                                   axesOf(softmax.attention.heads()));
  heads.held =
      (operands.keys.canCopy() ? 0 : heads.depth) + (operands.values.canCopy() ? 0 : heads.columns);
  const std::vector<FlashPlan> plans = plansFor(heads, gpu);
  if (plans.empty()) return;

  // Whichever of its factors is dynamic, the plan goes by the number of queries in all heads.
  const Index queries = softmax.attention.queries(), count = product(softmax.attention.heads()),
              all = count * queries;
  const int64_t leastHeads = std::max<int64_t>(valueWithSymbolsAt(count, 1), 1);
  const auto cycles = [&](size_t plan, int64_t value) {
    const int64_t rows = queries.constant().value_or((value + leastHeads - 1) / leastHeads);
    return cyclesOf(plans[plan], heads, (value + rows - 1) / rows, rows,
                    keys.constant().value_or(std::max<int64_t>(rows, 128)), gpu);
  };
  for (const SizeRange& range : rangesFor(all, leastHeads * 5, plans.size(), gpu, cycles)) {
    const FlashPlan& plan = plans[range.plan];
    choice.offer(range.conditionOn(all), [&] {
      Variant variant = FlashKernel(form, softmax, heads, plan).emit();
      variant.plan = fmt::format("{}: warps {}x{}, keys {}", mma->name, plan.queryWarps,
                                 plan.slices, plan.keysPerWarp);
      return variant;
    });
  }
}

}  // namespace onnx2so::codegen::cuda
