// Structured control flow becomes a flat list of steps:
//
//     if                              loop
//         Branch to `otherwise`           Copy the first carried values in
//         region 0, Copy results          EnterLoop (to `exit` if there is no iteration)
//         Jump to `end`               body:
//     otherwise:                          the region, Copy results
//         region 1, Copy results          NextIteration (to `body` if there is another)
//     end:                            exit:
//
// A carried value that is stacked too is read from the stack's previous row, and copied at the
// exit.
//
// On a GPU, persistent kernels may stand for a whole loop. The run chooses:
//
//         Shortcut to `persistent`, if those have blocks on this chip and at these sizes
//         the loop
//         Jump to `end`
//     persistent:
//         a Kernel for each call of the body
//     end:
//
// A result is copied only if the memory plan could not have it computed at its destination. Dynamic
// sizes are bound after the copies, and a block of the heap is reserved just before it is written.

#include "codegen/library/plan_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <unordered_set>
#include <utility>

#include "codegen/library/dim_table.h"
#include "codegen/library/gpu_code.h"
#include "codegen/library/signature.h"
#include "codegen/offload/backend.h"
#include "ir/error.h"
#include "ir/faults.h"
#include "ir/kernel/concat_parts.h"
#include "ir/kernel/memory_plan.h"
#include "ir/kernel/transfer.h"
#include "ir/symbols.h"

namespace onnx2so::codegen {
namespace {

using ir::Place;
using runtime::SlotId;
using runtime::StepKind;

static_assert(runtime::kUnbounded == ir::kMaxDimension);

/// What a profile shows of a step.
struct Notes {
  std::string name;
  std::vector<ir::OriginPtr> origins{};
  ir::Index flops{};
  ir::Index bytes{};
  std::string fault{};
  /// Only for a kernel.
  std::string kind{}, plan{}, declined{};
};

std::vector<ir::OriginPtr> originsOf(const ir::Operation& op) {
  std::vector<ir::OriginPtr> origins;
  std::unordered_set<const ir::Origin*> seen{nullptr};
  const std::function<void(const ir::Operation&)> add = [&](const ir::Operation& part) {
    if (const auto* call = part.as<ir::Call>()) ir::forEachOperation(call->callee->body, add);
    if (seen.insert(part.origin.get()).second) origins.push_back(part.origin);
  };
  add(op);
  return origins;
}

std::string namingNode(const ir::Operation& op, const std::string& message) {
  if (!op.origin) return message;
  return fmt::format("node '{}' ({}): {}", op.origin->name, op.origin->kind, message);
}

class PlanWriter {
 public:
  PlanWriter(const ir::Module& module, CompileEngine& engine, Stores& shared, Image& image)
      : module_(module),
        memory_(*module.memory),
        engine_(engine),
        weights_(shared.weights),
        state_(shared.state),
        image_(image) {}

  runtime::Plan& write(const LibraryEntry& entry, const std::string& manifest, bool hasGpu) {
    image_.setString(plan_.name, entry.name);
    writeMetadata(entry.metadata);
    image_.setString(plan_.manifest, manifest);
    plan_.heapSlots = memory_.heapBlocks;
    for (int block = 0; block < memory_.heapBlocks; ++block) slotOf({Place::Kind::Heap, block});
    plan_.hostSlots = memory_.hostBlocks;
    for (int block = 0; block < memory_.hostBlocks; ++block) slotOf({Place::Kind::Host, block});
    hasGpu_ = hasGpu;
    if (hasGpu_) image_.setSymbol(plan_.device, kGpuCodeSymbol);
    const Signature signature = signatureOf(module_);
    writeInputs(signature);
    writeArena();
    writeRegion(module_.main->body, memory_.outputs);
    writeOutputs(signature);
    writeModelPorts(signature);
    writeState(signature);
    writeStringPorts(signature);

    plan_.slotCount = std::ssize(slots_);
    appendAll(plan_.initialDims, dims_.initialValues());
    appendAll(plan_.shapeProgram, dims_.shapeProgram());
    return plan_;
  }

