#include <algorithm>

#include "frontend/operators/ml/families.h"
#include "frontend/operators/ml/scores.h"
#include "frontend/operators/ml/tables.h"
#include "ir/serial/builder.h"

namespace onnx2so::frontend::ml {
namespace {

/// The kernel of each sample with each of `count` support vectors.
Tensor kernelsOf(OnnxNode& node, int64_t count) {
  enum class Kernel : uint8_t { Linear, Polynomial, Radial, Sigmoid };
  const auto kernel = node.choice<Kernel>("kernel_type", {{"LINEAR", Kernel::Linear},
                                                          {"POLY", Kernel::Polynomial},
                                                          {"RBF", Kernel::Radial},
                                                          {"SIGMOID", Kernel::Sigmoid}});
  const std::vector<double> parameters = node.reals("kernel_params").empty()
                                             ? std::vector<double>(3)
                                             : realsOfLength(node, "kernel_params", 3);
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  const std::vector<double> entries = node.reals("support_vectors");
  const int64_t features = rowLength("support_vectors", entries.size(), count);
  const Tensor x = samplesOf(node, features);
  const Tensor vectors = transposed(realTable(node.builder(), {count, features}, entries));

  switch (kernel) {
    case Kernel::Linear: return matmul(x, vectors);
    case Kernel::Polynomial:
      return mapElements(matmul(x, vectors),
                         [&](Scalar e) { return power(e * gamma + offset, degree); });
    case Kernel::Sigmoid:
      return mapElements(matmul(x, vectors), [&](Scalar e) { return tanh(e * gamma + offset); });
    case Kernel::Radial: break;
  }
  // As a matrix product this would cancel badly for features that are far from 0.
  const Tensor distances = node.builder().reduce(
      {x.dim(0), count}, Arithmetic::Add, {features}, [&](const Point& out, const Point& feature) {
        return power(x({out[0], feature[0]}) - vectors({feature[0], out[1]}), 2);
      });
  return mapElements(distances, [&](Scalar e) { return exp(e * -gamma); });
}

/// Without support vectors the model is linear, with a row of coefficients for each score.
Tensor linearScores(OnnxNode& node, int64_t count) {
  for (const char* name : {"kernel_type", "kernel_params", "support_vectors"}) node.ignore(name);
  return timesCoefficients(node, count);
}

Tensor plusRho(OnnxNode& node, Tensor scores) {
  return scores + scalarLike(scores, realsOfLength(node, "rho", 1).front());
}

Tensor weightedKernels(OnnxNode& node, int64_t count) {
  const Tensor kernels = kernelsOf(node, count);
  const Tensor weights =
      realTable(node.builder(), {count}, realsOfLength(node, "coefficients", count));
  return reduce(Arithmetic::Add, kernels * weights, {1}, KeepDims::Yes);
}

Results importSvmRegressor(OnnxNode& node) {
  const int64_t count = node.integer("n_supports");
  const PostTransform transform = postTransformOf(node);
  const Tensor score =
      plusRho(node, count == 0 ? linearScores(node, 1) : weightedKernels(node, count));
  if (!node.flag("one_class")) return {regressed(node, score, transform)};
  return {mapElements(
      score, [](Scalar s) { return select(less(like(s, 0), s), like(s, 1), like(s, -1)); })};
}

/// A classifier holds a contest for each pair of classes, listed as (0, 1), (0, 2)... (1, 2)...
/// This spreads an attribute with an entry for each over a symmetric matrix.
Tensor perPair(OnnxNode& node, std::string_view name, int64_t classes) {
  const std::vector<double> listed = realsOfLength(node, name, classes * (classes - 1) / 2);
  std::vector<double> matrix(classes * classes);
  auto next = listed.begin();
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j)
      matrix[i * classes + j] = matrix[j * classes + i] = *next++;
  }
  return realTable(node.builder(), {classes, classes}, matrix);
}

