#include "python/runtime/strings.h"

#include <optional>
#include <span>
#include <utility>

#include "driver/loader/library.h"

namespace onnx2so::python {
namespace {

namespace nb = nanobind;

constexpr const char* kErrorHandler = "surrogateescape";

/// The text of a str or of bytes, which lives as long as the object. Nothing for any other object,
/// or for a str with a surrogate.
std::optional<onnx2so_string> textOf(PyObject* object) {
  Py_ssize_t size = 0;
  if (PyBytes_Check(object))
    return {{PyBytes_AsString(object), static_cast<size_t>(PyBytes_Size(object))}};
  if (!PyUnicode_Check(object)) return std::nullopt;
  if (const char* data = PyUnicode_AsUTF8AndSize(object, &size))
    return {{data, static_cast<size_t>(size)}};
  PyErr_Clear();
  return std::nullopt;
}

/// A new reference to the bytes of what `str` makes of `object`.
PyObject* encoded(nb::handle inputName, nb::handle object) {
  if (PyObject* bytes = PyUnicode_AsEncodedString(nb::str(object).ptr(), "utf-8", kErrorHandler))
    return bytes;
  PyErr_Clear();
  throw driver::RunError(
      nb::str("input {!r} has a string that UTF-8 cannot encode").format(inputName).c_str());
}

}  // namespace

// nanobind checks for the GIL whenever it counts a reference, which is too slow for each string.
void InputStrings::convert(nb::handle inputName, onnx2so_tensor& tensor) {
  const auto* objects = static_cast<PyObject* const*>(tensor.data);
  const auto count = static_cast<Py_ssize_t>(tensor.bytes / sizeof(PyObject*));
  PyObject* owner = owners_.emplace_back(nb::steal(PyTuple_New(count))).ptr();
  if (owner == nullptr) throw nb::python_error();
  std::vector<onnx2so_string>& strings = arrays_.emplace_back(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* object = objects[i] != nullptr ? objects[i] : Py_None;
    const std::optional<onnx2so_string> text = textOf(object);
    PyObject* holder = text ? Py_NewRef(object) : encoded(inputName, object);
    PyTuple_SetItem(owner, i, holder);
    strings[i] = text ? *text : textOf(holder).value();
  }
  tensor.data = strings.data();
  tensor.bytes = std::span(strings).size_bytes();
}

void copyStrings(const onnx2so_tensor& output, PyObject** objects) {
  for (const auto [data, size] : std::span(static_cast<const onnx2so_string*>(output.data),
                                           output.bytes / sizeof(onnx2so_string))) {
    PyObject* string = PyUnicode_DecodeUTF8(data, static_cast<Py_ssize_t>(size), kErrorHandler);
    if (string == nullptr) throw nb::python_error();
    Py_XDECREF(std::exchange(*objects++, string));
  }
}

}  // namespace onnx2so::python
