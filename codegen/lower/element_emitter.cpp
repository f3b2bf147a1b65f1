#include "codegen/lower/element_emitter.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/loop/small_floats.h"
#include "codegen/loop/vector_math.h"
#include "codegen/lower/lanes.h"
#include "codegen/lower/predication.h"
#include "codegen/lower/rounding.h"
#include "ir/definition.h"
#include "ir/error.h"
#include "ir/expr/substitution.h"
#include "ir/kernel/work.h"

namespace onnx2so::codegen {
namespace {

using ir::Arithmetic;
using ir::Atom;
using ir::DType;
using ir::Index;
using ir::Scalar;
using loop::Value;
using loop::Variable;

/// The x in `1 + function(x)`.
std::optional<Scalar> argumentOfOnePlus(Arithmetic function, Scalar sum) {
  if (!sum.is(Arithmetic::Add) || sum.type() != DType::F32) return std::nullopt;
  for (const int side : {0, 1}) {
    const Scalar term = sum.argument(side);
    if (term.is(function) && sum.argument(1 - side) == Scalar::real(DType::F32, 1))
      return term.argument(0);
  }
  return std::nullopt;
}

/// For a GPU.
Value reciprocalOfOnePlusExp(Value x) {
  Value result = x;
  for (int lane = 0; lane < x.lanes; ++lane) {
    const Value one =
        x.builder->intrinsic("reciprocalOfOnePlusExp", {}, {extract(x, lane)}, x.type, 1);
    result = x.lanes == 1 ? one : insert(result, one, lane);
  }
  return result;
}

/// Calls `visit` on the checked atoms in `index` that are inside no other.
void forEachChecked(Index index, const std::function<void(const Atom&)>& visit) {
  if (!index.readsData()) return;
  for (const ir::Term& term : index.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->kind == Atom::Kind::Checked) visit(*atom);
      forEachChecked(atom->a, visit);
      forEachChecked(atom->b, visit);
    }
  }
}

}  // namespace

ElementEmitter::ElementEmitter(const ir::KernelForm& form, const ir::VectorUnit& vectors)
    : form_(&form), vectors_(vectors), builder_(static_cast<int>(form.buffers.size())) {
  builder_.convertsHalves = vectors.convertsHalves;
}

const Value* ElementEmitter::lookUp(Scalar scalar) const {
  const auto found = values_.find(scalar);
  const bool usable = found != values_.end() && builder_.isOpen(found->second.block);
  return usable ? &found->second.result : nullptr;
}

template <class Kind>
const Kind* ElementEmitter::homeOf(Scalar load) const {
  const auto found = homes_.find(load.operand());
  return found != homes_.end() ? std::get_if<Kind>(&found->second) : nullptr;
}

void ElementEmitter::define(Scalar scalar, Value value) {
  values_.insert_or_assign(scalar, Known<Value>{value, builder_.currentBlock()});
}

Value ElementEmitter::emit(Scalar scalar) {
  if (const Value* known = lookUp(scalar)) return *known;
  const Value value = compute(scalar);
  define(scalar, value);
  return value;
}

void ElementEmitter::hoist(Scalar root) {
  std::unordered_set<Scalar> seen;
  const std::function<void(Scalar)> visit = [&](Scalar part) {
    if (!seen.insert(part).second) return;
    if (!hasBodyAxis(part.variables())) {
      emit(part);
    } else if (part.kind() == Scalar::Kind::Load) {
      for (const Index subscript : part.subscripts()) hoistChecks(subscript);
    } else {
      const bool isLazy = part.kind() == Scalar::Kind::Guard;
      std::ranges::for_each(isLazy ? part.arguments().first(1) : part.arguments(), visit);
    }
  };
  visit(root);
}

