#include "python/runtime/session.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "python/runtime/gpu_tensor.h"
#include "python/runtime/strings.h"

namespace onnx2so::python {
namespace {

namespace nb = nanobind;

static_assert(std::is_same_v<npy_intp, int64_t>, "shapes pass between NumPy and the library as is");

/// NumPy's own allocator recycles anything smaller well enough.
constexpr size_t kLargeOutput = 4096;

nb::object helper(const char* name) { return nb::module_::import_("onnx2so._arrays").attr(name); }

PyArrayObject* asArray(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

PyArray_Descr* asDtype(nb::handle object) { return reinterpret_cast<PyArray_Descr*>(object.ptr()); }

bool isDenseArray(nb::handle value, nb::handle dtype) {
  return PyArray_Check(value.ptr()) && PyArray_IS_C_CONTIGUOUS(asArray(value)) &&
         PyArray_EquivTypes(PyArray_DESCR(asArray(value)), asDtype(dtype));
}

/// `value` as a dense array of `dtype`, if that is quickly done, or else no object.
nb::object quickArray(nb::handle value, onnx2so_type type, nb::handle dtype) {
  if (type != ONNX2SO_STRING) return isDenseArray(value, dtype) ? nb::borrow(value) : nb::object();
  if (!PyArray_Check(value.ptr()) ||
      !(PyArray_ISOBJECT(asArray(value)) || PyArray_ISSTRING(asArray(value))))
    return {};
  PyObject* objects =
      PyArray_FromArray(asArray(value), asDtype(dtype.inc_ref()), NPY_ARRAY_CARRAY_RO);
  if (objects == nullptr) throw nb::python_error();
  return nb::steal(objects);
}

onnx2so_tensor describe(onnx2so_type type, PyArrayObject* array) {
  return {.struct_size = sizeof(onnx2so_tensor),
          .type = type,
          .rank = PyArray_NDIM(array),
          .shape = PyArray_DIMS(array),
          .data = PyArray_DATA(array),
          .bytes = static_cast<size_t>(PyArray_NBYTES(array))};
}

/// `value` is None, a GpuTensor or a list of dense arrays. The result points into `items`.
onnx2so_tensor describe(onnx2so_type type, nb::handle value, std::vector<onnx2so_tensor>& items) {
  if (nb::isinstance<GpuTensor>(value)) return nb::cast<const GpuTensor&>(value).describe(type);
  if (value.is_none()) return {.struct_size = sizeof(onnx2so_tensor), .kind = ONNX2SO_KIND_NONE};
  for (const nb::handle item : value) items.push_back(describe(type, asArray(item)));
  return {.struct_size = sizeof(onnx2so_tensor),
          .kind = ONNX2SO_KIND_SEQUENCE,
          .items = items.data(),
          .item_count = items.size()};
}

/// An array of the shape of `tensor`, over `data` or, if that is null, over memory of its own.
nb::object newArray(nb::handle dtype, const onnx2so_tensor& tensor, void* data) {
  PyObject* array =
      PyArray_NewFromDescr(&PyArray_Type, asDtype(dtype.inc_ref()), tensor.rank, tensor.shape,
                           nullptr, data, data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr);
  if (array == nullptr) throw nb::python_error();
  return nb::steal(array);
}

}  // namespace

Session::Port::Port(const onnx2so_tensor_info* info)
    : kind(info->kind), type(info->type), name(info->name), dtype(helper("dtype_of")(info->type)) {}

Session::Session(const std::filesystem::path& file, int threads, int64_t device, uintptr_t stream,
                 std::optional<uint64_t> seed, uint64_t maxBytes)
    : Session(std::make_shared<Contexts>(
                  file, threads,
                  driver::ContextOptions{.seed = seed,
                                         .cudaDevice = device,
                                         .cudaStream = reinterpret_cast<void*>(stream),
                                         .maxBytes = maxBytes}),
              0, stream) {}

Session::Session(std::shared_ptr<Contexts> contexts, size_t entry, uintptr_t stream)
    : contexts_(std::move(contexts)), entry_(entry), maps_(library().inputs()), stream_(stream) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  for (const onnx2so_tensor_info* info : library().inputs()) inputs_.emplace_back(info);
  requiredCount_ = inputs_.size();
  for (const onnx2so_tensor_info* info : library().defaults()) inputs_.emplace_back(info);
  for (const onnx2so_tensor_info* info : library().outputs()) outputs_.emplace_back(info);
  for (const onnx2so_tensor_info* info : library().state()) state_.emplace_back(info);
  buffers_.resize(outputs_.size());
}

nb::list Session::run(nb::handle outputNames, nb::handle feed, nb::handle runOptions,
                      nb::handle out, bool waits, std::optional<double> timeout) {
  constexpr double kForEver = 1e9;
  Contexts::Limits limits{.runOptions = runOptions.is_none() ? nb::handle() : runOptions};
  if (timeout && !(*timeout > 0)) throw nb::value_error("timeout must be above 0");
  if (timeout) {
    limits.deadline =
        Contexts::Clock::now() + std::chrono::duration_cast<Contexts::Clock::duration>(
                                     std::chrono::duration<double>(std::min(*timeout, kForEver)));
  }
  if (nb::isinstance<nb::str>(outputNames))
    throw nb::type_error("output_names must be a list of names, or None");
  std::vector<size_t> wanted;
  if (!outputNames.is_none())
    for (const nb::handle name : outputNames) wanted.push_back(outputIndex(name));

  std::vector<nb::object> arrays =
      compute(inputArrays(maps_.split(feed)), destinations(out), waits, limits);
  for (size_t i = 0; !out.is_none() && i < arrays.size(); ++i) {
    if (nb::bool_(out.attr("__contains__")(outputs_[i].name))) arrays[i] = out[outputs_[i].name];
  }
  nb::list results;
  for (size_t k = 0; k < (wanted.empty() ? arrays.size() : wanted.size()); ++k) {
    const size_t index = wanted.empty() ? k : wanted[k];
    const std::optional<nb::list>& labels = outputs_[index].labels;
    const bool isZipped = labels && PyArray_Check(arrays[index].ptr());
    results.append(isZipped ? zipRows(*labels, arrays[index]) : arrays[index]);
  }
  return results;
}

void Session::zipOutput(nb::handle name, nb::list labels) {
  const size_t index = outputIndex(name);
  const onnx2so_tensor_info& info = *library().outputs()[index];
  if (info.type != ONNX2SO_FLOAT32 || info.rank != 2 ||
      std::cmp_not_equal(info.shape[1], labels.size())) {
    throw driver::RunError(
        nb::str("output {!r} is not float32 with a column for each class").format(name).c_str());
  }
  outputs_[index].labels = std::move(labels);
}

void Session::releaseMemory() {
  contexts_->releaseMemory();
  for (OutputBuffers& buffers : buffers_) buffers = {};
}

void Session::close() {
  contexts_->close();
  for (OutputBuffers& buffers : buffers_) buffers = {};
}

void Session::wait() {
  const Contexts::Lease context = lease();
  const Unlocked unlocked;
  context->wait();
}

void Session::resetState() {
  const Contexts::Lease context = lease();
  context->resetState();
}

nb::dict Session::readState() {
  const Contexts::Lease context = lease();
  nb::dict values;
  for (size_t i = 0; i < state_.size(); ++i) {
    const onnx2so_tensor tensor = context->readState(i);
    const nb::object array = newArray(state_[i].dtype, tensor, nullptr);
    if (tensor.bytes > 0) std::memcpy(PyArray_DATA(asArray(array)), tensor.data, tensor.bytes);
    values[state_[i].name] = array;
  }
  return values;
}

void Session::setState(nb::handle values) {
  nb::dict dtypes;
  for (const Port& port : state_) dtypes[port.name] = port.dtype;
  const nb::object arrays = helper("dense_state")(values, dtypes);
  std::vector<size_t> indices;
  std::vector<onnx2so_tensor> tensors;
  for (size_t i = 0; i < state_.size(); ++i) {
    const nb::object array = arrays[i];
    if (array.is_none()) continue;
    indices.push_back(i);
    tensors.push_back(describe(state_[i].type, asArray(array)));
  }
  const Contexts::Lease context = lease();
  context->setStates(indices, tensors);
}

void Session::truncateState(int64_t length) {
  const Contexts::Lease context = lease();
  context->truncateState(length);
}

/// Two threads that take rows from each other's sessions must take their turns in one order.
void Session::selectRows(const std::vector<std::tuple<Session*, int64_t, int64_t>>& rows,
                         const std::optional<std::vector<size_t>>& indices) {
  std::map<Contexts*, std::optional<Contexts::Lease>> leases;
  leases[contexts_.get()];
  for (const auto& [source, row, length] : rows) {
    if (source == nullptr) continue;
    if (&source->contexts().entries()[0].api() != &contexts().entries()[0].api())
      throw driver::RunError("a row comes from a session of another library");
    leases[source->contexts_.get()];
  }
  for (auto& [owner, held] : leases) held.emplace(*owner, 0);
  std::vector<onnx2so_row> chosen;
  for (const auto& [source, row, length] : rows)
    chosen.push_back(
        {source != nullptr ? (*leases[source->contexts_.get()])->get() : nullptr, row, length});
  const Unlocked unlocked;
  (*leases[contexts_.get()])->selectRows(chosen, indices);
}

std::vector<nb::object> Session::inputArrays(nb::handle feed) const {
  std::vector<nb::object> arrays;
  arrays.reserve(inputs_.size());
  const size_t count = PyDict_Check(feed.ptr()) ? nb::len(feed) : SIZE_MAX;
  if (requiredCount_ <= count && count <= inputs_.size()) {
    for (const Port& input : std::span(inputs_).first(count)) {
      const nb::handle value = PyDict_GetItem(feed.ptr(), input.name.ptr());
      if (!value || (input.kind != ONNX2SO_KIND_TENSOR && arrays.size() < requiredCount_)) break;
      nb::object array = quickArray(value, input.type, input.dtype);
      if (!array.is_valid()) break;
      arrays.push_back(std::move(array));
    }
    if (arrays.size() == count) return arrays;
  }

  nb::dict ports;
  for (const Port& input : inputs_) ports[input.name] = nb::make_tuple(input.kind, input.dtype);
  arrays.clear();
  for (const nb::handle array : helper("dense_inputs")(feed, ports, stream_))
    arrays.push_back(nb::borrow(array));
  return arrays;
}

/// For each output, a dense array, a GpuTensor or nothing.
std::vector<nb::object> Session::destinations(nb::handle out) const {
  std::vector<nb::object> tensors(outputs_.size());
  if (out.is_none()) return tensors;
  for (const nb::handle name : out) {
    const size_t index = outputIndex(name);
    if (outputs_[index].type == ONNX2SO_STRING)
      throw driver::RunError(
          nb::str("output {!r} holds strings, so it cannot be in `out`").format(name).c_str());
    tensors[index] = helper("destination")(nb::str("output {!r}").format(name), out[name],
                                           outputs_[index].dtype, stream_);
  }
  return tensors;
}

void Session::direct(size_t index, nb::handle destination, onnx2so_tensor& output) const {
  const onnx2so_tensor given = PyArray_Check(destination.ptr())
                                   ? describe(output.type, asArray(destination))
                                   : nb::cast<const GpuTensor&>(destination).describe(output.type);
  const auto fail = [&](const char* cause) {
    nb::list shape;
    for (int32_t axis = 0; axis < output.rank; ++axis) shape.append(output.shape[axis]);
    throw driver::RunError(nb::str(cause).format(outputs_[index].name, shape).c_str());
  };
  if (output.memory == ONNX2SO_MEMORY_CONTEXT)
    fail("only a run finds the size of output {!r}, so it cannot be in `out`");
  if (!std::equal(given.shape, given.shape + given.rank, output.shape, output.shape + output.rank))
    fail("the tensor for output {!r} must have the shape {}");
  output = given;
}

/// `arrays` begins as the destinations.
std::vector<nb::object> Session::compute(const std::vector<nb::object>& inputs,
                                         std::vector<nb::object> arrays, bool waits,
                                         const Contexts::Limits& limits) {
  std::vector<onnx2so_tensor> in(inputs.size());
  std::vector<std::vector<onnx2so_tensor>> items;
  InputStrings strings;
  for (size_t i = 0; i < in.size(); ++i) {
    in[i] = PyArray_Check(inputs[i].ptr())
                ? describe(inputs_[i].type, asArray(inputs[i]))
                : describe(inputs_[i].type, inputs[i], items.emplace_back());
    if (inputs_[i].type != ONNX2SO_STRING || in[i].kind == ONNX2SO_KIND_NONE) continue;
    const bool isSequence = in[i].kind == ONNX2SO_KIND_SEQUENCE;
    for (onnx2so_tensor& item : isSequence ? std::span(items.back()) : std::span(&in[i], 1))
      strings.convert(inputs_[i].name, item);
  }
  std::vector<onnx2so_tensor> out(outputs_.size(), {.struct_size = sizeof(onnx2so_tensor)});

  Contexts::Lease context(*contexts_, entry_, limits);
  context->prepare(in, out);
  for (size_t i = 0; i < out.size(); ++i) {
    if (arrays[i].is_valid()) direct(i, arrays[i], out[i]);
    if (out[i].type == ONNX2SO_STRING) out[i].memory = ONNX2SO_MEMORY_CONTEXT;
    if (arrays[i].is_valid() || out[i].memory != ONNX2SO_MEMORY_CALLER) continue;
    arrays[i] = newOutput(i, out[i]);
    out[i].data = PyArray_DATA(asArray(arrays[i]));
  }
  context.run(in, out, waits);
  for (size_t i = 0; i < out.size(); ++i) {
    if (out[i].memory == ONNX2SO_MEMORY_CONTEXT) arrays[i] = copyOutput(i, out[i]);
  }
  return arrays;
}

nb::object Session::copyOutput(size_t index, const onnx2so_tensor& output) {
  if (output.kind == ONNX2SO_KIND_NONE) return nb::none();
  if (output.kind == ONNX2SO_KIND_SEQUENCE) {
    nb::list items;
    for (size_t k = 0; k < output.item_count; ++k)
      items.append(copyOutput(index, driver::itemOf(output, k)));
    return items;
  }
  if (output.type == ONNX2SO_STRING) {
    nb::object strings = newArray(outputs_[index].dtype, output, nullptr);
    copyStrings(output, static_cast<PyObject**>(PyArray_DATA(asArray(strings))));
    return strings;
  }
  nb::object copy = newOutput(index, output);
  PyArrayObject* array = asArray(copy);
  if (PyArray_SIZE(array) > 0) std::memcpy(PyArray_DATA(array), output.data, PyArray_NBYTES(array));
  return copy;
}

nb::object Session::newOutput(size_t index, const onnx2so_tensor& tensor) {
  const nb::handle dtype = outputs_[index].dtype;
  if (tensor.bytes < kLargeOutput) return newArray(dtype, tensor, nullptr);
  OutputBuffers::Loan loan = buffers_[index].borrow(tensor.bytes);
  nb::object array = newArray(dtype, tensor, loan.data);
  if (PyArray_SetBaseObject(asArray(array), loan.owner.release().ptr()) < 0)
    throw nb::python_error();
  return array;
}

size_t Session::outputIndex(nb::handle name) const {
  for (size_t i = 0; i < outputs_.size(); ++i)
    if (outputs_[i].name.equal(name)) return i;
  nb::list names;
  for (const Port& output : outputs_) names.append(output.name);
  throw driver::RunError(
      nb::str("the model has no output {!r}; it has {}").format(name, names).c_str());
}

}  // namespace onnx2so::python
