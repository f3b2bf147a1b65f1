#include "frontend/operators/convolution.h"

#include <algorithm>
#include <cmath>

#include "frontend/operators/causal_conv.h"
#include "frontend/operators/interpolation.h"
#include "frontend/operators/table.h"
#include "frontend/operators/window.h"
#include "ir/definition.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

/// The spatial sizes of the filters, which `kernel_shape` may repeat.
Shape tapsOf(OnnxNode& node, Tensor filters) {
  const Shape taps = from(filters.shape(), 2);
  if (!node.has("kernel_shape")) return taps;
  const std::vector<int64_t> declared = sizesOf(node, "kernel_shape", taps.size(), 1);
  for (size_t k = 0; k < taps.size(); ++k) {
    node.builder().requireEqual(
        taps[k], declared[k],
        fmt::format("'kernel_shape' differs from filters of shape {}", toString(filters.shape())));
  }
  return taps;
}

int64_t groupsOf(OnnxNode& node, std::string_view name = "group") {
  const int64_t groups = node.integer(name);
  if (groups < 1) fail("'{}' must be positive, but is {}", name, groups);
  return groups;
}

std::string misfit(Tensor filters, int64_t groups, Tensor x) {
  return fmt::format("filters of shape {} in {} groups do not fit an input of {}",
                     toString(filters.shape()), groups, toString(x.shape()));
}

Tensor withBias(OnnxNode& node, Tensor y, int which = 2) {
  if (!node.hasInput(which)) return y;
  const Tensor bias = node.inputOfShape(which, {y.dim(1)});
  return node.builder().map(y.shape(), [&](const Point& out) { return y(out) + bias({out[1]}); });
}

Results importConv(OnnxNode& node) {
  node.keepHalves({1});
  const Tensor x = node.inputOfRankAtLeast(0, 3), filters = node.inputOfRank(1, x.rank());
  return {withBias(node, convolve(node, x, filters))};
}

/// The spatial sizes of a transposed convolution's result. Where the node asks for particular ones,
/// this sets the pads of `window` to what crops the full result to them.
Shape spreadSizes(OnnxNode& node, Tensor x, const Shape& taps,
                  std::vector<ir::WindowAxis>& window) {
  const std::vector<int64_t> extra = sizesOf(node, "output_padding", taps.size(), 0);
  const AutoPad mode = autoPadOf(node);
  std::vector<int64_t> wanted = node.integers("output_shape");
  // Some exporters write the batch and the channels too.
  if (std::ssize(wanted) == x.rank()) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != taps.size()) {
    fail("'output_shape' must have {} elements, but has {}", taps.size(), wanted.size());
  }
  Shape sizes;
  for (int k = 0; k < std::ssize(taps); ++k) {
    ir::WindowAxis& axis = window[k];
    const Index full = (x.dim(2 + k) - 1) * axis.stride + spanOf(taps[k], axis) + extra[k];
    if (!wanted.empty() || keepsSize(mode)) {
      // SAME only crops: a filter that is shorter than its stride leaves the result short.
      sizes.push_back(wanted.empty() ? min(x.dim(2 + k) * axis.stride, full) : wanted[k]);
      padEvenly(axis, max(full - sizes.back(), 0), mode);
    } else {
      sizes.push_back(full - axis.padBefore - axis.padAfter);
    }
    node.builder().require(
        sizes.back(),
        fmt::format("an input of shape {} is smaller than the pads", toString(x.shape())));
  }
  return sizes;
}

/// The contributions to an output position along one axis of a transposed convolution.
struct Overlap {
  Index size, taps, outputSize;
  ir::WindowAxis axis;

  /// Without dilation only every stride-th tap reaches a given position.
  Index count() const { return axis.dilation == 1 ? ceilDiv(taps, axis.stride) : taps; }
  Index tap(Index out, Index which) const {
    return axis.dilation == 1 ? mod(out + axis.padBefore, axis.stride) + which * axis.stride
                              : which;
  }
  Index source(Index out, Index which) const {
    return axis.dilation == 1 ? floorDiv(out + axis.padBefore, axis.stride) - which
                              : floorDiv(distance(out, which), axis.stride);
  }
  Scalar exists(Index out, Index which) const {
    if (axis.dilation != 1) {
      return within(mod(distance(out, which), axis.stride), 1) & within(source(out, which), size);
    }
    if (taps == axis.stride && axis.padBefore == 0 && outputSize == size * taps) {
      return Scalar::boolean(true);
    }
    return within(tap(out, which), taps) & within(source(out, which), size);
  }
  Index distance(Index out, Index tap) const { return out + axis.padBefore - tap * axis.dilation; }
};

