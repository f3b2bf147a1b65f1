// A bag of words has a few hundred counts in a row of 100,000. What reads one is redone here on the
// listed entries, while all the other elements of a row, which stay alike, are followed as one:
//
//                        listed entries             the rest
//     counts             v                          0
//     counts * idf       v * idf[column]            0, if that comes out for every column
//     sum of squares     sum(v * v)              +  (width - listed) * 0 * 0
//     divided by norm    v / norm[row]              0 / norm[row]
//     times weights      sum(v * weights[column]) + 0 / norm[row], which is 0 or NaN
//
// Each step also gives its dense result, which is dropped unless something else reads it.

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/definition.h"
#include "ir/faults.h"
#include "ir/rewrite/rewriter.h"
#include "ir/serial/builder.h"
#include "ir/sparse_rows.h"
#include "ir/tensor_ops.h"
#include "optimizer/passes.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// Narrower rows are as quick to go through whole.
constexpr int64_t kMinWidth = 256;

struct SparseMatrix {
  SparseRows listed;
  /// Each element that is not listed, in terms of axis 0.
  Scalar rest;

  Index rows() const { return listed.counts.dim(0); }
  Scalar hasRest(Index row) const { return less(listed.counts({row}), Scalar::of(listed.width)); }
};

bool isZeroOrNan(Scalar x) {
  if (!isFloat(x.type())) return false;
  if (x.isConstant()) return x.number().real() == 0;
  if (x.kind() == Scalar::Kind::Select) {
    return isZeroOrNan(x.argument(1)) && isZeroOrNan(x.argument(2));
  }
  if (x.is(Arithmetic::Mul)) return std::ranges::any_of(x.arguments(), isZeroOrNan);
  return (x.is(Arithmetic::Div) || x.is(Arithmetic::Cast)) && isZeroOrNan(x.argument(0));
}

/// The value that `element` has for all of `column`, an axis, if constants settle that.
std::optional<Scalar> uniformValue(Builder& builder, Scalar element, Index column) {
  if (!element.dependsOn(column)) return element;
  if (element.variables().size() > 1) return std::nullopt;
  const Tensor all = builder.map({column.atom()->extent()}, [&](const Point& out) {
    return Substitution().set(column, out[0])(element);
  });
  std::optional<Array> values;
  if (all.constant() != nullptr) {
    values = *all.constant();
  } else if (const std::optional<Definition> definition = definitionOf(*all.value())) {
    std::vector<Array> inputs;
    for (const Value input : definition->inputs) {
      if (!input->is<Constant>()) return std::nullopt;
      inputs.push_back(input->as<Constant>()->value);
    }
    values = referenceEvaluator().evaluate(*definition, all.shape(), inputs);
  } else {
    return std::nullopt;
  }
  for (int64_t k = 1; k < values->count(); ++k) {
    if (values->at(k) != values->at(0)) return std::nullopt;
  }
  return Scalar::constant(values->element(), values->at(0));
}

/// Each listed entry adds a multiple of one row of the weights.
Tensor sparseMatmul(const SparseMatrix& x, Tensor weights) {
  Builder& builder = weights.builder();
  const SparseRows& listed = x.listed;
  const Tensor first = builder.map({x.rows()}, [&](const Point& row) {
    return select(x.hasRest(row[0]), x.rest, Scalar::real(weights.element(), 0));
  });
  SerialBuilder s(builder, {listed.columns, listed.values, listed.counts, weights, first},
                  {x.rows()});
  const Index row = s.point()[0], outputs = weights.dim(1);
  const Buffer y = s.result(weights.element(), {x.rows(), outputs});
  s.loop(outputs, [&](Index output) { y.store({row, output}, first({row})); });
  s.loop(0, listed.count(row), listed.columns.dim(1), [&](Index k) {
    const Index column = s.let(Scalar::of(listed.column({row, k})), listed.width);
    const Scalar value = s.let(listed.values({row, k}));
    s.loop(outputs, [&](Index output) {
      y.store({row, output}, y({row, output}) + value * weights({column, output}));
    });
  });
  return s.finish()[0];
}

