#include "driver/verify/low_precision.h"

#include <algorithm>

#include "ir/model/interface.h"

namespace onnx2so::driver {
namespace {

using namespace ir;

/// A cast to an integer that does not round first only converts, as for a mask or a label. What is
/// rounded to become a subscript is a coordinate.
bool quantises(const Map& map) {
  bool rounds = false, gathers = false;
  forEachPart(map.body, [&](Scalar part) {
    const bool narrows = part.is(Arithmetic::Cast) && isFloat(part.type()) &&
                         byteSize(part.type()) == 1 && isFloat(part.argument(0).type());
    rounds |= (narrows || part.is(Arithmetic::Round)) && !loadsOf(part).empty();
    if (part.kind() == Scalar::Kind::Load)
      gathers |= std::ranges::any_of(part.subscripts(), &Index::readsData);
  });
  return rounds && !gathers;
}

double halfEpsilonOf(const Type& type) {
  if (!type.isTensor()) return 0;
  if (type.tensor().element == DType::BF16) return 0x1p-7;
  return type.tensor().element == DType::F16 ? 0x1p-10 : 0;
}

/// The values that `root` is computed from, in this run or through state in earlier ones.
std::unordered_set<Value> ancestorsOf(const Module& module, Value root) {
  const Region& body = module.main->body;
  std::unordered_set<Value> seen;
  for (std::vector<Value> pending{root}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    std::ranges::copy(value->operands, std::back_inserter(pending));
    for (const Region& region : value->regions)
      std::ranges::copy(region.results, std::back_inserter(pending));
    for (int k = 0; value->is<Parameter>() && k < std::ssize(stateOf(module)); ++k) {
      const auto [parameter, result] = placeOfState(module, k);
      if (body.parameters[parameter].get() == value) pending.push_back(body.results[result]);
    }
  }
  return seen;
}

}  // namespace

std::unordered_set<Value> activationQuantisers(const Module& module) {
  std::unordered_set<Value> activations, quantisers;
  const auto isActivation = [&](Value value) {
    return value->is<Parameter>() || activations.contains(value);
  };
  forEachOperation(module.main->body, [&](const Operation& op) {
    if (op.regions.empty() && std::ranges::none_of(op.operands, isActivation)) return;
    activations.insert(&op);
    if (const auto* map = op.as<Map>(); map != nullptr && quantises(*map)) quantisers.insert(&op);
  });
  return quantisers;
}

std::vector<LowPrecision> lowPrecisionOf(const Module& module, const Rounding& rounding) {
  const std::unordered_set<Value> quantisers = activationQuantisers(module);
  std::vector<LowPrecision> outputs;
  for (const ModelPort port : outputPortsOf(module)) {
    LowPrecision& output = outputs.emplace_back();
    for (const Value value : ancestorsOf(module, module.main->body.results[port.data()])) {
      output.hasQuantisedActivations |= quantisers.contains(value);
      output.roundsProducts |=
          rounding.precisionOf(*value) != Precision::F32 || rounding.movesWeights(*value);
      output.halfEpsilon = std::max(output.halfEpsilon, halfEpsilonOf(value->type));
    }
  }
  return outputs;
}

}  // namespace onnx2so::driver
