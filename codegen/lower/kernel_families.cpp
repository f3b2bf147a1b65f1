#include "codegen/lower/kernel_families.h"

#include <algorithm>
#include <bit>

#include "ir/expr/rebuild.h"
#include "ir/serial/program.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// Constants may make a kernel a little faster, so the layers of a deep network keep theirs.
constexpr size_t kMostSpecialized = 8;

template <class Rewrite>
KernelForm rewritten(KernelForm form, Rewrite& rewrite) {
  for (Stage& stage : form.stages) stage.body = rewrite(stage.body);
  for (Scalar& value : form.values) value = rewrite(value);
  return form;
}

/// Replaces constants by symbols, which are numbered in the order in which they occur.
class Abstraction {
 public:
  explicit Abstraction(const KernelForm& form) : form_(form) {}

  Scalar operator()(Scalar scalar) {
    if (const auto known = done_.find(scalar); known != done_.end()) return known->second;
    return done_.emplace(scalar, rebuild(scalar)).first->second;
  }

  std::vector<Index> symbols;
  std::vector<int64_t> values;

 private:
  Index symbolFor(int64_t value, int64_t most) {
    values.push_back(value);
    return symbols.emplace_back(Index::symbol("c" + std::to_string(symbols.size()), {0, most}));
  }

  /// A layout that cuts its axes into panels must know where they begin.
  Scalar withOffsets(Scalar load) {
    if (form_.stageOf(load) != nullptr) return load;
    const TensorType& type = form_.buffers[load.operand()];
    if (std::ssize(type.layout.subscripts) > type.rank()) return load;
    Point subscripts = load.subscripts();
    for (int axis = 0; axis < type.rank(); ++axis) {
      const std::span<const Term> terms = subscripts[axis].terms();
      const int64_t offset =
          !terms.empty() && terms.back().factors.empty() ? terms.back().coefficient : 0;
      const int64_t most = type.shape[axis].bounds().high;
      if (offset > 0 && offset <= most)
        subscripts[axis] = subscripts[axis] - offset + symbolFor(offset, most);
    }
    return Scalar::load(load.operand(), load.type(), std::move(subscripts));
  }

  Scalar rebuild(Scalar scalar) {
    if (scalar.kind() == Scalar::Kind::Load) return withOffsets(scalar);
    if (scalar.isConstant() && scalar.type() == DType::F32) {
      const auto bits = std::bit_cast<uint32_t>(static_cast<float>(scalar.number().real()));
      return bitcast(cast(Scalar::of(symbolFor(bits, UINT32_MAX)), DType::U32), DType::F32);
    }
    return withArguments(scalar, std::ref(*this));
  }

  const KernelForm& form_;
  std::unordered_map<Scalar, Scalar> done_;
};

}  // namespace

KernelForm KernelFamilies::generalized(const KernelForm& form, Substitution& arguments) {
  // An attention or a Winograd convolution is recognised by its constants too.
  const auto isTiledStage = [](const Stage& stage) { return isTiled(stage.anchor); };
  if (form.serial || std::ranges::count_if(form.stages, isTiledStage) > 1 ||
      std::ranges::count(form.stages, Anchor::Block, &Stage::anchor) > 0)
    return form;
  Abstraction abstraction(form);
  KernelForm skeleton = rewritten(form, abstraction);
  const std::vector<int64_t>& values = abstraction.values;

  const size_t hash = hashOf(skeleton);
  auto [found, end] = families_.equal_range(hash);
  while (found != end && found->second.skeleton != skeleton) ++found;
  if (found == end) found = families_.emplace(hash, Family{skeleton, {}});
  auto& members = found->second.members;
  if (std::ranges::count(members, values) > 0) return form;
  if (members.size() < kMostSpecialized) {
    members.push_back(values);
    return form;
  }

  Substitution common;
  for (size_t k = 0; k < values.size(); ++k) {
    const auto agrees = [&](const std::vector<int64_t>& member) { return member[k] == values[k]; };
    (std::ranges::all_of(members, agrees) ? common : arguments)
        .set(abstraction.symbols[k], values[k]);
  }
  return rewritten(std::move(skeleton), common);
}

size_t hashOf(const ir::KernelForm& form) {
  size_t hash = form.buffers.back().elementCount().hash();
  const auto add = [&](ir::Scalar part) { hash = hash * 31 + part.hash(); };
  std::ranges::for_each(form.values, add);
  std::ranges::for_each(form.stages, add, &ir::Stage::body);
  if (form.serial)
    forEachExpression(*form.serial->program, [&](ir::Scalar part, const ir::Shape&) { add(part); });
  return hash;
}

}  // namespace onnx2so::codegen