class Sparsifier {
 public:
  Value operator()(Rewriter& rewriter, const Operation& op) {
    if (op.is<GetItem>() && op.type.isTensor()) return start(rewriter, op);
    if (op.is<Matmul>()) return multiply(rewriter, op);
    if (!op.is<Map>() && !op.is<Reduce>()) return nullptr;
    const auto operand =
        std::ranges::find_if(op.operands, [&](Value x) { return sparse_.contains(x); });
    if (operand == op.operands.end() || !op.tensorType().layout.isRowMajor()) return nullptr;
    return op.is<Map>() ? map(rewriter, op, sparse_.at(*operand))
                        : reduce(rewriter, op, sparse_.at(*operand));
  }

 private:
  Value start(Rewriter& rewriter, const Operation& op) {
    const Value dense = rewriter.copy(op);
    const std::optional<SparseRows> rows = sparseRowsOf(rewriter.builder().tensor(dense));
    if (rows && rows->width.constant().value_or(0) >= kMinWidth) {
      sparse_.emplace(&op, SparseMatrix{*rows, Scalar::real(rows->values.element(), 0)});
    }
    return dense;
  }

  /// The matrix that `load` of `op` reads, if it lists the columns of `x` and is read in place.
  const SparseMatrix* alignedWith(const SparseMatrix& x, const Operation& op, Scalar load,
                                  Index column) const {
    const auto found = sparse_.find(op.operands[load.operand()]);
    const bool isAligned = found != sparse_.end() &&
                           found->second.listed.columns.value() == x.listed.columns.value() &&
                           load.subscripts() == Point{Index::axis(0, x.rows()), column};
    return isAligned ? &found->second : nullptr;
  }

  /// The body of `op` on an entry of `x`.
  Scalar onEntry(const Rewriter& rewriter, const Operation& op, const SparseMatrix& x, Index column,
                 const Point& entry) const {
    const auto read = [&](Scalar load, const Point& subscripts) {
      const SparseMatrix* matrix = alignedWith(x, op, load, column);
      return matrix != nullptr ? matrix->listed.values(entry)
                               : rewriter.tensor(op.operands[load.operand()])(subscripts);
    };
    return Substitution()
        .set(column, x.listed.column(entry))
        .setLoads(read)(definitionOf(op)->body);
  }

  /// The body of `op` on the elements that `x` does not list, if that is the same for all columns.
  std::optional<Scalar> onRest(const Rewriter& rewriter, const Operation& op, const SparseMatrix& x,
                               Index column) const {
    const Scalar body = definitionOf(op)->body;
    const auto isAligned = [&](Scalar load) { return alignedWith(x, op, load, column) != nullptr; };
    if (mayFail(body) || std::ranges::none_of(loadsOf(body), isAligned)) return std::nullopt;
    const auto read = [&](Scalar load, const Point& subscripts) {
      const SparseMatrix* matrix = alignedWith(x, op, load, column);
      return matrix != nullptr ? matrix->rest
                               : rewriter.tensor(op.operands[load.operand()])(subscripts);
    };
    return uniformValue(rewriter.builder(), Substitution().setLoads(read)(body), column);
  }

  Value map(Rewriter& rewriter, const Operation& op, const SparseMatrix& x) {
    if (op.tensorType().shape != Shape{x.rows(), x.listed.width}) return nullptr;
    const Index column = Index::axis(1, x.listed.width);
    const std::optional<Scalar> rest = onRest(rewriter, op, x, column);
    if (!rest) return nullptr;
    Builder& builder = rewriter.builder();
    SparseMatrix y{x.listed, *rest};
    y.listed.values = builder.map(x.listed.values.shape(), [&](const Point& entry) {
      return onEntry(rewriter, op, x, column, entry);
    });
    sparse_.emplace(&op, y);
    return y.listed.toDense(builder.map({x.rows()}, [&](const Point&) { return y.rest; })).value();
  }