 private:
  template <class T>
  void appendAll(runtime::Table<T>& table, const std::vector<T>& items) {
    static_assert(std::has_unique_object_representations_v<T>, "Padding would not be zero");
    for (const T& item : items) image_.append(table) = item;
  }

  SlotId slotOf(Place place) { return slots_.emplace(place, slots_.size()).first->second; }
  Place placeOf(ir::Value tensor) const {
    ONNX2SO_CHECK(tensor->type.isTensor());
    return memory_.places[tensor->id].front();
  }
  runtime::DimId bytesOf(ir::Value tensor) { return dims_[tensor->tensorType().storedBytes()]; }

  void writeMetadata(const ir::Metadata& source) {
    onnx2so_metadata& metadata = plan_.metadata;
    metadata.struct_size = sizeof metadata;
    metadata.version = source.version;
    image_.setString(metadata.description, source.description);
    image_.setString(metadata.producer, source.producer);
    image_.setString(metadata.domain, source.domain);
    image_.setString(metadata.graph_name, source.graphName);
    image_.setString(metadata.graph_description, source.graphDescription);
    metadata.count = source.properties.size();
    for (const auto& [key, value] : source.properties) {
      image_.setString(image_.append(metadata.keys), key);
      image_.setString(image_.append(metadata.values), value);
    }
  }

  void writeInputs(const Signature& signature) {
    for (const auto& [index, input, axis, sizesState] : signature.symbols) {
      runtime::Symbol& symbol = image_.append(plan_.symbols);
      symbol.dim = dims_.declare(index, DimTable::Changes::WithShapes);
      symbol.input = input;
      symbol.axis = axis;
      symbol.sizesState = sizesState;
      symbol.least = std::max<int64_t>(index.bounds().low, 0);
      symbol.most = index.bounds().high;
    }
    for (int i = 0; const Signature::Port& input : signature.inputs) {
      writePort(image_.append(plan_.inputs), input, {Place::Kind::Input, i++});
    }
  }

  void writeOutputs(const Signature& signature) {
    for (int i = 0; const Signature::Port& output : signature.outputs) {
      writePort(image_.append(plan_.outputs), output, memory_.outputs[i++]);
    }
    computePending({});
  }

  void writePort(runtime::Port& port, const Signature::Port& source, Place place) {
    ONNX2SO_CHECK(source.growsAlong || source.type.layout.isRowMajor());
    port.slot = slotOf(place);
    port.bytes = dims_[source.type.storedBytes()];
    for (const ir::Index size : source.type.shape) {
      image_.append(port.shape) = dims_.changesDuringRun(size) ? runtime::kNoDim : dims_[size];
      if (source.dependsOnData) image_.append(port.finalShape) = dims_[size];
    }
    std::vector<std::string> names;
    for (const ir::Index size : source.type.shape) names.push_back(sizeNames_.of(size));
    writeInfo(image_, port.info, ONNX2SO_KIND_TENSOR, source.name, source.type, names);
  }

  void writeModelPorts(const Signature& signature) {
    const auto isPlain = [](const Signature::Port& port) {
      return !port.container && !port.isPool && !port.isState;
    };
    if (std::ranges::all_of(signature.inputs, isPlain) &&
        std::ranges::all_of(signature.outputs, isPlain))
      return;
    for (const size_t first : modelPortsIn(signature.inputs))
      writeModelPort(plan_.modelInputs, signature.inputs[first], first);
    plan_.defaultCount = std::ranges::count_if(signature.inputs, &Signature::Port::hasDefault);
    for (const size_t first : modelPortsIn(signature.outputs))
      writeModelPort(plan_.modelOutputs, signature.outputs[first], first);
  }

