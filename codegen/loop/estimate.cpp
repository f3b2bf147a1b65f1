#include "codegen/loop/estimate.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/target/cost_model.h"

namespace onnx2so::codegen::loop {
namespace {

using ir::Arithmetic;
using ir::Atom;

/// Cycles of throughput. Loads have ports of their own, so most of their time is hidden.
constexpr double kPlainCycles = 0.3, kMultiplyCycles = 0.5, kLoadCycles = 0.15, kLaneCycles = 1;
constexpr double kFloatDivisionCycles = 5, kDivisionCycles = 12, kConstantDivisionCycles = 1.5;
constexpr double kLibmCycles = 30;

class Estimator {
 public:
  Estimator(const Program& program, const ir::Target& target,
            const std::function<int64_t(const Atom&)>& sizeOf)
      : target_(target), sizeOf_(sizeOf), known_(program.registerCount) {}

  void bind(Index variable, int64_t value) { variables_[variable.atom()] = {value, executions_}; }

  double cyclesOf(const Block& block) {
    double cycles = 0;
    for (const Statement& statement : block) cycles += std::visit(*this, statement.kind);
    return cycles;
  }

  double operator()(const Literal& s) {
    if (!isFloat(s.result.type)) known_[s.result.id] = s.value.bits;
    return 0;
  }
  double operator()(const IndexValue& s) {
    known_[s.result.id] = valueOf(s.value);
    return cyclesOf(s.value);
  }
  double operator()(const Bind& s) {
    bind(s.variable, known_[s.value.id].value_or(0));
    return 0;
  }
  double operator()(const Compute& s) {
    if (const auto* op = std::get_if<Primitive>(&s.op))
      return executions_ * cyclesOf(*op, s.result);
    const Arithmetic op = std::get<Arithmetic>(s.op);
    const std::optional<int64_t> a = known_[s.operands.front().id],
                                 b = known_[s.operands.back().id];
    if (a && b && op == Arithmetic::Lt) known_[s.result.id] = *a < *b;
    if (a && b && op == Arithmetic::And) known_[s.result.id] = *a & *b;
    return executions_ * cyclesOf(op, s.operands[0]);
  }
  double operator()(const Multiply& s) const {
    return executions_ * s.sum.lanes * s.instruction->tile.depth /
           multiplyAddsPerCycle(target_, *s.instruction);
  }
  double operator()(const Load& s) { return cyclesToAccess(s.address, s.result); }
  double operator()(const Store& s) { return cyclesToAccess(s.address, s.value); }
  double operator()(const For& s) {
    const int64_t begin = valueOf(s.begin), end = valueOf(s.end);
    if (end <= begin) return 0;
    const double outside = executions_;
    executions_ *= static_cast<double>(end - begin);
    bind(s.variable, begin + (end - begin - 1) / 2);
    const double cycles = cyclesOf(s.body) + executions_ * kPlainCycles;
    executions_ = outside;
    return cycles;
  }
  /// A copy, whose one operand is its bytes.
  double operator()(const Intrinsic& s) const {
    if (s.name != "memmove") return 0;
    const auto bytes = static_cast<double>(known_[s.operands[0].id].value_or(0));
    return executions_ * 2 * kLoadCycles * bytes / target_.vectors.bytes;
  }
  double operator()(const While& s) { return cyclesOf(s.test) + cyclesOf(s.body); }
  double operator()(const If& s) {
    const std::optional<int64_t> holds = known_[s.condition.id];
    if (holds) return cyclesOf(*holds != 0 ? s.ifTrue : s.ifFalse);
    return std::min(cyclesOf(s.ifTrue), cyclesOf(s.ifFalse));
  }
  double operator()(const auto& /*free*/) const { return 0; }

 private:
  struct Variable {
    int64_t value;
    /// How often it gets a new one.
    double changes;
  };

  int64_t valueOf(Index index) const {
    return evaluate(index, [&](const Atom& leaf) {
      return leaf.kind == Atom::Kind::Symbol ? sizeOf_(leaf) : variables_.at(&leaf).value;
    });
  }

  double vectorsIn(const Register& value) const {
    const int bytes = target_.vectors.bytes / (target_.vectors.isSplit ? 2 : 1);
    return (value.lanes * byteSize(value.type) + bytes - 1) / bytes;  // NOLINT: it rounds up
  }

  double cyclesToAccess(const Address& address, const Register& value) {
    return cyclesOf(address.offset) + executions_ * kLoadCycles * vectorsIn(value);
  }

  double cyclesOf(Primitive op, const Register& result) const {
    if (op == Primitive::Read || op == Primitive::Bitcast || op == Primitive::Splat) return 0;
    if (op == Primitive::Insert || op == Primitive::Extract) return kLaneCycles;
    return vectorsIn(result) * (op == Primitive::MulAdd ? kMultiplyCycles : kPlainCycles);
  }

  double cyclesOf(Arithmetic op, const Register& operand) const {
    const bool isReal = isFloat(operand.type), divides = op == Arithmetic::Div;
    if (!isReal && (divides || op == Arithmetic::Rem)) return operand.lanes * kDivisionCycles;
    if ((op >= Arithmetic::Exp && op <= Arithmetic::Cos) || op == Arithmetic::Pow ||
        op == Arithmetic::Rem) {
      return operand.lanes * kLibmCycles;
    }
    return vectorsIn(operand) *
           (divides || op == Arithmetic::Sqrt ? kFloatDivisionCycles : kPlainCycles);
  }

  /// Each atom is computed once, in the loop of its innermost variable.
  double cyclesOf(Index index) {
    double cycles = 0;
    for (const ir::Term& term : index.terms()) {
      for (const Atom* atom : term.factors) {
        if (atom->isVariable() || !computed_.insert(atom).second) continue;
        double changes = 1;
        for (const Atom* variable : Index::of(*atom).variables()) {
          if (variable->kind == Atom::Kind::Axis)
            changes = std::max(changes, variables_.at(variable).changes);
        }
        const bool divides = atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod;
        const double ofDivision = atom->b.isConstant() ? kConstantDivisionCycles : kDivisionCycles;
        cycles +=
            cyclesOf(atom->a) + cyclesOf(atom->b) + changes * (divides ? ofDivision : kLaneCycles);
      }
    }
    return cycles;
  }

  const ir::Target& target_;
  const std::function<int64_t(const Atom&)>& sizeOf_;
  /// How often the present statement runs.
  double executions_ = 1;
  /// By register, its value if that is an integer that follows from the indices.
  std::vector<std::optional<int64_t>> known_;
  std::unordered_map<const Atom*, Variable> variables_;
  std::unordered_set<const Atom*> computed_;
};

}  // namespace

double cyclesOf(const Program& program, const ir::Target& target, int64_t tasks, int64_t phases,
                const std::function<int64_t(const Atom&)>& sizeOf) {
  double cycles = 0;
  for (int64_t phase = 0; phase < phases; ++phase) {
    Estimator estimator(program, target, sizeOf);
    estimator.bind(program.firstTask, 0);
    estimator.bind(program.endTask, tasks);
    estimator.bind(program.phase, phase);
    estimator.bind(program.isResumed, 0);
    cycles += estimator.cyclesOf(program.body);
  }
  return cycles;
}

}  // namespace onnx2so::codegen::loop
