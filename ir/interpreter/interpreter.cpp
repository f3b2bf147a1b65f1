#include "ir/interpreter/interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <utility>

#include "ir/error.h"
#include "ir/expr/substitution.h"
#include "ir/rewrite/closures.h"
#include "ir/serial/program.h"
#include "ir/size_limit.h"
#include "ir/symbols.h"
#include "ir/text/print.h"

namespace onnx2so::ir {
namespace {

/// Of calls, branches and loops together. It keeps a closure that calls itself within the stack.
constexpr int kMaxDepth = 1000;

struct Callable;

/// A tensor, a tuple, a reference or a function, as it is computed.
struct Datum {
  std::optional<Array> array{};
  std::vector<Datum> fields{};
  std::shared_ptr<Datum> cell{};
  std::shared_ptr<const Callable> callable{};
};

/// A region of `function`, with what it had around it when the closure was made.
struct Callable {
  const Function* function;
  const Region* body;
  SymbolValues symbols;
  std::vector<std::pair<Value, Datum>> captured{};
  /// For its first parameters.
  std::vector<Datum> arguments{};
};

Datum tupleOf(std::vector<Datum> fields) { return {.fields = std::move(fields)}; }
bool isTrue(const Datum& condition) { return condition.array->at(0).bits != 0; }

/// Calls `visit` with each value that `op` uses, in its regions too.
template <class Visit>
void forEachUse(const Operation& op, const Visit& visit) {
  std::ranges::for_each(op.operands, visit);
  for (const Region& region : op.regions) {
    for (const auto& inner : region.operations) forEachUse(*inner, visit);
    std::ranges::for_each(region.results, visit);
  }
}

/// For each operation of `region`, the values of that region which are not needed after it.
std::vector<std::vector<Value>> findLastUses(const Region& region) {
  std::unordered_map<Value, size_t> lastUse;
  for (const auto& parameter : region.parameters) lastUse[parameter.get()] = 0;
  for (size_t position = 0; position < region.operations.size(); ++position) {
    const Operation& op = *region.operations[position];
    lastUse[&op] = position;
    forEachUse(op, [&](Value used) {
      if (const auto own = lastUse.find(used); own != lastUse.end()) own->second = position;
    });
  }
  for (const Value result : region.results) lastUse.erase(result);
  std::vector<std::vector<Value>> dying(std::max<size_t>(region.operations.size(), 1));
  for (const auto* list : {&region.parameters, &region.operations}) {
    for (const auto& op : *list) {
      if (const auto last = lastUse.find(op.get()); last != lastUse.end())
        dying[last->second].push_back(op.get());
    }
  }
  return dying;
}

class Interpreter {
 public:
  Interpreter(SymbolValues symbols, const Evaluator& evaluator, const Observer& observer)
      : symbols_(std::move(symbols)), evaluator_(evaluator), observer_(observer) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// A closure may capture the reference that holds it, and counting would then free neither.
  ~Interpreter() {
    for (const auto& cell : cellsOfClosures_) *cell = {};
  }

  std::vector<Datum> call(const Function& function, std::vector<Datum> arguments) {
    Frame frame{function, std::vector<Datum>(function.idLimit)};
    return run(frame, function.body, std::move(arguments));
  }

 private:
  struct Frame {
    const Function& function;
    std::vector<Datum> byId;

    Datum& operator[](Value value) { return byId[value->id]; }
    std::vector<Datum> operator[](std::span<const Value> values) {
      std::vector<Datum> data;
      for (const Value value : values) data.push_back(byId[value->id]);
      return data;
    }
  };

  std::vector<Datum> run(Frame& frame, const Region& region, std::vector<Datum> arguments) {
    if (++depth_ > kMaxDepth)
      throw CompileError(fmt::format("calls are nested more than {} deep", kMaxDepth));
    for (size_t k = 0; k < arguments.size(); ++k)
      frame[region.parameters.at(k).get()] = std::move(arguments[k]);
    std::vector<std::vector<Value>>& dying = lastUses_[&region];
    if (dying.empty()) dying = findLastUses(region);
    for (size_t position = 0; position < region.operations.size(); ++position) {
      const Operation& op = *region.operations[position];
      Datum& result = frame[&op] = runNamingOrigin(frame, op);
      if (observer_ && result.array) observer_(frame.function, op, symbols_, *result.array);
      if (observer_ && (op.is<Call>() || op.is<Loop>())) {
        for (Datum& field : result.fields) {
          if (field.array) observer_(frame.function, op, symbols_, *field.array);
        }
      }
      for (const Value value : dying[position]) frame[value] = {};
    }
    --depth_;
    return frame[region.results];
  }

