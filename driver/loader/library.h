#pragma once

// C++ ownership and errors around the C API. Nothing here depends on the compiler, so a process
// that only runs libraries loads no LLVM.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "runtime/onnx2so.h"

namespace onnx2so::driver {

/// A file is not a library that works on this machine.
struct LoadError : std::runtime_error {
  LoadError(const std::filesystem::path& file, const std::string& cause);
};

/// A library refused a call, in its own words.
struct RunError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Whether `file` begins as shared libraries do.
bool isElfFile(const std::filesystem::path& file);

/// An item of a sequence that a library has given, whose structs may be longer than this one's.
inline const onnx2so_tensor& itemOf(const onnx2so_tensor& sequence, size_t position) {
  const auto* first = reinterpret_cast<const char*>(sequence.items);
  return *reinterpret_cast<const onnx2so_tensor*>(first + position * sequence.items->struct_size);
}

/// A compiled model, loaded into this process for as long as a copy of this object lives.
class Library {
 public:
  /// Loads what is in `file` now, even if an earlier file of that name is still loaded.
  explicit Library(const std::filesystem::path& file);

  const std::filesystem::path& file() const { return file_; }
  const onnx2so_api& api() const { return *api_; }
  /// Each of the models in its file, which may be just itself.
  std::vector<Library> entries() const;
  std::vector<const onnx2so_tensor_info*> inputs() const;
  /// The inputs that a call may add after those.
  std::vector<const onnx2so_tensor_info*> defaults() const;
  std::vector<const onnx2so_tensor_info*> outputs() const;
  std::vector<const onnx2so_tensor_info*> state() const;

 private:
  std::filesystem::path file_;
  std::shared_ptr<void> handle_;
  const onnx2so_api* api_ = nullptr;
};

/// Those of `onnx2so_options` that most contexts do without.
struct ContextOptions {
  /// Without one the system chooses. A library of ABI 1 always has the seed 0, and takes no other.
  std::optional<uint64_t> seed{};
  int64_t cudaDevice = 0;
  void* cudaStream = nullptr;
  /// Before ABI 6 a library starts threads of its own instead, and refuses a limit.
  onnx2so_pool* pool = nullptr;
  uint64_t maxBytes = 0;
  decltype(onnx2so_options::parallel_for) parallelFor = nullptr;
  void* executorData = nullptr;
};

/// The workspace and threads that run a library, one call at a time.
class Context {
 public:
  /// With 0 `threads` the library chooses.
  Context(Library library, int threads, const ContextOptions& options = {});
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Library& library() const { return library_; }
  onnx2so_context* get() const { return context_; }
  int threads() const { return library_.api().threads(context_); }
  /// For ONNX2SO_MEMORY_CONTEXT or ONNX2SO_MEMORY_CUDA. A library from before ABI 4 cannot tell.
  std::optional<size_t> peakBytes(int32_t memory) const;

  /// Makes the calls below those of another entry of its library.
  void enter(const Library& entry) { api_ = &entry.api(); }

  /// Fills in the outputs' shapes and sizes, and returns the bytes of workspace that a run needs.
  size_t prepare(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs);
  void run(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs);
  /// A library from before ABI 3 completes the run at once, and so has nothing to wait for.
  void queueRun(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs);
  void wait();

  void resetState() { library_.api().reset_state(context_); }
  /// It lies in the context, until the state next changes.
  onnx2so_tensor readState(size_t index);
  void setState(size_t index, const onnx2so_tensor& tensor);
  /// Sets all of them, or else none.
  void setStates(std::span<const size_t> indices, std::span<const onnx2so_tensor> tensors);
  void truncateState(int64_t length);
  /// Without `indices` it changes all the state.
  void selectRows(std::span<const onnx2so_row> rows,
                  const std::optional<std::vector<size_t>>& indices);

  /// Throws RunError, which names `feature`, for a library from before ABI 6.
  void requireAbi6(std::string_view feature) const;

 private:
  void require(onnx2so_status status) const;

  Library library_;
  const onnx2so_api* api_ = &library_.api();
  ContextOptions options_;
  onnx2so_context* context_ = nullptr;
};

}  // namespace onnx2so::driver
