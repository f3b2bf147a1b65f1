#include "runtime/cuda/graphs.h"

namespace onnx2so::runtime::cuda {
namespace {

constexpr int64_t kKeptRuns = 16;
/// A long loop would make a graph of any size.
constexpr int64_t kMostRecordedCommands = 20'000;

}  // namespace

Graphs::Graphs(Stream& stream, int64_t keyWords, Carver& carver)
    : stream_(stream),
      keyWords_(keyWords),
      runs_(carver.take<Run>(kKeptRuns)),
      keys_(carver.take<uint64_t>(kKeptRuns * keyWords)) {}

void Graphs::release() {
  for (int64_t k = 0; k < kKeptRuns; ++k) forget(runs_[k]);
}

void Graphs::forget(Run& run) {
  if (run.graph != nullptr) stream_.driver().cuGraphExecDestroy(run.graph);
  run = {};
}

/// A new key takes the place of the one that has been unused for longest.
Graphs::Run& Graphs::find(const uint64_t* key) {
  int64_t oldest = 0;
  for (int64_t k = 0; k < kKeptRuns; ++k) {
    int64_t equal = 0;
    while (equal < keyWords_ && keys_[k * keyWords_ + equal] == key[equal]) ++equal;
    if (equal == keyWords_) return runs_[k];
    if (runs_[k].lastUse < runs_[oldest].lastUse) oldest = k;
  }
  forget(runs_[oldest]);
  __builtin_memmove(keys_ + oldest * keyWords_, key, keyWords_ * sizeof *key);
  return runs_[oldest];
}

bool Graphs::replay(const uint64_t* key) {
  Run& run = find(key);
  run.lastUse = ++uses_;
  if (run.graph != nullptr) {
    stream_.replay(run.graph);
    return true;
  }
  current_ = &run;
  commandsBefore_ = stream_.commands();
  isRecording_ = run.commands > 0 && run.commands <= kMostRecordedCommands;
  if (isRecording_) stream_.beginRecording();
  return false;
}

void Graphs::endRun(bool isComplete) {
  current_->commands = stream_.commands() - commandsBefore_;
  if (isRecording_) current_->graph = stream_.endRecording();
  if (!isComplete) forget(*current_);
  if (current_->graph != nullptr) stream_.replay(current_->graph);
}

}  // namespace onnx2so::runtime::cuda