  void writeState(const Signature& signature) {
    for (int which = 0; which < std::ssize(stateOf(module_)); ++which) {
      runtime::StateUse& use = image_.append(plan_.state) = state_.add(module_, signature, which);
      const auto [parameter, result] = placeOfState(module_, which);
      const ir::Value update = module_.main->body.results[result];
      if (!update->is<ir::Update>()) continue;
      use.undo = slotOf({Place::Kind::Undo, parameter});
      use.undoBytes = dims_[update->operands[1]->tensorType().storedBytes() +
                            update->operands[2]->tensorType().storedBytes()];
    }
    computePending({});
  }

  void writeStringPorts(const Signature& signature) {
    if (std::ranges::none_of(signature.inputs, &Signature::Port::isPool) &&
        std::ranges::none_of(signature.outputs, &Signature::Port::isPool))
      return;
    const auto writeAll = [&](runtime::Table<runtime::ModelPort>& table,
                              std::span<const Signature::Port> ports) {
      const std::vector<size_t> firsts = modelPortsIn(ports);
      for (size_t i = 0; i < firsts.size(); ++i) {
        const Signature::Port& source = ports[firsts[i]];
        if (source.isPool) continue;
        runtime::ModelPort& port = writeModelPort(table, source, source.holdsStrings ? i - 1 : i);
        port.info.type = publicType(source).number;
        if (source.holdsStrings) port.elementBytes = sizeof(onnx2so_string);
      }
    };
    runtime::StringPorts& strings = image_.append(plan_.strings);
    image_.setSymbol(strings.prepare, "onnx2so_prepare_strings");
    image_.setSymbol(strings.run, "onnx2so_run_strings");
    writeAll(strings.inputs, signature.inputs);
    writeAll(strings.outputs, signature.outputs);
  }

  runtime::ModelPort& writeModelPort(runtime::Table<runtime::ModelPort>& table,
                                     const Signature::Port& source, size_t first) {
    runtime::ModelPort& port = image_.append(table);
    port.first = static_cast<int64_t>(first);
    port.elementBytes = byteSize(source.type.element);
    writeInfo(
        image_, port.info, publicKind(source), source.name,
        {source.type.element, source.container ? source.container->itemShape : source.type.shape},
        source.dimNames);
    return port;
  }

  void writeArena() {
    for (int i = 0; const auto& [bytes, below] : memory_.buffers) {
      runtime::Buffer& buffer = image_.append(plan_.buffers);
      buffer.slot = slotOf({Place::Kind::Buffer, i++});
      buffer.bytes = dims_[bytes];
      appendAll(buffer.below, below);
    }
    for (int i = 0; const auto& [state, offset] : memory_.tails)
      image_.append(plan_.tails) = {slotOf({Place::Kind::Tail, i++}), slotOf(state), dims_[offset]};
  }

  void writeRegion(const ir::Region& region, std::span<const Place> destinations) {
    for (const auto& op : region.operations) {
      if (memory_.positions[op->id] == 0) isWaveBegun_ = false;
      std::visit(
          ir::Overloaded{
              [&](const ir::Constant&) { writeConstant(*op, placeOf(op.get())); },
              [&](const ir::Call& call) { writeCall(*op, *call.callee); },
              [&](const ir::Check& check) {
                writeCheck(
                    *op, check,
                    &region == &module_.main->body && !dims_.changesDuringRun(check.condition));
              },
              [&](const ir::BindDim& bind) {
                writeBinding(*op, bind.symbol, slotOf(placeOf(op->operands[0])), runtime::kNoDim);
              },
              [&](const ir::Concat&) { writeAppend(*op); },
              [&](const ir::Update& update) { writeUpdate(*op, update); },
              [&](const ir::If& branch) { writeIf(*op, branch); },
              [&](const ir::Loop& loop) { writeLoop(*op, loop); },
              [](const ir::Tuple&) {},
              [](const ir::GetItem&) {},
              [](const auto& /*unfused*/) { ONNX2SO_UNREACHABLE(); },
          },
          op->attributes);
    }
    for (size_t i = 0; i < region.results.size(); ++i) moveTo(destinations[i], region.results[i]);
  }

