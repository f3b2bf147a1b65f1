#include "optimizer/fusion/cheap_maps.h"

#include <algorithm>

namespace onnx2so::transform {
namespace {

using namespace ir;

constexpr int kMaxParts = 8;

/// The loads that are not the same for all elements, if `op` is a few steps of plain arithmetic.
std::optional<std::vector<Scalar>> sourcesOfCheapMap(const Operation& op) {
  const auto* map = op.as<Map>();
  if (map == nullptr) return std::nullopt;
  std::vector<Scalar> sources;
  int parts = 0;
  bool isPlain = true;
  forEachPart(map->body, [&](Scalar part) {
    ++parts;
    if (part.kind() == Scalar::Kind::Load) {
      if (!part.variables().empty()) sources.push_back(part);
      isPlain &= std::ranges::none_of(part.subscripts(), &Index::readsData);
    } else if (!part.isConstant()) {
      using enum Arithmetic;
      isPlain &= part.is(Cast) || part.is(Add) || part.is(Sub) || part.is(Mul) || part.is(Div);
    }
  });
  return isPlain && parts <= kMaxParts ? std::optional(sources) : std::nullopt;
}

std::optional<Scalar> sourceOfCheapUnaryMap(const Operation& op) {
  const auto sources = sourcesOfCheapMap(op);
  return sources && sources->size() == 1 ? std::optional(sources->front()) : std::nullopt;
}

}  // namespace

bool decodesConstants(const Operation& op) {
  return op.is<Map>() && !op.operands.empty() && staticDims(op.tensorType().shape) &&
         std::ranges::all_of(op.operands, &Operation::is<Constant>);
}

bool isCheapUnaryMap(const Operation& op) { return sourceOfCheapUnaryMap(op).has_value(); }

bool expandsCheaply(const Operation& op) {
  const auto sources = sourcesOfCheapMap(op);
  return sources && std::ranges::all_of(*sources, [&](Scalar load) {
           return std::ranges::any_of(axesOf(op.tensorType().shape), [&](Index axis) {
             return !axis.isConstant() && !load.dependsOn(axis);
           });
         });
}

bool widensHalves(const Operation& op) {
  const auto* map = op.as<Map>();
  if (map == nullptr || !map->body.is(Arithmetic::Cast) || map->body.type() != DType::F32)
    return false;
  const Scalar source = map->body.argument(0);
  return source == sourceOfCheapUnaryMap(op) && isFloat(source.type()) &&
         byteSize(source.type()) == 2;
}

bool widensBytes(const Operation& op) {
  const std::optional<Scalar> source = sourceOfCheapUnaryMap(op);
  return source && isInteger(source->type()) && byteSize(source->type()) == 1 &&
         byteSize(op.tensorType().element) > 1;
}

}  // namespace onnx2so::transform
