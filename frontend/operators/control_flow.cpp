#include <algorithm>

#include "frontend/control/branch.h"
#include "frontend/operators/table.h"
#include "frontend/random_streams.h"
#include "frontend/strings/loops.h"
#include "frontend/strings/movement.h"

namespace onnx2so::frontend {
namespace {

/// How many nodes a loop may be unrolled into.
constexpr int64_t kUnrollBudget = 2000;

Tensor always(const OnnxNode& node) { return full(node.builder(), {}, Scalar::boolean(true)); }

Results importIf(OnnxNode& node) {
  const Tensor condition = node.scalarInput(0);
  node.ignore("then_branch");  // A branch that is never taken is not read.
  node.ignore("else_branch");
  const auto importBranch = [&](bool taken) {
    return node.importGraph(taken ? "then_branch" : "else_branch", {});
  };
  if (const std::optional<bool> truth = node.truthOf(condition))
    return Results(importBranch(*truth));
  return Results(branchOn(node.sizes(), condition, Defer::ImpossibleSizes, [&](bool taken) {
    const Values results = importBranch(taken);
    return node.random().isInLoop() ? withOwnPools(node.builder(), node.sizes(), results) : results;
  }));
}

Values importBody(OnnxNode& node, Index iteration, const Values& arguments) {
  return node.random().inIteration(iteration, [&] { return node.importGraph("body", arguments); });
}

/// The body runs only while its condition holds, so it is always given true. That and the number of
/// the iteration have one element, in the rank that the body declares.
Iteration importIteration(OnnxNode& node, Index number, const Values& carried) {
  ir::Builder& builder = node.builder();
  const auto argument = [&](int which, Scalar value) {
    return full(builder, Shape(node.declaredRank("body", which), 1), value).value();
  };
  Values arguments = {argument(0, Scalar::of(number)), argument(1, Scalar::boolean(true))};
  arguments.insert(arguments.end(), carried.begin(), carried.end());
  const Values results = importBody(node, number, arguments);
  if (results.size() <= carried.size()) {
    fail("the body must have at least {} outputs", carried.size() + 1);
  }
  const Tensor again = builder.tensor(results[0]);
  if (again.element() != DType::Bool) fail("the body's first output must be a condition");
  const auto firstScanned = results.begin() + 1 + std::ssize(carried);
  return {reshape(again, {}), {results.begin() + 1, firstScanned}, {firstScanned, results.end()}};
}

/// Without a condition input the loop starts, and its body can still end it, as in onnxruntime.
struct LoopHeader {
  explicit LoopHeader(const OnnxNode& node)
      : limit(node.hasInput(0) ? node.scalarInput(0)
                               : full(node.builder(), {}, Scalar::of(INT64_MAX))),
        starts(node.hasInput(1) ? node.scalarInput(1) : always(node)) {
    for (int which = 2; which < node.inputCount(); ++which) carried.push_back(node.value(which));
  }