void ElementEmitter::storeRow(Scalar part, Index axis, const loop::Address& row) {
  const Index extent = axis.atom()->extent();
  hoist(part);
  forEachVector(builder_, 0, extent, extent, widthsFor(*form_, vectors_, part, axis),
                [&](Index subscript, int width) {
                  recall(subscript, extent);
                  prefetchNextRow(part, axis, subscript);
                  const Value value = emit(ir::Substitution().set(axis, subscript)(part));
                  builder_.store(row + atLane(subscript, 0), splat(value, width));
                });
}

void ElementEmitter::remember(Scalar part, Index axis, const loop::Address& row) {
  kept_.push_back({{part, axis, row}, builder_.currentBlock()});
}

void ElementEmitter::keepCostlyParts(Scalar value, Index axis) {
  if (hasGuard(value)) return;
  const Index extent = axis.atom()->extent();
  std::unordered_set<Scalar> reduced;
  for (const Scalar load : loadsOf(value)) {
    const ir::Stage* stage = form_->stageOf(load);
    if (stage == nullptr || stage->extents != ir::Shape{extent}) continue;
    ir::Point point = load.subscripts();
    point.push_back(axis);
    forEachPart(at(stage->body, point), [&](Scalar part) { reduced.insert(part); });
  }
  forEachPart(value, [&](Scalar part) {
    if (!isMathFunction(part) || !part.dependsOn(axis) || !reduced.contains(part)) return;
    const loop::Address row = builder_.allocate(loop::registerTypeOf(part.type()), extent);
    storeRow(part, axis, row);
    remember(part, axis, row);
  });
}

void ElementEmitter::recall(Index subscript, Index extent) {
  for (const auto& [row, block] : kept_) {
    if (!builder_.isOpen(block) || row.axis.atom()->extent() != extent) continue;
    define(ir::Substitution().set(row.axis, subscript)(row.part),
           builder_.load(row.address + atLane(subscript, 0),
                         widthOf(laneAmong(subscript.variables()))));
  }
}

void ElementEmitter::hoistChecks(Index index) {
  forEachChecked(index, [&](const Atom& atom) {
    const auto variables = checkedValue(atom).variables();
    if (!hasBodyAxis(variables) && laneAmong(variables) == 0) emitChecked(atom);
  });
}

Value ElementEmitter::compute(Scalar scalar) {
  switch (scalar.kind()) {
    case Scalar::Kind::Constant:
      return builder_.literal(loop::registerTypeOf(scalar.type()), scalar.number());
    case Scalar::Kind::Index: return emitIndex(scalar.index());
    case Scalar::Kind::NonNegative: return emitCondition(scalar.index());
    case Scalar::Kind::Load: {
      const ir::Stage* stage = form_->stageOf(scalar);
      if (stage == nullptr) return emitLoad(scalar);
      const auto source = sources_.find(stage);
      return source != sources_.end() ? source->second(scalar.subscripts())
                                      : emitStage(*stage, scalar);
    }
    case Scalar::Kind::Apply: return emitArithmetic(scalar);
    case Scalar::Kind::Select: {
      const Value condition = emit(scalar.argument(0)), ifTrue = emit(scalar.argument(1));
      return select(condition, ifTrue, emit(scalar.argument(2)));
    }
    case Scalar::Kind::Guard: return emitGuard(scalar);
  }
  ONNX2SO_UNREACHABLE();
}

