#pragma once

#include "runtime/plan.h"
#include "runtime/tensors.h"
#include "runtime/text.h"

namespace onnx2so::runtime {

/// Runs `program` over `dims`. False if a result overflowed.
bool evaluate(Table<Instruction> program, int64_t* dims);

/// All that follows from the shapes of the inputs: the dims, the outputs' shapes, and the layout of
/// the arena. It is worked out again only when those shapes change.
class Shapes {
 public:
  Shapes(const Plan& plan, Carver& carver);

  /// Sets the constants. Needs a carver that had a block.
  void initialize();

  /// Whether all is already worked out for these inputs, whose ranks must be right.
  bool matches(Inputs inputs) const;
  onnx2so_status update(Inputs inputs, Text& error);
  /// Becomes `present` as it would be with the state that grows at its bound, so that a context can
  /// make room for that at once. Only the sizes of storage hold. Without a bound it is not `known`.
  void foresee(const Shapes& present);

  /// Whether the last update succeeded. What follows is meaningful only then.
  bool known() const { return known_; }
  int64_t* dims() const { return dims_; }
  /// The shapes of all outputs, one after another, with -1 for the sizes that depend on data.
  const int64_t* outputShapes() const { return outputShapes_; }
  /// The shape that the run just ended gave to an output whose size depends on data.
  const int64_t* finalShapeOf(int64_t output);
  int64_t offsetOf(int64_t buffer) const { return offsets_[buffer]; }
  /// Both are multiples of kAlignment.
  int64_t arenaBytes() const { return arenaBytes_; }
  int64_t scratchBytes() const { return scratchBytes_; }
  int64_t commonBytes() const { return commonBytes_; }

  /// Fails with `cause` and the symbols' values, as in "... (batch = 1, seq = 600)".
  onnx2so_status reject(const char* cause, Text& error) const;
  onnx2so_status rejectAsTooLarge(Text& error) const;

 private:
  onnx2so_status bindSymbols(Inputs inputs, Text& error);
  onnx2so_status explainMismatch(int64_t input, int32_t axis, int64_t size, Text& error) const;
  onnx2so_status derive(Text& error);
  bool measureWorkspace();
  bool isLengthOfState(const Symbol& symbol) const;

  const Plan& plan_;
  int64_t* dims_;
  int64_t* outputShapes_;
  int64_t* finalShapes_;
  int64_t* offsets_;
  int64_t arenaBytes_ = 0;
  int64_t scratchBytes_ = 0;
  int64_t commonBytes_ = 0;
  bool known_ = false;
};

}  // namespace onnx2so::runtime
