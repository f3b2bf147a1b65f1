#include "frontend/operators/sorting.h"

#include <algorithm>

#include "frontend/operators/heap.h"
#include "frontend/operators/parallel_forms.h"
#include "frontend/operators/radix_sort.h"
#include "frontend/operators/table.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

Ranking topKInParallel(Tensor x, int axis, Index k, bool largest) {
  const Tensor keys = leastKeys(
      x.builder(), with(x.shape(), axis, 1), x.dim(axis), k, [&](const Point& row, Index position) {
        return keyOf(majorOf(x(with(row, axis, position)), largest), position);
      });
  const Shape shape = with(x.shape(), axis, k);
  const auto positionAt = [&](const Point& out) {
    return positionIn(keys(join({with(out, axis, 0), {out[axis]}})));
  };
  const auto source = [&](const Point& out) {
    return with(out, axis, Index::checked(positionAt(out), x.dim(axis)));
  };
  return {view(x, shape, source), x.builder().map(shape, positionAt)};
}

/// One row of a TopK, in a serial program.
class RowRanker {
 public:
  RowRanker(Tensor x, int axis, Index k, bool largest)
      : x_(x),
        axis_(axis),
        k_(k),
        length_(x.dim(axis)),
        largest_(largest),
        s_(x.builder(), {x}, with(x.shape(), axis, min(k, 1))),
        values_(s_.result(x.element(), with(x.shape(), axis, k))),
        indices_(s_.result(DType::I64, values_.shape())) {}

  /// The results are always sorted.
  Ranking build() {
    if (!suitsKeys(x_.element())) {
      selectByHeap(x_.element(), reversed(largest_ ? descending : ascending),
                   [&](Index position) { return element(position); });
    } else {
      // A radix sort takes a fixed time for its buckets, and then a short one for each element.
      constexpr int64_t kFewestForRadix = 64, kMostLeftOut = 32;
      const Index sorts =
          min(min(k_ - kFewestForRadix, k_ * kMostLeftOut - length_), INT32_MAX - length_);
      s_.when(nonNegative(sorts), [&] { sort(); }, [&] { selectByKeys(); });
    }
    const std::vector<Tensor> results = s_.finish();
    return {results[0], results[1]};
  }

 private:
  Point along(Index position) const { return with(s_.point(), axis_, position); }
  Scalar element(Index position) const { return x_(along(position)); }

  void put(Index rank, Index position) const {
    values_.store(along(rank), element(position));
    indices_.store(along(rank), Scalar::of(position));
  }

  void sort() {
    const auto positionOf = radixSort(
        s_, length_, [&](Index position) { return majorOf(element(position), largest_); });
    s_.loop(k_, [&](Index rank) { put(rank, positionOf(rank)); });
  }

  /// Integers order with no test for NaN.
  void selectByKeys() {
    const auto isWorse = [](const Entry& a, const Entry& b) {
      return less(b.key, a.key) | (equal(a.key, b.key) & less(b.position, a.position));
    };
    selectByHeap(DType::U32, isWorse,
                 [&](Index position) { return majorOf(element(position), largest_); });
  }

  /// A heap holds the best k so far with the worst of them on top, so most elements cost one
  /// comparison.
  void selectByHeap(DType keyType, const Order& isWorse, const std::function<Scalar(Index)>& key) {
    const auto entry = [&](Index position) { return Entry{key(position), Scalar::of(position)}; };
    const Heap best(s_, keyType, k_, isWorse);
    const auto top = [&] { return element(Index::checked(best.top().position, length_)); };
    s_.loop(k_, [&](Index position) { best.append(entry(position)); });
    best.arrange();
    const ir::Variable worst = s_.variable(top());
    s_.loop(k_, length_, length_, [&](Index position) {
      const Scalar next = element(position);
      s_.when(largest_ ? isBelow(worst, next) : isBelow(next, worst), [&] {
        best.replaceTop(entry(position));
        worst.set(top());
      });
    });
    s_.loop(k_, [&](Index taken) {
      put(k_ - 1 - taken, Index::checked(best.pop().position, length_));
    });
  }

  Tensor x_;
  int axis_;
  Index k_, length_;
  bool largest_;
  ir::SerialBuilder s_;
  ir::Buffer values_, indices_;
};

Results importTopK(OnnxNode& node, Index k) {
  const Tensor x = node.input(0);
  const int axis = node.axis("axis", x.rank());
  const bool largest = node.integerOr("largest", 1) != 0;
  node.ignore("sorted");
  const Index length = x.dim(axis);
  node.builder().require(k, "'k' must not be negative");
  node.builder().require(length - k, fmt::format("'k' must be at most {}, the size of axis {}",
                                                 toString(length), axis));
  const auto [values, positions] = topK(x, axis, k, largest, node.prefersParallelForm());
  return {values, positions};
}

Results importTopK1(OnnxNode& node) { return importTopK(node, node.integer("k")); }

Results importTopK10(OnnxNode& node) {
  return importTopK(node, node.sizes().bind(traceElements(node.scalarInput(1)).front(), kAnySize));
}

/// The rows of a matrix, as entries whose order is lexicographic.
class Rows {
 public:
  Rows(ir::SerialBuilder& program, Tensor matrix) : program_(&program), matrix_(matrix) {}

  Entry entry(Index row) const {
    return {isNarrow() ? matrix_({row, 0}) : Scalar::integer(matrix_.element(), 0),
            Scalar::of(row)};
  }