  /// A sum, a least or a greatest of each row.
  Value reduce(Rewriter& rewriter, const Operation& op, const SparseMatrix& x) const {
    const Definition definition = *definitionOf(op);
    const Arithmetic combiner = *definition.combiner;
    const Shape& shape = op.tensorType().shape;
    const bool isOfRows = (shape == Shape{x.rows()} || shape == Shape{x.rows(), 1}) &&
                          definition.extents == Shape{x.listed.width};
    if (!isOfRows || combiner == Arithmetic::Mul) return nullptr;
    const Index column = Index::axis(static_cast<int>(shape.size()), x.listed.width);
    const std::optional<Scalar> rest = onRest(rewriter, op, x, column);
    if (!rest || rest->type() == DType::Bool || isSmallFloat(rest->type())) return nullptr;

    Builder& builder = rewriter.builder();
    const Scalar identity = identityOf(combiner, rest->type());
    const Tensor ofListed = builder.reduce(
        shape, combiner, {x.listed.values.dim(1)}, [&](const Point& out, const Point& k) {
          return select(less(Scalar::of(k[0]), x.listed.counts({out[0]})),
                        onEntry(rewriter, op, x, column, {out[0], k[0]}), identity);
        });
    const auto ofAll = [&](const Point& out) {
      const Scalar copies =
          cast(Scalar::of(x.listed.width) - x.listed.counts({out[0]}), rest->type());
      const Scalar ofRest = combiner == Arithmetic::Add ? *rest * copies : *rest;
      return apply(combiner, ofListed(out), select(x.hasRest(out[0]), ofRest, identity));
    };
    return builder.map(shape, ofAll).value();
  }

  /// The features may be several matrices side by side, each with its own rows of the weights.
  Value multiply(Rewriter& rewriter, const Operation& op) const {
    const Value features = op.operands[0];
    const auto* concat = features->as<Concat>();
    const std::vector<Value> parts =
        concat != nullptr && concat->axis == 1 ? features->operands : std::vector{features};
    const auto isSparse = [&](Value part) {
      return sparse_.contains(part) && isZeroOrNan(sparse_.at(part).rest);
    };
    const auto hasFixedWidth = [](Value part) { return part->tensorType().shape[1].isConstant(); };
    if (std::ranges::none_of(parts, isSparse) || !std::ranges::all_of(parts, hasFixedWidth))
      return nullptr;
    // An infinite weight would make NaN of a 0.
    const Array* weights = rewriter.tensor(op.operands[1]).constant();
    const TensorType& type = op.tensorType();
    if (weights == nullptr || weights->dims().size() != 2 || weights->element() != type.element ||
        features->tensorType().element != type.element || isSmallFloat(type.element) ||
        !type.layout.isRowMajor() || !isFinite(*weights)) {
      return nullptr;
    }

    std::optional<Tensor> sum;
    Index first = 0;
    for (const Value part : parts) {
      const Shape shape = {part->tensorType().shape[1], type.shape[1]};
      const Point source = {first + Index::axis(0, shape[0]), Index::axis(1, shape[1])};
      const Tensor own = rewriter.builder().constant(*copyView(*weights, source, shape));
      const Tensor product =
          isSparse(part) ? sparseMatmul(sparse_.at(part), own) : matmul(rewriter.tensor(part), own);
      sum = sum ? *sum + product : product;
      first = first + shape[0];
    }
    return sum->value();
  }

  /// By the value of the source that each stands for.
  std::unordered_map<Value, SparseMatrix> sparse_;
};

}  // namespace

Pass keepRowsSparse() {
  return {"KeepRowsSparse", [](const Module& module, const PassContext&) {
            bool hasSerial = false;
            forEachOperation(module.main->body,
                             [&](const Operation& op) { hasSerial |= op.is<Serial>(); });
            return hasSerial ? module.withMain(rewrite(*module.main, Sparsifier())) : module;
          }};
}

}  // namespace onnx2so::transform
