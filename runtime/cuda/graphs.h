#pragma once

#include "runtime/cuda/stream.h"

namespace onnx2so::runtime::cuda {

/// The CUDA graphs of the runs that a context has made most recently.
///
/// A run is recorded when it comes for the second time. Making a graph costs more than queueing its
/// work, and a decoder, whose cache is longer each time, would never use one.
class Graphs {
 public:
  Graphs(Stream& stream, int64_t keyWords, Carver& carver);
  void release();

  /// As those of Device.
  bool replay(const uint64_t* key);
  void endRun(bool isComplete);

 private:
  struct Run {
    Handle graph;
    /// How many commands it queued. It is 0 until it has ended once.
    int64_t commands;
    int64_t lastUse;
  };

  Run& find(const uint64_t* key);
  void forget(Run& run);

  Stream& stream_;
  int64_t keyWords_;
  Run* runs_;
  uint64_t* keys_;
  int64_t uses_ = 0;

  Run* current_ = nullptr;
  bool isRecording_ = false;
  int64_t commandsBefore_ = 0;
};

}  // namespace onnx2so::runtime::cuda
