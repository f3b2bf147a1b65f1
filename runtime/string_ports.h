// A runner knows no strings. To it, each input or output that holds them is two: a pool of bytes,
// and then a tensor, a sequence or an optional of spans ("ir/model/interface.h").
//
//     the caller's   {"cats", 4}, {"dog", 3}
//     the runner's   "catsdog"    0 << 32 | 4, 4 << 32 | 3
#pragma once

#include "runtime/runner.h"

namespace onnx2so::runtime {

/// One call of a model that has such ports, which it translates for the runner.
class StringCall {
 public:
  StringCall(Runner& runner, Inputs inputs, Outputs outputs);

  onnx2so_status prepare(size_t* workspace);
  onnx2so_status run();

 private:
  /// How many items, strings and bytes of text some outputs have.
  struct Amounts {
    int64_t items = 0, strings = 0, bytes = 0;
  };
  /// Where the next of each goes.
  struct Cursors {
    onnx2so_tensor* item;
    onnx2so_string* string;
    char* byte;
  };

  Inputs planInputs() const { return {planInputs_, static_cast<size_t>(plan_.modelInputs.size)}; }
  Outputs planOutputs() const {
    return {planOutputs_, static_cast<size_t>(plan_.modelOutputs.size)};
  }

  /// Checks the call, and describes the context's tensors for it. Those of strings have no data.
  onnx2so_status accept(bool needsData);
  onnx2so_status checkInputs(bool needsData, int64_t& items);
  onnx2so_status describeInput(const ModelPort& port, const onnx2so_tensor& input,
                               onnx2so_tensor*& unusedItems, int64_t& poolSize);
  onnx2so_status pack();
  onnx2so_status measureOutputs(Amounts& amounts);
  onnx2so_status checkRoom(const ModelPort& port, const onnx2so_tensor& output);
  onnx2so_status unpack();
  static onnx2so_tensor copyStrings(const onnx2so_tensor& spans, const char* pool, void* buffer,
                                    Cursors& next);

  Runner& runner_;
  const Plan& plan_;
  Text& error_;
  Inputs inputs_;
  Outputs outputs_;
  onnx2so_tensor* planInputs_ = nullptr;
  onnx2so_tensor* planOutputs_ = nullptr;
};

}  // namespace onnx2so::runtime
