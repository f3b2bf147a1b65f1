#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "codegen/cuda/schedule/thread_block.h"

namespace onnx2so::codegen::cuda {

/// Neighbouring weights of one column. They wait in registers as they are stored, so that a thread
/// can have many on their way, and are decoded only as they are multiplied.
class WeightChunk {
 public:
  /// The most weights, up to 32, that take one load of each tensor that `weight` reads. `depth` is
  /// the innermost axis of the sum. Gives nothing unless the weights lie along it.
  static std::optional<int> widthFor(const ir::KernelForm& form, ir::Scalar weight,
                                     ir::Index depth);

  /// Issues the loads. `weights` holds the lane axis, of a width that `widthFor` allows.
  WeightChunk(ThreadBlock& block, ir::Scalar weights, int width);

  /// Adds to each of `sums` the products with one of `inputs`, which have a value for each weight.
  void accumulate(const std::vector<std::vector<loop::Value>>& inputs,
                  const std::vector<loop::Variable>& sums) const;

 private:
  /// Where a stored element is: a lane of a register, and the first of its bits in that lane.
  struct Place {
    loop::Value loaded;
    int lane, bit;
  };

  /// An integer that is some bits of a stored byte.
  struct BitField {
    ir::Scalar load;
    int shift, bits;
    bool isSigned;
  };

  static std::optional<BitField> bitFieldOf(ir::Scalar integer);
  loop::Value decode(ir::Scalar weight) const;
  std::optional<loop::Value> difference(ir::Scalar converted, ir::Scalar zeroPoint) const;

  ThreadBlock* block_;
  std::vector<ir::Scalar> weights_;
  /// A factor of all the weights, which `weights_` are without.
  std::optional<ir::Scalar> scale_;
  /// By load.
  std::unordered_map<ir::Scalar, Place> places_;
};

}  // namespace onnx2so::codegen::cuda
