#pragma once

#include <optional>
#include <vector>

#include "ir/kernel/anchor.h"
#include "ir/kernel/gates.h"
#include "ir/operation.h"

namespace onnx2so::ir {

/// An anchor inside a kernel. It has no buffer: a load of it computes that element. A map in blocks
/// counts as a sum with no extents. What only the condition or the slow side of an Fallback
/// reads is a stage with no anchor.
struct Stage {
  Anchor anchor;
  TensorType type;
  Arithmetic combiner;
  Shape extents;
  /// In the stage's own axes, followed by those of `extents`.
  Scalar body;
  /// Only for a contraction.
  int columnAxis = 0;
  Precision precision = Precision::F32;

  bool operator==(const Stage&) const = default;
};

/// A fused function with all its maps inlined. It is classified and scheduled in this form, and
/// functions with equal forms share a kernel. Loads number the buffers first and then the stages.
struct KernelForm {
  /// The parameters, and last the results, which have one shape and layout.
  std::vector<TensorType> buffers;
  /// Each reads only earlier ones.
  std::vector<Stage> stages;
  /// One element of each result, in its axes.
  std::vector<Scalar> values;
  /// The buffers that hold constants, in order. Only a GPU's schedules are told.
  std::vector<int> constants{};
  /// If the kernel is a serial program it has no stages and no values, and its results may differ
  /// in shape. The program's loads number the buffers and then its locals.
  std::optional<Serial> serial{};

  /// The buffer of a result, and the type of the first.
  int bufferOfResult(size_t which) const {
    return static_cast<int>(buffers.size() - values.size() + which);
  }
  const TensorType& result() const { return buffers[bufferOfResult(0)]; }
  /// The stages that shape the kernel's loops, which a fallback does not.
  std::vector<const Stage*> anchors() const;
  /// The stage that `part` loads, if it does.
  const Stage* stageOf(Scalar part) const;
  /// What the stage that `load` reads takes in at `along`, a point of its extents.
  Scalar stepOf(Scalar load, const Point& along) const;
  /// One that satisfies all its contractions.
  Precision precision() const;
  bool loadsConstant(Scalar part) const;
  /// The offset, in its buffer, of a load that is not of a stage.
  Index offsetOf(Scalar load) const;

  bool operator==(const KernelForm&) const = default;
};

KernelForm formOf(const Function& kernel);
/// The form that `operations` would have as a kernel whose result is the last of them.
KernelForm formOf(std::span<const Value> operations);

/// A kernel that is one tiled stage and an epilogue, seen along the axes of the stage. If
/// the stage's columns are gates, the epilogue is seen along those of one gate.
struct TiledForm {
  const Stage* stage;
  Gates gates;
  /// The load of the stage's element for each gate, and the element of each result from those.
  std::vector<Scalar> accumulators;
  std::vector<Scalar> epilogues;
  /// Where that element of a result goes.
  Index offset;

  /// The stage's body is `input`, times `weight` if there is one. It is the combiner's identity
  /// unless each of `conditions` is >= 0, and `input` may only be evaluated if they are.
  Scalar input;
  std::optional<Scalar> weight;
  std::vector<Index> conditions;
};

/// Gives nothing unless the last stage is tiled, and the results read no other and take its
/// elements in order.
std::optional<TiledForm> lastStageOf(const KernelForm& form);

/// Whether each of `conditions` is >= 0 at `point`.
Scalar allOf(const std::vector<Index>& conditions, const Point& point);

}  // namespace onnx2so::ir
