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
  /// `?` marks an optional input, and `...` a last one that repeats. Types have the IR's names, and
  /// `float` is any float of 16 bits or more. `T=` names a choice, which later inputs must follow.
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
