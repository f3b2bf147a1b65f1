#include "codegen/library/state_table.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/kernel/memory_plan.h"
#include "ir/model/seed.h"

namespace onnx2so::codegen {
namespace {

using Access = runtime::StateUse::Access;
using Kind = runtime::StateTensor::Kind;

bool isRead(ir::Value parameter, const ir::Region& body) {
  bool found = false;
  forEachOperation(body, [&](const ir::Operation& op) {
    found |= std::ranges::count(op.operands, parameter) > 0;
  });
  return found;
}

Access accessOf(const ir::Module& module, int which) {
  const ir::Region& body = module.main->body;
  const auto [parameter, result] = placeOfState(module, which);
  const std::optional<ir::State::Sharing>& sharing = stateOf(module)[which].sharing;
  if (body.results[result] == body.parameters[parameter].get())
    return sharing && isRead(body.results[result], body) ? Access::Needs : Access::Keeps;
  if (module.memory->outputs[result].kind == ir::Place::Kind::Input) return Access::InPlace;
  return sharing && sharing->isOverwritten ? Access::Overwrites : Access::Replaces;
}

Kind kindOf(const std::string& name, Access access, ir::Value result) {
  if (name == ir::kSeedState) return Kind::Seed;
  if (name == ir::kRunsState) return Kind::Runs;
  if (access == Access::InPlace) return result->is<ir::Update>() ? Kind::Updated : Kind::Appended;
  return access == Access::Replaces ? Kind::Recurrent : Kind::Handed;
}

/// The first axis whose size a caller's input has too. A fixed one might be that of layers or of
/// directions, so it counts only as the first of a cache's four.
int32_t batchAxisOf(const Signature::Port& state, Kind kind, const Signature& signature) {
  const ir::Shape& shape = state.type.shape;
  const auto isOfInput = [&](ir::Index size) {
    return std::ranges::any_of(signature.inputs, [&](const Signature::Port& input) {
      const ir::Shape& own = input.type.shape;
      return !input.isState && (size.isConstant() ? !own.empty() && own[0] == size
                                                  : std::ranges::count(own, size) > 0);
    });
  };
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool mayBeFixed = axis == 0 && kind != Kind::Recurrent && shape.size() <= 4;
    if (axis != state.growsAlong && (mayBeFixed || !shape[axis].isConstant()) &&
        isOfInput(shape[axis]))
      return axis;
  }
  return runtime::kNoAxis;
}

}  // namespace

runtime::StateUse StateTable::add(const ir::Module& module, const Signature& signature, int which) {
  const auto [parameter, result] = placeOfState(module, which);
  const Signature::Port& port = signature.inputs[parameter];
  const Access access = accessOf(module, which);
  const Kind kind = kindOf(port.name, access, module.main->body.results[result]);
  const Row own{port, kind, batchAxisOf(port, kind, signature), access != Access::Overwrites};
  auto row = std::ranges::find(rows_, port.name, [](const Row& known) { return known.port.name; });
  if (row == rows_.end()) row = rows_.insert(row, own);
  ONNX2SO_CHECK(row->port.growsAlong == port.growsAlong);
  // What any entry recomputes is recurrent, and what none does but one adds to is a cache.
  const Kind prevailing = std::min(row->kind, kind);
  if (own.isRead && !row->isRead) *row = own;
  row->kind = prevailing;
  return {.index = static_cast<int32_t>(row - rows_.begin()),
          .access = access,
          .lengthAxis = port.growsAlong.value_or(runtime::kNoAxis),
          .window = static_cast<int32_t>(stateOf(module)[which].window),
          .undo = runtime::kNoSlot,
          .undoBytes = runtime::kNoDim};
}

void StateTable::write(Image& image, runtime::Table<runtime::StateTensor>& table) const {
  for (const Row& row : rows_) {
    runtime::StateTensor& tensor = image.append(table);
    writeInfo(image, tensor.info, ONNX2SO_KIND_TENSOR, row.port.name, row.port.type,
              row.port.dimNames);
    tensor.elementBytes = byteSize(row.port.type.element);
    tensor.kind = row.kind;
    tensor.lengthAxis = row.port.growsAlong.value_or(runtime::kNoAxis);
    tensor.batchAxis = row.batchAxis;
  }
}

}  // namespace onnx2so::codegen
