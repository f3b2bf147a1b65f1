#pragma once

#include <functional>

#include "codegen/cpu/gemm/gemv.h"

namespace onnx2so::codegen {

/// Gives so many elements, from k on, of one row of a GEMM's input for one tap.
using InputLine = std::function<loop::Value(ir::Index k, int lanes)>;
using InputRows = std::function<InputLine(ir::Index row, const ir::Point& taps)>;

/// The input of a row block in scratch, converted to the type that an instruction takes. The taps
/// of a convolution lie side by side.
class StagedRows {
 public:
  /// The sum has `extents`.
  StagedRows(ElementEmitter& emitter, ir::DType type, const ir::Shape& extents, ir::Index rows);

  /// Converts the first `count` rows.
  void fill(ir::Index count, const InputRows& input) const;

  InputLine line(ir::Index row, const ir::Point& taps) const;
  const ScratchRows& rows() const { return rows_; }

 private:
  loop::Address startOf(ir::Index row, const ir::Point& taps) const;

  ElementEmitter& emitter_;
  ir::DType type_;
  ir::Shape taps_;
  ir::Index depth_, capacity_;
  ScratchRows rows_;
};

}  // namespace onnx2so::codegen
