#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "codegen/library/served_cpus.h"
#include "driver/files.h"
#include "frontend/importer.h"
#include "optimizer/pass.h"

// From an ONNX model to a library. Each function here throws UsageError for options that make no
// sense, and CompileError for a model or a file that is at fault.

namespace onnx2so::driver {

/// A model's file, a serialised ModelProto, or a module, which takes no ImportOptions.
using ModelSource = std::variant<std::filesystem::path, std::span<const std::byte>, ir::Module>;

/// One of the models of a library. Its entry is called so; that of a lone model needs no name.
struct NamedModel {
  std::string name;
  ModelSource source;
};

struct CompileOptions {
  frontend::ImportOptions import{};
  /// "llvm" or "cuda".
  std::string target = "llvm";
  /// Only for "cuda": as in "sm_90", or empty for the default.
  std::vector<std::string> gpus{};
  /// "f32", "tf32", "f16", "bf16" or "int8": for all nodes, and for some by their names.
  std::string precision = "f32";
  std::map<std::string, std::string> precisionsOfNodes{};
  /// "f32", "f16", "int8" or "int4".
  std::string weights = "f32";
  /// If it is positive, `precisionsOfNodes` are chosen on the samples in the folder `data`.
  double maxError = 0;
  std::string data{};
  /// A file of `precisionsOfNodes`. It is written if they are chosen, and otherwise read.
  std::string choices{};
  int level = 3;
  /// "auto", "native", "portable", or LLVM's names with commas between.
  std::string cpu = "auto";
  /// "x86_64" or "aarch64"; the host's if empty.
  std::string architecture{};
  /// The prefix in the header and of the entry symbol; taken from the library's name if empty.
  std::string name{};
  bool hasExternalWeights = false;
  std::vector<std::string> disabledPasses{};
  /// The outside back ends that get what they can run. Of two, the first has the choice.
  std::vector<std::string> offload{};
  /// Called after each of `stageNames()` with the module as it then is, and the seconds it took.
  std::function<void(const std::string&, const ir::Module&, double)> afterStage{};
  /// Is told how the choice of precisions is going, and then what came of it.
  std::function<void(const std::string&)> onProgress{}, onChosen{};
};

/// For threads to take turns. One compilation already uses every core, and the linker cannot run
/// twice at once.
std::mutex& compilerTurn();

inline constexpr const char* kImportStage = "import";

/// "import", the passes of the pipeline, and "codegen".
std::vector<std::string> stageNames(const CompileOptions& options = {});

ir::Module moduleOf(const ModelSource& model, const frontend::ImportOptions& options);
transform::PassContext passContextOf(const CompileOptions& options);

/// Writes `library` and its header. After an error, files of those names are as they were. A file
/// that has the header's name, and that onnx2so did not write, is an error.
std::vector<codegen::ServedCpus> compile(const ModelSource& model,
                                         const std::filesystem::path& library,
                                         const CompileOptions& options = {});

/// The same with an entry for each of several models. An error is a FileError for the one at fault.
std::vector<codegen::ServedCpus> compile(std::span<const NamedModel> models,
                                         const std::filesystem::path& library,
                                         const CompileOptions& options = {});

/// What the names of an entry begin with in C, in a library whose own prefix is `library`.
std::string entryPrefix(const std::string& library, const std::string& entry);

/// Where `compile` puts the header of `library`.
std::filesystem::path headerPath(std::filesystem::path library);

/// A model compiled into a temporary folder. Once loaded, the library may outlive this object.
class TemporaryLibrary {
 public:
  TemporaryLibrary(const ModelSource& model, const CompileOptions& options) {
    compile(model, path(), options);
  }

  std::filesystem::path path() const { return folder_.path() / "model.so"; }

 private:
  TemporaryFolder folder_;
};

/// The kernels and the memory plan that `compile` would make a library of.
ir::Module optimize(const ModelSource& model, const CompileOptions& options = {});

/// An outline is the IR without the elements of its large constants.
enum class Listing : uint8_t { Ir, IrOutline, Llvm, Assembly, Cuda, Dot };

/// The optimised model, or its kernels, as text.
std::string emit(const ModelSource& model, Listing listing, const CompileOptions& options = {});

}  // namespace onnx2so::driver