  void writeConstant(const ir::Operation& op, Place place) {
    runtime::Weight& weight = image_.append(plan_.weights);
    weight.slot = slotOf(place);
    weight.offset = weights_.add(op);
    weight.isOnHost = place.kind == Place::Kind::HostConstant;
  }

  SlotId slotOfOperand(ir::Value operand, const ir::Function& callee) {
    if (!hasGpu_ || callee.onGpu || !operand->is<ir::Constant>()) return slotOf(placeOf(operand));
    const Place place{Place::Kind::HostConstant, operand->id};
    if (!slots_.contains(place)) writeConstant(*operand, place);
    return slotOf(place);
  }

  void writeCall(const ir::Operation& op, const ir::Function& callee) {
    if (isTransfer(callee))
      return writeCopy(placeOf(&op), op.operands[0], callee.onGpu ? "upload" : "download");
    const std::span<const ir::Type> results =
        op.type.isTensor() ? std::span(&op.type, 1) : op.type.parts();
    for (size_t i = 0; i < results.size(); ++i) {
      reserve(memory_.places[op.id][i], results[i].tensor(), op);
    }
    runtime::KernelCall& call = image_.append(plan_.calls);
    call.position = joinWave() ? memory_.positions[op.id] : 0;
    const Kernel kernel = callee.isKernel ? engine_.lower(op) : lowerRegion(op, image_, call);
    call.isOnDevice = callee.onGpu;
    for (const ir::Value operand : op.operands) {
      image_.append(call.buffers) = slotOfOperand(operand, callee);
    }
    for (const Place result : memory_.places[op.id]) image_.append(call.buffers) = slotOf(result);
    for (const ir::Type& result : results) {
      image_.append(call.resultBytes) = dims_[result.tensor().storedBytes()];
    }
    finishCall(call, kernel, op);
  }

  /// Writes the variants and the sizes of the latest call, and its step.
  void finishCall(runtime::KernelCall& call, const Kernel& kernel, const ir::Operation& op) {
    std::vector<std::string_view> plans;
    for (const Kernel::Variant& source : kernel.variants) {
      runtime::Variant& variant = image_.append(call.variants);
      if (!source.symbol.empty()) image_.setSymbol(variant.kernel, source.symbol);
      image_.setString(variant.plan, source.plan);
      variant.function = source.function;
      variant.tasks = dims_[source.tasks];
      variant.phases = dims_[source.phases];
      variant.scratchBytes = dims_[source.scratchBytes];
      variant.commonBytes = dims_[source.commonBytes];
      for (const ir::Index size : {source.tasks, source.scratchBytes, source.commonBytes})
        call.isSizedLate |= dims_.changesDuringRun(size);
      if (source.chip == 0) plans.push_back(source.plan);
    }
    for (const ir::Index symbol : kernel.symbols) image_.append(call.dims) = dims_[symbol];

    const std::vector<ir::OriginPtr> origins = originsOf(op);
    std::string declined = kernel.declined;
    for (const ir::OriginPtr& origin : origins) {
      const auto remark = std::ranges::find(module_.remarks, origin, &ir::Remark::node);
      if (declined.empty() && remark != module_.remarks.end()) declined = remark->text;
    }
    addStep(StepKind::Kernel, plan_.calls.size - 1,
            {kernel.name, origins, kernel.flops, kernel.bytes, describeFaultsOf(op), kernel.kind,
             fmt::to_string(fmt::join(plans, "; or ")), declined});
  }

  /// Gives whether the present wave had a step already. An append that is its first may have none.
  bool joinWave() { return std::exchange(isWaveBegun_, true); }