  Datum runNamingOrigin(Frame& frame, const Operation& op) {
    try {
      return run(frame, op);
    } catch (CompileError& error) {
      if (op.origin && error.details.empty())
        error.details.push_back(fmt::format("in node '{}' ({})", op.origin->name, op.origin->kind));
      throw;
    }
  }

  Datum run(Frame& frame, const Operation& op) {
    const Overloaded visitor{
        [&](const Parameter&) -> Datum { ONNX2SO_UNREACHABLE(); },
        [&](const Constant& constant) { return Datum{constant.value}; },
        [&](const Split& split) { return runSplit(frame, op, split); },
        [&](const Tuple&) { return tupleOf(frame[op.operands]); },
        [&](const GetItem& item) { return frame[op.operands[0]].fields.at(item.field); },
        [&](const Call& invoked) {
          return invoke({invoked.callee.get(), &invoked.callee->body, symbols_},
                        frame[op.operands]);
        },
        [&](const NewRef&) { return newRef(frame[op.operands[0]], op.type.held()); },
        [&](const ReadRef&) { return *frame[op.operands[0]].cell; },
        [&](const WriteRef&) {
          *frame[op.operands[0]].cell = frame[op.operands[1]];
          return Datum{};
        },
        [&](const Lambda&) { return capture(frame, op); },
        [&](const Closure& closure) {
          return Datum{
              .callable = std::make_shared<Callable>(Callable{
                  closure.callee.get(), &closure.callee->body, symbols_, {}, frame[op.operands]})};
        },
        [&](const Invoke&) {
          return invoke(*frame[op.operands[0]].callable, frame[std::span(op.operands).subspan(1)]);
        },
        [&](const Check& check) {
          if (valueOf(check.condition) < 0) throw CompileError(check.message);
          return Datum{};
        },
        [&](const BindDim& bind) {
          setSymbol(bind.symbol, frame[op.operands[0]].array->at(0).bits);
          return Datum{};
        },
        [&](const If& branch) {
          std::vector<Datum> results =
              run(frame, op.regions[isTrue(frame[op.operands[0]]) ? 0 : 1], {});
          setOpenSizes(branch.open, results);
          return tupleOf(std::move(results));
        },
        [&](const Loop& loop) { return runLoop(frame, op, loop); },
        [&](const Serial& serial) { return runSerial(frame, op, *serial.program); },
        [&](const Matmul& matmul) {
          return compute(frame, definitionOf(op).value(), op.tensorType(), matmul);
        },
        [&](const Conv& conv) {
          return compute(frame, definitionOf(op).value(), op.tensorType(), withSizes(conv));
        },
        [&](const auto&) { return compute(frame, definitionOf(op).value(), op.tensorType()); },
    };
    return std::visit(visitor, op.attributes);
  }

  Datum newRef(const Datum& value, const Type& type) {
    auto cell = std::make_shared<Datum>(value);
    if (!isFirstOrder(type)) cellsOfClosures_.push_back(cell);
    return {.cell = std::move(cell)};
  }

  Datum capture(Frame& frame, const Operation& lambda) const {
    Callable callable{&frame.function, &lambda.regions.front(), symbols_};
    for (const Value value : capturedValues(lambda))
      callable.captured.emplace_back(value, frame[value]);
    return {.callable = std::make_shared<Callable>(std::move(callable))};
  }

  Datum invoke(const Callable& callee, std::vector<Datum> arguments) {
    Frame frame{*callee.function, std::vector<Datum>(callee.function->idLimit)};
    for (const auto& [value, datum] : callee.captured) frame[value] = datum;
    arguments.insert(arguments.begin(), callee.arguments.begin(), callee.arguments.end());
    SymbolValues outer = std::exchange(symbols_, callee.symbols);
    std::vector<Datum> results = run(frame, *callee.body, std::move(arguments));
    symbols_ = std::move(outer);
    return results.size() == 1 ? std::move(results[0]) : tupleOf(std::move(results));
  }

  Conv withSizes(Conv conv) const {
    for (WindowAxis& axis : conv.window) {
      axis.padBefore = valueOf(axis.padBefore);
      axis.padAfter = valueOf(axis.padAfter);
    }
    return conv;
  }

