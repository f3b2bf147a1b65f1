#pragma once

#include "runtime/cuda/stream.h"

namespace onnx2so::runtime::cuda {

/// The weights and the kernels of this library on one GPU. The contexts on that GPU share them, and
/// they go with the last.
class Residence {
 public:
  /// Gives null after a failure. For both of these, the stream must have been entered.
  static Residence* join(const Code& code, const char* weights, Stream& stream,
                         onnx2so_status& status, const char*& message);
  void quit(Stream& stream);

  const char* weights() const { return weights_; }
  const Entry& entry(int32_t function) const { return entries_[function]; }
  const Entry& copyKernel() const { return entries_[code_.firstCopyKernel + 2 * int64_t{chip_}]; }
  const Entry& rowKernel() const { return (&copyKernel())[1]; }

 private:
  Residence(const Code& code, int32_t ordinal, Carver& carver);

  static Residence* create(const Code& code, int32_t ordinal);
  onnx2so_status load(const char* weights, Stream& stream, const char*& message);
  bool loadKernels(Stream& stream, int64_t binary);
  void unloadKernels(Stream& stream);
  void destroy(Stream& stream);

  const Code& code_;
  int32_t ordinal_;
  int32_t chip_ = 0;
  Handle* modules_;
  Entry* entries_;
  char* weights_ = nullptr;
  size_t ownBytes_ = 0;
  int64_t users_ = 0;
  Residence* next_ = nullptr;
};

}  // namespace onnx2so::runtime::cuda
