// onnxruntime reads the model's file itself. So it cannot be the reference for a model in text
// form, or for an inner tensor that --outputs names.

#include "driver/onnxruntime/executor.h"

#include <algorithm>

#include "ir/model/interface.h"

namespace onnx2so::driver::ort {
namespace {

/// The importer gives numbers their input's type and shape, so it is asked for them as outputs.
std::map<std::string, ir::PortValue> boundInputsOf(const ImportedModel& model) {
  frontend::ImportOptions options = model.options;
  if (options.bindings.empty()) return {};
  options.outputs.clear();
  options.state.clear();
  options.findsState = false;
  options.role.reset();
  options.exposesSharedState = false;
  options.lastPositions.clear();
  for (const auto& [name, binding] : options.bindings) options.outputs.push_back(name);
  const ir::Module module = frontend::importModel(model.file, options);
  std::map<std::string, ir::PortValue> values;
  for (size_t k = 0; k < options.outputs.size(); ++k) {
    const auto* constant = module.main->body.results[k]->as<ir::Constant>();
    ONNX2SO_CHECK(constant != nullptr);
    values.emplace(options.outputs[k], constant->value);
  }
  return values;
}

/// onnxruntime keeps a cache as the model has it.
ImportedModel withWholeCaches(ImportedModel model) {
  if (std::exchange(model.options.cache, "f32") != "f32")
    model.module = frontend::importModel(model.file, model.options);
  return model;
}

ir::Array lastAlong(const ir::Array& array, int axis) {
  ir::Shape shape = array.type().shape;
  if (axis < 0) axis += array.type().rank();
  const ir::Index last = shape.at(axis) - 1;
  if (last.value() < 0) throw CompileError("an output has no last position");
  shape[axis] = 1;
  ir::Point subscripts = ir::axesOf(shape);
  subscripts[axis] = last;
  return ir::copyView(array, subscripts, shape).value();
}

}  // namespace

Executor::Executor(const ImportedModel& model, int threads, bool optimises)
    : driver::Executor(signatureOf(model.module)),
      imported_(withWholeCaches(model)),
      bound_(boundInputsOf(model)),
      model_(model.file, threads, optimises) {
  for (int k = 0; k < std::ssize(signature().state); ++k)
    if (!drivesRandomOperators(signature().state[k])) modelState_.push_back(k);
}

Call Executor::callWith(std::span<const ir::PortValue> inputs,
                        const std::map<size_t, ir::Array>& state) const {
  std::map<std::string, ir::PortValue> feed = bound_;
  std::vector<std::string> maps;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature().inputs[i].hasDefault && !inputs[i].isTensor()) continue;
    feed.emplace(signature().inputs[i].name, inputs[i]);
    if (std::optional<std::string> map = mapAt(signature().inputs, i))
      maps.push_back(std::move(*map));
  }
  std::vector<std::string> wanted;
  for (const Port& port : signature().outputs) wanted.push_back(port.name);
  const std::vector<ir::Array> fresh = argumentsFor(imported_.module, inputs);
  for (const int k : modelState_) {
    const ir::State& pair = stateOf(imported_.module)[k];
    feed.emplace(pair.input, state.contains(k)
                                 ? state.at(k)
                                 : fresh[placeOfState(imported_.module, k).parameter]);
    wanted.push_back(pair.output);
  }
  return {model_, std::move(feed), std::move(maps), std::move(wanted)};
}

PortValues Executor::run(std::span<const ir::PortValue> inputs) {
  Call call = callWith(inputs, state_);
  call.run();
  PortValues outputs;
  for (const Port& port : signature().outputs) {
    const std::span<const ir::ClassLabels> all = classLabelsOf(imported_.module);
    const auto classes = std::ranges::find(all, port.name, &ir::ClassLabels::output);
    ir::PortValue& output = outputs.emplace_back(
        call.result(outputs.size(), port, classes != all.end() ? &*classes : nullptr));
    const std::map<std::string, int>& cuts = imported_.options.lastPositions;
    if (cuts.contains(port.name)) output = lastAlong(output.tensor(), cuts.at(port.name));
  }
  const std::vector<Port> state = signatureOf(imported_.module).state;
  for (size_t position = outputs.size(); const int k : modelState_)
    state_.insert_or_assign(k, call.result(position++, state[k]).tensor());
  return outputs;
}

}  // namespace onnx2so::driver::ort
