#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "codegen/lower/element_emitter.h"
#include "ir/kernel/decision.h"

namespace onnx2so::codegen {

/// A stage whose elements share their work within small blocks; see ir::blockOf. The blocks that
/// lie side by side along its contiguous axis make a line, and are computed in vectors.
class BlockLines {
 public:
  static ir::Decision<BlockLines> of(const ir::Stage& stage);

  /// How many lines there are along each of the other axes, in storage order.
  ir::Shape counts() const;
  int64_t blockSize() const { return product(block_).value(); }
  /// A rough count of the vector instructions of one line, if each element takes `extra` more.
  ir::Index cost(const ir::Target& target, int64_t extra) const;

  using Sink = std::function<void(const ir::Point& point, loop::Value element)>;
  void emit(ElementEmitter& emitter, const ir::Point& line, const Sink& sink) const;

 private:
  BlockLines(const ir::Stage& stage, ir::Shape block);

  void emitFastLine(ElementEmitter& emitter, ir::Point corner, const Sink& sink) const;
  void emitSlowLine(ElementEmitter& emitter, ir::Point point, size_t level, const Sink& sink) const;
  void emitBlock(ElementEmitter& emitter, const ir::Point& corner, const Sink& sink) const;

  const ir::Stage* stage_;
  /// The stage's, without its fallback.
  ir::Scalar body_;
  ir::Shape block_;
  std::vector<int> outer_;
  int inner_;
};

}  // namespace onnx2so::codegen
