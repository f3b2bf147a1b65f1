#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "driver/signature.h"
#include "ir/model/port_value.h"

namespace onnx2so::driver {

/// One call of a library with its buffers, which can be repeated without allocating. Its inputs
/// and results are those of `exposedSignatureOf`.
class LibraryCall {
 public:
  /// First sets the context's `state`, by index. Throws RunError if the model does not accept
  /// values of these types and shapes.
  LibraryCall(Context& context, std::span<const ir::PortValue> inputs,
              std::map<size_t, ir::Array> state = {});

  Context& context() const { return context_; }
  size_t workspaceBytes() const { return workspaceBytes_; }

  void run() { context_.run(inputs_, outputs_); }
  /// Gives the context the state that this call was made with, and fresh state for the rest.
  void rewind();
  /// Copies of what the context's latest run, which must be this call's, gave.
  std::vector<ir::PortValue> results() const;

 private:
  void setState();
  onnx2so_tensor describeInput(const ir::PortValue& value);

  Context& context_;
  std::map<size_t, ir::Array> state_;
  ExposedState exposed_;
  std::vector<ir::PortValue> values_;
  /// What the descriptions of the inputs point at: the items of sequences, and strings.
  std::vector<std::vector<onnx2so_tensor>> items_;
  std::vector<std::vector<onnx2so_string>> strings_;
  std::vector<onnx2so_tensor> inputs_;
  std::vector<onnx2so_tensor> outputs_;
  std::vector<std::shared_ptr<void>> buffers_;
  size_t workspaceBytes_ = 0;
};

}  // namespace onnx2so::driver