/// Adds up part(out, tap, source) over the windows that cover each position of [batch, channels,
/// spatial...]. `tap` counts through the whole window.
Tensor addOverlaps(ir::Builder& builder, Shape shape, const std::vector<Overlap>& overlaps,
                   const std::function<Scalar(const Point&, Index, const Point&)>& part) {
  Shape taps, counts;
  for (const Overlap& overlap : overlaps) {
    shape.push_back(overlap.outputSize);
    taps.push_back(overlap.taps);
    counts.push_back(overlap.count());
  }
  return sumOver(builder, shape, counts, 1, [&](const Point& out, const Point& which) {
    Point tap, source;
    Scalar exists = Scalar::boolean(true);
    for (size_t k = 0; k < overlaps.size(); ++k) {
      tap.push_back(overlaps[k].tap(out[2 + k], which[k]));
      source.push_back(overlaps[k].source(out[2 + k], which[k]));
      exists = exists & overlaps[k].exists(out[2 + k], which[k]);
    }
    const Scalar value = part(out, linearize(tap, taps), source);
    return guard(exists, value, like(value, 0));
  });
}

Results importConvTranspose(OnnxNode& node) {
  node.keepHalves({1});
  const Tensor x = node.inputOfRankAtLeast(0, 3), filters = node.inputOfRank(1, x.rank());
  return {withBias(node, convolveTransposed(node, x, filters, declaredWindow(node, x.rank() - 2)))};
}

/// How many places a window takes along each axis of an image.
Shape windowCounts(OnnxNode& node, const Shape& image, const Shape& taps,
                   const std::vector<ir::WindowAxis>& window) {
  Shape counts;
  for (size_t k = 0; k < image.size(); ++k) {
    counts.push_back(windowCount(image[k], taps[k], window[k]));
    node.builder().require(
        counts.back(), fmt::format("an image of {} is smaller than the window {}", toString(image),
                                   toString(taps)));
  }
  return counts;
}

/// The input is [batch, channels * taps, windows].
Results importCol2Im(OnnxNode& node) {
  const Tensor x = node.inputOfRank(0, 3);
  const Shape image = node.knownShape(1), taps = node.knownShape(2);
  if (image.size() != taps.size()) fail("'image_shape' and 'block_shape' differ in length");
  const Index tapCount = ir::product(taps);
  node.builder().require(tapCount - 1, "'block_shape' must be positive");
  const std::vector<ir::WindowAxis> window = declaredWindow(node, taps.size());
  const Shape counts = windowCounts(node, image, taps, window);
  const Index channels = floorDiv(x.dim(1), tapCount);
  const std::string error = fmt::format("an input of shape {} does not hold {} blocks of {}",
                                        toString(x.shape()), toString(counts), toString(taps));
  node.builder().requireEqual(channels * tapCount, x.dim(1), error);
  node.builder().requireEqual(ir::product(counts), x.dim(2), error);

  std::vector<Overlap> overlaps;
  for (size_t k = 0; k < taps.size(); ++k) {
    overlaps.push_back({counts[k], taps[k], image[k], window[k]});
  }
  const auto part = [&](const Point& out, Index tap, const Point& source) {
    return x({out[0], out[1] * tapCount + tap, linearize(source, counts)});
  };
  return {addOverlaps(node.builder(), {x.dim(0), channels}, overlaps, part)};
}

/// What each tap of a deformable convolution reads: [batch, channels, taps, spatial...]. The
/// channels of an offset group share their offsets and their mask.
Tensor deformedColumns(OnnxNode& node, Tensor x, const Shape& taps) {
  const int rank = static_cast<int>(taps.size());
  const std::vector<ir::WindowAxis> window = declaredWindow(node, rank);
  const Shape sizes = windowCounts(node, from(x.shape(), 2), taps, window);
  const int64_t groups = groupsOf(node, "offset_group");
  const Index members = floorDiv(x.dim(1), groups), tapCount = ir::product(taps);
  node.builder().requireEqual(members * groups, x.dim(1),
                              "'offset_group' must divide the number of channels");
  const auto perTap = [&](int which, Index depth) {
    const Shape shape = join({{x.dim(0), tapCount * groups * depth}, sizes});
    return reshape(node.inputOfShape(which, shape),
                   join({{x.dim(0), groups, tapCount, depth}, sizes}));
  };
  const Tensor offsets = perTap(2, rank);
  const auto mask = node.hasInput(4) ? std::optional(perTap(4, 1)) : std::nullopt;

  std::vector<Filter> filters;
  for (int k = 0; k < rank; ++k) {
    const auto tap = [&](Index which, const Point& place) {
      const auto entry = [&](int depth) {
        return join({range(place, 0, 3), {depth}, from(place, 3)});
      };
      const Index regular = place[3 + k] * window[k].stride - window[k].padBefore +
                            delinearize(place[2], taps)[k] * window[k].dilation;
      Position at = Position::at(offsets(entry(k)));
      at.pixel = at.pixel + valueOf(regular, offsets.element());
      const auto [pixel, weight] = Falloff().tap(at, which).onlyWithin(x.dim(2 + k));
      return Tap{pixel, mask && k == 0 ? weight * (*mask)(entry(0)) : weight};
    };
    filters.emplace_back(x, 2 + k, join({{2, x.dim(0), groups, tapCount}, sizes}), tap);
  }
  const auto term = [&](const Point& out, const Point& which) {
    Sample sample(x, join({range(out, 0, 2), from(out, 3)}));
    const Point place = with(out, 1, groups == 1 ? 0 : floorDiv(out[1], members));
    for (int k = 0; k < rank; ++k) sample.follow(filters[k], which[k], place);
    return sample.contribution();
  };
  const Shape shape = join({{x.dim(0), x.dim(1), tapCount}, sizes});
  return sumOver(node.builder(), shape, Shape(rank, 2), kMaxUnrolledTaps, term);
}

