// onnx2so_compiler._compiler: the compiler, imported on demand because it brings LLVM with it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "driver/cache.h"
#include "driver/compile.h"
#include "driver/error.h"
#include "driver/gpu_choice.h"
#include "driver/options/table.h"
#include "driver/passes.h"
#include "driver/tensors/npy.h"
#include "python/errors.h"
#include "python/gil.h"

namespace onnx2so::python {
namespace {

namespace nb = nanobind;
namespace fs = std::filesystem;
using driver::CompileOptions;
using frontend::ImportOptions;

/// A CompileError as users see it, with its file and details.
struct DescribedError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Pool = std::shared_ptr<ir::ExpressionPool>;

/// A module, with the pool that it shares with the modules that passes make of it.
struct Module {
  ir::Module module;
  Pool pool;
};

/// A model with the name that errors give it, and the pool in which to work on it. So the memory of
/// a compilation returns when it ends, or with the last module that it gives.
struct Source {
  driver::ModelSource model;
  fs::path shownAs;
  Pool pool = std::make_shared<ir::ExpressionPool>();
};

Source sourceOf(const Module& given) { return {given.module, "<Module>", given.pool}; }

/// It may refer to the bytes of `model`.
Source sourceOf(nb::handle model) {
  if (nb::isinstance<Module>(model)) return sourceOf(nb::cast<const Module&>(model));
  if (nb::isinstance<nb::bytes>(model)) {
    const auto bytes = nb::borrow<nb::bytes>(model);
    return {std::as_bytes(std::span(bytes.c_str(), bytes.size())), "<ModelProto>"};
  }
  const auto file = nb::cast<fs::path>(model);
  return {file, file};
}

/// Names from a model need not be UTF-8.
nb::bytes bytesOf(const std::string& text) { return nb::bytes(text.data(), text.size()); }

[[noreturn]] void raiseNotConstant(const frontend::NotConstantError& error,
                                   const fs::path& shownAs) {
  const nb::gil_scoped_acquire locked;
  const auto decoded = [](const std::string& text) {
    return bytesOf(text).attr("decode")("utf-8", "replace");
  };
  nb::list inputs;
  for (const std::string& name : error.inputs) inputs.append(decoded(name));
  const nb::object type = nb::module_::import_("onnx2so._errors").attr("NotConstantError");
  const nb::object raised = type(decoded(driver::describe(error, shownAs)));
  raised.attr("inputs") = inputs;
  PyErr_SetObject(type.ptr(), raised.ptr());
  throw nb::python_error();
}

/// Does `work` without the GIL, and words its errors as the command line does.
auto inCompiler(const Source& source, const auto& work) {
  const Unlocked unlocked;
  const std::scoped_lock lock(driver::compilerTurn());
  const ir::ExpressionPool::Scope scope(*source.pool);
  try {
    return work();
  } catch (const frontend::NotConstantError& error) {
    raiseNotConstant(error, source.shownAs);
  } catch (const CompileError& error) {
    throw DescribedError(driver::describe(error, source.shownAs));
  }
}

/// Keeps the importer's notes until the GIL is held again.
class Notes {
 public:
  explicit Notes(ImportOptions& options) {
    options.onNote = [this](const std::string& note) { notes_.push_back(note); };
  }

  /// The warnings point at the caller of the package's function.
  void warn() const {
    const nb::object type = nb::module_::import_("onnx2so._errors").attr("CompileWarning");
    for (const std::string& note : notes_) {
      if (PyErr_WarnFormat(type.ptr(), 2, "%s", note.c_str()) != 0) throw nb::python_error();
    }
  }

