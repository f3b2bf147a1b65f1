#pragma once

#include <functional>
#include <span>

#include "codegen/cpu/gemm/gemv.h"

namespace onnx2so::codegen {

/// The microkernel of a Tiled instruction, as those of Intel's AMX are. Of the eight tile
/// registers, four hold 2 x 2 tiles of sums, two hold rows of the input, and two hold steps of two
/// panels:
///
///                    6     7
///              4     0     1
///              5     2     3
class TileUnit {
 public:
  /// The sum has `steps` in all. It must be made outside the loop over the work items.
  TileUnit(loop::Builder& builder, const RegisterTile& tile, int64_t steps);

  /// A thread has its tile registers only while `body` runs, so none of their state outlives it.
  void configured(const loop::Builder::Body& body) const;

  /// Stores the sums of a whole register tile, however few of its rows are wanted. `panels` has the
  /// weights of each of its vectors. `prefetch` is told of so many steps before they are taken.
  void multiply(const ScratchRows& left, std::span<const loop::Address> panels,
                const ScratchRows& sums,
                const std::function<void(ir::Index step, int count)>& prefetch) const;

 private:
  void call(const char* intrinsic, std::initializer_list<int> registers) const;
  void transfer(const char* intrinsic, int number, const ScratchRows& rows) const;

  loop::Builder& builder_;
  RegisterTile tile_;
  int64_t steps_;
  int stepsAtOnce_ = ir::Instruction::kTiledSteps;
  loop::Address configuration_;
};

}  // namespace onnx2so::codegen