  Tensor limit;
  Tensor starts;
  Values carried;
};

/// Withdraws an unrolling that cannot be finished.
class CannotUnroll : public CompileError {
 public:
  CannotUnroll() : CompileError("the loop cannot be unrolled") {}
};

Values unroll(OnnxNode& node, const LoopHeader& header) {
  if (header.limit.constant() == nullptr) throw CannotUnroll();
  const int64_t limit = header.limit.constant()->at(0).bits;
  const int64_t budgetEnd = node.nodesImported() + kUnrollBudget;
  Iteration iteration{header.starts, header.carried, {}};
  std::vector<Values> scans;
  int64_t number = 0;
  for (; number < limit && node.truthOf(iteration.again) != false; ++number) {
    if (!node.truthOf(iteration.again) || node.nodesImported() + number > budgetEnd)
      throw CannotUnroll();
    iteration = importIteration(node, number, iteration.carried);
    scans.resize(iteration.scanned.size());
    for (size_t k = 0; k < scans.size(); ++k) scans[k].push_back(iteration.scanned[k]);
  }
  // Only importing the body tells the shape of a scan output that is empty.
  if (number == 0 && node.outputCount() > std::ssize(iteration.carried)) throw CannotUnroll();
  for (const Values& scan : scans) {
    const SharedPool pool(node.builder(), scan);
    std::vector<Tensor> rows;
    for (const ir::Value row : pool.values()) rows.push_back(node.builder().tensor(row));
    iteration.carried.push_back(pool.attach(stack(rows, 0)));
  }
  return iteration.carried;
}

Values keepLoop(OnnxNode& node, const LoopHeader& header) {
  const Scalar limit = traceElements(header.limit).front();
  const Index trips =
      node.truthOf(header.starts) == false
          ? 0
          : node.sizes().bind(min(max(limit, Scalar::of(0)), Scalar::of(ir::kMaxDimension)),
                              kAnySize);
  const bool mayBeCut = !limit.asIndex() || !provablyLessEqual(*limit.asIndex(), ir::kMaxDimension);
  return loopWithStrings(node.sizes(), trips, header.starts, header.carried,
                         [&](Index number, const Values& carried) {
                           if (mayBeCut) {
                             node.builder().require(ir::kMaxDimension - 2 - number,
                                                    "a loop must end within 2^31 - 2 iterations");
                           }
                           return importIteration(node, number, carried);
                         });
}

Results importLoop(OnnxNode& node) {
  node.ignore("body");  // A loop of no iterations does not read it.
  const LoopHeader header(node);
  Values results;
  try {
    node.builder().attempt([&] { results = unroll(node, header); });
  } catch (const CannotUnroll&) {
    results = keepLoop(node, header);
  }
  return Results(std::move(results));
}

/// The shape of a tensor of numbers or of strings.
const Shape& shapeOf(ir::Value x) { return (holdsStrings(x) ? spansOf(x) : x)->tensorType().shape; }

/// What `move` makes of a tensor of numbers, or of the spans of strings.
ir::Value moved(const OnnxNode& node, ir::Value x, const std::function<Tensor(Tensor)>& move) {
  const SharedPool pool(node.builder(), {x});
  return pool.attach(move(pool.tensor(0)));
}

/// A scanned input, and how to walk it.
struct ScanInput {
  ir::Value whole;
  int axis;
  bool isReversed;
};

/// An attribute with an entry for each of `count` tensors; 0 for all if it is not given.
std::vector<int64_t> entriesOf(OnnxNode& node, std::string_view name, size_t count) {
  std::vector<int64_t> entries = node.has(name) ? node.integers(name) : std::vector<int64_t>(count);
  if (entries.size() != count)
    fail("'{}' must have {} elements, but has {}", name, count, entries.size());
  return entries;
}

/// `x` at `position` along `axis`, without that axis.
ir::Value sliceAt(const OnnxNode& node, ir::Value whole, int axis, Index position) {
  return moved(node, whole, [&](Tensor x) {
    return view(
        x, join({range(x.shape(), 0, axis), from(x.shape(), axis + 1)}),
        [&](const Point& out) { return join({range(out, 0, axis), {position}, from(out, axis)}); });
  });
}

/// The last states, and then the scan outputs along their first axis.
Values scan(OnnxNode& node, Index length, const Values& states, std::span<const ScanInput> inputs) {
  return loopWithStrings(
      node.sizes(), length, always(node), states, [&](Index number, Values arguments) {
        for (const auto& [whole, axis, isReversed] : inputs) {
          arguments.push_back(
              sliceAt(node, whole, axis, isReversed ? length - 1 - number : number));
        }
        const Values results = importBody(node, number, arguments);
        if (results.size() < states.size())
          fail("the body must have at least {} outputs", states.size());
        const auto firstScanned = results.begin() + std::ssize(states);
        return Iteration{
            always(node), {results.begin(), firstScanned}, {firstScanned, results.end()}};
      });
}

/// The position of the first scanned input. States lie between `firstState` and that.
int firstScannedOf(OnnxNode& node, int firstState) {
  const int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || count > node.inputCount() - firstState)
    fail("'num_scan_inputs' cannot be {}", count);
  return node.inputCount() - static_cast<int>(count);
}

Results importScan9(OnnxNode& node) {
  const int first = firstScannedOf(node, 0), count = node.inputCount() - first;
  const auto axes = entriesOf(node, "scan_input_axes", count),
             directions = entriesOf(node, "scan_input_directions", count);
  Values states;
  for (int which = 0; which < first; ++which) states.push_back(node.value(which));
  std::vector<ScanInput> inputs;
  for (int k = 0; k < count; ++k) {
    const ir::Value x = node.value(first + k);
    inputs.push_back({x, normalizeAxis(axes[k], std::ssize(shapeOf(x))), directions[k] != 0});
  }
  const Index length = shapeOf(inputs[0].whole)[inputs[0].axis];
  for (const ScanInput& input : inputs) {
    node.builder().requireEqual(shapeOf(input.whole)[input.axis], length,
                                "the scanned inputs must have one length");
  }

  Values results = scan(node, length, states, inputs);
  const size_t stacks = results.size() - first;
  const auto outputAxes = entriesOf(node, "scan_output_axes", stacks),
             outputDirections = entriesOf(node, "scan_output_directions", stacks);
  for (size_t k = 0; k < stacks; ++k) {
    results[first + k] = moved(node, results[first + k], [&](Tensor rows) {
      const int axis = normalizeAxis(outputAxes[k], rows.rank());
      const Shape shape =
          join({range(rows.shape(), 1, axis + 1), {length}, from(rows.shape(), axis + 1)});
      return view(rows, shape, [&](const Point& out) {
        const Index iteration = outputDirections[k] != 0 ? length - 1 - out[axis] : out[axis];
        return join({{iteration}, range(out, 0, axis), from(out, axis + 1)});
      });
    });
  }
  return Results(std::move(results));
}

/// In opset 8 every tensor has a batch axis first, and each row may have a length of its own. Past
/// that, its scan outputs are 0.
Results importScan8(OnnxNode& node) {
  ir::Builder& builder = node.builder();
  const int first = firstScannedOf(node, 1);
  const auto directions = entriesOf(node, "directions", node.inputCount() - first);
  const auto sizeOf = [&](int which, int axis) {
    const Shape& shape = shapeOf(node.value(which));
    if (axis >= std::ssize(shape)) fail("input {} must have rank {} or more", which, axis + 1);
    return shape[axis];
  };
  const Index longest = sizeOf(first, 1), batch = sizeOf(first, 0);
  for (int which = 1; which < node.inputCount(); ++which) {
    builder.requireEqual(sizeOf(which, 0), batch, "the inputs must have one batch size");
    if (which >= first)
      builder.requireEqual(sizeOf(which, 1), longest, "the scanned inputs must have one length");
  }
  return Results(
      loopWithStrings(node.sizes(), batch, always(node), {}, [&](Index row, const Values&) {
        const Index length = node.hasInput(0)
                                 ? node.sizes().bind(node.inputOfShape(0, {batch})({row}), kAnySize)
                                 : longest;
        builder.require(min(length, longest - length),
                        "'sequence_lens' must lie between 0 and the inputs' length");
        Values states;
        for (int which = 1; which < first; ++which)
          states.push_back(sliceAt(node, node.value(which), 0, row));
        std::vector<ScanInput> inputs;
        for (int which = first; which < node.inputCount(); ++which) {
          inputs.push_back(
              {sliceAt(node, node.value(which), 0, row), 0, directions[which - first] != 0});
        }
        Values results = scan(node, length, states, inputs);
        for (ir::Value& result : std::span(results).subspan(states.size())) {
          result = moved(node, result, [&](Tensor rows) {
            return builder.map(with(rows.shape(), 0, longest), [&](const Point& out) {
              return guard(within(out[0], length), rows(out), Scalar::integer(rows.element(), 0));
            });
          });
        }
        return Iteration{always(node), {}, results};
      }));
}

constexpr Operator kOperators[] = {
    {"If", Since{1}, importIf},
    {"Loop", Since{1}, importLoop},
    {"Scan", Since{8}, importScan8},
    {"Scan", Since{9}, importScan9},
};

}  // namespace

std::span<const Operator> controlFlowOperators() { return kOperators; }

}  // namespace onnx2so::frontend