 private:
  std::vector<std::string> notes_;
};

/// `models` has them by the names of their entries. Gives whether a feed may need a variant.
bool compile(const nb::dict& models, const fs::path& library, CompileOptions options) {
  const Source source = sourceOf(models.values()[0]);
  std::vector<driver::NamedModel> named;
  for (const auto& [name, model] : models)
    named.push_back({nb::cast<std::string>(name), sourceOf(model).model});
  Notes notes(options.import);
  bool assumes = false;
  options.import.onAssumptions = [&](const auto& assumed) { assumes = !assumed.empty(); };
  std::string choice;
  options.onChosen = [&](const std::string& text) { choice = text; };
  inCompiler(source, [&] { driver::compile(named, library, options); });
  if (!choice.empty()) nb::print(choice.c_str(), nb::str(""));
  notes.warn();
  return assumes;
}

driver::CachedLibrary compileCached(nb::handle model, const CompileOptions& options) {
  const Source source = sourceOf(model);
  return inCompiler(source, [&] { return driver::compileCached(source.model, options); });
}

Module importModel(nb::handle model, CompileOptions options) {
  const Source source = sourceOf(model);
  Notes notes(options.import);
  ir::Module module =
      inCompiler(source, [&] { return driver::moduleOf(source.model, options.import); });
  notes.warn();
  return {std::move(module), source.pool};
}

Module parse(const nb::bytes& text) {
  const std::string_view view(text.c_str(), text.size());
  const Source source{{}, "<text>"};
  return {inCompiler(source, [&] { return ir::parseModule(view); }), source.pool};
}

Module afterPass(const Module& given, const std::string& name, int level,
                 const std::vector<std::string>& backends) {
  const auto run = [&] {
    return driver::passesNamed({&name, 1}, backends)(given.module,
                                                     driver::passContextOf({.level = level}));
  };
  return {inCompiler(sourceOf(given), run), given.pool};
}

nb::bytes textOf(const Module& given, bool isOutline) {
  return bytesOf(inCompiler(
      sourceOf(given), [&] { return ir::toString(given.module, {.elideConstants = isOutline}); }));
}

template <auto kAnalysis>
auto analysed(const Module& given) {
  return inCompiler(sourceOf(given), [&] { return kAnalysis(given.module); });
}

std::vector<std::vector<nb::bytes>> kernelNodes(const Module& given) {
  std::vector<std::vector<nb::bytes>> kernels;
  for (const std::vector<std::string>& names : analysed<analysis::kernelNodes>(given)) {
    kernels.emplace_back();
    for (const std::string& name : names) kernels.back().push_back(bytesOf(name));
  }
  return kernels;
}

void defineOptions(nb::module_& module) {
  nb::list table;
  for (const driver::CompileOption& row : driver::compileOptionTable())
    table.append(nb::make_tuple(row.keyword, row.key, row.isOfImporter()));
  module.attr("OPTIONS") = table;
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init<>())
      .def("set", [](CompileOptions& self,
                     const std::string& keywords) { driver::setByKeywords(self, keywords); })
      .def("set_data_folder",
           [](CompileOptions& self, const fs::path& folder) { self.import.dataFolder = folder; })
      .def("bind_text", [](CompileOptions& self, const std::string& name,
                           const std::string& text) { self.import.bindings.emplace(name, text); })
      .def("bind_npy", [](CompileOptions& self, const std::string& name, const nb::bytes& npy) {
        const ir::PortValue value = driver::decodeNpy({npy.c_str(), npy.size()});
        if (value.holdsStrings()) throw nb::value_error("bind takes only numbers");
        self.import.bindings.emplace(name, value.tensor());
      });
}

void define(nb::module_& module) {
  nb::set_leak_warnings(false);
  translateError<CompileError>("CompileError");
  translateError<DescribedError>("CompileError");
  const nb::object wheel = nb::module_::import_("onnx2so_compiler._wheels").attr("nvrtc")();
  if (!wheel.is_none()) driver::offerNvrtcWheel(nb::cast<fs::path>(wheel).string());
  defineOptions(module);
  nb::class_<Module>(module, "Module")
      .def("text", textOf)
      .def("after_pass", afterPass)
      .def("operation_counts", analysed<analysis::operationCounts>)
      .def("constant_bytes", analysed<analysis::constantBytes>)
      .def("kernel_nodes", kernelNodes);
  nb::class_<driver::CachedLibrary>(module, "CachedLibrary")
      .def_ro("path", &driver::CachedLibrary::path);
  module.def("compile", compile);
  module.def("compile_cached", compileCached);
  module.def("import_model", importModel);
  module.def("parse", parse);
  module.attr("PASSES") = transform::passNames();
}

}  // namespace
}  // namespace onnx2so::python

NB_MODULE(_compiler, module) { onnx2so::python::define(module); }