  bool liesAt(Place part, Place whole, ir::Index offset) const {
    if (part.kind != Place::Kind::Tail) return offset == 0 && part == whole;
    return memory_.tails[part.index] == ir::MemoryPlan::Tail{whole, offset};
  }

  /// A concat that is no kernel. If a loop or state grows by it, its first operand is in place.
  void writeAppend(const ir::Operation& op) {
    const Place whole = placeOf(&op);
    if (inPlace_.contains(&op)) return;
    ir::Index offset = 0;
    for (const ir::Value part : op.operands) {
      const ir::Index bytes = part->tensorType().storedBytes();
      if (!liesAt(placeOf(part), whole, offset)) {
        image_.append(plan_.appends) = {slotOf(placeOf(part)), slotOf(whole), dims_[offset],
                                        dims_[bytes], joinWave() ? 1 : 0};
        addStep(StepKind::Append, plan_.appends.size - 1, {"append", originsOf(op), 0, 2 * bytes});
      }
      offset = offset + bytes;
    }
  }

  /// Only those of state are no kernels.
  void writeUpdate(const ir::Operation& op, const ir::Update& update) {
    const Place cache = placeOf(&op);
    const ir::TensorType& fresh = op.operands[1]->tensorType();
    ir::Shape item = fresh.shape;
    item[0] = byteSize(fresh.element);
    item[update.axis] = 1;
    image_.append(plan_.updates) = {
        .cache = slotOf(cache),
        .fresh = slotOf(placeOf(op.operands[1])),
        .starts = slotOf(placeOf(op.operands[2])),
        .undo = slotOf({Place::Kind::Undo, cache.index}),
        .before = dims_[op.operands[0]->tensorType().shape[update.axis]],
        .after = dims_[update.size],
        .rows = dims_[fresh.shape[0]],
        .tokens = dims_[fresh.shape[update.axis]],
        .itemBytes = dims_[product(item)],
        .wraps = update.wraps ? 1 : 0};
    addStep(StepKind::Update, plan_.updates.size - 1,
            {"update", originsOf(op), 0, 2 * fresh.storedBytes()});
  }

  /// A check that every run reaches is made once, when the shapes change.
  void writeCheck(const ir::Operation& op, const ir::Check& source, bool always) {
    runtime::Check& check = image_.append(always ? plan_.shapeChecks : plan_.checks);
    check.condition = dims_[source.condition];
    image_.setString(check.message, namingNode(op, source.message));
    if (!always) addStep(StepKind::Check, plan_.checks.size - 1, {"check", originsOf(op)});
  }

  void writeBinding(const ir::Operation& op, ir::Index symbol, SlotId slot, runtime::DimId value) {
    runtime::Binding& binding = image_.append(plan_.bindings);
    image_.setString(binding.message, namingNode(op, outOfRangeMessage(symbol.bounds())));
    binding.least = symbol.bounds().low;
    binding.most = symbol.bounds().high;
    binding.slot = slot;
    binding.value = value;
    binding.symbol = dims_.declare(symbol, DimTable::Changes::DuringRun);
    addStep(StepKind::Bind, plan_.bindings.size - 1, {"bind", originsOf(op)});
    dims_.forgetRunValues();
  }

  /// All are read before any is bound, since the next value of one may be the present of another.
  void bindDynamicSizes(const ir::Operation& op, std::span<const ir::DynamicSize> open,
                        std::span<const ir::Value> values) {
    std::vector<runtime::DimId> sizes;
    for (const ir::DynamicSize& size : open)
      sizes.push_back(dims_.snapshot(values[size.result]->tensorType().shape[size.axis]));
    for (size_t i = 0; i < open.size(); ++i)
      writeBinding(op, open[i].symbol, runtime::kNoSlot, sizes[i]);
  }

