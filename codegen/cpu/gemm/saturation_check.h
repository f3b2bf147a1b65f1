#pragma once

#include <functional>

#include "codegen/cpu/gemm/microkernel.h"

namespace onnx2so::codegen {

/// Exact sums by an instruction whose pairs of products saturate at 16 bits, as pmaddubsw's do. It
/// takes half the time of widening the bytes.
///
/// For each k, take the largest input of a tile's rows and the largest magnitude among the weights
/// of its columns. No pair of products can exceed the pair made of those. A K block whose bounds
/// all fit 16 bits is summed by that instruction, and any other by the tile's own. It is rare for
/// two neighbours to be large in both factors, so nearly all K blocks pass.
class SaturationCheck {
 public:
  /// Gives `lanes` elements of a row of the tile, from k on.
  using Input = std::function<loop::Value(int row, ir::Index k, int lanes)>;

  /// Each of the `taps` has so many `steps`, which fill a whole number of checks.
  SaturationCheck(loop::Builder& builder, const RegisterTile& tile,
                  const ir::Instruction& saturating, ir::Index taps, int64_t steps);

  /// Must precede the tiles that use these weights.
  void measure(ir::Index tap, const Microkernel::Operand& weight) const;
  /// As Microkernel::add, for one tap.
  void add(Microkernel& sums, ir::Index tap, const Input& input, const Microkernel::Operand& weight,
           const Microkernel::BeforeIteration& beforeIteration) const;

 private:
  loop::Address boundAt(ir::Index tap, ir::Index k) const;
  /// Whether the K block from the step `first` on cannot saturate.
  loop::Value passes(ir::Index tap, ir::Index first, int rows, const Input& input) const;

  loop::Builder* builder_;
  RegisterTile tile_;
  const ir::Instruction* saturating_;
  int64_t steps_, stepsInBlock_;
  /// For each k, minus the largest magnitude, since an I8 cannot hold 128.
  loop::Address bounds_;
};

}  // namespace onnx2so::codegen
