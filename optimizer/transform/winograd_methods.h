// Winograd's F(m, 3) computes m outputs of a 3-tap filter from n = m + 2 inputs with n products,
// not 3m. Filter and input are taken to their values at n points, multiplied there, and brought
// back. The points are 0, infinity, and pairs +p, -p, whose sums and differences share their work.
//
// With a stride of 2, the even inputs meet two taps, by F(m, 2), and the odd ones the third tap as
// they are. That takes n = 2m + 1 inputs and products.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/array.h"
#include "ir/expr/scalar.h"

namespace onnx2so::transform::winograd {

using Line = std::vector<ir::Scalar>;

/// One variant of the method. Values are ordered as the points: 0, each pair, infinity.
struct Method {
  int64_t outputs;
  Line (*fromInput)(const Line& d);
  Line (*toOutput)(const Line& m);
  /// The value of a filter at each point, by its taps, over that point's Lagrange denominator.
  std::vector<std::array<double, 3>> fromFilter;
  /// What the transforms take for each of their values, in either direction.
  double cyclesPerValue;
  int64_t stride = 1;
  /// In two dimensions a method for integers gives this multiple of the result, to avoid fractions.
  /// It multiplies the size of an input by at most `growth`.
  int64_t multiple = 1, growth = 1;
  /// The points that a test of a tile's range need look at, if that is not all. Between them they
  /// take in every input, and no set of equal outliers cancels in them.
  std::vector<int64_t> witnesses{};

  int64_t points() const { return std::ssize(fromFilter); }
};

/// That in which filters of F32, I16 or I8, and their inputs, are multiplied.
inline ir::DType transformedType(ir::DType filters) {
  return isFloat(filters) ? filters : ir::DType::I16;
}

std::vector<Method> methodsFor(ir::DType type);

/// [O, C, 3, 3] to [n, n, C, O], in double precision. Gives nothing if an integer does not fit.
std::optional<ir::Array> transformFilters(const ir::Array& filters, const Method& method);

/// Whether a method for integers is exact for inputs of at most `size` either way.
bool isExact(const Method& method, const ir::Array& filters, int64_t size);

/// The result, from that multiple of it, which may have wrapped.
ir::Scalar divideByMultiple(ir::Scalar value, const Method& method);

}  // namespace onnx2so::transform::winograd
