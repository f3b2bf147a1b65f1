#include "driver/onnxruntime/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/error.h"

namespace onnx2so::driver::ort {
namespace {

void requireWholeBytes(ir::DType element) {
  if (element == ir::DType::Bool || ir::bitWidth(element) >= 8) return;
  throw CompileError(
      fmt::format("a tensor of {} cannot be passed to or from onnxruntime", ir::nameOf(element)));
}

/// It refers to the array's bytes. Both C APIs number the element types as ONNX does.
std::shared_ptr<Value> valueOf(const ir::Array& array) {
  requireWholeBytes(array.element());
  return create<Value>(kCreateTensorWithDataAsOrtValue,
                       create<MemoryInfo>(kCreateCpuMemoryInfo, 0, 0).get(),
                       const_cast<std::byte*>(array.bytes().data()), array.bytes().size(),
                       array.dims().data(), array.dims().size(), apiTypeOf(array.element()));
}

std::shared_ptr<Value> stringsOf(const ir::PortValue& tensor) {
  const std::vector<std::string_view> views = tensor.strings();
  const std::vector<std::string> strings(views.begin(), views.end());
  std::vector<const char*> starts;
  for (const std::string& string : strings) {
    if (string.find('\0') != std::string::npos)
      throw CompileError("a string with a NUL in it cannot be passed to onnxruntime");
    starts.push_back(string.c_str());
  }
  const std::vector<int64_t>& dims = tensor.tensor().dims();
  auto value =
      create<Value>(kCreateTensorAsOrtValue, get<Allocator*>(kGetAllocatorWithDefaultOptions),
                    dims.data(), dims.size(), ONNX2SO_STRING);
  call(kFillStringTensor, value.get(), starts.data(), starts.size());
  return value;
}

std::shared_ptr<Value> valueOf(const ir::PortValue& value) {
  if (value.isTensor()) return value.holdsStrings() ? stringsOf(value) : valueOf(value.tensor());
  std::vector<std::shared_ptr<Value>> owned;
  std::vector<const Value*> items;
  for (size_t k = 0; k < value.items().size(); ++k)
    items.push_back(owned.emplace_back(valueOf(value.item(k))).get());
  return create<Value>(kCreateValue, items.data(), items.size(), kSequence);
}

ir::PortValue stringsIn(const Value* tensor, std::vector<int64_t> dims, size_t count) {
  const std::vector<std::string> strings = stringsOf(tensor, count);
  return ir::PortValue::ofStrings(std::move(dims),
                                  std::vector<std::string_view>(strings.begin(), strings.end()));
}

/// Only the element type of `port` counts.
ir::PortValue tensorIn(Value* tensor, const Port& port) {
  requireWholeBytes(port.element);
  const auto info = create<ShapeInfo>(kGetTensorTypeAndShape, tensor);
  const int type = get<int>(kGetTensorElementType, info.get());
  if (type != (port.holdsStrings ? ONNX2SO_STRING : apiTypeOf(port.element))) {
    throw CompileError(
        fmt::format("onnxruntime gives ONNX's type number {} where the library has {}", type,
                    elementName(port)));
  }
  std::vector<int64_t> dims = dimsOf(info.get());
  const int64_t count = std::reduce(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
  if (port.holdsStrings) return stringsIn(tensor, std::move(dims), count);
  const auto* data = static_cast<const std::byte*>(get<void*>(kGetTensorMutableData, tensor));
  return ir::Array(port.element, std::move(dims),
                   std::vector(data, data + count * ir::byteSize(port.element)));
}

std::shared_ptr<Value> partOf(const Value* whole, size_t which) {
  return create<Value>(kGetValue, whole, static_cast<int>(which),
                       get<Allocator*>(kGetAllocatorWithDefaultOptions));
}

/// Where each of `labels` is among the keys of a map, which are sorted and distinct.
template <class Label>
std::vector<int64_t> ranksOf(const std::vector<Label>& labels) {
  const std::set<Label> distinct(labels.begin(), labels.end());
  const std::vector<Label> sorted(distinct.begin(), distinct.end());
  std::vector<int64_t> ranks;
  for (const Label& label : labels)
    ranks.push_back(std::ranges::lower_bound(sorted, label) - sorted.begin());
  return ranks;
}

ir::Array scoresIn(const Value* maps, const Port& port, const ir::ClassLabels& classes) {
  const std::vector<int64_t> ranks =
      classes.strings.empty() ? ranksOf(classes.integers) : ranksOf(classes.strings);
  const size_t rows = get<size_t>(kGetValueCount, maps);
  std::vector<ir::Number> scores;
  for (size_t row = 0; row < rows; ++row) {
    // The parts of a map are its keys and its values.
    const ir::PortValue values = tensorIn(partOf(partOf(maps, row).get(), 1).get(), port);
    for (const int64_t rank : ranks) scores.push_back(values.tensor().at(rank));
  }
  return ir::Array::ofNumbers(port.element, {static_cast<int64_t>(rows), std::ssize(ranks)},
                              scores);
}

/// onnxruntime's refusal of a model that is newer than itself is mostly about its own source code.
void explainIfTooNew(std::string_view message) {
  for (const std::string_view start :
       {"Current official support for domain", "Unsupported model IR version"}) {
    const size_t found = message.find(start);
    if (found == std::string_view::npos) continue;
    const std::string_view rest = message.substr(found);
    CompileError error(fmt::format("the model is too new for onnxruntime {}", version()));
    error.details = {
        fmt::format("note: it says \"{}\"", rest.substr(0, rest.find('\n'))),
        "help: leave out --against, upgrade onnxruntime, or export the model with an older opset"};
    throw error;
  }
}

}  // namespace

Model::Model(const std::filesystem::path& file, int threads, bool optimises)
    : env_(create<Env>(kCreateEnv, kLogOnlyFatal, "onnx2so")) {
  call(kDisableTelemetryEvents, env_.get());
  const auto options = create<SessionOptions>(kCreateSessionOptions);
  call(kSetIntraOpNumThreads, options.get(), threads);
  call(kSetSessionGraphOptimizationLevel, options.get(), optimises ? kEnableAll : kDisableAll);
  try {
    session_ = create<Session>(kCreateSession, env_.get(), file.c_str(), options.get());
  } catch (const CompileError& error) {
    explainIfTooNew(error.what());
    throw;
  }
}

Call::Call(Model model, std::map<std::string, ir::PortValue> inputs, std::vector<std::string> maps,
           std::vector<std::string> outputs)
    : model_(std::move(model)),
      feed_(std::move(inputs)),
      maps_(std::move(maps)),
      wanted_(std::move(outputs)) {
  for (const std::string& name : maps_) {
    const auto keys = feed_.extract(name + std::string(ir::kKeysSuffix));
    const auto values = feed_.extract(name + std::string(ir::kValuesSuffix));
    const std::shared_ptr<Value> owned[] = {valueOf(keys.mapped()), valueOf(values.mapped())};
    const Value* const parts[] = {owned[0].get(), owned[1].get()};
    inputNames_.push_back(name.c_str());
    // The map has copies of them.
    inputs_.push_back(
        owned_.emplace_back(create<Value>(kCreateValue, parts, std::size(parts), kMap)).get());
  }
  for (const auto& [name, value] : feed_) {
    if (value.kind() == ir::PortValue::Kind::None) continue;
    inputNames_.push_back(name.c_str());
    inputs_.push_back(owned_.emplace_back(valueOf(value)).get());
  }
  for (const std::string& name : wanted_) outputNames_.push_back(name.c_str());
}

void Call::run() {
  results_.clear();
  std::vector<Value*> outputs(outputNames_.size());
  call(kRun, model_.session_.get(), nullptr, inputNames_.data(), inputs_.data(), inputs_.size(),
       outputNames_.data(), outputs.size(), outputs.data());
  for (Value* output : outputs) results_.push_back(own(output));
}

ir::PortValue Call::result(size_t output, const Port& port, const ir::ClassLabels* classes) const {
  Value* value = results_.at(output).get();
  if (value == nullptr || get<int>(kHasValue, value) == 0) return ir::PortValue::none();
  if (get<int>(kGetValueType, value) == kTensor) return tensorIn(value, port);
  if (classes != nullptr) return scoresIn(value, port, *classes);
  std::vector<ir::PortValue> items;
  for (size_t k = 0, count = get<size_t>(kGetValueCount, value); k < count; ++k)
    items.push_back(tensorIn(partOf(value, k).get(), port));
  return ir::PortValue::sequenceOf(items);
}

}  // namespace onnx2so::driver::ort
