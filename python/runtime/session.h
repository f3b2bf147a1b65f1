#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <optional>
#include <tuple>
#include <vector>

#include "python/runtime/contexts.h"
#include "python/runtime/maps.h"
#include "python/runtime/output_buffers.h"

namespace onnx2so::python {

/// Runs a library on NumPy arrays. The common case, dense arrays of the right type, stays in
/// NumPy's C API, because small models take microseconds; onnx2so._arrays does the rest.
class Session {
 public:
  Session(const std::filesystem::path& file, int threads, int64_t device, uintptr_t stream,
          std::optional<uint64_t> seed, uint64_t maxBytes);
  /// Another entry of the same library, on the same contexts.
  Session(const Session& first, size_t entry) : Session(first.contexts_, entry, first.stream_) {}

  Contexts& contexts() const { return *contexts_; }
  const driver::Library& library() const { return contexts_->entries().at(entry_); }

  /// The outputs named, or all of them for None, as new arrays, lists of those, or None. `out` is
  /// None, or has arrays or tensors on the GPU for some outputs to go in. Unless it `waits`, a run
  /// whose tensors are all on the GPU may only be queued.
  nanobind::list run(nanobind::handle outputNames, nanobind::handle feed,
                     nanobind::handle runOptions, nanobind::handle out, bool waits,
                     std::optional<double> timeout);
  void wait();
  void releaseMemory();
  void close();
  /// From now on `run` gives that output as a dict for each row, with these labels for its columns.
  void zipOutput(nanobind::handle name, nanobind::list labels);

  void resetState();
  /// A new array for each name.
  nanobind::dict readState();
  /// Sets those that `values` names: all of them, or else none.
  void setState(nanobind::handle values);
  void truncateState(int64_t length);
  /// Each row is a session of the same library or None, a row and a length, as onnx2so_row has
  /// them.
  void selectRows(const std::vector<std::tuple<Session*, int64_t, int64_t>>& rows,
                  const std::optional<std::vector<size_t>>& indices);

 private:
  struct Port {
    explicit Port(const onnx2so_tensor_info* info);

    int32_t kind;
    onnx2so_type type;
    nanobind::str name;
    nanobind::object dtype;
    /// Of an output that is given as dicts.
    std::optional<nanobind::list> labels;
  };

  Session(std::shared_ptr<Contexts> contexts, size_t entry, uintptr_t stream);

  Contexts::Lease lease() const { return {*contexts_, entry_}; }
  std::vector<nanobind::object> inputArrays(nanobind::handle feed) const;
  std::vector<nanobind::object> destinations(nanobind::handle out) const;
  std::vector<nanobind::object> compute(const std::vector<nanobind::object>& inputs,
                                        std::vector<nanobind::object> arrays, bool waits,
                                        const Contexts::Limits& limits);
  void direct(size_t index, nanobind::handle destination, onnx2so_tensor& output) const;
  nanobind::object newOutput(size_t index, const onnx2so_tensor& tensor);
  nanobind::object copyOutput(size_t index, const onnx2so_tensor& output);
  size_t outputIndex(nanobind::handle name) const;

  std::shared_ptr<Contexts> contexts_;
  size_t entry_;
  InputMaps maps_;
  uintptr_t stream_;
  /// Those from `requiredCount_` on have defaults.
  std::vector<Port> inputs_;
  size_t requiredCount_;
  std::vector<Port> outputs_;
  std::vector<Port> state_;
  std::vector<OutputBuffers> buffers_;
};

}  // namespace onnx2so::python
