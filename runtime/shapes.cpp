#include "runtime/shapes.h"

namespace onnx2so::runtime {
namespace {

/// False on overflow.
bool apply(Opcode opcode, int64_t a, int64_t b, int64_t& result) {
  switch (opcode) {
    case Opcode::Add: return !__builtin_add_overflow(a, b, &result);
    case Opcode::Mul: return !__builtin_mul_overflow(a, b, &result);
    case Opcode::FloorDiv:
      if (b == 0 || b == -1) return !__builtin_mul_overflow(a, b, &result);
      result = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
      return true;
    case Opcode::Mod:
      result = b == 0 || b == -1 ? 0 : a % b;
      if (result != 0 && (result < 0) != (b < 0)) result += b;
      return true;
    case Opcode::Min: result = min(a, b); return true;
    case Opcode::Max: result = max(a, b); return true;
    case Opcode::Broadcast: result = a == 1 ? b : a; return true;
    case Opcode::FloatDiv: {
      const float quotient = static_cast<float>(a) / static_cast<float>(b);
      if (quotient >= 0x1p63F) return false;
      result = static_cast<int64_t>(quotient);
      if (static_cast<float>(result) > quotient) --result;
      return true;
    }
  }
  return false;
}

int64_t totalRank(Table<Port> ports) {
  int64_t total = 0;
  for (const Port& port : ports) total += port.shape.size;
  return total;
}

const char* ofInput(const Plan& plan, int64_t input) {
  return plan.isState(input) ? " of state '" : " of input '";
}

/// The room that `bytes` take in the workspace, or just over the limit. Sizes in a branch that will
/// not be taken may be negative.
int64_t roomFor(int64_t bytes) {
  return alignUp(min(max<int64_t>(bytes, 0), kMaxBytes + 1), kAlignment);
}

}  // namespace

bool evaluate(Table<Instruction> program, int64_t* dims) {
  for (const Instruction& i : program) {
    if (!apply(i.opcode, dims[i.a], dims[i.b], dims[i.result])) return false;
  }
  return true;
}

Shapes::Shapes(const Plan& plan, Carver& carver)
    : plan_(plan),
      dims_(carver.take<int64_t>(plan.initialDims.size)),
      outputShapes_(carver.take<int64_t>(totalRank(plan.outputs))),
      finalShapes_(carver.take<int64_t>(totalRank(plan.outputs))),
      offsets_(carver.take<int64_t>(plan.buffers.size)) {}

void Shapes::initialize() {
  for (int64_t i = 0; i < plan_.initialDims.size; ++i) dims_[i] = plan_.initialDims[i];
}

bool Shapes::matches(Inputs inputs) const {
  for (int64_t i = 0; i < plan_.inputs.size; ++i) {
    const int64_t* size = inputs[i].shape;
    for (const DimId dim : plan_.inputs[i].shape) {
      if (*size++ != dims_[dim]) return false;
    }
  }
  return known_;
}

onnx2so_status Shapes::update(Inputs inputs, Text& error) {
  onnx2so_status status = bindSymbols(inputs, error);
  if (status == ONNX2SO_OK) status = derive(error);
  known_ = status == ONNX2SO_OK;
  return status;
}

/// Whether `symbol` is the length of some state that grows, or seems to follow it: it equals the
/// length after this run without deciding it, as the length of an attention mask does.
bool Shapes::isLengthOfState(const Symbol& symbol) const {
  for (int64_t i = 0; i < plan_.state.size; ++i) {
    const StateUse& use = plan_.state[i];
    if (use.access != StateUse::Access::InPlace) continue;
    const DimId before = plan_.inputs[plan_.inputOfState(i)].shape[use.lengthAxis];
    const DimId after = plan_.outputs[plan_.outputOfState(i)].shape[use.lengthAxis];
    if (before == after) continue;
    if (symbol.dim == before || (!symbol.sizesState && dims_[symbol.dim] == dims_[after]))
      return true;
  }
  return false;
}

void Shapes::foresee(const Shapes& present) {
  known_ = false;
  int64_t tightest = kUnbounded;
  for (const Symbol& symbol : plan_.symbols) {
    if (present.isLengthOfState(symbol)) tightest = min(tightest, symbol.most);
  }
  if (tightest == kUnbounded) return;
  for (const Symbol& symbol : plan_.symbols) {
    const int64_t size = present.dims_[symbol.dim];
    const int64_t bound = symbol.most < kUnbounded ? symbol.most : max(size, tightest);
    dims_[symbol.dim] = present.isLengthOfState(symbol) ? bound : size;
  }
  known_ = evaluate(plan_.shapeProgram, dims_) && measureWorkspace();
}

onnx2so_status Shapes::bindSymbols(Inputs inputs, Text& error) {
  for (const auto& [dim, input, axis, least, most, sizesState] : plan_.symbols) {
    const int64_t size = dims_[dim] = inputs[input].shape[axis];
    if (least <= size && size <= most) continue;
    const onnx2so_tensor_info& info = plan_.inputs[input].info;
    error.append(info.dim_names[axis], " must be at ");
    size < least ? error.append("least ", least) : error.append("most ", most);
    return error.fail(ONNX2SO_ERROR_SHAPE, ", but axis ", axis, ofInput(plan_, input), info.name,
                      "' has size ", size);
  }
  for (int64_t i = 0; i < plan_.inputs.size; ++i) {
    const Port& port = plan_.inputs[i];
    for (int32_t axis = 0; axis < port.info.rank; ++axis) {
      const int64_t size = inputs[i].shape[axis];
      if (size != dims_[port.shape[axis]]) return explainMismatch(i, axis, size, error);
    }
  }
  return ONNX2SO_OK;
}

onnx2so_status Shapes::explainMismatch(int64_t input, int32_t axis, int64_t size,
                                       Text& error) const {
  const Port& port = plan_.inputs[input];
  const DimId dim = port.shape[axis];
  error.append("axis ", axis, ofInput(plan_, input), port.info.name, "' must have size ",
               dims_[dim], ", but it has size ", size);
  for (const Symbol& symbol : plan_.symbols) {
    if (symbol.dim != dim) continue;
    error.append(": the model calls it '", port.info.dim_names[axis], "', like axis ", symbol.axis,
                 ofInput(plan_, symbol.input), plan_.inputs[symbol.input].info.name,
                 plan_.isState(input) ? "'; to change that size, reset or set the state"
                                      : "'; to let them differ, compile with --independent-dims");
  }
  return ONNX2SO_ERROR_SHAPE;
}

onnx2so_status Shapes::derive(Text& error) {
  if (!evaluate(plan_.shapeProgram, dims_)) return rejectAsTooLarge(error);
  for (const Check& check : plan_.shapeChecks) {
    if (dims_[check.condition] < 0) return reject(check.message, error);
  }
  int64_t* size = outputShapes_;
  int64_t outputBytes = 0;
  for (const Port& output : plan_.outputs) {
    for (const DimId dim : output.shape) {
      *size++ = dim == kNoDim ? -1 : dims_[dim];
      if (dim == kNoDim || dims_[dim] >= 0) continue;
      error.append("output '", output.info.name);
      return reject("' would have a negative size", error);
    }
    if (!output.dependsOnData()) outputBytes += roomFor(dims_[output.bytes]);
    if (outputBytes > kMaxBytes) return rejectAsTooLarge(error);
  }
  return measureWorkspace() ? ONNX2SO_OK : rejectAsTooLarge(error);
}

const int64_t* Shapes::finalShapeOf(int64_t output) {
  int64_t* shape = finalShapes_ + totalRank({plan_.outputs.data, output});
  for (int64_t axis = 0; const DimId dim : plan_.outputs[output].finalShape)
    shape[axis++] = dims_[dim];
  return shape;
}

/// False if it is too large.
bool Shapes::measureWorkspace() {
  const auto endOf = [&](int64_t i) {
    return offsets_[i] + roomFor(dims_[plan_.buffers[i].bytes]);
  };
  arenaBytes_ = 0;
  for (int64_t i = 0; i < plan_.buffers.size; ++i) {
    offsets_[i] = 0;
    for (const int32_t below : plan_.buffers[i].below) offsets_[i] = max(offsets_[i], endOf(below));
    arenaBytes_ = max(arenaBytes_, endOf(i));
    if (arenaBytes_ > kMaxBytes) return false;
  }
  scratchBytes_ = commonBytes_ = 0;
  for (const KernelCall& call : plan_.calls) {
    if (call.isSizedLate) continue;
    for (const Variant& variant : call.variants) {
      if (dims_[variant.tasks] > kMaxTasks) return false;
      if (call.isOnDevice) continue;
      scratchBytes_ = max(scratchBytes_, roomFor(dims_[variant.scratchBytes]));
      commonBytes_ = max(commonBytes_, roomFor(dims_[variant.commonBytes]));
    }
  }
  return max(scratchBytes_, commonBytes_) <= kMaxBytes;
}

onnx2so_status Shapes::reject(const char* cause, Text& error) const {
  error.append(cause);
  const char* separator = " (";
  for (const Symbol& symbol : plan_.symbols) {
    const char* name = plan_.inputs[symbol.input].info.dim_names[symbol.axis];
    error.append(separator, name, " = ", dims_[symbol.dim]);
    separator = ", ";
  }
  return error.fail(ONNX2SO_ERROR_SHAPE, plan_.symbols.size == 0 ? "" : ")");
}

onnx2so_status Shapes::rejectAsTooLarge(Text& error) const {
  return reject("a tensor would be too large", error);
}

}  // namespace onnx2so::runtime
