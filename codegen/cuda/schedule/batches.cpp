#include "codegen/cuda/schedule/batches.h"

#include <algorithm>

#include "codegen/lower/lanes.h"
#include "codegen/lower/predication.h"
#include "ir/expr/substitution.h"
#include "ir/faults.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

int itemsInBatch(const Deal& deal, const Vectors& vectors) {
  return (deal.batch + vectors.width - 1) / vectors.width;
}

Item itemAt(Index number, Index count) { return {min(number, count - 1), count - 1 - number}; }

}  // namespace

int widestLanesOf(const KernelForm& form) {
  for (int k = 0; k < std::ssize(form.buffers); ++k) {
    const DType element = form.buffers[k].element;
    if (byteSize(element) <= 2 && element != DType::Bool &&
        !std::ranges::binary_search(form.constants, k)) {
      return 2 * kLanes;
    }
  }
  return kLanes;
}

int lanesAlong(const KernelForm& form, std::span<const Scalar> parts, Index axis, int widest) {
  if (axis.isConstant()) return 1;
  int lanes = widest;
  const auto suits = [&](Scalar part) { return loadsWhole(form, part, axis, lanes); };
  while (lanes > 1 &&
         (mod(axis.atom()->extent(), lanes) != 0 || !std::ranges::all_of(parts, suits)))
    lanes /= 2;
  return lanes;
}

int threadsPerBlock(Index threads, int most, const Chip& gpu) {
  const int64_t warpsOfAll = int64_t{kWarp} * kBlocksPerMultiprocessor * gpu.multiprocessors;
  const int64_t warps = ceilDiv(threads, warpsOfAll).constant().value_or(most);
  // If the blocks are many anyway, smaller ones leave less idle at the end.
  return warps * kWarp > most ? most / 2 : kWarp * std::max(static_cast<int>(warps), 2);
}

std::optional<std::vector<Item>> onlyBatchOf(const Deal& deal, const Vectors& vectors) {
  const Index count = vectors.count();
  const int most = itemsInBatch(deal, vectors);
  if (!deal.isOneBatch &&
      !(provablyLessEqual(1, count) && provablyLessEqual(count, deal.members * most))) {
    return std::nullopt;
  }
  std::vector<Item> items;
  for (int k = 0; k < most && !provablyLessEqual(count, deal.members * k); ++k)
    items.push_back(itemAt(deal.members * k + deal.member, count));
  return items;
}

void forEachBatch(ThreadBlock& block, const Deal& deal, const Vectors& vectors,
                  const std::function<void(std::span<const Item>)>& body) {
  if (const auto items = onlyBatchOf(deal, vectors)) return body(*items);
  loop::Builder& builder = block.builder();
  const int size = itemsInBatch(deal, vectors);
  const Index count = vectors.count(), step = deal.members * size;
  const Index most = step.isConstant() ? ceilDiv(count, step) : count;
  builder.loop(0, ceilDiv(count - deal.member, step), most, [&](Index iteration) {
    const Index first = builder.let(iteration * step + deal.member, count);
    std::vector<Item> items{{first, 0}};
    for (int k = 1; k < size; ++k) {
      const auto [number, exists] = itemAt(first + deal.members * k, count);
      items.push_back({builder.let(number, count), exists});
    }
    body(items);
  });
}

std::vector<Scalar> resultsAt(const KernelForm& form, std::span<const Place> places) {
  std::vector<Scalar> results;
  for (const Place& place : places) {
    for (const Scalar value : form.values) results.push_back(at(value, place.point));
  }
  return results;
}

void storeBatch(ThreadBlock& block, std::span<const Place> places) {
  const KernelForm& form = block.form();
  ElementEmitter& emitter = block.emitter();
  // An operand may share its memory with a result, so an item that does not exist may read what
  // another thread has stored. That must not be taken for a bad index.
  const bool isSafe = std::ranges::none_of(form.values, mayFail);
  if (isSafe) {
    const std::vector<Scalar> results = resultsAt(form, places);
    requestLoads(emitter, results);
    for (const Scalar result : results) emitter.emit(result);
  }
  for (const Place& place : places) {
    block.when(place.exists, [&] {
      if (!isSafe) requestLoads(emitter, resultsAt(form, {&place, 1}));
      emitter.storeResults(form.result().offsetOf(place.point), form.values, place.point);
    });
  }
}

void prepareAndAwait(ThreadBlock& block, std::span<const Scalar> scalars) {
  for (const Scalar scalar : scalars) block.preload(scalar);
  // To name an offset is to have it computed here.
  for (const Scalar scalar : scalars) {
    forEachEagerLoad(block.form(), scalar, [&](Scalar load) {
      if (load.kind() == Scalar::Kind::Guard) load = load.argument(1);
      if (!mayFail(load) && !hasBodyAxis(load.variables()))
        block.builder().valueOf(block.emitter().addressOf(load).offset);
    });
  }
  block.awaitInputs();
}

}  // namespace onnx2so::codegen::cuda