/// A 1x1 convolution of the columns.
Results importDeformConv(OnnxNode& node) {
  const Tensor x = node.inputOfRankAtLeast(0, 3), filters = node.inputOfRank(1, x.rank());
  const Shape taps = tapsOf(node, filters);
  const int64_t groups = groupsOf(node);
  node.builder().requireEqual(filters.dim(1) * groups, x.dim(1), misfit(filters, groups, x));
  const Tensor columns = deformedColumns(node, x, taps);
  const Index tapCount = columns.dim(2);
  const Tensor y = conv(
      reshape(columns, join({{x.dim(0), x.dim(1) * tapCount}, from(columns.shape(), 3)})),
      reshape(filters, join({{filters.dim(0), filters.dim(1) * tapCount}, Shape(taps.size(), 1)})),
      std::vector<ir::WindowAxis>(taps.size()), groups);
  return {withBias(node, y, 3)};
}

/// Whether `value` comes from finite constants through a few maps, as decoded weights do.
bool isKnownFinite(ir::Value value, int maps = 4) {
  const auto* constant = value->as<ir::Constant>();
  if (constant == nullptr) {
    const auto isKnown = [&](ir::Value operand) { return isKnownFinite(operand, maps - 1); };
    return maps > 0 && !value->operands.empty() && value->is<ir::Map>() &&
           std::ranges::all_of(value->operands, isKnown);
  }
  return isFinite(constant->value);
}

/// `x` with the zeros of `window` around it, which is left with none. A grouped or dilated
/// convolution skips its padding, where an infinite weight must give NaN.
Tensor takePadding(Tensor x, std::vector<ir::WindowAxis>& window) {
  Shape shape = x.shape();
  for (size_t k = 0; k < window.size(); ++k)
    shape[2 + k] = shape[2 + k] + window[k].padBefore + window[k].padAfter;
  const Tensor padded = x.builder().map(shape, [&](Point at) {
    Scalar inside = Scalar::boolean(true);
    for (size_t k = 0; k < window.size(); ++k) {
      at[2 + k] = at[2 + k] - window[k].padBefore;
      inside = inside & within(at[2 + k], x.dim(static_cast<int>(2 + k)));
    }
    return guard(inside, x(at), Scalar::real(x.element(), 0));
  });
  for (ir::WindowAxis& axis : window) axis.padBefore = axis.padAfter = 0;
  return padded;
}

/// Whether each position is reached by equally many taps, few of those lie in the padding, and the
/// channels of all phases fill more than half of a wide vector.
bool suitsPhases(Tensor filters, int64_t groups, const std::vector<Overlap>& overlaps) {
  double growth = 1;
  Index columns = filters.dim(1) * groups;
  for (const Overlap& overlap : overlaps) {
    if (overlap.axis.dilation != 1 || !overlap.taps.isConstant() || overlap.taps == 0 ||
        mod(overlap.taps, overlap.axis.stride) != 0)
      return false;
    columns = columns * overlap.axis.stride;
    const auto size = static_cast<double>(std::max<int64_t>(nominal(overlap.size), 1));
    growth *= static_cast<double>(nominal(ceilDiv(overlap.outputSize, overlap.axis.stride))) / size;
  }
  return growth <= 1.25 && nominal(columns) > 8 && isKnownFinite(filters.value());
}