  void writeIf(const ir::Operation& op, const ir::If& source) {
    const auto writeBranch = [&](const ir::Region& region) {
      writeRegion(region, memory_.destinations[op.id]);
      bindDynamicSizes(op, source.open, region.results);
    };
    runtime::Branch& branch = image_.append(plan_.branches);
    branch.condition = slotOf(placeOf(op.operands.front()));
    addStep(StepKind::Branch, plan_.branches.size - 1, {"branch", originsOf(op)});
    writeBranch(op.regions[0]);
    runtime::Step& jump = addStep(StepKind::Jump, 0, {"jump", originsOf(op)});
    branch.otherwise = label();
    writeBranch(op.regions[1]);
    jump.index = label();
  }

  void writeLoop(const ir::Operation& op, const ir::Loop& source) {
    const std::vector<PersistentKernel> kernels = engine_.lowerLoop(op);
    if (kernels.empty()) return writeIterations(op, source);
    runtime::Shortcut& shortcut = image_.append(plan_.shortcuts);
    addStep(StepKind::Shortcut, plan_.shortcuts.size - 1, {"shortcut", originsOf(op)});
    writeIterations(op, source);
    runtime::Step& jump = addStep(StepKind::Jump, 0, {"jump", originsOf(op)});
    shortcut.target = label();
    shortcut.firstCall = static_cast<int32_t>(plan_.calls.size);
    shortcut.callCount = static_cast<int32_t>(kernels.size());
    for (size_t i = 0; i < op.type.fields().size(); ++i)
      reserve(memory_.places[op.id][i], op.type.fields()[i].tensor(), op);
    for (int position = 0; const PersistentKernel& persistent : kernels)
      writePersistent(op, persistent, position++);
    jump.index = label();
  }

  void writePersistent(const ir::Operation& loop, const PersistentKernel& persistent,
                       int position) {
    runtime::KernelCall& call = image_.append(plan_.calls);
    call.position = position;
    call.isOnDevice = true;
    for (const ir::Value operand : persistent.operands)
      image_.append(call.buffers) = slotOf(placeOf(operand));
    for (const int field : persistent.fields) {
      image_.append(call.buffers) = slotOf(memory_.places[loop.id][field]);
      image_.append(call.resultBytes) = dims_[loop.type.fields()[field].tensor().storedBytes()];
    }
    finishCall(call, persistent.kernel, *persistent.call);
  }

  void writeIterations(const ir::Operation& op, const ir::Loop& source) {
    const ir::Region& body = op.regions.front();
    const std::span<const Place> results = memory_.places[op.id];
    const std::span<const Place> destinations = memory_.destinations[op.id];
    const int64_t index = plan_.loops.size;
    runtime::Loop& loop = image_.append(plan_.loops);
    const auto isChained = [&](size_t i) {
      return placeOf(body.parameters[i].get()) != results[i];
    };
    for (size_t i = 0; i < results.size(); ++i) {
      const SlotId result = slotOf(results[i]);
      const SlotId destination = slotOf(destinations[i]);
      if (i < op.operands.size() && isChained(i)) {
        image_.append(loop.chained) = {slotOf(placeOf(op.operands[i])),
                                       slotOf(placeOf(body.parameters[i].get())), destination};
      } else if (i < op.operands.size()) {
        moveTo(results[i], op.operands[i]);
        const bool isOnHeap = results[i].kind == Place::Kind::Heap;
        image_.append(loop.carried) = {result, destination,
                                       isOnHeap ? runtime::kNoDim : bytesOf(body.results[i])};
      } else {
        image_.append(loop.stacks) = {result, destination, bytesOf(body.results[i])};
      }
    }
    bindDynamicSizes(op, source.open, op.operands);
    loop.trips = dims_[source.trips];
    loop.counter = dims_.declare(source.counter, DimTable::Changes::DuringRun);
    loop.condition = source.conditional ? slotOf(results.front()) : runtime::kNoSlot;
    addStep(StepKind::EnterLoop, index, {"loop", originsOf(op)});
    loop.body = label();
    writeRegion(body, destinations);
    bindDynamicSizes(op, source.open, body.results);
    addStep(StepKind::NextIteration, index, {"next iteration", originsOf(op)});
    loop.exit = label();
    for (size_t i = 0; i < op.operands.size(); ++i) moveTo(results[i], body.parameters[i].get());
  }

