#pragma once

#include <vector>

#include "codegen/lower/element_emitter.h"

namespace onnx2so::codegen {

/// Prefetches, evenly over a work item's steps, what a later item will need of the large tensors
/// that a kernel goes through from start to end. A kernel touches each in several places at once,
/// which hardware foresees poorly.
class Streams {
 public:
  /// The point `done / all` of a kernel's work.
  struct Progress {
    ir::Index done, all;
  };

  /// None.
  Streams() = default;
  /// The result, what has its size, and the buffers among `inputs`, from `from` on. The whole
  /// kernel has `steps`.
  Streams(ElementEmitter& emitter, const ir::Caches& caches, const std::vector<ir::Scalar>& inputs,
          const Progress& from, ir::Index steps);

  /// The share of `count` steps of the item, from `step` on.
  void prefetch(ir::Index step, int64_t count) const;

 private:
  struct Stream {
    loop::Address start;
    int64_t perStep;
  };

  loop::Builder* builder_ = nullptr;
  std::vector<Stream> streams_;
};

}  // namespace onnx2so::codegen