/// The positions that are equal modulo the stride, a phase, meet the same taps. So each phase is an
/// ordinary convolution, and they are computed as one whose channels are ordered by phase.
/// With groups, each phase has groups of its own, and a copy of the input for them.
Tensor convolveByPhases(Tensor x, Tensor filters, int64_t groups,
                        const std::vector<Overlap>& overlaps) {
  Shape strides, counts, skipped, shape{x.dim(0), filters.dim(1) * groups};
  std::vector<ir::WindowAxis> window;
  for (const Overlap& overlap : overlaps) {
    const auto& [size, taps, outputSize, axis] = overlap;
    strides.push_back(axis.stride);
    counts.push_back(overlap.count());
    skipped.push_back(min(overlap.source(0, 0), counts.back() - 1));
    shape.push_back(outputSize);
    window.push_back({.padBefore = counts.back() - 1 - skipped.back(),
                      .padAfter = max(overlap.source(max(outputSize, 1) - 1, 0) + 1 - size, 0)});
  }
  const Index outputs = shape[1], phases = ir::product(strides);
  const Index inputs = floorDiv(filters.dim(0), groups);
  const Tensor byPhase = view(
      filters, join({strides, {groups, filters.dim(1), inputs}, counts}), [&](const Point& out) {
        const size_t rank = overlaps.size();
        Point source{out[rank] * inputs + out[rank + 2], out[rank + 1]};
        for (size_t k = 0; k < rank; ++k)
          source.push_back(out[k] + (counts[k] - 1 - out[rank + 3 + k]) * strides[k]);
        return source;
      });
  if (groups > 1) {
    x = view(x, with(x.shape(), 1, filters.dim(0) * phases),
             [&](const Point& out) { return with(out, 1, mod(out[1], filters.dim(0))); });
  }
  const Tensor all = conv(x, reshape(byPhase, join({{phases * outputs, inputs}, counts})), window,
                          groups > 1 ? groups * phases.value() : 1);
  return view(all, shape, [&](Point out) {
    Point phase;
    for (size_t k = 0; k < overlaps.size(); ++k) {
      phase.push_back(overlaps[k].tap(out[2 + k], 0));
      out[2 + k] = overlaps[k].source(out[2 + k], 0) - skipped[k];
    }
    return with(out, 1, linearize(phase, strides) * outputs + out[1]);
  });
}

constexpr Operator kOperators[] = {
    {"CausalConvWithState", Since{27}, importCausalConvWithState},
    {"Col2Im", Since{18}, importCol2Im},
    {"Conv", Since{1}, importConv},
    {"ConvTranspose", Since{1}, importConvTranspose},
    {"DeformConv", Since{19}, importDeformConv},
};

}  // namespace

Tensor convolve(OnnxNode& node, Tensor x, Tensor filters) {
  std::vector<ir::WindowAxis> window = slidingWindow(node, x, tapsOf(node, filters));
  const int64_t groups = groupsOf(node);
  const bool isDilated = std::ranges::any_of(window, [](auto axis) { return axis.dilation > 1; });
  if ((groups > 1 || isDilated) && isFloat(x.element()) && !isKnownFinite(filters.value()))
    x = takePadding(x, window);
  return conv(x, filters, std::move(window), groups);
}

/// In general, a 1x1 convolution gives each input position's contribution through every tap, in
/// channels that are ordered by group, tap and output channel. The contributions that overlap are
/// then added.
Tensor convolveTransposed(OnnxNode& node, Tensor x, Tensor filters,
                          std::vector<ir::WindowAxis> window) {
  const Shape taps = tapsOf(node, filters);
  const int64_t groups = groupsOf(node);
  const Index inputs = floorDiv(x.dim(1), groups), outputs = filters.dim(1);
  const std::string error = misfit(filters, groups, x);
  node.builder().requireEqual(filters.dim(0), x.dim(1), error);
  node.builder().requireEqual(inputs * groups, x.dim(1), error);

  const Shape sizes = spreadSizes(node, x, taps, window);
  std::vector<Overlap> overlaps;
  for (int k = 0; k < std::ssize(taps); ++k) {
    overlaps.push_back({x.dim(2 + k), taps[k], sizes[k], window[k]});
  }
  if (suitsPhases(filters, groups, overlaps)) return convolveByPhases(x, filters, groups, overlaps);

  const Index tapCount = ir::product(taps);
  const Tensor pointwise =
      reshape(transpose(reshape(filters, {groups, inputs, outputs, tapCount}), {0, 3, 2, 1}),
              join({{tapCount * outputs * groups, inputs}, Shape(taps.size(), 1)}));
  const Tensor parts = conv(x, pointwise, std::vector<ir::WindowAxis>(taps.size()), groups);

  const auto part = [&](const Point& out, Index tap, const Point& source) {
    const Index group = groups == 1 ? 0 : floorDiv(out[1], outputs);
    return parts(join({{out[0], (group * (tapCount - 1) + tap) * outputs + out[1]}, source}));
  };
  return addOverlaps(node.builder(), {x.dim(0), outputs * groups}, overlaps, part);
}

std::span<const Operator> convolutionOperators() { return kOperators; }

}  // namespace onnx2so::frontend