Value ElementEmitter::emitArithmetic(Scalar scalar) {
  if (const std::optional<Scalar> cheaper = cheaperRounding(scalar)) return emit(*cheaper);
  if (const auto x = argumentOfOnePlus(Arithmetic::Erf, scalar)) return onePlusErf(emit(*x));
  const Arithmetic op = scalar.op();
  const Value a = emit(scalar.argument(0));
  // In a sigmoid, the sum hides a subnormal term.
  if (const auto x = op == Arithmetic::Div ? argumentOfOnePlus(Arithmetic::Exp, scalar.argument(1))
                                           : std::nullopt) {
    if (builder_.isForGpu) return a * reciprocalOfOnePlusExp(emit(*x));
    const Value power = flushedExp(emit(*x));
    return a / (power + power.like(1));
  }
  if (flushesExp_ && op == Arithmetic::Exp && scalar.type() == DType::F32) return flushedExp(a);
  if (op == Arithmetic::Pow) return roundedTo(power(a, emit(scalar.argument(1))), scalar.type());
  if (op == Arithmetic::Cast) return convert(a, scalar.type());
  if (op == Arithmetic::Bitcast) return reinterpret(a, scalar.argument(0).type(), scalar.type());
  const Value result =
      arityOf(op) == 1 ? applyInline(op, a) : apply(op, a, emit(scalar.argument(1)));
  return roundedTo(result, scalar.type());
}

Value ElementEmitter::emitIndex(Index index) {
  const Index lane = laneAmong(index.variables());
  if (lane == 0) return builder_.valueOf(resolve(index));
  const std::optional<Index> stride = strideOf(index, lane);
  if (!stride) return emitLaneByLane(Scalar::of(index));
  const Value numbers =
      builder_.compute(loop::Primitive::LaneNumbers, DType::I64, widthOf(lane), {});
  const Value steps = numbers * emitIndex(*stride);
  return steps + emitIndex(atLane(index, 0));
}

Value ElementEmitter::emitCondition(Index index) {
  // Dividing keeps the sign, and removes the lane if the border falls between two vectors.
  const Index coarse = floorDiv(index, widthOf(laneAmong(index.variables())));
  const Value value = emitIndex(laneAmong(coarse.variables()) == 0 ? coarse : index);
  return value.like(-1) < value;
}

Value ElementEmitter::emitLoad(Scalar load) {
  if (const auto* variable = homeOf<Variable>(load)) return variable->get();
  const Index offset = form_->offsetOf(load), lane = laneAmong(offset.variables());
  const auto read = [&](Index place) {
    const int width = widthOf(laneAmong(place.variables()));
    return fromMemory(builder_.load(addressOf(load, place), width), load.type());
  };
  if (lane == 0 || strideOf(offset, lane) == Index(1)) return read(offset);

  const std::optional<Contiguous> usual =
      builder_.isForGpu && !strideOf(offset, lane) ? std::nullopt : whereContiguous(offset);
  if (!usual) return emitLaneByLane(load);
  const Variable result(builder_, loop::registerTypeOf(load.type()), widthOf(lane));
  builder_.branch(
      emit(usual->condition), [&] { result.set(read(usual->offset)); },
      [&] {
        result.set(strideOf(offset, lane) ? emitLaneByLane(load) : emitInLoopOverLanes(load));
      });
  return result.get();
}

