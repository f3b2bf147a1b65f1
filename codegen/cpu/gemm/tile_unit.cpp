#include "codegen/cpu/gemm/tile_unit.h"

#include <array>

namespace onnx2so::codegen {
namespace {

using ir::DType;
using ir::Index;

constexpr int kFirstLeft = 4, kFirstRight = 6, kRegisters = 8;
/// The operand of ldtilecfg has the palette in its first byte, and then for each register the bytes
/// in a row, as 16 bits, and the number of rows.
constexpr int kConfigurationBytes = 64, kPalette = 1, kFirstRowBytes = 16, kFirstRowCount = 48;

}  // namespace

TileUnit::TileUnit(loop::Builder& builder, const RegisterTile& tile, int64_t steps)
    : builder_(builder),
      tile_(tile),
      steps_(steps),
      configuration_(builder.allocate(DType::U8, kConfigurationBytes)) {
  while (steps % stepsAtOnce_ != 0) --stepsAtOnce_;
  const auto [rows, columns, depth] = tile.instruction->tile;
  const int word = depth * byteSize(tile.instruction->left);
  std::array<int, kConfigurationBytes> bytes{kPalette};
  for (int number = 0; number < kRegisters; ++number) {
    const bool isRight = number >= kFirstRight, isLeft = number >= kFirstLeft && !isRight;
    bytes[kFirstRowBytes + 2 * number] = word * (isLeft ? stepsAtOnce_ : columns);
    bytes[kFirstRowCount + number] = isRight ? stepsAtOnce_ : rows;
  }
  for (int k = 0; k < kConfigurationBytes; ++k)
    builder.store(configuration_ + k, builder.literal(DType::U8, {bytes[k]}));
}

void TileUnit::configured(const loop::Builder::Body& body) const {
  builder_.intrinsic("llvm.x86.ldtilecfg", {configuration_});
  body();
  call("llvm.x86.tilerelease", {});
}

void TileUnit::call(const char* intrinsic, std::initializer_list<int> registers) const {
  std::vector<loop::Register> operands;
  for (const int number : registers) operands.push_back(builder_.literal(DType::U8, {number}));
  builder_.intrinsic(intrinsic, {}, operands);
}

void TileUnit::transfer(const char* intrinsic, int number, const ScratchRows& rows) const {
  builder_.intrinsic(intrinsic, {rows.start},
                     {builder_.literal(DType::U8, {number}),
                      builder_.valueOf(rows.pitch * byteSize(rows.start.element))});
}

void TileUnit::multiply(const ScratchRows& left, std::span<const loop::Address> panels,
                        const ScratchRows& sums,
                        const std::function<void(Index, int)>& prefetch) const {
  constexpr const char* kLoad = "llvm.x86.tileloadd64";
  const auto [rows, columns, depth] = tile_.instruction->tile;
  const auto forEachSum = [&](const std::function<void(int number, int row, int vector)>& visit) {
    for (int row = 0; row < tile_.rows / rows; ++row) {
      for (int vector = 0; vector < tile_.vectors; ++vector) visit(2 * row + vector, row, vector);
    }
  };
  forEachSum([&](int number, int, int) { call("llvm.x86.tilezero", {number}); });
  builder_.loop(steps_ / stepsAtOnce_, [&](Index iteration) {
    const Index step = iteration * stepsAtOnce_, pitch = Index(columns) * depth;
    prefetch(step, stepsAtOnce_);
    forEachSum([&](int number, int row, int vector) {
      if (vector == 0)
        transfer(kLoad, kFirstLeft + row, left.from(Index(row) * rows, step * depth));
      if (row == 0) transfer(kLoad, kFirstRight + vector, {panels[vector] + step * pitch, pitch});
      call(tile_.instruction->intrinsic, {number, kFirstLeft + row, kFirstRight + vector});
    });
  });
  forEachSum([&](int number, int row, int vector) {
    transfer("llvm.x86.tilestored64", number,
             sums.from(Index(row) * rows, Index(vector) * columns));
  });
}

}  // namespace onnx2so::codegen
