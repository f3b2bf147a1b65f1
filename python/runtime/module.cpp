// onnx2so._runtime: loads and runs libraries, without the compiler.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/errors.h"
#include "python/runtime/dlpack.h"
#include "python/runtime/gpu_tensor.h"
#include "python/runtime/session.h"

namespace onnx2so::python {
namespace {

namespace nb = nanobind;

/// (name, kind, ONNX element type, dimensions) for each; a dynamic dimension is its name.
nb::list describe(const std::vector<const onnx2so_tensor_info*>& tensors) {
  nb::list described;
  for (const onnx2so_tensor_info* tensor : tensors) {
    nb::list shape;
    for (int axis = 0; axis < tensor->rank; ++axis) {
      if (tensor->shape[axis] >= 0) {
        shape.append(tensor->shape[axis]);
      } else {
        shape.append(tensor->dim_names[axis]);
      }
    }
    described.append(nb::make_tuple(tensor->name, tensor->kind, tensor->type, shape));
  }
  return described;
}

/// As the fields of ModelMetadata. A model's text need not be UTF-8.
nb::tuple metadataOf(const Session& session) {
  const onnx2so_api& api = session.library().api();
  const onnx2so_metadata none{0, 0, "", "", "", "", "", 0, nullptr, nullptr};
  const onnx2so_metadata& metadata = api.abi_version >= 6 ? *api.metadata() : none;
  const auto text = [](const char* bytes) {
    return nb::bytes(bytes).attr("decode")("utf-8", "replace");
  };
  nb::dict properties;
  for (size_t k = 0; k < metadata.count; ++k)
    properties[text(metadata.keys[k])] = text(metadata.values[k]);
  return nb::make_tuple(metadata.version, text(metadata.description), text(metadata.producer),
                        text(metadata.domain), text(metadata.graph_name),
                        text(metadata.graph_description), properties);
}

void define(nb::module_& module) {
  // A daemon thread's sessions are still alive when the interpreter exits.
  nb::set_leak_warnings(false);
  translateError<driver::LoadError>("LoadError");
  translateError<driver::RunError>("RunError");

  module.def("borrow_bits", borrowBits);
  module.attr("VERSION") = ONNX2SO_VERSION;
  module.def("gpu_view", gpuView);
  nb::class_<GpuTensor>(module, "GpuTensor")
      .def(nb::init<nb::handle>())
      .def_prop_ro("type_name", &GpuTensor::typeName)
      .def_prop_ro("is_dense", &GpuTensor::isDense);

  nb::class_<Session>(module, "Session")
      .def(nb::init<const std::filesystem::path&, int, int64_t, uintptr_t, std::optional<uint64_t>,
                    uint64_t>(),
           nb::arg("file"), nb::arg("threads"), nb::arg("device"), nb::arg("stream"),
           nb::arg("seed").none(), nb::arg("max_bytes"))
      .def(nb::init<const Session&, size_t>())
      .def("run", &Session::run, nb::arg("output_names").none(), nb::arg("input_feed"),
           nb::arg("run_options") = nb::none(), nb::kw_only(), nb::arg("out") = nb::none(),
           nb::arg("wait") = true, nb::arg("timeout") = nb::none(),
           "Returns the named outputs, or all of them for None, as new NumPy arrays. Those that "
           "`out` maps to arrays or tensors are written there instead. With `wait` false, and "
           "every input and output on the GPU, it may return once the work is queued. It raises "
           "RunError after `timeout` seconds, or once `run_options.terminate` is true.")
      .def(
          "cancel", [](const Session& self) { self.contexts().cancel(); },
          "Makes the runs that other threads have in progress raise RunError.")
      .def("release_memory", &Session::releaseMemory,
           "Frees all the memory that no run is using, but for the values of the state.")
      .def("_close", &Session::close)
      .def("_select_rows", &Session::selectRows, nb::arg("rows"), nb::arg("indices").none())
      .def("_entry_count", [](const Session& self) { return self.contexts().entries().size(); })
      .def("_metadata", metadataOf)
      .def("wait", &Session::wait,
           "Waits for the runs that were only queued, and raises the first failure among them.")
      .def("reset_state", &Session::resetState,
           "Makes all state as in a new session, but keeps the seed.")
      .def("read_state", &Session::readState, "Returns a copy of the state, by name.")
      .def("set_state", &Session::setState, nb::arg("values"),
           "Copies arrays, by name, into the state: all of them or, if it raises, none. Any other "
           "state stays as it is.")
      .def("truncate_state", &Session::truncateState, nb::arg("length"),
           "Cuts the state that runs only add to, such as a KV cache, back to this length.")
      .def_prop_ro(
          "threads", [](const Session& self) { return self.contexts().threads(); },
          "How many threads work on a run.")
      .def_prop_ro(
          "peak_bytes",
          [](Session& self) { return self.contexts().peakBytes(ONNX2SO_MEMORY_CONTEXT); },
          "The most host memory that the session has held at once, apart from the weights and the "
          "arrays that `run` takes and gives. None for a library from before ABI 4.")
      .def_prop_ro(
          "peak_gpu_bytes",
          [](Session& self) { return self.contexts().peakBytes(ONNX2SO_MEMORY_CUDA); },
          "The same for the memory of its GPU.")
      .def("_zip_output", &Session::zipOutput)
      .def("_manifest", [](const Session& self) { return self.library().api().manifest(); })
      .def("_inputs", [](const Session& self) { return describe(self.library().inputs()); })
      .def("_state", [](const Session& self) { return describe(self.library().state()); })
      .def("_outputs", [](const Session& self) { return describe(self.library().outputs()); });
}

}  // namespace
}  // namespace onnx2so::python

NB_MODULE(_runtime, module) { onnx2so::python::define(module); }
