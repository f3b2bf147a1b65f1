#include "ir/serial/program.h"

#include <algorithm>

#include "ir/error.h"

namespace onnx2so::ir {
namespace {

using serial::Block;

/// What a `while` is taken to need: the depth of a tree or of a heap.
constexpr int64_t kIterationsOfWhile = 16;

/// Visits each statement before those inside it, with the extents of the axes around it.
void forEachStatement(const Block& block, Shape& extents,
                      const std::function<void(const serial::Statement&)>& visit) {
  const Overloaded descend{
      [](const serial::Store&) {},
      [&](const serial::For& loop) {
        extents.push_back(loop.extent);
        forEachStatement(loop.body, extents, visit);
        extents.pop_back();
      },
      [&](const serial::While& loop) { forEachStatement(loop.body, extents, visit); },
      [&](const serial::If& branch) {
        forEachStatement(branch.ifTrue, extents, visit);
        forEachStatement(branch.ifFalse, extents, visit);
      },
  };
  for (const serial::Statement& statement : block) {
    visit(statement);
    std::visit(descend, statement.kind);
  }
}

/// Visits the statements that `visitors` have an overload for.
template <class... Visitors>
void visitStatements(const Block& block, Shape& extents, Visitors... visitors) {
  forEachStatement(block, extents, [&](const serial::Statement& statement) {
    std::visit(Overloaded{visitors..., [](const auto&) {}}, statement.kind);
  });
}

void expect(bool holds, const char* complaint) {
  if (!holds) throw CompileError(std::string("'serial' ") + complaint);
}

Block substitute(const Block& block, Substitution& by) {
  using serial::Statement;
  const Overloaded visitor{
      [&](const serial::Store& s) { return Statement{serial::Store{by(s.target), by(s.value)}}; },
      [&](const serial::For& s) {
        return Statement{serial::For{by(s.extent), by(s.begin), by(s.end), substitute(s.body, by)}};
      },
      [&](const serial::While& s) {
        return Statement{serial::While{by(s.condition), substitute(s.body, by)}};
      },
      [&](const serial::If& s) {
        return Statement{
            serial::If{by(s.condition), substitute(s.ifTrue, by), substitute(s.ifFalse, by)}};
      },
  };
  Block result;
  for (const Statement& statement : block) result.push_back(std::visit(visitor, statement.kind));
  return result;
}

Index workOf(Scalar scalar) {
  int64_t parts = 0;
  forEachPart(scalar, [&](Scalar part) { parts += part.isConstant() ? 0 : 1; });
  return parts;
}

Index workOf(const Block& block, int64_t limit) {
  const Overloaded visitor{
      [](const serial::Store& store) { return workOf(store.value) + 1; },
      [&](const serial::For& loop) {
        const Index span = loop.end - loop.begin;
        const Index iterations = span.isConstant() ? max(span, 0) : loop.extent;
        return min(iterations, limit) * workOf(loop.body, limit);
      },
      [&](const serial::While& loop) {
        return (workOf(loop.condition) + workOf(loop.body, limit)) * kIterationsOfWhile;
      },
      [&](const serial::If& branch) {
        return workOf(branch.condition) + workOf(branch.ifTrue, limit) +
               workOf(branch.ifFalse, limit);
      },
  };
  Index total = 0;
  for (const serial::Statement& statement : block)
    total = total + std::visit(visitor, statement.kind);
  return min(total, limit);
}

}  // namespace

void serial::forEachStore(const Block& block, const std::function<void(const Store&)>& visit) {
  Shape extents;
  visitStatements(block, extents, [&](const Store& store) { visit(store); });
}

Type typeOf(const SerialProgram& program, size_t operandCount) {
  expect(!program.results.empty(), "needs a result");
  const auto isRowMajor = [](const TensorType& type) { return type.layout.isRowMajor(); };
  expect(std::ranges::all_of(program.results, isRowMajor) &&
             std::ranges::all_of(program.locals, isRowMajor),
         "has only row-major results and locals");
  const auto expectBool = [](Scalar condition) {
    expect(condition.type() == DType::Bool, "needs a bool as a condition");
  };
  Shape extents;
  visitStatements(
      program.body, extents,
      [&](const serial::Store& store) {
        expect(store.target.kind() == Scalar::Kind::Load &&
                   store.target.operand() >= static_cast<int>(operandCount),
               "may store only into its results and locals");
        expect(store.target.type() == store.value.type(), "stores a value of the wrong type");
      },
      [&](const serial::While& loop) { expectBool(loop.condition); },
      [&](const serial::If& branch) { expectBool(branch.condition); });
  return Type::tuple({program.results.begin(), program.results.end()});
}

std::vector<TensorType> tensorsOf(const Operation& op) {
  const SerialProgram& program = *op.as<Serial>()->program;
  std::vector<TensorType> types;
  for (const Value operand : op.operands) types.push_back(operand->tensorType());
  types.insert(types.end(), program.results.begin(), program.results.end());
  types.insert(types.end(), program.locals.begin(), program.locals.end());
  return types;
}

void forEachSize(const SerialProgram& program, const std::function<void(Index)>& visit) {
  std::ranges::for_each(program.grid, visit);
  for (const auto* list : {&program.results, &program.locals}) {
    for (const TensorType& type : *list) std::ranges::for_each(type.shape, visit);
  }
  Shape extents;
  visitStatements(program.body, extents, [&](const serial::For& loop) { visit(loop.extent); });
}

void forEachExpression(const SerialProgram& program,
                       const std::function<void(Scalar, const Shape&)>& visit) {
  Shape extents = program.grid;
  visitStatements(
      program.body, extents,
      [&](const serial::Store& store) {
        visit(store.target, extents);
        visit(store.value, extents);
      },
      [&](const serial::For& loop) {
        visit(Scalar::of(loop.begin), extents);
        visit(Scalar::of(loop.end), extents);
      },
      [&](const serial::While& loop) { visit(loop.condition, extents); },
      [&](const serial::If& branch) { visit(branch.condition, extents); });
}

SerialProgram substitute(const SerialProgram& program, Substitution& substitution) {
  SerialProgram result{substitution(program.grid), program.results, program.locals,
                       substitute(program.body, substitution)};
  for (auto* list : {&result.results, &result.locals}) {
    for (TensorType& type : *list) type.shape = substitution(type.shape);
  }
  return result;
}

std::optional<Scalar> initialCopyOf(const SerialProgram& program,
                                    std::span<const TensorType> tensors) {
  if (program.results.size() != 1 || program.body.empty()) return std::nullopt;
  const auto* loop = std::get_if<serial::For>(&program.body[0].kind);
  const auto* store = loop != nullptr && loop->body.size() == 1
                          ? std::get_if<serial::Store>(&loop->body[0].kind)
                          : nullptr;
  if (store == nullptr || store->value.kind() != Scalar::Kind::Load) return std::nullopt;
  const auto [target, source] = *store;
  const auto result = std::ssize(tensors) - std::ssize(program.locals) - 1;
  if (target.operand() != result || source.operand() >= result ||
      tensors[source.operand()] != program.results[0] || source.subscripts() != target.subscripts())
    return std::nullopt;
  int64_t reads = 0;
  forEachExpression(program, [&](Scalar expression, const Shape&) {
    reads += std::ranges::count(loadsOf(expression), source.operand(), &Scalar::operand);
  });
  return reads == 1 ? std::optional(source) : std::nullopt;
}

Index workPerPoint(const SerialProgram& program, int64_t limit) {
  return workOf(program.body, limit);
}

}  // namespace onnx2so::ir
