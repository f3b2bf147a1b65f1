#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ir/expr/number.h"
#include "ir/type.h"

namespace onnx2so::ir {

/// The value of a tensor: immutable, row-major and of any alignment. Copies share the bytes.
class Array {
 public:
  /// `data` may alias whatever keeps the bytes alive, such as a mapped file.
  Array(DType element, std::vector<int64_t> dims, std::shared_ptr<const std::byte> data);
  Array(DType element, std::vector<int64_t> dims, std::vector<std::byte> bytes);
  static Array ofNumbers(DType element, std::vector<int64_t> dims, std::span<const Number> values);

  DType element() const { return element_; }
  const std::vector<int64_t>& dims() const { return dims_; }
  TensorType type() const { return {element_, Shape(dims_.begin(), dims_.end())}; }
  int64_t count() const { return count_; }
  std::span<const std::byte> bytes() const;
  /// The element at a row-major position.
  Number at(int64_t position) const;
  Array reshaped(std::vector<int64_t> dims) const { return {element_, std::move(dims), data_}; }

  /// Compares types and bits.
  bool operator==(const Array& other) const;

 private:
  DType element_;
  std::vector<int64_t> dims_;
  int64_t count_;
  std::shared_ptr<const std::byte> data_;
};

/// Whether no element is infinite or NaN.
bool isFinite(const Array& array);

/// The sizes of a shape, if all are constant.
std::optional<std::vector<int64_t>> staticDims(std::span<const Index> shape);

/// Writes `array` as `type` stores it, with zeros for padding. `to` has `type.storedBytes()`.
void writeStored(const Array& array, const TensorType& type, std::span<std::byte> to);

/// The array of `shape` whose element at `axesOf(shape)` is that of `source` at `subscripts`, made
/// by a strided copy. Gives nothing if a subscript mixes axes under a division or reads data.
std::optional<Array> copyView(const Array& source, const Point& subscripts, const Shape& shape);

}  // namespace onnx2so::ir
