#include "ir/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/error.h"
#include "ir/expr/substitution.h"

namespace onnx2so::ir {
namespace {

std::shared_ptr<const std::byte> share(std::vector<std::byte> bytes) {
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  return {owner, owner->data()};
}

/// An offset that is a sum of one function of each axis, tabulated: row k holds that of axis k.
using OffsetTables = std::vector<std::vector<int64_t>>;

std::optional<OffsetTables> tabulate(Index offset, const Shape& shape) {
  if (offset.readsData()) return std::nullopt;
  // The last row, of one entry, is for the constant term.
  std::vector<Index> parts(shape.size() + 1);
  for (const Term& term : offset.terms()) {
    const Index part = Index::of(term);
    if (part.variables().size() > 1) return std::nullopt;
    if (!part.isConstant() && part.variables()[0]->kind != Atom::Kind::Axis) return std::nullopt;
    Index& row = part.isConstant() ? parts.back() : parts.at(part.variables()[0]->id);
    row = row + part;
  }
  OffsetTables tables(parts.size());
  for (size_t k = 0; k < parts.size(); ++k) {
    for (int64_t i = 0; i < (k < shape.size() ? shape[k].value() : 1); ++i) {
      tables[k].push_back(evaluate(parts[k], [&](const Atom&) { return i; }));
    }
  }
  return tables;
}

/// Copies each element from one tabulated offset to another.
class StridedCopy {
 public:
  StridedCopy(const OffsetTables& from, const OffsetTables& to, int width) : width_(width) {
    for (size_t k = 0; k < from.size(); ++k) {
      std::vector<Step> steps;
      for (size_t i = 0; i < from[k].size(); ++i) {
        steps.push_back({from[k][i] * width, to[k][i] * width});
      }
      levels_.push_back(std::move(steps));
    }
    // Single steps go outermost, so that the inner loop is a real one.
    std::ranges::stable_partition(levels_, [](const auto& steps) { return steps.size() == 1; });
  }

  void run(const std::byte* from, std::byte* to, size_t level = 0) const {
    for (const Step& step : levels_[level]) {
      if (level + 1 < levels_.size()) {
        run(from + step.from, to + step.to, level + 1);
      } else if (width_ == 4) {  // The usual width becomes one move instead of a call.
        std::memcpy(to + step.to, from + step.from, 4);
      } else {
        std::memcpy(to + step.to, from + step.from, width_);
      }
    }
  }

 private:
  struct Step {
    int64_t from, to;
  };

  int width_;
  std::vector<std::vector<Step>> levels_;
};

/// For each point of `shape`, copies from the first offset to the second, if both can be tabulated.
bool copyElements(const Array& source, const Shape& shape, Index fromOffset, Index toOffset,
                  std::byte* to) {
  if (product(shape) == 0) return true;
  const auto reads = tabulate(fromOffset, shape), writes = tabulate(toOffset, shape);
  if (!reads || !writes) return false;
  StridedCopy(*reads, *writes, byteSize(source.element())).run(source.bytes().data(), to);
  return true;
}

}  // namespace

Array::Array(DType element, std::vector<int64_t> dims, std::shared_ptr<const std::byte> data)
    : element_(element),
      dims_(std::move(dims)),
      count_(type().elementCount().value()),
      data_(std::move(data)) {}

Array::Array(DType element, std::vector<int64_t> dims, std::vector<std::byte> bytes)
    : Array(element, std::move(dims), std::shared_ptr<const std::byte>()) {
  ONNX2SO_CHECK(std::ssize(bytes) == count_ * byteSize(element));
  data_ = share(std::move(bytes));
}

Array Array::ofNumbers(DType element, std::vector<int64_t> dims, std::span<const Number> values) {
  const size_t width = byteSize(element);
  std::vector<std::byte> bytes(values.size() * width);
  for (size_t i = 0; i < values.size(); ++i) values[i].store(element, &bytes[i * width]);
  return {element, std::move(dims), std::move(bytes)};
}

std::span<const std::byte> Array::bytes() const {
  return {data_.get(), static_cast<size_t>(count_ * byteSize(element_))};
}

Number Array::at(int64_t position) const {
  ONNX2SO_CHECK(position >= 0 && position < count_);
  return Number::load(element_, data_.get() + position * byteSize(element_));
}

bool Array::operator==(const Array& other) const {
  if (element_ != other.element_ || dims_ != other.dims_) return false;
  return data_ == other.data_ || count_ == 0 ||
         std::memcmp(data_.get(), other.data_.get(), bytes().size()) == 0;
}

bool isFinite(const Array& array) {
  for (int64_t k = 0; isFloat(array.element()) && k < array.count(); ++k) {
    if (!std::isfinite(array.at(k).real())) return false;
  }
  return true;
}

std::optional<std::vector<int64_t>> staticDims(std::span<const Index> shape) {
  std::vector<int64_t> dims;
  for (const Index dim : shape) {
    if (!dim.isConstant()) return std::nullopt;
    dims.push_back(dim.value());
  }
  return dims;
}

void writeStored(const Array& array, const TensorType& type, std::span<std::byte> to) {
  ONNX2SO_CHECK(type.rowMajor() == array.type() && type.storedBytes() == std::ssize(to));
  if (type.layout.isRowMajor()) {
    std::ranges::copy(array.bytes(), to.begin());
    return;
  }
  if (to.size() != array.bytes().size()) std::ranges::fill(to, std::byte{0});
  const Point axes = axesOf(type.shape);
  if (!copyElements(array, type.shape, linearize(axes, type.shape), type.offsetOf(axes),
                    to.data())) {
    throw CompileError("a constant's layout may not mix its axes under a division");
  }
}

std::optional<Array> copyView(const Array& source, const Point& subscripts, const Shape& shape) {
  auto dims = staticDims(shape);
  if (!dims) return std::nullopt;
  const Index from = source.type().offsetOf(subscripts), to = linearize(axesOf(shape), shape);
  const int64_t count = product(shape).value();
  if (from == to && count <= source.count()) return source.reshaped(std::move(*dims));
  std::vector<std::byte> bytes(count * byteSize(source.element()));
  if (!copyElements(source, shape, from, to, bytes.data())) return std::nullopt;
  return Array(source.element(), std::move(*dims), std::move(bytes));
}

}  // namespace onnx2so::ir
