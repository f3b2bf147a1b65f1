// Chooses a schedule for an attention. A softmax has two of its own; see "online_softmax.h". This
// one takes any function of a row's scores, which it keeps in shared memory.
//
//     a block for each tile of queries of a head:
//         scores = queries * keys         a GEMM
//         weights = f(scores)             whatever the model does there; see "score_rows.h"
//         result = weights * values       a GEMM whose left tile is already in place

#include <algorithm>

#include "codegen/cuda/schedule/attention_operands.h"
#include "codegen/cuda/schedule/online_softmax.h"
#include "codegen/cuda/schedule/output_tile.h"
#include "codegen/cuda/schedule/partial_sums.h"
#include "codegen/cuda/schedule/pipeline.h"
#include "codegen/cuda/schedule/score_rows.h"
#include "codegen/loop/small_floats.h"
#include "ir/expr/substitution.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;
using Window = ScoreRows::Window;

Variant scheduleAnyWeights(const KernelForm& form, const AttentionForm& attention) {
  const TensorType& result = attention.output.stage->type;
  const DType type = loop::registerTypeOf(result.element);
  const Index queries = result.shape.rbegin()[1], columns = result.shape.back();
  const GemmPlan plan{plainInstruction(), 32, 64, kSlabBytes / byteSize(type), 2, 4, 1, 3};
  const Pipeline::Depth depth{plan.stages, plan.stages - 1};

  Shape grid = result.shape;
  grid.rbegin()[1] = ceilDiv(queries, plan.rows);
  grid.back() = ceilDiv(columns, plan.columns);
  ThreadBlock block(form, product(grid), plan.threads());
  loop::Builder& builder = block.builder();
  Point head = block.placeIn(grid);
  const Index firstRow = head.rbegin()[1] * plan.rows, firstColumn = head.back() * plan.columns;
  head.resize(head.size() - 2);

  const AttentionOperands operands(form, attention, attention.query, attention.keyElement, plan.mma,
                                   head);
  Fetcher left(block, operands.queries, plan.rows, plan.depth);
  Fetcher right(block, operands.keys, plan.columns, plan.depth);
  Fetcher values(block, operands.values, plan.columns, plan.depth);
  const loop::Address area = builder.allocate(
      DType::U8,
      std::max<int64_t>(plan.stages * std::max(left.bytes() + right.bytes(), values.bytes()),
                        PartialSums::bytesFor(plan, type)));
  const auto run = [&](std::vector<Pipeline::Stream> streams, Index steps,
                       const Pipeline::Use& use) {
    Pipeline pipeline(block, std::move(streams), area, ceilDiv(steps, plan.depth), depth);
    block.barrier();
    pipeline.requestFirstStages();
    pipeline.run(use);
  };

  ScoreRows scores(block, attention, head, firstRow, plan.rows, plan.columns);
  const auto score = [&](const Window& window) {
    builder.loop(ceilDiv(window.count, plan.columns), [&](Index tile) {
      const Index first = tile * plan.columns;
      Accumulators sums(block, plan, type);
      run({{&left, [&](Index k) { return std::pair(firstRow, k * plan.depth); }},
           {&right, [&](Index k) { return std::pair(window.first + first, k * plan.depth); }}},
          attention.depth, [&](Index, const auto& tiles, const auto& meanwhile) {
            sums.add(tiles[0], tiles[1], meanwhile);
          });
      sums.forEachPair([&](Index, Index row, Index column, loop::Value pair) {
        builder.store(scores.tile().at(row, first + column), roundedTo(pair, result.element));
      });
    });
  };
  Accumulators sums(block, plan, type);
  scores.run(score, [&](const Window& window) {
    run({{&values, [&](Index k) { return std::pair(firstColumn, window.first + k * plan.depth); }}},
        window.count, [&](Index k, const auto& tiles, const auto& meanwhile) {
          const Tile& all = scores.tile();
          sums.add(all.placedAt(all.start + k * plan.rows * kSlabBytes), tiles[0], meanwhile);
        });
  });

  PartialSums totals(block, plan, type, area);
  totals.collect(sums);
  const OutputTile output(block,
                          {firstRow, firstColumn, plan.rows, plan.columns, queries, columns});
  output.forEach(
      [](const auto&) {},
      [&](const OutputTile::Item& item) {
        const loop::Value total = totals.totalAt(item.rowInTile, item.columnInTile, output.width());
        block.emitter().finish(attention.output, pointOfHead(head, {item.row, item.column}),
                               {roundedTo(total, result.element)});
      });
  return block.finish(/*residentBlocks=*/1);
}

}  // namespace

Schedule scheduleAttention(const KernelForm& form, const kind::Attention& attention,
                           const Chip& gpu) {
  Choice choice;
  if (const std::optional<SoftmaxForm>& softmax = attention.softmax) {
    if (suitsOneQuery(*softmax))
      choice.offer(hasFewRows(softmax->attention.queries()),
                   [&] { return scheduleOneQuery(form, *softmax, gpu); });
    if (!choice.isComplete()) offerFlashAttention(choice, form, *softmax, gpu);
  }
  choice.offer(0, [&] { return scheduleAnyWeights(form, attention.form); });
  return choice.take();
}

}  // namespace onnx2so::codegen::cuda