  /// The two entries, with the first elements in which their rows differ as keys.
  std::pair<Entry, Entry> toCompare(const Entry& a, const Entry& b) const {
    if (isNarrow()) return {a, b};
    ir::SerialBuilder& s = *program_;
    const ir::Variable column = s.variable(Scalar::of(0));
    const ir::Variable first = s.variable(a.key), second = s.variable(b.key);
    const auto elementOf = [&](const Entry& row) {
      return matrix_(
          {Index::checked(row.position, matrix_.dim(0)), Index::checked(column, matrix_.dim(1))});
    };
    s.loopWhile(less(column, Scalar::of(matrix_.dim(1))) & !differ(first, second), [&] {
      first.set(elementOf(a));
      second.set(elementOf(b));
      column.add(1);
    });
    return {{first, a.position}, {second, b.position}};
  }

  static Scalar differ(Scalar a, Scalar b) { return isBelow(a, b) | isBelow(b, a); }

 private:
  bool isNarrow() const { return matrix_.dim(1) == 1; }

  ir::SerialBuilder* program_;
  Tensor matrix_;
};

struct Groups {
  /// The number of each row's group.
  Tensor numbers;
  Index count;
};

/// Groups equal rows, and numbers the groups in ascending order or else as they first occur.
Groups groupRows(Tensor matrix, bool sorted) {
  const Index length = matrix.dim(0);
  ir::SerialBuilder s(matrix.builder(), {matrix});
  const ir::Buffer numbers = s.result(DType::I64, {length}), total = s.result(DType::I64, {});
  const ir::Buffer leaders = s.local(DType::I64, {length});
  const Rows rows(s, matrix);
  const Heap rest(s, matrix.element(), length, [&](const Entry& a, const Entry& b) {
    const auto [first, second] = rows.toCompare(a, b);
    return ascending(first, second);
  });
  s.loop(length, [&](Index row) { rest.append(rows.entry(row)); });
  rest.arrange();

  // A group's leader is its first row.
  const ir::Variable count = s.variable(Scalar::of(0));
  const ir::Variable key = s.variable(Scalar::integer(matrix.element(), 0));
  const ir::Variable leader = s.variable(Scalar::of(0));
  s.loop(length, [&](Index taken) {
    const Entry next = rest.pop();
    const auto [first, second] = rows.toCompare({key, leader}, next);
    s.when(nonNegative(-taken) | Rows::differ(first.key, second.key), [&] {
      key.set(next.key);
      leader.set(next.position);
      count.add(1);
    });
    const Index row = Index::checked(next.position, length);
    (sorted ? numbers : leaders).store({row}, sorted ? count - 1.0 : Scalar(leader));
  });
  total.store({}, count);

  if (!sorted) {
    count.set(Scalar::of(0));
    s.loop(length, [&](Index row) {
      s.when(
          equal(leaders({row}), Scalar::of(row)),
          [&] {
            numbers.store({row}, count);
            count.add(1);
          },
          [&] { numbers.store({row}, numbers({Index::checked(leaders({row}), length)})); });
    });
  }
  const std::vector<Tensor> results = s.finish();
  const int64_t most = std::min(length.bounds().high, ir::kMaxDimension);
  return {results[0], matrix.builder().bindDim(results[1], {0, most})};
}

/// All NaNs are equal to each other, and sort last.
Results importUnique(OnnxNode& node) {
  const Tensor input = node.input(0);
  const Tensor x = node.has("axis") ? input : reshape(input, {ir::product(input.shape())});
  const int axis = node.has("axis") ? node.axis("axis", x.rank()) : 0;
  const Index length = x.dim(axis);
  const Shape slice = with(x.shape(), axis, 1);
  const Tensor matrix = view(x, {length, ir::product(slice)}, [&](const Point& out) {
    return with(delinearize(out[1], slice), axis, out[0]);
  });
  const Groups groups = groupRows(matrix, node.flag("sorted"));

  ir::SerialBuilder s(node.builder(), {groups.numbers});
  const ir::Buffer firsts = s.result(DType::I64, {groups.count});
  const ir::Buffer counts = s.result(DType::I64, {groups.count});
  counts.fill(Scalar::of(0));
  s.loop(length, [&](Index step) {
    const Index row = length - 1 - step;
    const Index group = Index::checked(groups.numbers({row}), groups.count);
    firsts.store({group}, Scalar::of(row));
    counts.store({group}, counts({group}) + 1.0);
  });
  const std::vector<Tensor> found = s.finish();
  const Tensor y = view(x, with(x.shape(), axis, groups.count), [&](const Point& out) {
    return with(out, axis, Index::checked(found[0]({out[axis]}), length));
  });
  return {y, found[0], groups.numbers, found[1]};
}

constexpr Operator kOperators[] = {
    {"TopK", Since{1}, importTopK1},
    {"TopK", Since{10}, importTopK10},
    {"Unique", Since{11}, importUnique},
};

}  // namespace

Ranking topK(Tensor x, int axis, Index k, bool largest, bool inParallel) {
  return inParallel && suitsKeys(x.element()) ? topKInParallel(x, axis, k, largest)
                                              : RowRanker(x, axis, k, largest).build();
}

std::span<const Operator> sortingOperators() { return kOperators; }

}  // namespace onnx2so::frontend