Value ElementEmitter::emitGuard(Scalar guard) {
  const auto hasHome = [&](Scalar load) { return homes_.contains(load.operand()); };
  const bool predicates = builder_.isForGpu && std::ranges::none_of(loadsOf(guard), hasHome);
  if (predicates && isPredicatedLoad(*form_, guard)) {
    const Scalar load = guard.argument(1);
    const Value condition = emit(guard.argument(0));
    if (const Value* known = lookUp(load)) return select(condition, *known, known->like(0));
    const Index offset = form_->offsetOf(load), lane = laneAmong(offset.variables());
    if (condition.lanes > 1 || (lane != 0 && strideOf(offset, lane) != Index(1)))
      return emitLaneByLane(guard);
    const loop::Address address = addressOf(load);
    return fromMemory(
        builder_.intrinsic("loadIf", {address}, {condition}, address.element, widthOf(lane)),
        load.type());
  }
  if (const auto flat = predicates ? predicated(*form_, guard) : std::nullopt) return emit(*flat);

  const Scalar test = guard.argument(0);
  const Index lane = laneAmong(guard.variables());
  // The lanes' sides are known now, as where a vector spans several rows of a concat.
  if (test.variables().size() == 1 && test.dependsOn(lane) && loadsOf(test).empty() &&
      !builder_.isForGpu)
    return emitLaneByLane(guard);
  const Variable result(builder_, loop::registerTypeOf(guard.type()), widthOf(lane));
  const auto straddle = [&] { result.set(emitInLoopOverLanes(guard)); };
  const std::optional<Scalar> everywhere = inAllLanes(test);
  if (const auto usual = everywhere || builder_.isForGpu ? std::nullopt : straightened(guard)) {
    builder_.branch(emit(usual->condition), [&] { result.set(emit(usual->value)); }, straddle);
    return result.get();
  }
  const Value condition = emit(test);
  const auto side = [&](int which) {
    return [&, which] {
      if (predicates) requestLoads(*this, guard.arguments().subspan(which, 1));
      result.set(emit(guard.argument(which)));
    };
  };
  if (condition.lanes == 1) {
    builder_.branch(condition, side(1), side(2));
    return result.get();
  }
  // Only a vector that straddles a border has to be taken apart.
  builder_.branch(everywhere ? emit(*everywhere) : all(condition), side(1),
                  [&] { builder_.branch(all(!condition), side(2), straddle); });
  return result.get();
}

Value ElementEmitter::emitLaneByLane(Scalar scalar) {
  const int width = widthOf(laneAmong(scalar.variables()));
  Value vector = builder_.literal(loop::registerTypeOf(scalar.type()), {}, width);
  for (int which = 0; which < width; ++which) {
    vector = insert(vector, emit(inLane(scalar, which)), which);
  }
  return vector;
}

/// The same in little code, for what is rare.
Value ElementEmitter::emitInLoopOverLanes(Scalar scalar) {
  const int width = widthOf(laneAmong(scalar.variables()));
  const Variable vector(builder_.literal(loop::registerTypeOf(scalar.type()), {}, width));
  builder_.loop(width, [&](Index which) {
    const Value element = emit(inLane(scalar, which));
    vector.set(insert(vector.get(), element, which));
  });
  return vector.get();
}

/// One lane of `scalar`. Reductions that are already in a vector are not computed again.
Scalar ElementEmitter::inLane(Scalar scalar, Index which) {
  ir::Substitution narrow;
  narrow.set(laneAmong(scalar.variables()), which);
  for (const Scalar load : loadsOf(scalar)) {
    const Value* known = form_->stageOf(load) != nullptr ? lookUp(load) : nullptr;
    if (known != nullptr) define(narrow(load), extract(*known, which));
  }
  return narrow(scalar);
}

Index ElementEmitter::resolve(Index index) {
  if (!index.readsData()) return index;
  ir::Substitution substitute;
  forEachChecked(index,
                 [&](const Atom& atom) { substitute.set(Index::of(atom), emitChecked(atom)); });
  return substitute(index);
}

Index ElementEmitter::emitChecked(const Atom& atom) {
  const auto found = checked_.find(&atom);
  if (found != checked_.end() && builder_.isOpen(found->second.block)) return found->second.result;
  const Value value = emit(checkedValue(atom));
  const Value extent = builder_.valueOf(atom.extent());
  // As an unsigned number, a negative index is too large.
  builder_.branch(!(cast(value, DType::U64) < cast(extent, DType::U64)), [&] { builder_.fail(); });
  const Index variable = builder_.bind(value, atom.extent());
  checked_.insert_or_assign(&atom, Known<Index>{variable, builder_.currentBlock()});
  return variable;
}

void ElementEmitter::prefetch(Scalar scalar) {
  for (const Scalar load : loadsOf(scalar)) {
    const Index lane = laneAmong(load.variables());
    if (form_->stageOf(load) != nullptr || lane == 0 || form_->offsetOf(load).readsData()) continue;
    for (int64_t k = 0; k < widthOf(lane); k += loop::kLineBytes / byteSize(load.type()))
      builder_.prefetch(addressOf(load) + k, loop::Prefetch::Into::L2);
  }
}

