// What a run does with the state.

#include "runtime/executor.h"
#include "runtime/state/state.h"

namespace onnx2so::runtime {

bool State::isFresh(const StateUse& use) const {
  return !held_[use.index].exists || use.access == StateUse::Access::Overwrites;
}

/// The block that has the output. What is overwritten needs a second only while it has a value.
int64_t State::targetOf(const StateUse& use) const {
  const bool needsOther = use.access == StateUse::Access::Replaces ||
                          (use.access == StateUse::Access::Overwrites && held_[use.index].exists);
  return needsOther ? next(use.index) : current(use.index);
}

/// That of the same dimension in an input of the caller's or in state that is not fresh.
int64_t State::freshSize(const Plan& plan, int64_t which, int32_t axis,
                         const onnx2so_tensor* inputs) const {
  const Port& port = plan.inputs[plan.inputOfState(which)];
  if (port.info.shape[axis] >= 0) return port.info.shape[axis];
  for (int64_t i = 0; i < plan.inputs.size; ++i) {
    const Table<DimId> dims = plan.inputs[i].shape;
    if (plan.isState(i) && isFresh(plan.state[i - plan.inputOfState(0)])) continue;
    // The caller's tensors have yet to be checked.
    if (inputs[i].rank != dims.size || inputs[i].shape == nullptr) continue;
    for (int64_t k = 0; k < dims.size; ++k) {
      if (dims[k] == port.shape[axis]) return inputs[i].shape[k];
    }
  }
  return port.info.min_shape[axis];
}

onnx2so_status State::describe(const Plan& plan, onnx2so_tensor* inputs, Outputs outputs,
                               Text& error) {
  for (int64_t k = 0; k < plan.state.size; ++k) {
    const StateUse& use = plan.state[k];
    const onnx2so_tensor_info& info = tensors_[use.index].info;
    if (use.access == StateUse::Access::Needs && isFresh(use)) {
      return error.fail(ONNX2SO_ERROR_ARGUMENT, "state '", info.name,
                        "' has no value yet; first run the entry that gives it, or set it");
    }
    const int64_t output = plan.outputOfState(k);
    if (!plan.outputs[output].dependsOnData()) outputs[output].memory = memory_.kind();
    inputs[plan.inputOfState(k)] = {.struct_size = sizeof(onnx2so_tensor),
                                    .memory = memory_.kind(),
                                    .type = info.type,
                                    .rank = info.rank,
                                    .shape = shapeOf(isFresh(use) ? next(use.index) : use.index)};
  }
  for (int64_t k = 0; k < plan.state.size; ++k) {
    const int64_t index = plan.state[k].index;
    for (int32_t axis = 0; isFresh(plan.state[k]) && axis < tensors_[index].info.rank; ++axis)
      shapeOf(next(index))[axis] = freshSize(plan, k, axis, inputs);
  }
  return ONNX2SO_OK;
}

onnx2so_status State::provide(const Plan& plan, onnx2so_tensor* inputs, Outputs outputs,
                              Sizes sizes, Executor& executor, Text& error) {
  if (const onnx2so_status status = renewSeedAfterFork(error)) return status;
  for (int64_t k = 0; k < plan.state.size; ++k) {
    const StateUse& use = plan.state[k];
    const int64_t index = use.index, target = targetOf(use);
    const Port &input = plan.inputs[plan.inputOfState(k)],
               &output = plan.outputs[plan.outputOfState(k)];
    const int64_t before = sizes.now[input.bytes];
    const int64_t after = output.dependsOnData() ? 0 : sizes.now[output.bytes];
    Held& held = held_[index];
    // A window that has reached the end of its block goes back to the start.
    if (held.offset > held.bytes && held.offset + after > blocks_.blockOf(index).bytes) {
      memory_.copy(blockAt(index), valueOf(index), held.bytes);
      held.offset = 0;
    }
    const bool isInPlace = target == current(index);
    if (isInPlace)
      blocks_.reserve(index, min(sizes.longest[input.bytes], kMaxBytes), held.offset + held.bytes);
    const bool isRead = use.access != StateUse::Access::Overwrites;
    onnx2so_status status = reserve(target, (isInPlace ? held.offset : 0) + after, error);
    if (status == ONNX2SO_OK && isFresh(use)) status = reserve(current(index), before, error);
    if (status == ONNX2SO_OK && use.undo != kNoSlot)
      status = reserve(next(index), sizes.now[use.undoBytes], error);
    if (status != ONNX2SO_OK) return status;

    if (isRead && !held.exists) memory_.zero(valueOf(index), before);
    if (use.undo != kNoSlot) executor.bind(use.undo, blockAt(next(index)));
    inputs[plan.inputOfState(k)].data = isRead ? valueOf(index) : blockAt(index);
    inputs[plan.inputOfState(k)].bytes = before;
    if (output.dependsOnData()) continue;
    outputs[plan.outputOfState(k)].data = isInPlace ? valueOf(index) : blockAt(target);
    outputs[plan.outputOfState(k)].bytes = after;
  }
  return ONNX2SO_OK;
}

onnx2so_status State::advance(const Plan& plan, Outputs outputs, Text& error) {
  // One whose size depends on data is on the context's heap, which the next run writes over.
  for (int64_t k = 0; k < plan.state.size; ++k) {
    const onnx2so_tensor& output = outputs[plan.outputOfState(k)];
    if (output.memory != ONNX2SO_MEMORY_CONTEXT) continue;
    const auto bytes = static_cast<int64_t>(output.bytes);
    if (const onnx2so_status status = copyToNext(plan.state[k].index, output.data, bytes, error))
      return status;
    if (const onnx2so_status status = memory_.finish(error)) return status;
  }
  for (int64_t k = 0; k < plan.state.size; ++k) {
    const StateUse& use = plan.state[k];
    const onnx2so_tensor& output = outputs[plan.outputOfState(k)];
    const auto bytes = static_cast<int64_t>(output.bytes);
    if (targetOf(use) == current(use.index) && output.memory != ONNX2SO_MEMORY_CONTEXT) {
      adopt(use.index, output.shape, bytes);
    } else {
      adoptNext(use.index, output.shape, bytes);
    }
    if (use.window > 0) slide(use.index, use.window);
  }
  return ONNX2SO_OK;
}

void State::slide(int64_t index, int64_t window) {
  int64_t& length = shapeOf(index)[tensors_[index].lengthAxis];
  if (length <= window) return;
  Held& held = held_[index];
  const int64_t dropped = held.bytes / length * (length - window);
  held.offset += dropped;
  held.bytes -= dropped;
  held.hasSlid = true;
  length = window;
}

}  // namespace onnx2so::runtime
