#include "codegen/cuda/schedule/score_rows.h"

#include <algorithm>

#include "codegen/loop/small_floats.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using loop::Address;

/// With the tiles of the two products, this leaves room for two blocks on an A100's multiprocessor.
constexpr int kWindowBytes = 32 * 1024;

DType scoreTypeOf(const AttentionForm& attention) {
  return loop::registerTypeOf(attention.score.type());
}

int keysPerWindow(const AttentionForm& attention, int rows, int keysPerTile) {
  const int64_t fitting = kWindowBytes / (rows * keysPerTile * byteSize(scoreTypeOf(attention)));
  const int64_t needed = ceilDiv(attention.keys, keysPerTile).bounds().high;
  return static_cast<int>(std::clamp<int64_t>(needed, 1, fitting)) * keysPerTile;
}

Point queryAt(Point batch, Index row) {
  batch.insert(batch.end(), {row, 0});
  return batch;
}

}  // namespace

ScoreRows::ScoreRows(ThreadBlock& block, const AttentionForm& attention, Point batch,
                     Index firstRow, int rows, int keysPerTile)
    : block_(block),
      attention_(attention),
      team_{block.threads() / rows},
      keysPerTile_(keysPerTile),
      keysPerWindow_(keysPerWindow(attention, rows, keysPerTile)),
      tile_{&block.builder(), scoreTypeOf(attention), rows, keysPerWindow_},
      score_(attention.score),
      weight_(attention.output.input) {
  tile_.start = block.builder().allocate(DType::U8, tile_.bytes());
  const Index queries = attention.output.stage->type.shape[batch.size()];
  const Index row = block.builder().let(min(firstRow + block.teamOf(team_), queries - 1), queries);
  const Point query = queryAt(std::move(batch), row);
  score_ = at(score_, query);
  weight_ = at(weight_, query);
  for (const Round& round : roundsOf(block.form(), {&weight_, 1})) {
    std::vector<Total>& totals = rounds_.emplace_back();
    for (const Scalar load : round) {
      const Stage* stage = block.form().stageOf(load);
      totals.push_back({load, stage, loop::Variable(block.emitter().identityOf(*stage, 1))});
    }
  }
}

/// The passes are a loop of the kernel, so that the code that scores is there only once.
void ScoreRows::run(const Step& score, const Step& use) {
  loop::Builder& builder = block_.builder();
  const Index windows = ceilDiv(attention_.keys, keysPerWindow_);
  builder.loop(std::ssize(rounds_) + 1, [&](Index pass) {
    const auto inPass = [&](size_t number, const std::function<void()>& body) {
      block_.when(min(pass - int64_t(number), int64_t(number) - pass), body);
    };
    builder.loop(windows, [&](Index number) {
      const Index first = number * keysPerWindow_;
      const Window window{first, min(attention_.keys - first, keysPerWindow_)};
      block_.when(max(-pass, windows - 2), [&] {
        score(window);
        block_.barrier();
      });
      for (size_t round = 0; round < rounds_.size(); ++round)
        inPass(round, [&] { reduce(window, round); });
      inPass(rounds_.size(), [&] {
        weigh(window);
        use(window);
      });
    });
    for (size_t round = 0; round < rounds_.size(); ++round) {
      inPass(round, [&] {
        for (const auto& [load, stage, value] : rounds_[round])
          value.set(roundedTo(block_.combine(team_, stage->combiner, value.get()), load.type()));
      });
    }
  });
}

/// A thread has the same keys in each pass, so the passes need no barrier between them.
void ScoreRows::forEachKey(const Window& window, size_t known,
                           const std::function<void(Index, const Address&)>& visit) {
  ElementEmitter& emitter = block_.emitter();
  for (const std::vector<Total>& round : std::span(rounds_).first(known)) {
    for (const Total& total : round) emitter.define(total.load, total.value.get());
  }
  block_.share(team_, window.count, [&](Index step) {
    const Index key = block_.builder().let(window.first + step, attention_.keys);
    const Address place = tile_.at(block_.teamOf(team_), step);
    emitter.define(Substitution().set(attention_.key, key)(score_),
                   block_.builder().load(place, 1));
    visit(key, place);
  });
}

void ScoreRows::reduce(const Window& window, size_t round) {
  forEachKey(window, round, [&](Index key, const Address&) {
    for (const auto& [load, stage, value] : rounds_[round]) {
      value.set(block_.emitter().accumulate(stage->combiner, value.get(),
                                            block_.form().stepOf(load, {key})));
    }
  });
}

void ScoreRows::weigh(const Window& window) {
  loop::Builder& builder = block_.builder();
  forEachKey(window, rounds_.size(), [&](Index key, const Address& place) {
    builder.store(place, block_.emitter().emit(Substitution().set(attention_.key, key)(weight_)));
  });
  block_.share(team_, mod(-window.count, keysPerTile_), [&](Index step) {
    builder.store(tile_.at(block_.teamOf(team_), window.count + step),
                  builder.literal(tile_.element, {}));
  });
}

}  // namespace onnx2so::codegen::cuda