/// Memory would be idle while a pass over a row in the cache computes a function, and the core
/// while this row's last pass and the next row's first wait for memory.
void ElementEmitter::prefetchNextRow(Scalar part, Index axis, Index subscript) {
  const bool isCostly =
      !builder_.isForGpu && !axis.isConstant() && !flushesExp_ && ir::costOf(part) > 20;
  ir::Substitution here;
  here.set(axis, subscript);
  if (!isCostly || lookUp(here(part)) != nullptr) return;
  for (const Scalar load : loadsOf(part)) {
    if (form_->stageOf(load) != nullptr || form_->offsetOf(load).readsData() ||
        strideOf(form_->offsetOf(load), axis) != Index(1))
      continue;
    const loop::Address start = addressOf(here(load));
    const bool isLikeResult =
        !form_->values.empty() && form_->buffers[load.operand()] == form_->result();
    const int lanes = widthOf(laneAmong(subscript.variables()));
    for (int64_t k = 0; k < lanes && lanes > 1; k += loop::kLineBytes / byteSize(load.type())) {
      builder_.prefetch(start + (axis.atom()->extent() + k), loop::Prefetch::Into::L2);
      if (isLikeResult) builder_.prefetch(resultAt(0, start.offset + k), loop::Prefetch::Into::L2);
    }
  }
}

loop::Address ElementEmitter::addressOf(Scalar load, Index place) {
  const Index offset = resolve(atLane(place, 0));
  if (const auto* start = homeOf<loop::Address>(load)) return *start + offset;
  return {load.operand(), loop::memoryTypeOf(load.type()), offset};
}

void ElementEmitter::store(Scalar target, Value value) {
  if (const auto* variable = homeOf<Variable>(target)) {
    variable->set(value);
  } else {
    const int width = widthOf(laneAmong(target.variables()));
    builder_.store(addressOf(target), splat(toMemory(value, target.type()), width));
  }
  forget(target.operand());
}

void ElementEmitter::forget(int operand) {
  const auto isStale = [&](Scalar scalar, int block) {
    return !builder_.isOpen(block) ||
           std::ranges::count(loadsOf(scalar), operand, &Scalar::operand) > 0;
  };
  std::erase_if(values_,
                [&](const auto& entry) { return isStale(entry.first, entry.second.block); });
  std::erase_if(checked_, [&](const auto& entry) {
    return isStale(checkedValue(*entry.first), entry.second.block);
  });
}

loop::Address ElementEmitter::resultAt(size_t which, Index offset) const {
  const int buffer = form_->bufferOfResult(which);
  return {buffer, loop::memoryTypeOf(form_->buffers[buffer].element), atLane(offset, 0)};
}

void ElementEmitter::storeResult(size_t result, Index offset, Value value) {
  const Index lane = laneAmong(offset.variables());
  const DType element = form_->buffers[form_->bufferOfResult(result)].element;
  const Value stored = splat(toMemory(value, element), widthOf(lane));
  if (lane == 0 || strideOf(offset, lane) == Index(1)) {
    builder_.store(resultAt(result, offset), stored);
    return;
  }
  for (int which = 0; which < widthOf(lane); ++which) {
    builder_.store(resultAt(result, atLane(offset, which)), extract(stored, which));
  }
}

void ElementEmitter::storeResults(Index offset, std::span<const Scalar> values,
                                  const ir::Point& point) {
  // No load may pass a store, so the loads of all the results come first.
  std::vector<Value> elements;
  for (const Scalar value : values) elements.push_back(emit(at(value, point)));
  for (size_t k = 0; k < values.size(); ++k) storeResult(k, offset, elements[k]);
}

