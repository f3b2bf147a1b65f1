// The table of operators. To add one, write a function that builds its IR, and give it a row at the
// end of its family's file.
//
// - "formulas.h" and "ir/tensor_ops.h" hold the vocabulary. What needs loops and stores is a serial
//   program ("ir/serial/builder.h"), of which cumulative.cpp is a short example.
// - State what the operator needs of its sizes with `Builder::require`. That fails at compile time
//   where it can, and otherwise when the model runs.
// - Inputs of 16-bit floats arrive in F32, and results are rounded where that is needed.
//   `OnnxNode::keepHalves` takes weights or a cache as they are stored. A family that only moves
//   elements says so in its line of table.cpp.
// - An operator that only moves elements gets strings by a line in "frontend/strings/movement.cpp".
//   One that reads them takes a StringTensor.
// - Each opset that changes the meaning needs a row. Where ONNX defines the operator by a function
//   and speed does not matter, the row can name `importByDefinition`.
// - The row of an operator that ONNX has no schema for, as in microsoft/, ends with a Prototype.
// - A new file is a new family, which needs a declaration below and a line in table.cpp.
//
// Then run `./dev pages`, and add what the operator does not take to docs/operator-limits.md. Test
// its values in tests/frontend/, and against onnxruntime in tests/end_to_end/.
//
// To move to a later onnxruntime, raise it in requirements-dev.txt, and run
// `.venv/bin/python -m tools.onnxruntime_kernels` and `./dev pages`. A test then fails until each
// new kernel of its CPU provider has a row, or a reason in "frontend/unsupported.cpp".

#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "frontend/fail.h"
#include "frontend/halves.h"
#include "frontend/onnx_node.h"
#include "frontend/operators/formulas.h"

namespace onnx2so::frontend {

struct Since {
  int opset;
};

/// What a node is checked against where ONNX has no schema for its operator.
///
///     {"x: T=float, scale: T, bias?: T, mask?: i32|i64", "axis = -1, epsilon = 1e-5", "T, f32"}
struct Prototype {
  /// `?` marks an optional input, and `...` a last one that repeats. Types have the IR's names or
  /// are `string`, with `|` between choices. `float` is any float of 16 bits or more, and `any` is
  /// any type of 8 bits or more. `T=` names a choice, which later inputs of type `T` must follow.
  std::string_view inputs{};
  /// The attributes that have a default, as in ONNX's text syntax.
  std::string_view defaults{};
  /// For each output, the name of the choice that gives its type. Any other word is only for
  /// readers.
  std::string_view outputs = "T";
};

/// How an operator is imported from one opset on, until another row for it takes over.
struct Operator {
  /// With its domain, outside ONNX's own.
  std::string_view name;
  Since since;
  Results (*import)(OnnxNode& node);
  Prototype prototype{};
  /// That of its family.
  HalfInputs halves{};
};

/// The rows of one file.
struct OperatorFamily {
  /// As docs/operators.md shows it.
  std::string_view title;
  std::span<const Operator> (*rows)();
  HalfInputs halves = HalfInputs::Widened;
};

/// The families of all domains, in the order of the documentation.
const std::vector<OperatorFamily>& allFamilies();

/// Null if the operator is not supported in `opset`.
const Operator* findOperator(std::string_view name, int opset);
/// All rows, sorted by name and then by opset.
const std::vector<Operator>& allOperators();

/// For a row whose operator is imported as the function by which ONNX defines it.
inline Results importByDefinition(OnnxNode& node) { return node.importDefinition(); }

/// For a row whose operator applies a formula to each element.
template <Scalar (*kFormula)(Scalar)>
Results importFormula(OnnxNode& node) {
  return {mapElements(node.input(0), kFormula)};
}

// Each family is a file of this folder.
std::span<const Operator> activationOperators();
std::span<const Operator> attentionOperators();
std::span<const Operator> castOperators();
std::span<const Operator> controlFlowOperators();
std::span<const Operator> convolutionOperators();
std::span<const Operator> cumulativeOperators();
std::span<const Operator> detectionOperators();
std::span<const Operator> einsumOperators();
std::span<const Operator> elementwiseOperators();
std::span<const Operator> gatherOperators();
std::span<const Operator> generatorOperators();
std::span<const Operator> linearAlgebraOperators();
std::span<const Operator> matmulOperators();
std::span<const Operator> ngramOperators();
std::span<const Operator> normalizationOperators();
std::span<const Operator> optionalOperators();
std::span<const Operator> poolingOperators();
std::span<const Operator> quantizationOperators();
std::span<const Operator> randomOperators();
std::span<const Operator> recurrentOperators();
std::span<const Operator> reductionOperators();
std::span<const Operator> regionOperators();
std::span<const Operator> reshapingOperators();
std::span<const Operator> resizeOperators();
std::span<const Operator> samplingOperators();
std::span<const Operator> scatterOperators();
std::span<const Operator> selectionOperators();
std::span<const Operator> sequenceOperators();
std::span<const Operator> signalOperators();
std::span<const Operator> slicingOperators();
std::span<const Operator> sortingOperators();

}  // namespace onnx2so::frontend
