// Reductions over a leading axis, as of a matrix's columns, or of an image with channels last.
// Memory is read in the order in which it lies, and the totals wait in L1:
//
//     for strip of columns:                      a work item
//       for each reduction:
//         for line, for vector in the strip:     total[vector] += x[line, vector]
//       for line of the result, for vector:      the rest, from the totals

#include <algorithm>
#include <unordered_set>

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

/// Long enough for memory to stream, and short enough to leave work items for several threads.
constexpr int64_t kStrip = 256;
constexpr int64_t kLinesAhead = 4;

class ColumnSweep {
 public:
  ColumnSweep(const KernelForm& form, const RowPlan& plan, const VectorUnit& vectors)
      : emitter_(form, vectors), form_(form), plan_(plan), column_(plan.axis(plan.vectorAxis)) {}

  loop::Program run() {
    std::vector<int> outer = plan_.order;
    const std::vector<int> inner(outer.begin() + static_cast<ptrdiff_t>(plan_.rowAxes),
                                 outer.end());
    outer.resize(plan_.rowAxes);
    std::erase(outer, plan_.vectorAxis);

    Shape grid{min(product(plan_.shape), 1)}, lines;
    for (const int axis : outer) grid.push_back(plan_.shape[axis]);
    grid.push_back(ceilDiv(columns(), kStrip));
    for (const int axis : inner) lines.push_back(plan_.shape[axis]);
    Index perColumn = product(lines) * costOf(plan_.values[0]);
    for (const Stage& stage : form_.stages)
      perColumn = perColumn + product(stage.extents) * costOf(stage.body);
    const Index cycles =
        ceilDiv(perColumn * min(columns(), kStrip), emitter_.vectors().lanesOf(DType::F32));

    return parallelFor(builder(), grid, cycles, [&](const Point& item) {
      Point point = axesOf(plan_.shape);
      for (size_t k = 0; k < outer.size(); ++k) point[outer[k]] = item[k + 1];
      begin_ = item.back() * kStrip;
      keepInvariants(at(plan_.values[0], point));
      builder().loops(lines, [&](const Point& line) {
        for (size_t k = 0; k < inner.size(); ++k) point[inner[k]] = line[k];
        alongStrip([&](Index column, int) {
          point[plan_.vectorAxis] = column;
          emitter_.storeResults(at(plan_.offset, point), plan_.values, point);
        });
      });
    });
  }

 private:
  loop::Builder& builder() { return emitter_.builder(); }
  Index columns() const { return plan_.shape[plan_.vectorAxis]; }

  void alongStrip(const std::function<void(Index column, int width)>& body) {
    forEachVector(builder(), begin_, min(begin_ + kStrip, columns()), columns(), plan_.widths,
                  [&](Index column, int width) {
                    emitter_.recall(column, columns());
                    body(column, width);
                  });
  }

  Scalar atColumn(Scalar part, Index column) const {
    return Substitution().set(column_, column)(part);
  }

  /// Computes for the whole strip the reductions in `scalar`, and what follows from them and is the
  /// same for all lines, as the reciprocal of a deviation is.
  void keepInvariants(Scalar scalar) {
    std::unordered_set<Scalar> seen;
    const std::function<void(Scalar)> visit = [&](Scalar part) {
      const auto isReduction = [&](Scalar load) { return form_.stageOf(load) != nullptr; };
      if (!seen.insert(part).second || kept_.contains(part) || !part.dependsOn(column_)) return;
      const std::vector<Scalar> loads = loadsOf(part);
      if (std::ranges::none_of(loads, isReduction)) return;
      if (hasBodyAxis(atColumn(part, 0).variables()))
        return static_cast<void>(std::ranges::for_each(part.arguments(), visit));
      if (isReduction(part)) return sweep(part);
      for (const Scalar load : loads) visit(load);
      if (part.type() == DType::Bool) return;
      const Address strip = allocateStrip(part);
      alongStrip([&](Index column, int width) {
        builder().store(strip + (column - laneAxis(width)),
                        splat(emitter_.emit(atColumn(part, column)), width));
      });
      keep(part, strip);
    };
    visit(scalar);
  }

  void sweep(Scalar reduction) {
    const Stage& stage = *form_.stageOf(reduction);
    keepInvariants(form_.stepOf(reduction, axesOf(stage.extents, form_.result().rank())));
    const Address totals = allocateStrip(reduction);
    alongStrip([&](Index column, int width) {
      builder().store(totals + (column - laneAxis(width)), emitter_.identityOf(stage, width));
    });
    builder().loops(stage.extents, [&](Point line) {
      const Scalar step = form_.stepOf(reduction, line);
      line.back() = line.back() + kLinesAhead;
      const Scalar later = form_.stepOf(reduction, line);
      alongStrip([&](Index column, int width) {
        emitter_.prefetch(atColumn(later, column));
        const Address total = totals + (column - laneAxis(width));
        builder().store(total, emitter_.accumulate(stage.combiner, builder().load(total, width),
                                                   atColumn(step, column)));
      });
    });
    keep(reduction, totals);
  }

  /// The address is that which column 0 would have.
  Address allocateStrip(Scalar part) {
    return builder().allocate(loop::registerTypeOf(part.type()), kStrip) + -begin_;
  }

  void keep(Scalar part, const Address& strip) {
    emitter_.remember(part, column_, strip);
    kept_.insert(part);
  }

  ElementEmitter emitter_;
  const KernelForm& form_;
  const RowPlan& plan_;
  Index column_;
  /// The first column of the strip that is being emitted.
  Index begin_;
  std::unordered_set<Scalar> kept_;
};

}  // namespace

loop::Program emitColumnSweep(const KernelForm& form, const RowPlan& plan,
                              const VectorUnit& vectors) {
  return ColumnSweep(form, plan, vectors).run();
}

}  // namespace onnx2so::codegen
