// A map that reads along one axis and writes along another, as a change of layout does.
//
//     for block of both axes:                    a work item, which prefetches for the next
//       for square of vectors:                   load along the source's axis, transpose in
//                                                registers, and store in L1
//       for line of the result, for vector:      the map, from there

#include <algorithm>

#include "codegen/cpu/row_plan.h"
#include "codegen/cpu/tasks.h"
#include "codegen/loop/small_floats.h"
#include "codegen/lower/element_emitter.h"
#include "codegen/lower/lanes.h"
#include "ir/expr/substitution.h"
#include "ir/kernel/work.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;
using loop::Address;
using loop::Value;

/// A block of floats takes half of a small L1.
constexpr int64_t kBlock = 64;

class Transposer {
 public:
  Transposer(const KernelForm& form, const RowPlan& plan, const VectorUnit& vectors)
      : emitter_(form, vectors), plan_(plan), point_(axesOf(plan.shape)) {}

  loop::Program run() {
    std::vector<int> outer = plan_.order;
    std::erase_if(outer,
                  [&](int axis) { return axis == plan_.vectorAxis || axis == plan_.sourceAxis; });
    Shape grid;
    for (const int axis : outer) grid.push_back(plan_.shape[axis]);
    grid.insert(grid.end(), {ceilDiv(lines(), kBlock), ceilDiv(columns(), kBlock)});
    const int width = emitter_.vectors().lanesOf(plan_.values[0].type());
    const Index cycles = ceilDiv(
        min(lines(), kBlock) * min(columns(), kBlock) * (costOf(plan_.values[0]) + 4), width);

    return parallelFor(builder(), grid, cycles, [&](const Point& item) {
      for (size_t k = 0; k < outer.size(); ++k) point_[outer[k]] = item[k];
      firstLine_ = item.rbegin()[1] * kBlock;
      firstColumn_ = item.back() * kBlock;
      const Index wraps = builder().let(max(item.back() + 2 - grid.back(), 0), 2);
      nextLine_ = wraps * kBlock;
      nextColumn_ = kBlock - wraps * (firstColumn_ + kBlock);

      std::vector<Address> blocks;
      for (const Scalar load : plan_.transposed) blocks.push_back(transpose(load));
      builder().loop(firstLine_, endLine(), lines(), [&](Index line) {
        emitter_.hoist(at(plan_.values[0], pointAt(line, plan_.axis(plan_.vectorAxis))));
        forEachVector(
            builder(), firstColumn_, endColumn(), columns(), {2 * width, width, 1},
            [&](Index column, int lanes) {
              const Point point = pointAt(line, column);
              for (size_t k = 0; k < blocks.size(); ++k) {
                emitter_.define(
                    at(plan_.transposed[k], point),
                    builder().load(placeIn(blocks[k], line, column - laneAxis(lanes)), lanes));
              }
              const Index later = at(plan_.offset, pointAt(line + nextLine_, column + nextColumn_));
              if (lanes > 1)
                builder().prefetch(emitter_.resultAt(0, later), loop::Prefetch::Into::L2);
              emitter_.storeResults(at(plan_.offset, point), plan_.values, point);
            });
      });
    });
  }

 private:
  loop::Builder& builder() { return emitter_.builder(); }
  /// Those of the result: it is contiguous along its columns, and the sources along its lines.
  Index lines() const { return plan_.shape[plan_.sourceAxis]; }
  Index columns() const { return plan_.shape[plan_.vectorAxis]; }
  Index endLine() const { return min(firstLine_ + kBlock, lines()); }
  Index endColumn() const { return min(firstColumn_ + kBlock, columns()); }

  Point pointAt(Index line, Index column) const {
    Point point = point_;
    point[plan_.sourceAxis] = line;
    point[plan_.vectorAxis] = column;
    return point;
  }

  Address placeIn(const Address& block, Index line, Index column) const {
    return block + ((line - firstLine_) * kBlock + column - firstColumn_);
  }

  /// Gives the block of `load`, in the result's order.
  Address transpose(Scalar load) {
    const Address block = builder().allocate(loop::registerTypeOf(load.type()), kBlock * kBlock);
    const std::vector<int> widths{emitter_.vectors().lanesOf(load.type()), 1};
    forEachVector(
        builder(), firstColumn_, endColumn(), columns(), widths, [&](Index some, int count) {
          const Index column = some - laneAxis(count);
          forEachVector(builder(), firstLine_, endLine(), lines(), widths,
                        [&](Index line, int lanes) {
                          std::vector<Value> vectors;
                          for (int k = 0; k < count; ++k) {
                            if (lanes > 1)
                              emitter_.prefetch(
                                  at(load, pointAt(line + nextLine_, column + k + nextColumn_)));
                            vectors.push_back(emitter_.emit(at(load, pointAt(line, column + k))));
                          }
                          const Index first = line - laneAxis(lanes);
                          if (count == lanes) vectors = transposed(std::move(vectors));
                          for (int k = 0; k < lanes; ++k) {
                            const auto part = [&] {
                              if (count == lanes) return vectors[k];
                              return lanes == 1 ? gathered(vectors) : extract(vectors[0], k);
                            };
                            builder().store(placeIn(block, first + k, column), part());
                          }
                        });
        });
    return block;
  }

  static Value gathered(std::span<const Value> elements) {
    Value vector = splat(elements[0], static_cast<int>(elements.size()));
    for (int k = 1; k < std::ssize(elements); ++k) vector = insert(vector, elements[k], k);
    return vector;
  }

  ElementEmitter emitter_;
  const RowPlan& plan_;
  Point point_;
  /// The corner of the block that is being emitted, and how far from it the next one's lies.
  Index firstLine_, firstColumn_, nextLine_, nextColumn_;
};

}  // namespace

loop::Program emitTransposing(const KernelForm& form, const RowPlan& plan,
                              const VectorUnit& vectors) {
  return Transposer(form, plan, vectors).run();
}

}  // namespace onnx2so::codegen