/// margins[sample, i, j], which is symmetric, and positive where the earlier class wins.
///
/// The support vectors are sorted by class, and each has a coefficient against every other class.
/// With the classes padded to the same number, one batched product weighs them all.
Tensor marginsOf(OnnxNode& node, const std::vector<int64_t>& counts) {
  ir::Builder& builder = node.builder();
  const int64_t classes = std::ssize(counts), most = std::ranges::max(counts);
  const Tensor rho = perPair(node, "rho", classes);
  int64_t total = 0;
  for (const int64_t count : counts) {
    if (count < 0 || count > ir::kMaxDimension) fail("'vectors_per_class' holds {}", count);
    total += count;
  }
  const Tensor kernels = kernelsOf(node, total);
  const std::vector<double> listed = realsOfLength(node, "coefficients", (classes - 1) * total);

  std::vector<int64_t> members(classes * most);
  std::vector<double> weights(classes * most * classes);
  for (int64_t own = 0, vector = 0; own < classes; ++own) {
    for (int64_t slot = own * most; slot < own * most + counts[own]; ++slot, ++vector) {
      members[slot] = vector;
      for (int64_t row = 0; row < classes - 1; ++row) {
        weights[slot * classes + (row < own ? row : row + 1)] = listed[row * total + vector];
      }
    }
  }
  const Tensor vectorAt = integerTable(builder, {classes, most}, members);
  const Tensor byClass = view(kernels, {classes, kernels.dim(0), most}, [&](const Point& out) {
    return Point{out[1], Index::checked(vectorAt({out[0], out[2]}), total)};
  });
  const Tensor halves = matmul(byClass, realTable(builder, {classes, most, classes}, weights));
  return transpose(halves, {1, 0, 2}) + transpose(halves, {1, 2, 0}) + rho;
}

/// How many contests each class wins.
Tensor winsOf(Tensor margins) {
  return margins.builder().reduce(range(margins.shape(), 0, 2), Arithmetic::Add, {margins.dim(2)},
                                  [&](const Point& out, const Point& rival) {
                                    const Scalar margin = margins({out[0], out[1], rival[0]});
                                    const Scalar earlierWins = less(like(margin, 0), margin);
                                    return cast(
                                        select(earlierWins, nonNegative(rival[0] - out[1] - 1),
                                               nonNegative(out[1] - rival[0] - 1)),
                                        DType::I32);
                                  });
}

/// The margins as a list of contests.
Tensor listedMargins(Tensor margins) {
  const int64_t classes = margins.dim(1).value();
  std::vector<int64_t> pairs;
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) pairs.insert(pairs.end(), {i, j});
  }
  const Tensor table = integerTable(margins.builder(), {std::ssize(pairs) / 2, 2}, pairs);
  return view(margins, {margins.dim(0), table.dim(0)}, [&](const Point& out) {
    const auto side = [&](int which) { return Index::checked(table({out[1], which}), classes); };
    return Point{out[0], side(0), side(1)};
  });
}

/// odds[sample, i, j] is the probability that i beats j, by Platt's sigmoid. It is 0 where i is j.
Tensor oddsOf(OnnxNode& node, Tensor margins) {
  constexpr double kLeast = 1e-7;
  const int64_t classes = margins.dim(1).value();
  const Tensor logits =
      margins * perPair(node, "prob_a", classes) + perPair(node, "prob_b", classes);
  return node.builder().map(margins.shape(), [&](const Point& out) {
    const Scalar ofEarlier = clamp(sigmoid(-logits(out)), kLeast, 1 - kLeast);
    return select(nonNegative(out[2] - out[1] - 1), ofEarlier,
                  select(nonNegative(out[1] - out[2] - 1), 1.0 - ofEarlier, like(ofEarlier, 0)));
  });
}

/// The matrix Q for which p^T Q p measures how far probabilities p are from explaining `odds`.
Tensor misfitOf(Tensor odds) {
  const Tensor losses = reduce(Arithmetic::Add, odds * odds, {1}, KeepDims::No);
  return odds.builder().map(odds.shape(), [&](const Point& out) {
    return select(within(out[1] - out[2], 1), losses({out[0], out[1]}),
                  -(odds(out) * odds({out[0], out[2], out[1]})));
  });
}