void ElementEmitter::finish(const ir::TiledForm& tiled, const ir::Point& point,
                            const std::vector<Value>& accumulators) {
  for (size_t k = 0; k < accumulators.size(); ++k) {
    define(at(tiled.accumulators[k], point), accumulators[k]);
  }
  storeResults(at(tiled.offset, point), tiled.epilogues, point);
}

void ElementEmitter::when(Scalar condition, const std::function<void()>& body) {
  if (!condition.isConstant()) {
    builder_.branch(emit(condition), body);
  } else if (condition == Scalar::boolean(true)) {
    body();
  }
}

/// A reduction may fuse a multiplication with its addition. A map's arithmetic is never fused so.
Value ElementEmitter::accumulate(Arithmetic combiner, Value total, Scalar step) {
  if (combiner != Arithmetic::Add || !step.is(Arithmetic::Mul)) {
    return apply(combiner, total, emit(step));
  }
  const Value left = emit(step.argument(0));
  return mulAdd(left, emit(step.argument(1)), total);
}

Value ElementEmitter::identityOf(const ir::Stage& stage, int width) {
  return splat(emit(ir::identityOf(stage.combiner, stage.type.element)), width);
}

/// The lanes go along the reduction unless they are already in use along the result.
Value ElementEmitter::emitStage(const ir::Stage& stage, Scalar load) {
  const int rank = stage.type.rank();
  Scalar body = at(stage.body, load.subscripts());
  ir::Point along = axesOf(stage.extents, rank);
  if (!builder_.isForGpu && laneAmong(load.variables()) == 0) mergeLastAxes(*form_, body, along);
  const int outerWidth = widthOf(laneAmong(load.variables()));
  std::vector<int> widths{1};
  if (outerWidth == 1 && !along.empty()) {
    const auto whole = std::ranges::find_if(along, [&](Index axis) {
      return !axis.isConstant() && loadsWhole(*form_, body, axis, vectors_.lanesOf(body.type()));
    });
    if (whole != along.end()) std::iter_swap(whole, along.end() - 1);
    widths = widthsFor(*form_, vectors_, body, along.back());
  }
  const auto extentOf = [](Index axis) { return axis.isConstant() ? 1 : axis.atom()->extent(); };
  const Index innerAxis = along.empty() ? 0 : along.back(), innerExtent = extentOf(innerAxis);
  if (!along.empty()) along.pop_back();
  ir::Shape outerExtents;
  for (const Index axis : along) outerExtents.push_back(extentOf(axis));

  // There is a running total for each width in use. Earlier stages are needed after this one too.
  std::erase_if(widths,
                [&](int width) { return width > 1 && provablyLessEqual(innerExtent, width - 1); });
  std::vector<Variable> totals;
  for (const int width : widths) totals.emplace_back(identityOf(stage, width * outerWidth));
  for (const Scalar part : loadsOf(body)) {
    if (form_->stageOf(part) != nullptr && !hasBodyAxis(part.variables())) emit(part);
  }
  builder_.branch(builder_.nonNegative(product(stage.extents) - 1), [&] {
    hoist(body);
    builder_.loops(outerExtents, [&](const ir::Point& outer) {
      forEachVector(builder_, 0, innerExtent, innerExtent, widths, [&](Index inner, int width) {
        recall(inner, innerExtent);
        ir::Substitution step;
        for (size_t k = 0; k < along.size(); ++k) step.set(along[k], outer[k]);
        if (along.empty()) prefetchNextRow(body, innerAxis, inner);
        const Variable& total = totals[std::ranges::find(widths, width) - widths.begin()];
        total.set(accumulate(stage.combiner, total.get(), step.set(innerAxis, inner)(body)));
      });
    });
  });

  Value result = totals.front().get();
  for (size_t k = 1; k < totals.size(); ++k) {
    const Value next = totals[k].get();
    result = apply(stage.combiner, foldLanes(stage.combiner, result, next.lanes), next);
  }
  return roundedTo(result, stage.type.element);
}

}  // namespace onnx2so::codegen
