// Weights of a few bits, with a scale for each block. They stay as the file packs them.

#include <numeric>

#include "frontend/operators/microsoft/families.h"
#include "frontend/operators/microsoft/packing.h"
#include "frontend/operators/microsoft/vocabulary.h"
#include "frontend/operators/quantized.h"
#include "ir/text/print.h"

namespace onnx2so::frontend {
namespace {

Packing packingOf(OnnxNode& node) {
  const int64_t bits = node.integer("bits");
  if (bits != 2 && bits != 4 && bits != 8) fail("'bits' must be 2, 4 or 8, but is {}", bits);
  return {bits};
}

/// An input with a row for each column of the weights. Exporters differ in the shape they give it,
/// and where there are no columns it may have any.
Tensor rowsOf(OnnxNode& node, int which, std::string_view name, const Shape& shape) {
  const Tensor x = node.input(which);
  node.builder().requireEqual((ir::product(x.shape()) - ir::product(shape)) * min(shape[0], 1), 0,
                              fmt::format("'{}' must have {} elements, but its shape is {}", name,
                                          toString(shape), toString(x.shape())));
  if (provablyLessEqual(1, shape[0])) return reshape(x, shape);
  return view(x, shape,
              [&](const Point& out) { return delinearize(linearize(out, shape), x.shape()); });
}

/// The weights of MatMulNBits, as an F32 matrix of K by `columns`.
Tensor unpackedWeights(OnnxNode& node, Index columns) {
  const int64_t depth = positiveSize(node, "K");
  const int64_t blockSize = positiveSize(node, "block_size");
  const Packing packing = packingOf(node);
  if (blockSize % packing.perByte() != 0) fail("a block of {} does not fill its bytes", blockSize);
  const Index blocks = ceilDiv(Index(depth), blockSize);

  const Tensor bytes = rowsOf(node, 1, "B", {columns, packing.bytesFor(blocks * blockSize)});
  const Tensor scales = rowsOf(node, 2, "scales", {columns, blocks});
  const bool packsZeros = node.hasInput(3) && node.input(3).element() == DType::U8;
  std::optional<Tensor> zeros, groups;
  if (node.hasInput(3)) {
    zeros =
        rowsOf(node, 3, "zero_points", {columns, packsZeros ? packing.bytesFor(blocks) : blocks});
  }
  if (node.hasInput(4)) {
    groups = node.inputOfRank(4, 1);
    node.builder().require((groups->dim(0) - depth) * min(columns, 1),
                           "'g_idx' must have K elements");
  }
  return node.builder().map({depth, columns}, [&](const Point& at) {
    const Index k = at[0], column = at[1];
    const Point block{column, groups ? Index::checked(cast((*groups)({k}), DType::I64), blocks)
                                     : floorDiv(k, blockSize)};
    Scalar zero = packing.middle();
    if (zeros) zero = packsZeros ? packing.read(*zeros, block) : (*zeros)(block);
    return dequantize(packing.read(bytes, {column, k}), scales(block), zero);
  });
}

/// Empty weights stand for a projection that is left out, whose product is 0.
Results importMatMulNBits(OnnxNode& node) {
  // Rounding to the 16-bit floats of the levels 2 and 3 would gain nothing.
  constexpr int64_t kLevelOfBytes = 4;
  if (node.integerOr("accuracy_level", 0) == kLevelOfBytes)
    node.builder().setPrecision(ir::Precision::Int8);
  node.keepHalves({2, 3});
  if (node.flag("weight_prepacked")) fail("weights that are packed for a GPU are not supported");
  const Tensor a = node.inputOfRankAtLeast(0, 1);
  const int64_t width = positiveSize(node, "N");
  const Index columns = min(ir::product(node.input(1).shape()), 1) * width;
  Tensor y = matmul(a, unpackedWeights(node, columns));
  if (columns != width) {
    const Tensor product = y;
    y = node.builder().map(with(y.shape(), y.rank() - 1, width), [&](const Point& out) {
      return guard(within(out.back(), columns), product(out), Scalar::real(product.element(), 0));
    });
  }
  if (node.hasInput(5)) y = y + node.inputOfShape(5, {y.shape().back()});
  return {y};
}

/// What the codes of bitsandbytes stand for. FP4 has a sign bit above these, and NF4 has quantiles
/// of the normal distribution.
constexpr double kFp4Levels[] = {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25};
constexpr double kNf4Levels[] = {-1.0,
                                 -0.6961928009986877,
                                 -0.5250730514526367,
                                 -0.39491748809814453,
                                 -0.28444138169288635,
                                 -0.18477343022823334,
                                 -0.09105003625154495,
                                 0.0,
                                 0.07958029955625534,
                                 0.16093020141124725,
                                 0.24611230194568634,
                                 0.33791524171829224,
                                 0.44070982933044434,
                                 0.5626170039176941,
                                 0.7229568362236023,
                                 1.0};

Scalar hasBit(Scalar code, size_t bit) {
  return equal(code & like(code, static_cast<double>(bit)), like(code, static_cast<double>(bit)));
}

/// The entry of `levels` that the low bits of `code` number. Unlike a load from a table, a tree of
/// selections is vectorised.
Scalar levelOf(Scalar code, std::span<const double> levels) {
  if (levels.size() == 1) return Scalar::real(DType::F32, levels[0]);
  const size_t half = levels.size() / 2;
  return select(hasBit(code, half), levelOf(code, levels.last(half)),
                levelOf(code, levels.first(half)));
}

/// The blocks run through a matrix of N by K, across the ends of its rows. The first code of a byte
/// is at its high end.
Results importMatMulBnb4(OnnxNode& node) {
  node.ignore("training_mode");
  node.keepHalves({2});
  const int64_t depth = positiveSize(node, "K"), columns = positiveSize(node, "N");
  const int64_t blockSize = positiveSize(node, "block_size"), type = node.integer("quant_type");
  if (type != 0 && type != 1) fail("'quant_type' must be 0 (FP4) or 1 (NF4), but is {}", type);
  const auto leading = [&](int which, std::string_view name, int64_t perElement) {
    const Tensor x = node.input(which);
    const Index count = ceilDiv(Index(depth) * columns, perElement);
    node.builder().require(ir::product(x.shape()) - count,
                           fmt::format("'{}' must have {} elements, but its shape is {}", name,
                                       toString(count), toString(x.shape())));
    // A row for each column lets PackWeights put it into panels.
    const int64_t group = std::gcd(depth, perElement);
    const Tensor flat = reshape(x, {ir::product(x.shape())});
    const Tensor rows = view(flat, {columns, depth / group}, [&](const Point& out) -> Point {
      return {floorDiv(out[0] * depth + out[1] * group, perElement)};
    });
    return [=](Index k, Index column) { return rows({column, floorDiv(k, group)}); };
  };
  const auto bytes = leading(1, "B", 2), scales = leading(2, "absmax", blockSize);
  const Tensor weights = node.builder().map({depth, columns}, [&](const Point& at) {
    const Scalar shift = valueOf(4 - mod(at[1] * depth + at[0], 2) * 4, DType::I32);
    const Scalar code = apply(Arithmetic::Shr, cast(bytes(at[0], at[1]), DType::I32), shift);
    const Scalar magnitude = levelOf(code, kFp4Levels);
    const Scalar level =
        type == 0 ? select(hasBit(code, 8), -magnitude, magnitude) : levelOf(code, kNf4Levels);
    return level * widen(scales(at[0], at[1]));
  });
  return {
      matmul(node.inputOfRankAtLeast(0, 1), node.flag("transB") ? weights : transposed(weights))};
}

/// A block of a column is a float32 scale, in type 1 a zero point, and then its codes. Of each 32
/// codes, the first 16 are at the low ends of their bytes.
Results importMatMulFpQ4(OnnxNode& node) {
  const int64_t type = node.integer("blk_quant_type");
  if (type < 0 || type > 2) fail("'blk_quant_type' cannot be {}", type);
  const Shape shape = node.knownShape(2);
  if (shape.size() != 2) fail("'B_shape' must have 2 elements, but has {}", shape.size());
  const int64_t blockSize = type == 2 ? 64 : 32, header = type == 1 ? 5 : 4;
  const Shape blocks = {shape[1], ceilDiv(shape[0], blockSize)};
  const Tensor bytes = rowsOf(node, 1, "B", join({blocks, {header + blockSize / 2}}));

  const Tensor scales = node.builder().map(blocks, [&](const Point& block) {
    Scalar word = Scalar::integer(DType::U32, 0);
    for (int k = 0; k < 4; ++k) {
      word = word |
             apply(Arithmetic::Shl, cast(bytes(join({block, {k}})), DType::U32), like(word, 8 * k));
    }
    return bitcast(word, DType::F32);
  });
  const Tensor zeros = node.builder().map(blocks, [&](const Point& block) {
    return type == 1 ? bytes(join({block, {4}})) : Scalar::integer(DType::U8, 8);
  });
  const Tensor codes = node.builder().map({shape[1], ceilDiv(shape[0], 2)}, [&](const Point& out) {
    const auto code = [&](Index k) {
      const Index place = header + floorDiv(mod(k, blockSize), 32) * 16 + mod(k, 16);
      const Scalar byte = bytes({out[0], floorDiv(k, blockSize), place});
      return apply(Arithmetic::Shr, byte, valueOf(floorDiv(mod(k, 32), 16) * 4, DType::U8)) &
             like(byte, 15);
    };
    return code(out[1] * 2) | code(out[1] * 2 + 1) * 16.0;
  });
  return {matmul(node.input(0), node.builder().map(shape, [&](const Point& at) {
    const Point block = {at[1], floorDiv(at[0], blockSize)};
    return dequantize(Packing{4}.read(codes, {at[1], at[0]}), scales(block), zeros(block));
  }))};
}

/// Only U8 data is packed; any other type has its own width.
Results importGatherBlockQuantized(OnnxNode& node) {
  node.keepHalves({2});
  const Tensor data = node.inputOfRankAtLeast(0, 1), indices = node.input(1);
  const int rank = data.rank(), last = rank - 1;
  const int axis = node.axis("gather_axis", rank), blocked = node.axis("quantize_axis", rank);
  const bool isPacked = data.element() == DType::U8;
  node.ignore("bits");
  const Packing packing = isPacked ? packingOf(node) : Packing{8};
  const Shape shape = with(data.shape(), last, data.dim(last) * packing.perByte());
  const Index blockSize =
      node.integer("block_size") == 0 ? max(shape[blocked], 1) : positiveSize(node, "block_size");

  Shape blocks = with(shape, blocked, ceilDiv(shape[blocked], blockSize));
  for (int k = 0; k < rank; ++k) {
    if (k != blocked && node.inputOfRank(2, rank).dim(k) == 1) blocks[k] = 1;
  }
  const Tensor scales = node.inputOfShape(2, blocks);
  std::optional<Tensor> zeros;
  if (node.hasInput(3)) {
    zeros = node.inputOfShape(3, with(blocks, last, packing.bytesFor(blocks[last])));
  }

  const int inner = axis + indices.rank();
  const Shape gathered = join({range(shape, 0, axis), indices.shape(), from(shape, axis + 1)});
  return {node.builder().map(gathered, [&](const Point& out) {
    const Index chosen = wrapAndCheck(indices(range(out, axis, inner)), shape[axis]);
    const Point source = join({range(out, 0, axis), {chosen}, from(out, inner)});
    Point block = with(source, blocked, floorDiv(source[blocked], blockSize));
    for (int k = 0; k < rank; ++k) {
      if (blocks[k] == 1) block[k] = 0;
    }
    const auto read = [&](Tensor x, const Point& at) {
      return isPacked ? packing.read(x, at) : x(at);
    };
    const Scalar usual = isPacked ? packing.middle() : Scalar::integer(DType::I32, 0);
    return dequantize(read(data, source), scales(block), zeros ? read(*zeros, block) : usual);
  })};
}

constexpr Operator kOperators[] = {
    {"com.microsoft.GatherBlockQuantized",
     Since{1},
     importGatherBlockQuantized,
     {"data: T=int4|uint4|u8|f4e2m1|f8e4m3fn|f8e4m3fnuz|f8e5m2|f8e5m2fnuz, indices: i32|i64, "
      "scales: S=f16|bf16|f32, zero_points?: T",
      "bits = 4, block_size = 128, gather_axis = 0, quantize_axis = 1", "S"}},
    {"com.microsoft.MatMulBnb4",
     Since{1},
     importMatMulBnb4,
     {"A: T=f16|bf16|f32, B: u8, absmax: T", "transB = 1"}},
    {"com.microsoft.MatMulFpQ4",
     Since{1},
     importMatMulFpQ4,
     {"A: T=f32, B: u8, B_shape: i64", "blk_quant_type = 1"}},
    {"com.microsoft.MatMulNBits",
     Since{1},
     importMatMulNBits,
     {"A: T=f16|bf16|f32, B: u8, scales: T, zero_points?: u8|f16|bf16|f32, g_idx?: i32, bias?: T",
      "bits = 4"}},
};

}  // namespace

std::span<const Operator> microsoftBlockQuantizedOperators() { return kOperators; }

}  // namespace onnx2so::frontend