  void reserve(Place place, const ir::TensorType& type, const ir::Operation& writer) {
    if (place.kind != Place::Kind::Heap && place.kind != Place::Kind::Host) return;
    image_.append(plan_.reserves) = {slotOf(place), dims_[type.storedBytes()]};
    addStep(StepKind::Reserve, plan_.reserves.size - 1, {"reserve", originsOf(writer)});
  }

  void moveTo(Place destination, ir::Value tensor) {
    if (placeOf(tensor) == destination) return;
    ONNX2SO_CHECK(tensor->tensorType().layout.isRowMajor() || !stateOf(module_).empty());
    writeCopy(destination, tensor, "copy");
  }

  void writeCopy(Place destination, ir::Value tensor, const char* name) {
    reserve(destination, tensor->tensorType(), *tensor);
    image_.append(plan_.copies) = {slotOf(placeOf(tensor)), slotOf(destination), bytesOf(tensor)};
    addStep(StepKind::Copy, plan_.copies.size - 1,
            {name, originsOf(*tensor), 0, 2 * tensor->tensorType().storedBytes()});
  }

  /// The next step, as the target of a jump.
  runtime::StepId label() {
    dims_.forgetRunValues();
    return static_cast<runtime::StepId>(plan_.steps.size);
  }

  void computePending(const std::vector<ir::OriginPtr>& origins) {
    const std::vector<runtime::Instruction> pending = dims_.takePending();
    if (pending.empty()) return;
    appendAll(image_.append(plan_.computations), pending);
    addStep(StepKind::Compute, plan_.computations.size - 1, {"compute", origins});
  }

  /// Adds a step, after one that computes whatever it needs of the symbols that a run binds.
  runtime::Step& addStep(StepKind kind, int64_t index, const Notes& source) {
    const runtime::DimId flops = dims_[source.flops];
    const runtime::DimId bytes = dims_[source.bytes];
    computePending(source.origins);
    runtime::StepNotes& notes = image_.append(plan_.notes);
    image_.setString(notes.name, source.name);
    image_.setString(notes.fault, source.fault);
    image_.setString(notes.kernelKind, source.kind);
    image_.setString(notes.plan, source.plan);
    image_.setString(notes.declined, source.declined);
    for (const ir::OriginPtr& origin : source.origins) {
      image_.setString(image_.append(notes.nodeNames), origin->name);
      image_.setString(image_.append(notes.nodeTypes), origin->kind);
    }
    notes.flops = flops;
    notes.bytes = bytes;
    return image_.append(plan_.steps) = {kind, static_cast<int32_t>(index)};
  }

  const ir::Module& module_;
  const ir::SizeNames sizeNames_{module_};
  const std::unordered_set<ir::Value> inPlace_ = concatsInPlace(*module_.main);
  const ir::MemoryPlan& memory_;
  CompileEngine& engine_;
  Weights& weights_;
  StateTable& state_;
  Image& image_;
  runtime::Plan& plan_ = image_.root<runtime::Plan>();
  bool hasGpu_ = false, isWaveBegun_ = false;
  DimTable dims_;
  std::map<Place, SlotId> slots_;
};

}  // namespace

runtime::Plan& writePlan(const LibraryEntry& entry, const OptimizedModel& model, bool hasGpu,
                         CompileEngine& engine, Stores& shared, Image& image) {
  ONNX2SO_CHECK(model.module.memory != nullptr);
  return PlanWriter(model.module, engine, shared, image).write(entry, model.manifest, hasGpu);
}

}  // namespace onnx2so::codegen
