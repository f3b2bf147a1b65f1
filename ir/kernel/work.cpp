#include "ir/kernel/work.h"

#include <unordered_set>
#include <vector>

namespace onnx2so::ir {

namespace {

/// Visits what several of `roots` share only once.
void forEachPartOfAll(std::span<const Scalar> roots, const std::function<void(Scalar)>& visit) {
  if (roots.size() == 1) return forEachPart(roots[0], visit);
  std::unordered_set<Scalar> seen;
  for (const Scalar root : roots) {
    forEachPart(root, [&](Scalar part) {
      if (seen.insert(part).second) visit(part);
    });
  }
}

int64_t arithmeticIn(std::span<const Scalar> roots) {
  int64_t count = 0;
  forEachPartOfAll(roots,
                   [&](Scalar part) { count += part.kind() == Scalar::Kind::Apply ? 1 : 0; });
  return count;
}

}  // namespace

bool isMathFunction(Scalar part) {
  if (part.kind() != Scalar::Kind::Apply) return false;
  return (part.op() >= Arithmetic::Exp && part.op() <= Arithmetic::Cos) || part.is(Arithmetic::Pow);
}

int64_t costOf(Scalar scalar) { return costOf(std::span(&scalar, 1)); }

int64_t costOf(std::span<const Scalar> scalars) {
  int64_t cost = std::ssize(scalars);
  forEachPartOfAll(scalars, [&](Scalar part) {
    if (part.isConstant()) return;
    const bool divides = part.is(Arithmetic::Div) || part.is(Arithmetic::Sqrt);
    cost += isMathFunction(part) ? 20 : divides ? 6 : 1;
  });
  return cost;
}

Index flopsOf(const KernelForm& form) {
  if (form.serial) return 0;
  Index flops = form.result().elementCount() * arithmeticIn(form.values);
  for (const Stage* stage : form.anchors()) {
    const int64_t perStep = stage->anchor == Anchor::Row
                                ? arithmeticIn({&stage->body, 1}) + 1
                                : (stage->body.is(Arithmetic::Mul) ? 2 : 1);
    flops = flops + stage->type.elementCount() * product(stage->extents) * perStep;
  }
  return flops;
}

Index trafficOf(const KernelForm& form) {
  std::vector<Index> loaded(form.buffers.size());
  const auto count = [&](Scalar body, Index evaluations) {
    for (const Scalar load : loadsOf(body)) {
      if (form.stageOf(load) != nullptr) continue;
      loaded[load.operand()] = loaded[load.operand()] + evaluations * byteSize(load.type());
    }
  };
  for (const Scalar value : form.values) count(value, form.result().elementCount());
  for (const Stage* stage : form.anchors())
    count(stage->body, stage->type.elementCount() * product(stage->extents));

  Index bytes = 0;
  for (int k = 0; const TensorType& buffer : form.buffers) {
    const Index stored = buffer.storedBytes();
    bytes = bytes + (!form.serial && k < form.bufferOfResult(0) ? min(stored, loaded[k]) : stored);
    ++k;
  }
  return bytes;
}

}  // namespace onnx2so::ir