  Datum compute(Frame& frame, Definition definition, const TensorType& type,
                const std::optional<Attributes>& named = {}) {
    const std::vector<int64_t> dims = sizesOf(type.shape);
    if (std::ranges::count(dims, 0) > 0) return {Array::ofNumbers(type.element, dims, {})};
    const Shape shape(dims.begin(), dims.end());
    requireAddressable({type.element, shape});

    const std::vector<int64_t> extents = sizesOf(definition.extents);
    definition.extents.assign(extents.begin(), extents.end());
    Substitution substitution;
    for (const auto& [symbol, value] : symbols_) substitution.set(symbol, value);
    definition.body = substitution(definition.body);

    std::vector<Array> inputs;
    for (const Value input : definition.inputs) inputs.push_back(*frame[input].array);
    return {named ? evaluator_.evaluateNamed(*named, definition, shape, inputs)
                  : evaluator_.evaluate(definition, shape, inputs)};
  }

  Datum runSerial(Frame& frame, const Operation& op, const SerialProgram& program) {
    forEachSize(program, [&](Index size) { sizesOf({size}); });
    Substitution sizes;
    for (const auto& [symbol, value] : symbols_) sizes.set(symbol, value);
    const Serial sized{std::make_shared<const SerialProgram>(substitute(program, sizes))};
    std::vector<Array> inputs;
    for (const Value operand : op.operands) inputs.push_back(*frame[operand].array);
    std::vector<Datum> results;
    for (const Array& result : evaluator_.evaluateSerial(sized, inputs))
      results.push_back({result});
    return tupleOf(std::move(results));
  }

  Datum runSplit(Frame& frame, const Operation& op, const Split& split) {
    std::vector<Datum> parts;
    for (int field = 0; const Type& type : op.type.fields()) {
      const Scalar part = splitPart(split, op.operands[0]->tensorType(), field++);
      parts.push_back(compute(frame, {op.operands, part}, type.tensor()));
    }
    return tupleOf(std::move(parts));
  }

  Datum runLoop(Frame& frame, const Operation& op, const Loop& loop) {
    const Region& region = op.regions[0];
    const size_t carriedCount = op.operands.size();
    std::vector<Datum> carried = frame[op.operands];
    std::vector<std::vector<std::byte>> stacks(region.results.size() - carriedCount);

    for (int64_t iteration = 0, trips = valueOf(loop.trips);; ++iteration) {
      symbols_[loop.counter] = iteration;
      setOpenSizes(loop.open, carried);
      if (iteration >= trips || (loop.conditional && !isTrue(carried[0]))) break;
      carried = run(frame, region, std::move(carried));
      for (size_t k = 0; k < stacks.size(); ++k) {
        const std::span<const std::byte> slice = carried[carriedCount + k].array->bytes();
        stacks[k].insert(stacks[k].end(), slice.begin(), slice.end());
      }
      carried.resize(carriedCount);
    }

    for (std::vector<std::byte>& stack : stacks) {
      const TensorType& type = op.type.fields()[carried.size()].tensor();
      carried.push_back({Array(type.element, sizesOf(type.shape), std::move(stack))});
    }
    return tupleOf(std::move(carried));
  }

  void setSymbol(Index symbol, int64_t value) {
    const Interval range = symbol.bounds();
    if (value < range.low || value > range.high) {
      throw CompileError(fmt::format("{}, but is {}", outOfRangeMessage(range), value));
    }
    symbols_[symbol] = value;
  }

  void setOpenSizes(std::span<const DynamicSize> open, std::span<const Datum> values) {
    for (const auto& [result, axis, symbol] : open)
      setSymbol(symbol, values[result].array->dims()[axis]);
  }

  int64_t valueOf(Index index) const {
    return evaluate(index, [&](const Atom& symbol) { return symbols_.at(Index::of(symbol)); });
  }

  std::vector<int64_t> sizesOf(const Shape& shape) const {
    std::vector<int64_t> sizes;
    for (const Index dim : shape) {
      if (sizes.emplace_back(valueOf(dim)) < 0)
        throw CompileError(fmt::format("these inputs make the size {} negative", toString(dim)));
    }
    return sizes;
  }

  SymbolValues symbols_;
  const Evaluator& evaluator_;
  const Observer& observer_;
  std::unordered_map<const Region*, std::vector<std::vector<Value>>> lastUses_;
  std::vector<std::shared_ptr<Datum>> cellsOfClosures_;
  int depth_ = 0;
};

}  // namespace

std::vector<Array> interpret(const Module& module, std::span<const Array> inputs,
                             const Evaluator& evaluator, const Observer& observer) {
  Interpreter interpreter(bindSymbols(module, inputs), evaluator, observer);
  std::vector<Datum> arguments;
  for (const Array& input : inputs) arguments.push_back({input});
  std::vector<Array> outputs;
  for (const Datum& result : interpreter.call(*module.main, std::move(arguments)))
    outputs.push_back(result.array.value());
  return outputs;
}

}  // namespace onnx2so::ir