/// Minimises p^T Q p over probabilities, one class at a time: the second method of Wu, Lin and
/// Weng. It stops when libsvm does, which is well short of full precision.
Tensor coupled(Tensor q) {
  constexpr int64_t kMostSweeps = 100;
  const int64_t classes = q.dim(1).value();
  const double share = 1.0 / static_cast<double>(classes), tolerance = 0.005 * share;
  const Scalar zero = Scalar::real(DType::F32, 0);

  ir::SerialBuilder s(q.builder(), {q}, {q.dim(0)});
  const Index sample = s.point()[0];
  const ir::Buffer p = s.result(DType::F32, {q.dim(0), classes}),
                   qp = s.local(DType::F32, {classes});
  const ir::Variable pqp = s.variable(zero), error = s.variable(zero);
  const auto measure = [&] {
    qp.fill(zero);
    s.loops({classes, classes}, [&](const Point& at) {
      qp.store({at[1]}, qp({at[1]}) + q({sample, at[0], at[1]}) * p({sample, at[0]}));
    });
    pqp.set(zero);
    s.loop(classes, [&](Index k) { pqp.set(pqp + p({sample, k}) * qp({k})); });
    error.set(zero);
    s.loop(classes, [&](Index k) { error.set(max(error, abs(qp({k}) - pqp))); });
  };
  const auto adjust = [&](Index own) {
    const Scalar diagonal = q({sample, own, own});
    const Scalar step = s.let((pqp - qp({own})) / diagonal), sum = 1.0 + step;
    p.store({sample, own}, p({sample, own}) + step);
    pqp.set((pqp + step * (step * diagonal + 2.0 * qp({own}))) / (sum * sum));
    s.loop(classes, [&](Index k) {
      qp.store({k}, (qp({k}) + step * q({sample, own, k})) / sum);
      p.store({sample, k}, p({sample, k}) / sum);
    });
  };

  s.loop(classes, [&](Index k) { p.store({sample, k}, like(zero, share)); });
  measure();
  const ir::Variable sweeps = s.variable(Scalar::of(0));
  s.loopWhile((!less(error, like(zero, tolerance))) & less(sweeps, Scalar::of(kMostSweeps)), [&] {
    s.loop(classes, adjust);
    measure();
    sweeps.add(1);
  });
  return s.finish()[0];
}

/// The label is that of the class with the most wins, which need not be the most probable.
Results importSvmClassifier(OnnxNode& node) {
  const Classes classes(node, "classlabels_ints");
  const PostTransform transform = postTransformOf(node);
  const std::vector<int64_t> counts = node.integers("vectors_per_class");
  const bool hasProbabilities = node.reals("prob_a").size() + node.reals("prob_b").size() > 0;
  if (std::ranges::count(counts, 0) == std::ssize(counts)) {
    const Tensor scores = plusRho(node, linearScores(node, classes.count()));
    return classes.results(classes.labelOfBest(scores), transformed(scores, transform));
  }
  if (classes.count() < 2) fail("there must be at least 2 classes");
  requireLength("vectors_per_class", counts.size(), classes.count());
  const Tensor margins = marginsOf(node, counts), labels = classes.labelOfBest(winsOf(margins));
  if (hasProbabilities) {
    return classes.results(labels,
                           transformed(coupled(misfitOf(oddsOf(node, margins))), transform));
  }
  if (classes.count() > 2)
    return classes.results(labels, transformed(listedMargins(margins), transform));
  // As in onnxruntime, the one margin s gives -s and s without a transform, and else 1 - s and s.
  const Opposite opposite =
      transform == PostTransform::None ? Opposite::Negation : Opposite::Complement;
  return classes.results(labels, binaryScores(node, listedMargins(margins), opposite, transform));
}

constexpr Operator kOperators[] = {
    {"ai.onnx.ml.SVMClassifier", Since{1}, importSvmClassifier},
    {"ai.onnx.ml.SVMRegressor", Since{1}, importSvmRegressor},
};

}  // namespace

std::span<const Operator> svmOperators() { return kOperators; }

}  // namespace onnx2so::frontend::ml
