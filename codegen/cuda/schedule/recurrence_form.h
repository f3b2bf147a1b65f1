#pragma once

#include <vector>

#include "ir/kernel/form.h"

namespace onnx2so::codegen::cuda {

/// A kernel with the counted loop around it, such as one direction of an LSTM:
///
///     for iteration < trips:
///       accumulator[gate][row, unit] = sum over k of input[row, k] * weight[gate][k, unit]
///       value[row, unit] = epilogue(accumulators[row, unit], states[row, unit], other operands)
///
/// The states are values of the iteration before, and `input` is an elementwise function of them.
/// So rows are independent, and a unit needs only `input` from the other units.
///
/// Expressions are in the axes of `shape`, followed by k and the iteration.
struct Recurrence {
  /// A load of a carried value, and the result that is its next value.
  struct State {
    ir::Scalar load;
    int result;

    bool operator==(const State&) const = default;
  };

  /// The operand of a carried value holds its first value. The results are the loop's: `carried`
  /// last values, and then stacks. Its values are those of one iteration.
  ir::KernelForm form;
  int carried;
  /// The axes of the rows, and last that of the units.
  ir::Shape shape;
  ir::Index trips;
  /// Where a value lies in its result, or in a row of its stack.
  ir::Index offset;
  /// It is along the units, and not along k.
  ir::Scalar input;
  /// One of each for each gate.
  std::vector<ir::Scalar> weights{}, accumulators{};
  std::vector<State> states{};

  int64_t units() const { return shape.back().value(); }
  ir::Index rows() const { return product(std::span(shape).first(shape.size() - 1)); }
  ir::Index iteration() const;
  /// The narrowest type that holds the weights exactly.
  ir::DType weightType() const;

  bool operator==(const Recurrence&) const = default;
};

/// A call in the body of a loop, with the loop.
struct RecurrentCall {
  ir::Value call;
  /// What the buffers of the recurrence stand for: values, and then fields of the loop's result.
  std::vector<ir::Value> operands;
  std::vector<int> fields;
  Recurrence recurrence;
};

/// Takes a loop apart into recurrences that are independent of each other, or else gives none.
std::vector<RecurrentCall> recurrentCallsOf(const ir::Operation& loop);

}  // namespace onnx2so::codegen::cuda
