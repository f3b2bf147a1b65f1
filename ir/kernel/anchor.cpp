#include "ir/kernel/anchor.h"

#include <algorithm>

#include "ir/expr/substitution.h"
#include "ir/target/target.h"

namespace onnx2so::ir {
namespace {

/// Whether some subscript moves both with the result and with the reduction.
bool slides(const Reduce& reduce) {
  const auto mixesAxes = [&](Index subscript) {
    bool kept = false, reduced = false;
    for (const Atom* variable : subscript.variables()) {
      if (variable->kind != Atom::Kind::Axis) continue;
      (variable->id < std::ssize(reduce.shape) ? kept : reduced) = true;
    }
    return kept && reduced;
  };
  return std::ranges::any_of(loadsOf(reduce.body), [&](Scalar load) {
    return std::ranges::any_of(load.subscripts(), mixesAxes);
  });
}

/// Blocks are unrolled, so they must be small.
constexpr int64_t kMaxBlockExtent = 8;
constexpr int64_t kMaxBlockSize = 64;
/// More than any body has.
constexpr int kSpareAxes = 1024;

/// Whether `conditions` repeat along `axis` with this period, and `loads` do not move within one.
bool repeatsEvery(int64_t period, Index axis, std::span<const Scalar> conditions,
                  std::span<const Scalar> loads) {
  const int id = axis.atom()->id;
  const Index block = Index::axis(id, ceilDiv(axis.atom()->extent(), period));
  const Index place = Index::axis(id + kSpareAxes, period);
  Substitution split;
  split.set(axis, block * period + place);
  return std::ranges::none_of(conditions, [&](Scalar c) { return split(c).dependsOn(block); }) &&
         std::ranges::none_of(loads, [&](Scalar load) { return split(load).dependsOn(place); });
}

}  // namespace

std::optional<Fallback> fallbackOf(Scalar body) {
  if (body.kind() != Scalar::Kind::Guard || body.argument(1).kind() != Scalar::Kind::Load ||
      loadsOf(body.argument(0)).empty()) {
    return std::nullopt;
  }
  return Fallback{body.argument(0), body.argument(1), body.argument(2)};
}

Scalar withoutFallback(Scalar body) { return fallbackOf(body) ? body.argument(2) : body; }

std::optional<std::vector<int64_t>> blockOf(const Shape& shape, Scalar body) {
  const std::optional<Fallback> fallback = fallbackOf(body);
  body = withoutFallback(body);
  if (body.kind() != Scalar::Kind::Select) return std::nullopt;
  // With the guards, since those say which loads may be made.
  std::vector<Scalar> conditions, reads;
  forEachPart(body, [&](Scalar part) {
    if (part.kind() == Scalar::Kind::Select) conditions.push_back(part.argument(0));
    if (part.kind() == Scalar::Kind::Load || part.kind() == Scalar::Kind::Guard)
      reads.push_back(part);
  });
  const auto isOfIndices = [](Scalar c) { return c.kind() == Scalar::Kind::NonNegative; };
  if (reads.empty() || !std::ranges::all_of(conditions, isOfIndices)) return std::nullopt;
  if (fallback) reads.push_back(fallback->condition);

  std::vector<int64_t> block;
  int64_t size = 1;
  for (const Index axis : axesOf(shape)) {
    int64_t extent = 1;
    if (std::ranges::any_of(conditions, [&](Scalar c) { return c.dependsOn(axis); })) {
      do {
        if (++extent > kMaxBlockExtent) return std::nullopt;
      } while (!repeatsEvery(extent, axis, conditions, reads));
    }
    block.push_back(extent);
    size *= extent;
  }
  return size > 1 && size <= kMaxBlockSize ? std::optional(block) : std::nullopt;
}

Anchor anchorOf(const Operation& op) {
  if (op.is<Matmul>()) return Anchor::Contraction;
  if (const auto* conv = op.as<Conv>()) {
    // All the filters of a panel must read the same input channels.
    const Index filters = op.tensorType().shape[1];
    const bool sharesInput =
        conv->groups == 1 || mod(filters, conv->groups * Target::kPanelWidth) == 0;
    return sharesInput ? Anchor::Contraction : Anchor::Window;
  }
  if (const auto* reduce = op.as<Reduce>()) return slides(*reduce) ? Anchor::Window : Anchor::Row;
  const auto* map = op.as<Map>();
  return map != nullptr && blockOf(map->shape, map->body) ? Anchor::Block : Anchor::None;
}

int columnAxisOf(const Operation& contraction) {
  return contraction.is<Conv>() ? 1 : contraction.tensorType().rank() - 1;
}

}  // namespace onnx2so::ir
